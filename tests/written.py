"""One half of the equations away from any root, from the module that `Theory.write` stores for it.

This is the only place in the tests of the equations that knows how a stored module is called.
"""

import runpy
from functools import cache
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

QUADRATURE_LEVEL = 3


class Half(NamedTuple):
    results: tuple[str, ...]
    variables: tuple[str, ...]
    values: np.ndarray  # the entries of the results, in order
    jacobian: np.ndarray  # by those of the variables
    observables: dict


def evaluated(theory, role, given):
    module = _modules(theory)[role]
    arguments = {name: np.asarray(value, dtype=float)[..., None] for name, value in given.items()}, theory.params
    with np.errstate(all="ignore"):
        values, jacobian = module["equations"](*arguments, QUADRATURE_LEVEL)
        observables = module["observables"](*arguments, QUADRATURE_LEVEL)
    return Half(module["RESULTS"], module["VARIABLES"], values[:, 0], jacobian[..., 0], observables)


@cache
def _modules(theory):
    with TemporaryDirectory() as folder:
        theory.write(folder, "case")
        return {role: runpy.run_path(f"{folder}/case_{role}.py") for role in ("loss", "penalty")}
