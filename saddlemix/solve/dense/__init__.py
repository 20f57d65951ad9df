"""The generated solver for dense covariances.

| Module         | Job                                                              |
|----------------|------------------------------------------------------------------|
| `backend`      | picks the path for a penalty, and averages a sample's replicates |
| `bases`        | the coordinates and order parameters that are cheapest           |
| `penalties`    | the penalty half: exact for a ridge, and sampled otherwise       |
| `operations`   | the linear algebra that the generated modules are given          |
| `one_output`   | the search for one output, with `half` as its penalty half       |
| `many_outputs` | the search for many, with `anchored` for a large ridge           |
| `setups`       | its limits, for `many_class.backend`, with `matrix_half`         |
| `noiseless`    | whether directions without noise fit any number of samples       |
| `walk`         | the order of the points, and a start for each                    |
| `bias`         | the bias's last digits, where W is small                         |
| `shifted`      | the zeros that a vanishing penalty leaves under a free shift     |
| `sparse`       | a lasso that leaves too few weights to sample                    |
"""
