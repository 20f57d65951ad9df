"""What displayed equations need beyond SymPy's own nodes. `typeset` prints them."""

import sympy as sp


class Root(sp.Function):
    """A square root that SymPy leaves in one piece. That of a matrix is the symmetric one."""


class argmin(sp.Function):
    """argmin(objective, x), or argmin(objective, x, constraint)."""


class argmax(sp.Function):
    """argmax(objective, x)."""


class diff(sp.Function):
    """diff(f, x): the gradient of a number, or the Jacobian of a vector."""


class Least(sp.Function):
    """Least(body, k): the minimum over an index."""


class EntriesBase(sp.Function):
    """A number made from the entries of a vector. SymPy's printers look only at parents whose name ends in Base."""

    is_commutative = True


class entry_sum(EntriesBase):
    pass


class entry_mean(EntriesBase):
    pass


class ComparisonBase(sp.Function):
    """A relation of two arguments, entry by entry. SymPy's own relations take no vectors."""


class AtMost(ComparisonBase):
    sign, latex = "<=", r"\leq"


class Differs(ComparisonBase):
    sign, latex = "!=", r"\neq"


loss, penalty = (sp.Function(name, commutative=True) for name in ("loss", "penalty"))
