"""The free energy, and the calculus on it. SymPy only; it knows no particular loss or penalty.

| Stage          | Module         | From                          | To                                     |
|----------------|----------------|-------------------------------|----------------------------------------|
| Specification  | `free_energy`  |                               | a `FreeEnergy`, and its limits         |
| Limit          | `rescaling`    | a free energy and a scaling   | its leading part                       |
| Envelope       | `envelope`     | a term's optimisation         | its derivatives, as integrands         |
| Means          | `means`        | those integrands              | steps that take their Gaussian means   |
| Stationarity   | `stationarity` | the free energy and the means | a `Half`: the steps that are printed   |

Numbers and matrices take the same stages. `indices` and `matrices` hold their nodes, and `calculus` their derivatives.

For a function of one number, `pieces` gives the graph of its slope, and `limits` what that becomes in a limit. The
means over it are taken by `gaussian` for code, and by `closed_forms` for people. `functions` has special functions.

`vanishing` has the next order at λ = ∞. `closed_root` solves the quadratic, isotropic case,
and `resolvent` arranges a dense ridge.
"""

from saddlemix.derive.free_energy import FREE_ENERGY
from saddlemix.derive.functions import normal_tail
from saddlemix.derive.indices import Index, Total, entry
from saddlemix.derive.matrices import Matrix, SymmetricMatrix, inner, total, tr, transposed
from saddlemix.derive.terms import Convex, Envelope, FreeEnergy, Mean, NonZero, Term, Wrong

__all__ = [
    "FREE_ENERGY",
    "Convex",
    "Envelope",
    "FreeEnergy",
    "Index",
    "Matrix",
    "Mean",
    "NonZero",
    "SymmetricMatrix",
    "Term",
    "Total",
    "Wrong",
    "entry",
    "inner",
    "normal_tail",
    "total",
    "tr",
    "transposed",
]
