"""Users' data: reading and checking it, and the mixture that stands for it."""
