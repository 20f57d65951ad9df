"""From a named or typed special case to its equations and its solver module.

| Stage      | Module                | From                           | To                               |
|------------|-----------------------|--------------------------------|----------------------------------|
| Name       | `catalogue`           | a built-in name                | its definition, as text          |
| Parse      | `parser`, `convexity` | text or a SymPy expression     | the graph of a convex function   |
| Specialise | `structures`          | the free energy                | that of a structure and symmetry |
| Derive     | `saddlemix.derive`    | a free energy and a graph      | equations and Jacobians          |
| Print      | `printer`, `modules`  | those equations                | a NumPy module                   |
| Show       | `equations`, `typeset`| the same                       | SymPy objects, text and LaTeX    |

A built-in case and a user's expression take the same path. `regenerate` commits the built-in output.

The `matrix_*` and `dense_*` modules are the same stages for many outputs and for dense covariances. `limit_cases` gives
what a function turns into in a limit. `describe_any` picks the `describe*` module that shows a model's equations.
"""

from typing import TYPE_CHECKING

from saddlemix.lazy import lazy_exports

if TYPE_CHECKING:
    from saddlemix.specialise.equations import Equations
    from saddlemix.specialise.mixtures import on_mixture
    from saddlemix.specialise.theory import Theory

__all__ = ["Equations", "Theory", "on_mixture"]

# Loaded on first use, so that `regenerate` runs whatever state generated/ is in.
__getattr__ = lazy_exports(__name__, {"Equations": "equations", "Theory": "theory", "on_mixture": "mixtures"})
