"""Independent checks, written by hand: the general solver, real fits, the Bayes error and a reader of print."""
