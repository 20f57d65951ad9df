"""The free energy and the calculus on it."""
