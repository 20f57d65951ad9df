"""Questions that take many solves, or more than the root: sweeps, optima, thresholds and further observables."""
