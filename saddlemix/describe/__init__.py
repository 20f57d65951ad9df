"""A model's equations as people read them. `dispatch` picks the module for its structure and limit."""
