"""Numerical tools that know no equation: special functions, quadrature and Newton's method."""
