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
# Of one output's margin, of a rival's where that differs, and of the norm of a feature's weights.
margin, rival, radial = (sp.Function(name, commutative=True) for name in ("margin", "rival", "radial"))


class prox(sp.Function):
    """prox(step, at, f): where step·f(x) + ‖x − at‖²/2 is least. f is the symbol of a function."""

    def _eval_is_commutative(self) -> bool:
        return bool(self.args[1].is_commutative)


class Lowest(sp.Function):
    """Lowest(objective, x): the minimum over x."""

    is_commutative = True


class Highest(Lowest):
    pass


class Over(sp.Function):
    """Over(body, field): the mean over that field."""

    is_commutative = True


class Normal(sp.Function):
    """Normal(mean, covariance): the law of the left side."""


class Across(sp.Function):
    """Across(body, index): a sum over the samples, or over the weights."""


class Verbatim(sp.Symbol):
    """One of our own formulas that takes no part in the derivation. Its name is its text, a bar, and its LaTeX."""


SAMPLE, ENTRY = sp.symbols("nu i")
SCORES = Verbatim(r"W*x[nu]/sqrt(d) + b|\frac{\boldsymbol{W} \boldsymbol{x}_{\nu}}{\sqrt{d}} + \boldsymbol{b}")
WEIGHT = Verbatim("W[i]|W_{i}")


class Between(sp.Basic):
    """Two relations, of which the first ends with what the second starts with."""
