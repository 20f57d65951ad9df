"""The generated solver for many outputs.

| Module        | Job                                                                         |
|---------------|-----------------------------------------------------------------------------|
| `backend`     | picks the branch of a limit                                                 |
| `solver`      | from a problem to a solution                                                |
| `closed_form` | the square loss with ridge and Σ = ΔI, which needs no iteration             |
| `one_output`  | sends two classes there too, where rounding allows                          |
| `critical`    | the α up to which the data can be fitted                                    |
| `groups`      | λ = 0 where only some of the classes can be separated                       |
| `shift`       | the zeros that a vanishing penalty leaves under cross-entropy               |
| `setups`      | picks the two halves: exchangeable classes if it can, and matrices if not   |
| `saddle`      | joins any two halves for Newton's method                                    |
| `stacking`    | the unknowns as one vector, and the chart in which they move                |
| `constant`    | the best constant scores, about which W vanishes                            |
| `refinement`  | refines the quadrature, and estimates the error that is left                |
| `averages`    | takes the Gaussian means that generated modules ask for                     |
| `samplers`    | the optimum at a node, for the cross-entropy and for penalties              |
| `losses`      | the same for any other loss, from its derivatives                           |
| `pairwise`    | exact means, where each output has a proximal of its own                    |
| `margins`     | the same for the max-margin constraint                                      |
| `modules`     | names and finds the generated modules                                       |
"""

from saddlemix.solve.many_class.closed_form import has_closed_form, solve_in_closed_form

__all__ = ["has_closed_form", "solve_in_closed_form"]
