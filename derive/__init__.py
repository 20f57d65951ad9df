"""The free energy, and the calculus on it. SymPy only; it knows no particular loss or penalty.

| Stage          | Module         | From                          | To                                     |
|----------------|----------------|-------------------------------|----------------------------------------|
| Specification  | `free_energy`  |                               | a `FreeEnergy` (see `terms`)           |
| Pieces         | `pieces`       | a convex function             | the graph of its slope, in segments    |
| Envelope       | `envelope`     | a term's optimisation         | its derivatives, as Gaussian means     |
| Gaussian means | `gaussian`     | those means, and the segments | closed forms and quadratures, as steps |
|                | `closed_forms` | the same                      | formulas in erfc, for people           |
| Stationarity   | `stationarity` | the free energy               | equations, Jacobians and observables   |

`indices` holds the calculus of sums over indices, and `functions` the special functions. `limits` rescales a
free energy, and `expansions` solves its equations as a series.

With many outputs or dense covariances, `matrices`, `matrix_envelope` and `matrix_stationarity` take the same steps in
matrices. `closed_root` solves the quadratic, isotropic case, and `resolvent` arranges a dense ridge.
"""

from saddlemix.derive.free_energy import FREE_ENERGY
from saddlemix.derive.functions import normal_tail
from saddlemix.derive.indices import Index, Total, entry, total
from saddlemix.derive.terms import Convex, Envelope, FreeEnergy, Mean, NonZero, Term, Wrong

__all__ = [
    "FREE_ENERGY",
    "Convex",
    "Envelope",
    "FreeEnergy",
    "Index",
    "Mean",
    "NonZero",
    "Term",
    "Total",
    "Wrong",
    "entry",
    "normal_tail",
    "total",
]
