"""From a named or typed special case to its equations and its solver module.

| Stage      | Module                | From                           | To                               |
|------------|-----------------------|--------------------------------|----------------------------------|
| Name       | `catalogue`           | a built-in name                | its definition, as text          |
| Parse      | `parser`, `convexity` | text or a SymPy expression     | the graph of a convex function   |
| Specialise | `structures`          | the free energy                | that of a structure and symmetry |
| Derive     | `saddlemix.derive`    | a free energy and a graph      | steps, with their derivatives    |
| Print      | `modules`, `printer`  | those steps                    | a NumPy or mpmath module         |
| Show       | `display`, `typeset`  | the same                       | SymPy objects, text and LaTeX    |

A built-in case and a user's expression take the same path. `regenerate` commits the built-in output.

The `matrix_*` and `dense_*` modules are the same stages for many outputs and for dense covariances. `limit_cases` gives
what a function turns into in a limit, and `objectives` checks a user's free energy.
"""

from typing import TYPE_CHECKING

from saddlemix.lazy import lazy_exports

if TYPE_CHECKING:
    from saddlemix.on_mixture import on_mixture
    from saddlemix.specialise.equations import Equations
    from saddlemix.theory import Theory

__all__ = ["Equations", "Theory", "on_mixture"]

# Users import the last two from here, but they solve, and so belong to the front. They are loaded on first use.
__getattr__ = lazy_exports(
    __name__, {"Equations": "specialise.equations", "Theory": "theory", "on_mixture": "on_mixture"}
)
