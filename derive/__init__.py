"""The free energy, and the calculus on it. SymPy only; it knows no particular loss or penalty.

| Stage          | Module         | From                          | To                                     |
|----------------|----------------|-------------------------------|----------------------------------------|
| Specification  | `free_energy`  |                               | a `FreeEnergy` (see `terms`)           |
| Pieces         | `pieces`       | a convex function             | the graph of its slope, in segments    |
| Envelope       | `envelope`     | a term's optimisation         | its derivatives, as Gaussian means     |
| Gaussian means | `gaussian`     | those means, and the segments | closed forms and quadratures, as steps |
|                | `closed_forms` | the same                      | formulas in erfc, for people           |
| Stationarity   | `stationarity` | the free energy               | equations, Jacobians and observables   |

`indices` holds the calculus of sums over indices, and `functions` the special functions.
"""
