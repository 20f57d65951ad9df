"""The analysis that a `Model` and a `Theory` have in common. Keywords fix the other inputs, such as `alpha=2`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from saddlemix.analysis.of_model import ModelSubject
from saddlemix.analysis.subjects import Changes, Range, Subject
from saddlemix.arrays import Mask, real_array
from saddlemix.errors import ConvergenceError, InputError, OnFailure, check_choice

if TYPE_CHECKING:
    from sympy import Expr

    from saddlemix.analysis.referee import Verdict
    from saddlemix.specialise.series import Series

MOST_QUANTITIES = 4


class Analysed[Found](ABC):
    @abstractmethod
    def _subject(self, point: Mapping[str, ArrayLike], shape: tuple[int, ...] = ()) -> Subject:
        """At these inputs, broadcast with a shape."""

    @abstractmethod
    def _solved_at(self, subject: Subject, changes: Changes, kept: Mask, on_failure: OnFailure) -> Found:
        """In the subject's shape, with NaN where a row is not kept."""

    def series(self, observable: str, quantity: str, at: float, order: int = 2, **point: ArrayLike) -> Series:
        """The observable in powers of the quantity about `at`, which may be 0 or `inf`, up to the power `order`."""
        from saddlemix.analysis.series import series

        _check_free([quantity], point)
        return series(self._subject(point), observable, quantity, at, order)

    def verify(self, observable: str, formula: str | Expr, **point: ArrayLike) -> Verdict:
        """Compare a formula with the derived solution at 30 digits, over random values of what `point` leaves free."""
        from saddlemix.analysis.referee import verify

        (subject := self._subject(point)).check_one_point("verify")
        return verify(subject, observable, formula)

    def optimise(
        self,
        observable: str,
        quantities: str | Sequence[str] | Mapping[str, tuple[float, float]],
        *,
        on_failure: OnFailure = "raise",
        **point: ArrayLike,
    ) -> Found:
        """The solution at the values of the quantities where the observable is least, or greatest for `auc`.

        Each may end at a limit, or at an end of its range. A mapping gives bounds of your own.
        """
        from saddlemix.analysis.design import best_lam, optimise

        check_choice("on_failure", on_failure, ("raise", "nan"))
        names = [quantities] if isinstance(quantities, str) else [*quantities]
        if not 1 <= len(set(names)) == len(names) <= MOST_QUANTITIES:
            raise InputError(f"optimise takes from 1 to {MOST_QUANTITIES} different quantities.")
        _check_free(names, point)
        subject = self._subject(point)
        ranges = {name: subject.range(name) for name in names}
        if isinstance(quantities, Mapping):
            ranges = {name: _bounded(name, ranges[name], bounds) for name, bounds in quantities.items()}
        if isinstance(subject, ModelSubject) and names == ["lam"]:
            found = best_lam(subject, observable, ranges["lam"])
            _check_best(subject, observable, {"lam": found.lam}, found.converged, on_failure)
            found.lam[~found.converged] = np.nan
            return cast(Found, subject.kind.of(found, subject.shape))
        best, has_best = optimise(subject, observable, ranges)
        _check_best(subject, observable, best, has_best, on_failure)
        return self._solved_at(subject, best, has_best, on_failure)

    def solve_for(
        self, quantity: str, observable: str, value: ArrayLike, *, on_failure: OnFailure = "raise", **point: ArrayLike
    ) -> Found:
        """The solution at the least quantity that gives the observable this value. `InputError` says if none does."""
        from saddlemix.analysis.design import solve_for

        check_choice("on_failure", on_failure, ("raise", "nan"))
        _check_free([quantity], point)
        subject = self._subject(point, (target := real_array("value", value)).shape)
        targets = np.broadcast_to(target, subject.shape).ravel()
        least, is_reached = solve_for(subject, quantity, observable, targets, strict=on_failure == "raise")
        return self._solved_at(subject, {quantity: least}, is_reached, on_failure)


def _check_free(quantities: Sequence[str], point: Mapping[str, ArrayLike]) -> None:
    if both := [name for name in quantities if name in point]:
        raise InputError(f"{both[0]} is what varies here, so it takes no value.")


def _check_best(subject: Subject, observable: str, best: Changes, has_best: Mask, on_failure: OnFailure) -> None:
    if on_failure == "raise" and not has_best.all():
        row = int(has_best.argmin())
        place = ", ".join(f"{name}={values[row]:.3g}" for name, values in {**subject.point, **best}.items())
        raise ConvergenceError(
            f"No best {observable} was found: it still improves, or has no value, at {place}. Give bounds, "
            f'as in {{"{[*best][-1]}": (0.1, 10)}}, or on_failure="nan".'
        )


def _bounded(name: str, allowed: Range, bounds: tuple[float, float] | None) -> Range:
    if bounds is None:
        return allowed
    ends = real_array(f"The bounds of {name}", bounds, allow_inf=True)
    if ends.shape != (2,) or not allowed.lowest <= ends[0] < ends[1] <= allowed.highest:
        raise InputError(f"The bounds of {name} are two rising numbers from {allowed.lowest:g} to {allowed.highest:g}.")
    return Range(ends[0], ends[1], tuple(float(end) for end in ends if allowed.holds(end)), allowed.usual)
