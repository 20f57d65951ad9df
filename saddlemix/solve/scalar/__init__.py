"""Newton's method on two generated halves whose order parameters are numbers. Start at `saddle`."""
