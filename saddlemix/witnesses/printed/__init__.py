"""A witness that reads printed equations back, as a person would, and works them out.

It sees only the characters of the text or the LaTeX. It imports no SymPy and nothing of the printers.

| Module       | Job                                                        |
|--------------|------------------------------------------------------------|
| `tree`       | what both readers produce                                  |
| `text`       | reads `str(equations)`                                     |
| `latex`      | reads `equations.latex()`                                  |
| `evaluation` | gives each formula its value                               |
| `algebra`    | numbers, vectors and matrices, under one set of operations |
| `integrals`  | integrals with a Gaussian factor                           |
| `minima`     | the argmin of a convex function plus a quadratic           |
| `tables`     | functions with kinks, as tables of their slopes            |
"""
