"""The generated solver for dense covariances."""
