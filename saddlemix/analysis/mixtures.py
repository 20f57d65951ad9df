"""A model's inputs, and with one output its `Instance`. They are fractions, so that no basis is rounded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

import numpy as np
import sympy as sp

from saddlemix.analysis.instances import Instance, Lift, by_entry, fractions
from saddlemix.arrays import Array
from saddlemix.describe.samples import shown
from saddlemix.halves import Given
from saddlemix.problem.moments import BlockMoments, DiagonalMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.reduction import LEAST_VARIANCE, positive_variances
from saddlemix.solve.scalar.saddle import PARAMETER
from saddlemix.solve.scalar.two_class import is_mirrored
from saddlemix.solve.units import shrunk
from saddlemix.studies.sweeps import turned
from saddlemix.theories.mixtures import case_of

_SAMPLES = Fraction(1, 4), Fraction(1, 2)  # values that every quantity may take. The inputs are affine in each.


def mixture_instance(
    problem: Problem, point: Mapping[str, float], factor: float = 1.0, leaders: list[int] | None = None
) -> Instance:
    """`point` has α, λ, and any quantities that are to vary. A variance that all features share is one of those.

    `factor` is that of a `Centring`, which is done afresh on the exact means.
    """
    params = problem.params
    point = {**params, **point}
    symbols = {name: name for name in ("alpha", "lam", *params)}
    if (variance := shared_variance(problem)) and not any("variance" in name for name in point.keys() - params):
        point["variance"] = variance
    symbols |= {"variance": "Delta"} if "variance" in point and "variance" not in params else {}
    inputs = Inputs(problem, [name for name in point if name not in ("alpha", "lam", *params)], factor, leaders)
    case = case_of(problem, inputs.structure, has_bias=problem.fit_bias and not inputs.is_mirrored)
    return Instance(case, point, inputs.arrays, inputs.named, symbols).at()


def unknowns_of(instance: Instance, found: Results) -> Array:
    """From a solution at its point."""
    data = instance.points({}).data
    first = np.unique(shown(found.problem).training.cluster, return_index=True)[1] if found.problem else 0
    loadings = {"m": data["U"][first, :, 0], "Q": data["cluster_C"][..., 0], "V": data["cluster_C"][..., 0]}
    own = {
        name: [np.flatnonzero((rows == unit).all(axis=1)) for unit in np.eye(rows.shape[1])]
        for name, rows in loadings.items()
    }
    parts = [
        np.ravel(getattr(found, name))[places[0]] if places.size else 0.0
        for name, some in own.items()
        for places in some
    ]
    return np.append(parts, found.bias)[: instance.layout.unknowns.size]


def shared_variance(problem: Problem) -> float | None:
    moments = problem.mixture.moments
    if isinstance(moments, BlockMoments) and len(moments.fractions) == 1 and not np.ptp(moments.variances):
        return float(moments.variances[0, 0])
    return None


@dataclass(frozen=True)
class Inputs:
    problem: Problem
    varied: Sequence[str]
    factor: float
    given_leaders: list[int] | None = None  # where the variances are only the diagonals of the covariances

    @cached_property
    def _base(self) -> Problem:
        """With each varied quantity at its first sample. The root of `signal` is not affine, so that stays out."""
        return self._sampled(None)

    def _sampled(self, moved: str | None) -> Problem:
        """A factor applies to the user's problem, so each sample starts from that."""
        return turned(self.problem, {name: float(_SAMPLES[name == moved]) for name in self._affine})

    @property
    def _affine(self) -> list[str]:
        return [name for name in self.varied if name != "signal"]

    @cached_property
    def _samples(self) -> list[dict[str, Any]]:
        """The base's moments and shares, and those with each quantity in turn at its second sample."""
        return [primitives(problem, self.factor) for problem in (self._base, *map(self._sampled, self._affine))]

    @cached_property
    def kinds(self) -> Any:
        return shown(self._base).training

    @property
    def structure(self) -> str:
        return "diagonal" if "grams" not in self._samples[0] else "shifted" if "mu" in self._samples[0] else "blocks"

    @cached_property
    def means(self) -> tuple[list[int], Any]:
        """The first clusters whose means span all, and each cluster's loadings on those."""
        first = self._samples[0]
        gram = first.get("grams", np.zeros((1, 1, 1), dtype=int)).sum(axis=0)
        gram = gram + (first["mu"].T @ first["mu"] if "mu" in first else 0)
        reduced, chosen = sp.Matrix(gram).to_DM().to_field().rref()
        rows = [[Fraction(int(v.numerator), int(v.denominator)) for v in row] for row in reduced.to_list()]
        return [*chosen] or [0], np.array(rows[: len(chosen) or 1], dtype=object).T

    @cached_property
    def leaders(self) -> list[int]:
        """For each cluster, the widest one whose covariance is a multiple of its own."""
        if self.given_leaders:
            return self.given_leaders
        variances = [sample["variances"] for sample in self._samples]
        shapes = [tuple(np.hstack([v[k] / v[k].sum() for v in variances])) for k in range(len(variances[0]))]
        widest_first = sorted(range(len(shapes)), key=lambda k: -variances[0][k].sum())
        return [next(other for other in widest_first if shapes[other] == shape) for shape in shapes]

    @cached_property
    def is_mirrored(self) -> bool:
        """Whether the bias is 0 by symmetry, whatever the varied quantities are."""
        base = dict.fromkeys(self.varied, np.array([0.3])) | dict.fromkeys(("alpha", "lam"), np.ones(1))
        data = self._of_samples(self._moved(base, partial(np.asarray, dtype=float)), partial(np.asarray, dtype=float))
        return self.problem.positive_loss is None and is_mirrored(data)

    def arrays(self, values: Given, lift: Lift) -> dict[str, Any]:
        moved, (chosen, _) = self._moved(values, lift), self.means
        data = self._of_samples(moved, lift) | {name: moved[name] for name in ("p", "tested", "within")}
        data["Delta"] = moved["variances"][sorted(set(self.leaders))].swapaxes(0, 1)
        signal = values.get("signal", 1)
        if "grams" in moved:
            data["Theta"] = moved["grams"][:, chosen][:, :, chosen] * signal
        if "mu" in moved:
            scale = lift(np.array([Fraction(1 if "grams" in moved else len(moved["p"]))])) * signal
            data["mu"] = moved["mu"][:, chosen] * scale**0.5
        named = {name: value for name, value in values.items() if name not in self.varied}
        return data | {name if name in ("alpha", "lam") else PARAMETER + name: v for name, v in named.items()}

    def _moved(self, values: Given, lift: Lift) -> dict[str, Any]:
        first, *others = self._samples
        moved = {}
        for name, array in first.items():
            rates = {
                n: (o[name] - array) / (_SAMPLES[1] - _SAMPLES[0]) for n, o in zip(self._affine, others, strict=True)
            }
            rates = {quantity: rate[..., None] for quantity, rate in rates.items() if rate.any()}
            moved[name] = lift(array[..., None] - _SAMPLES[0] * sum(rates.values()))
            moved[name] = sum((lift(rate) * values[quantity] for quantity, rate in rates.items()), moved[name])
        return moved

    def _of_samples(self, moved: Given, lift: Lift) -> dict[str, Any]:
        kinds, leaders, sizes = self.kinds, np.array(self.leaders), moved["variances"].sum(axis=1)
        members = lift((leaders[:, None] == np.unique(leaders)).astype(int).astype(object)[..., None])
        loadings, kappa = members * (sizes / sizes[leaders])[:, None], moved["kappa"]
        if self.problem.balanced and not any(name.startswith("class_weight") for name in self.varied):
            shares = [
                moved["rho"][kinds.class_index == c].sum(axis=0) for c in range(len(self.problem.mixture.classes))
            ]
            kappa = 1 / (len(shares) * np.stack(shares))[kinds.class_index]
        return {
            "U": lift(self.means[1][kinds.cluster][..., None]),
            "C": loadings[kinds.cluster] * moved["scale"][:, None],
            "cluster_C": loadings,
            "rho": moved["rho"],
            "kappa": kappa,
            "y": lift(fractions(self.problem.encoded(kinds.class_index))),
        }

    def named(self, found: Given, given: Given) -> dict[str, Callable[[], Any]]:
        """What a `Solution` has, and the conjugates. Those and a bare m, Q or V are in the equations' own bases."""
        kinds, mixture = self.kinds, self.problem.mixture
        error, within = (np.ravel(array) for array in (found["error"], given["within"]))
        members = [(kinds.class_index == number) & (within != 0) for number in (0, 1)]
        members = [own & (kinds.class_index == mixture.class_index[kinds.cluster]) for own in members]

        def over(values: Any, own: Any) -> Any:
            return (values * within[own]).sum(axis=-1) / within[own].sum()

        def auc() -> Any:
            mean, variance = (given[a][..., 0] @ found[b][:, 0] for a, b in (("U", "m"), ("C", "Q")))
            (low, high), spread = members, given["sqrt"](np.add.outer(variance[members[0]], variance[members[1]]))
            return over(over(given["normal_tail"](np.subtract.outer(mean[low], mean[high]) / spread), high), low)

        def rate(has_signal: bool) -> Any:
            own = self._has_signal == has_signal
            return (given["p"] * found["nonzero"])[own].sum() / given["p"][own].sum()

        first = np.unique(kinds.cluster, return_index=True)[1]
        by_cluster = {"m": given["U"][first, :, 0] @ found["m"]}
        by_cluster |= {name: given["cluster_C"][..., 0] @ found[name] for name in "QV"}
        own = {name: value for name, value in found.items() if name not in ("error", "nonzero", "b")}
        bare = {name: entry for name, entry in by_entry(own, {}).items() if name[:2] not in ("m[", "Q[", "V[")}
        errors = {
            f"class_error[{c}]": partial(over, error[o], o) for c, o in zip(mixture.classes, members, strict=True)
        }
        rates = {"true_positive_rate": True, "false_positive_rate": False}
        return {
            "test_error": lambda: np.ravel(given["tested"]) @ error,
            **by_entry(by_cluster | {"bias": found.get("b", 0 * found["m"][0])}, {}),
            **bare,
            **errors,
            "balanced_error": lambda: sum(error() for error in errors.values()) / 2,
            "auc": auc,
            **{name: partial(rate, side) for name, side in rates.items() if (self._has_signal == side).any()},
        }

    @cached_property
    def _has_signal(self) -> Any:
        moments = self.problem.mixture.moments
        if isinstance(moments, BlockMoments):
            return np.ptp(moments.second_moments, axis=(1, 2)) > 0
        return np.ptp(moments.means, axis=0) > 0


def primitives(problem: Problem, factor: float = 1.0) -> dict[str, Any]:
    """By kind of sample, and by cluster and kind of coordinate. Products are taken after the floats are read."""
    mixture, kinds, moments = problem.mixture, shown(problem).training, problem.mixture.moments
    assert isinstance(moments, BlockMoments | DiagonalMoments)
    is_clean, noise = kinds.class_index == mixture.class_index[kinds.cluster], fractions(mixture.label_noise)
    place = {value: number for number, value in enumerate(mixture.scales.values.tolist())}
    chances = np.bincount([place[value] for value in mixture.scales.values.tolist()], mixture.scales.weights)
    repeats = np.bincount([place[value] for value in mixture.scales.values[mixture.scales.weights > 0].tolist()])
    places = [place[value] for value in kinds.scale.tolist()]
    of_scale = fractions(chances[places]) / repeats[places].astype(object)

    def by_kind(shares: Any) -> Any:
        return fractions(np.ravel(shares))[kinds.cluster] * of_scale

    found = {
        "rho": by_kind(mixture.weights) * np.where(is_clean, 1 - noise, noise / (len(mixture.classes) - 1)),
        "tested": by_kind(mixture.test_weights) * is_clean.astype(object),
        "within": by_kind(problem.test_shares["class_shares"]) * is_clean.astype(object),
        "kappa": fractions(kinds.weight),
        "scale": fractions(np.maximum(kinds.scale, LEAST_VARIANCE)),
        "variances": fractions(positive_variances(moments)),
    }
    arrays = {name: getattr(moments, name, None) for name in ("means", "grams", "offsets")}
    exact: Any = replace(moments, **{name: fractions(array) for name, array in arrays.items() if array is not None})
    exact = exact if factor == 1 else shrunk(exact, Fraction(factor))
    if isinstance(moments, DiagonalMoments):
        d = moments.means.shape[1]
        return found | {"p": np.full(d, Fraction(1, d)), "mu": exact.means.T}
    found |= {"p": fractions(moments.fractions), "grams": exact.grams}
    return found if moments.offsets is None else found | {"mu": exact.offsets}
