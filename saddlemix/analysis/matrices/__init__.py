"""Series of equations in matrices: many outputs, and dense covariances.

| Module      | Job                                                               |
|-------------|-------------------------------------------------------------------|
| `stacks`    | what generated modules call, on series whose terms are stacks     |
| `means`     | the Gaussian means of a smooth loss, and the chance of each class |
| `dense`     | the ridge on dense covariances, and a model of one output with it |
| `equations` | a model's or a theory's two halves                                |
| `root`      | their root, order by order                                        |
| `closed`    | closed forms, where the equations are solved outright             |
"""
