"""What `Model` and `Theory` derive from their equations: series, many digits, verdicts on formulas, and designs.

| Module                            | Job                                                                      |
|-----------------------------------|--------------------------------------------------------------------------|
| `subjects`, `of_model`, `of_theory` | a model or a theory, as the tools here see it                          |
| `instances`, `mixtures`           | its equations in numbers, with exact inputs of any kind                  |
| `rings`, `closed_ring`            | what a series' coefficients are: floats, many digits, or closed forms    |
| `bundles`                         | the same for many sites at once                                          |
| `matrices`                        | series of many outputs and of dense covariances                          |
| `jets`                            | what generated modules call, on such series                              |
| `leading`, `expansion`, `closed`  | the root as a series: its first terms, the rest, and both in closed form |
| `digits`, `precise_points`, `closed_digits` | `solve(digits=)`: at a point, along a curve, and with many outputs |
| `series`, `referee`               | `series` and `verify`                                                    |
| `gradients`, `design`           | `gradient`, and `optimise` and `solve_for`                                |
"""
