"""What the search over λ makes least."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from saddlemix.arrays import Array
from saddlemix.errors import InputError
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results

ENDLESS = 1e3  # stands for an infinite error. No finite one is as large.


@dataclass(frozen=True)
class Objective:
    """An observable that is one number. The search calls it the error, whatever it is."""

    values: Callable[[Results], Array]
    shares: Array | None  # of the classes, if it is a weighted mean of their errors

    @classmethod
    def named(cls, problem: Problem, observable: str, values: Callable[[Results], Array]) -> Self:
        mixture, count = problem.mixture, len(problem.mixture.classes)
        shares = dict(zip((f"class_error[{label}]" for label in mixture.classes.tolist()), np.eye(count), strict=True))
        shares["test_error"] = np.bincount(mixture.class_index, mixture.test_weights).astype(float)
        shares["balanced_error"] = np.full(count, 1 / count)
        return cls(values, shares.get(observable))

    @property
    def constant_error(self) -> float:
        """That of always picking the class with the largest share, or NaN."""
        return np.nan if self.shares is None else float(1 - self.shares.max())

    @property
    def is_steady(self) -> bool:
        """Whether it counts every class. What one then loses another mostly gains, so it has no wide swings."""
        return self.shares is not None and bool(self.shares.all())

    def errors(self, found: Results) -> Array:
        """On a scale on which the search's tolerances are absolute up to 1, and relative above."""
        if self.shares is not None:
            return self.values(found)
        return np.clip(np.arcsinh(self.values(found)), -ENDLESS, ENDLESS)

    def limit_errors(self, found: Results) -> Array:
        """Some observables have no value where the weights diverge."""
        try:
            return self.errors(found)
        except InputError:
            errors, finite = np.full(len(found.alpha), np.nan), np.flatnonzero(np.isfinite(found.Q).all(axis=(1, 2, 3)))
            if finite.size:
                errors[finite] = self.errors(found.taken(finite))
            return errors
