"""A loss or a penalty, as a model holds it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from sympy import Expr

Role = Literal["loss", "penalty"]
VARIABLES: dict[Role, str] = {"loss": "z", "penalty": "w"}


# What a function becomes in a limit:
#   fitted      a loss, as λ → 0: the constraint that it be least, or that the margin be 1 if it has an exponential tail
#   population  a loss, as α → ∞: itself, at the field
#   tangent     a loss of many outputs, as λ → ∞: its tangent at the best constant. For one output, see `TANGENT`
#   free        a penalty, as λ → 0: only its constraint
#   far, near   a penalty, as the weights grow or vanish: its leading power
#   stiff       a penalty, as λ → ∞: the constraint that it be least
#   ridge_on_domain, ridge_on_cone   a ridge under the constraint of the penalty, or of its far form
Variant = Literal["fitted", "population", "tangent", "free", "far", "near", "stiff", "ridge_on_domain", "ridge_on_cone"]

# What a formula's definition is a function of:
#   number   the margin, or one weight
#   each     the margin of each output, one against the rest
#   scores   the vectors h and y
#   norm     one weight, for a penalty F(‖w‖) + Σ r(w_l) on the weights of a feature. It is then F(w) + r(w)
Form = Literal["number", "each", "scores", "norm"]


@dataclass(frozen=True)
class Shape:
    """What the limits need to know of a function."""

    minimisers: tuple[float, float] | None  # None if it only tends to its least value
    least: float
    degree_at_zero: float  # of a penalty that is least at 0 alone
    variants: tuple[Variant, ...]
    strength_at_zero: float = 1.0  # such a penalty is this times its `near` form there
    is_smooth_at_zero: bool = False  # and then holds no weight at 0

    @property
    def is_sparse(self) -> bool:
        """Whether it is least at 0 alone, with a kink there that can hold weights at 0."""
        return (self.minimisers, self.degree_at_zero) == ((0, 0), 1)


@dataclass(frozen=True)
class Setting:
    """A parameter of a built-in function, with the range in which that function keeps its shape."""

    default: float
    lowest: float
    highest: float


@dataclass(frozen=True)
class Entry:
    """A built-in function, written as a user would write it."""

    definition: str
    settings: Mapping[str, Setting] = field(default_factory=dict)

    @property
    def is_of_vector(self) -> bool:
        return has_sum(self.definition)

    @property
    def defaults(self) -> dict[str, float]:
        return {name: setting.default for name, setting in self.settings.items()}


@dataclass(frozen=True, eq=False)
class Formula:
    role: Role
    name: str | None  # in the catalogue, or None for a user's expression
    definition: str | Expr
    params: Mapping[str, float]
    variant: Variant | None = None
    added: tuple[tuple[Expr, Expr], ...] = ()  # what an objective adds to it: see `saddlemix.derive.Envelope`
    form: Form = "number"
    size: int = 1  # of a loss: the number of outputs
    written: str | Expr | None = None  # what the user gave, if `definition` is only a form of it
    # Of a loss on each output: those of the other outputs and of the label's. Of a penalty: F and r.
    parts: tuple[Expr, Expr] | None = None

    @property
    def given(self) -> str | Expr:
        """As `Model` takes it."""
        return self.written if self.written is not None else self.name or self.definition

    @property
    def typed(self) -> str | Expr:
        return self.definition if self.written is None else self.written

    def split(self) -> list[Formula]:
        """The functions of one number that make it up."""
        plain = replace(self, form="number", size=1, parts=None)
        return [replace(plain, definition=part) for part in self.parts] if self.parts else [plain]


def subject_of(formula: Formula) -> str:
    """For a message."""
    text = formula.typed
    return f"The {formula.role}" + (f" {text!r}" if isinstance(text, str) and len(text) <= 80 else "")


# Any loss of the margin beside the best constant, and its bend there. Their parameters may differ from site to site.
TANGENT = Formula("loss", "tangent", "Max(left*z, right*z)", {"left": -1.0, "right": 0.0})
BEND = Formula("loss", "bend", "left*Max(0, -z)**2 + right*Max(0, z)**2", {"left": 1.0, "right": 2.0}, "population")
# The square loss of many outputs is this on the rivals' outputs, and itself on the label's.
RIVAL = Formula("loss", "rival_square", "z**2/2", {})


def has_sum(text: str) -> bool:
    return bool(re.search(r"\b(sum|logsumexp)\s*\(", text, re.IGNORECASE))


def alias(name: str) -> str:
    """A parameter's name in printed code."""
    return f"param_{name}" if name.isascii() and name.isidentifier() else f"param{name.encode().hex()}"
