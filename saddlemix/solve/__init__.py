"""From a problem to its results. `backends` picks a solver, and `limits` takes it to λ = 0, λ = ∞ and α = ∞."""
