"""One class against the rest.

| Module    | Job                                                          |
|-----------|--------------------------------------------------------------|
| `backend` | solves each output alone, unless the penalty couples them    |
| `binary`  | the problem of two classes that an output has                |
| `pairs`   | the entries of Q between outputs, and the errors of them all |
"""
