"""Rules that specialise the free energy to dense covariances, for which the weights do not decouple."""

from dataclasses import replace

import sympy as sp

from saddlemix.derive.matrices import KroneckerProduct, Matrix, SymmetricMatrix
from saddlemix.derive.terms import FreeEnergy, Kron
from saddlemix.specialise.matrix_structures import lifted
from saddlemix.specialise.structures import one_output

_COORDINATES = {
    **dict.fromkeys(["w", "B", "u", "mu"], Matrix),
    **dict.fromkeys(["a", "c", "Sigma"], SymmetricMatrix),
}
_OUTPUTS = {
    **dict.fromkeys(["h", "omega", "m", "m_hat", "b", "M"], Matrix),
    **dict.fromkeys(["Q", "V", "Q_hat", "V_hat", "q", "v"], SymmetricMatrix),
}


def dense(energy: FreeEnergy) -> FreeEnergy:
    """One output: the order parameters are numbers, and the penalty term holds d × d matrices."""
    penalty = energy.penalty.rewritten(lambda expr: expr.replace(Kron, sp.Mul))
    scalar = one_output(energy)
    return replace(scalar, penalty=lifted(replace(scalar, penalty=penalty), _COORDINATES).penalty)


def matrix_dense(energy: FreeEnergy) -> FreeEnergy:
    """Many outputs: the rows of W are joined into one vector, on which Kronecker products act."""
    return lifted(energy, _COORDINATES | _OUTPUTS).rewritten(lambda expr: expr.replace(Kron, KroneckerProduct))
