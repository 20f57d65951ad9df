"""A model's equations as people read them: the steps that its solver runs, with what its mixture settles put in."""
