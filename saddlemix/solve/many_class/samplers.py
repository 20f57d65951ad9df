"""The optimum at a node for penalties other than ridge, and a quick one for the cross-entropy."""

from collections.abc import Callable
from typing import cast

import numpy as np
from scipy.special import chdtrc

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.numerics import cubature, softmax
from saddlemix.numerics.norms import Grouped, length_of
from saddlemix.numerics.orthant import MAX_EXACT_RIVALS, pick_probability
from saddlemix.numerics.proximal import Separable
from saddlemix.numerics.scores import summed
from saddlemix.numerics.special import sigmoid
from saddlemix.numerics.stacks import inverse, root_change, shifted, solve_at_nodes, spectral, trace
from saddlemix.solve.many_class.averages import Deflated, Field, Nodes, Sampler, smoothed_step

# A strong lasso makes Q exponentially small. Below this, W changes no error by more than its square root.
VANISHING = 1e-14
# Beside a sampled loss, exact chances are not worth their cost with more rivals than this.
QUICK_RIVALS = 4
PICK_ERROR = 3e-5  # of a mean over clusters of the chances that are not exact


def wrong_pick(
    labels: Indices, basis: Array, exact_rivals: int = MAX_EXACT_RIVALS, picked: Mask | None = None
) -> Callable[[Array, Array], Array]:
    """The chance at each site that the scores basis·N(mean, covariance) miss its label. Only those `picked` can win."""
    if picked is not None and not picked.all():
        among = wrong_pick((np.cumsum(picked) - 1).clip(0)[labels], basis[picked], exact_rivals)
        if picked.sum() == 1:
            return lambda mean, covariance: ~picked[labels, None, None] + 0 * covariance[..., :1, :1]
        return lambda mean, covariance: np.where(picked[labels, None, None], among(mean, covariance), 1)

    def wrong(mean: Array, covariance: Array) -> Array:
        spread = covariance * (basis @ basis.T) if covariance.shape[-1] == 1 else basis @ covariance @ basis.T
        return 1 - pick_probability((basis @ mean)[..., 0], spread, labels, exact_rivals)[..., None, None]

    return wrong


def widening(distance: Array, dimension: int, least: float = VANISHING) -> Array:
    """The stretch of a rule, for an integrand that is 0 within so many deviations, and counts down to `least`."""
    return np.asarray(np.sqrt(1 + np.clip(np.maximum(distance, 0) ** 2 - 4, 0, -2 * np.log(least)) / dimension))


class CrossEntropy(Sampler):
    """On the outputs that sum to zero, in this basis, with a label at each site."""

    def __init__(self, labels: Indices, basis: Array) -> None:
        self.labels, self.basis, self.dimension = labels, basis, basis.shape[1]
        rivals = (labels[:, None] + np.arange(1, len(basis))) % len(basis)
        self.to_leads = basis[rivals] - basis[labels, None]

    def rule(self, level: int) -> cubature.Rule:
        return cubature.normal_rule(self.dimension, level)

    def turns(self, sites: int, level: int) -> Array:
        return cubature.rotations(sites, self.dimension, level, self.basis[self.labels, :, None])

    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        to_leads = self.to_leads[sites]
        spread, centre = to_leads @ weights.g_weight @ to_leads.mT, to_leads @ field
        z = softmax.leads(centre, spread)
        p, loss = softmax.rival_chances(z)

        def response() -> Array:
            hessian, precision = softmax.curvature(p), inverse(spread)
            # (I + H·v)⁻¹H as it stands: through I − ∂h/∂ω it would cancel wherever the loss is flat.
            solved = solve_at_nodes(hessian + precision[..., None], hessian)
            on_leads = (to_leads.mT @ precision) @ solved.reshape(len(z), self.dimension, -1)
            return np.asarray(to_leads.mT[:, None] @ on_leads.reshape(solved.shape))

        return {
            "g": to_leads.mT @ p,
            "g_response": response,
            "height": loss,
            "wrong": lambda: _extra_errors(z, centre, spread, blur * _deviation(to_leads @ weights.root)),
        }

    def known_parts(self, field: Field) -> dict[str, Callable[[], Array]]:
        def wrong() -> Array:
            centre = self.to_leads @ field.mean - _pull(self.to_leads @ field.g_weight @ self.to_leads.mT)
            root, label_first = self.to_leads @ field.root, np.eye(self.dimension + 1)[:, 1:]
            return wrong_pick(0 * self.labels, label_first, QUICK_RIVALS)(centre, root @ root.mT)

        return {"wrong": wrong}

    def stretch(self, field: Field, sites: Indices) -> Array | None:
        return towards_boundary(self.to_leads[sites], field)


class AtField(CrossEntropy):
    """At α = ∞, where no sample moves its own scores."""

    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        to_leads = self.to_leads[sites]
        p, loss = softmax.rival_chances(to_leads @ field)

        def response() -> Array:
            hessian = softmax.curvature(p)
            on_leads = to_leads.mT @ hessian.reshape(len(p), self.dimension, -1)
            return np.asarray(to_leads.mT[:, None] @ on_leads.reshape(hessian.shape))

        return {"g": to_leads.mT @ p, "g_response": response, "height": loss}

    def known_parts(self, field: Field) -> dict[str, Callable[[], Array]]:
        return {}


def towards_boundary(to_leads: Array, field: Field) -> Array | None:
    deviations = np.linalg.norm(to_leads @ field.root, axis=-1, keepdims=True)
    return _to_boundary(-to_leads @ field.mean, deviations, to_leads.shape[-1])


def _to_boundary(margins: Array, deviations: Array, dimension: int) -> Array | None:
    """The stretch that reaches the samples which bear the loss, or None if the plain rule does.

    The loss falls as exp(−margin), so they lie at the nearest boundary, or one variance out if that is nearer.
    """
    stretch = widening(np.minimum(margins / deviations, deviations).min(axis=1, keepdims=True), dimension, 1e-300)
    return stretch if (stretch > 1).any() else None


def _pull(spread: Array) -> Array:
    """How far the proximal lowers a lead that it leaves at 0, if no third class is near."""
    pull: Array = np.einsum("...aa->...a", spread)[..., None] / 2
    return pull


def _extra_errors(z: Array, centre: Array, spread: Array, width: Array) -> Array:
    """Training errors less those that `_pull` predicts. They differ on a thin sliver, which a blur lets nodes see."""
    top = z.max(axis=1, keepdims=True)
    tied, _ = softmax.rival_chances(z - top)
    distance = np.where(z == top, centre - spread @ tied, -np.inf).max(axis=1, keepdims=True)
    predicted = (centre - _pull(spread)).max(axis=1, keepdims=True)
    extra: Array = sigmoid(np.copysign(distance, top) / width) - sigmoid(predicted / width)
    return extra


def _deviation(root: Array) -> Array:
    return np.asarray(np.sqrt(trace(root @ root.mT) / root.shape[-1]))


class ExchangeableCrossEntropy(Sampler):
    """For a sample of cluster 0, whose label at each site is 0 or 1."""

    def __init__(self, labels: Indices, size: int) -> None:
        self.labels, self.dimension, self.targets = labels, size - 1, np.eye(size)[labels, :, None]
        self.vertex = np.eye(size)[None, :, :1] - 1 / size

    def rule(self, level: int) -> cubature.Rule:
        return cubature.exchangeable_rule(self.dimension + 1, 1 + int(self.labels.max()), level)

    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        v, cases, labels = weights.g_weight, np.arange(len(sites)), self.labels[sites]
        g = self._chances(field + v * self.targets[sites], v)
        response, own = Deflated(g / (1 + v * g)), g[cases, labels]
        g[cases, labels] = 0
        rest = g.sum(axis=1)  # 1 − own, without the cancellation
        g[cases, labels] = -rest
        loss = np.log1p(rest / own)[:, None]
        return {"e": self.vertex, "g": g, "g_response": response, "height": loss, "wrong": np.zeros_like(loss)}

    def known_parts(self, field: Field) -> dict[str, Callable[[], Array]]:
        # The proximal keeps the order of the entries of field + v·target.
        wrong = wrong_pick(self.labels, np.eye(self.dimension + 1))
        return {"wrong": lambda: wrong(field.mean + field.g_weight * self.targets, field.root**2)}

    def stretch(self, field: Field, sites: Indices) -> Array | None:
        return _to_boundary(self._margin(field, sites), np.sqrt(2) * field.root, self.dimension)

    def _chances(self, pushed: Array, v: Array) -> Array:
        return softmax.isotropic_chances(pushed, v)

    def _margin(self, field: Field, sites: Indices) -> Array:
        """The label's mean lead over its strongest rival."""
        return np.asarray((field.mean[:, :1] - field.mean[:, 1:2]) * (1 - 2 * self.labels[sites, None, None]))


class ExchangeableAtField(ExchangeableCrossEntropy):
    def _chances(self, pushed: Array, v: Array) -> Array:
        weights = np.exp(np.maximum(pushed - pushed.max(axis=1, keepdims=True), -300))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))


class Penalty(Sampler):
    """A penalty on each output's weight. Where the loss sees only `basis`, a common shift is free to lower it."""

    def __init__(self, function: Separable, basis: Array) -> None:
        self.function, self.basis, self.dimension = function, basis, basis.shape[1]
        # Residuals nearly sum to zero, so the field's sum hardly varies. Noise along it would swamp the response.
        self.sees_sum = self.dimension == len(basis)
        # The fields, in units of λ, within which a weight stays at 0.
        left = [segment.upper_slope for segment in function.segments if segment.upper == 0]
        right = [segment.lower_slope for segment in function.segments if segment.lower == 0]
        self.threshold = max(min([-slope for slope in left] + right, default=0), 0)
        # The curvature beside 0, if that is the only knot and weights stop on it.
        ends = {end for segment in function.segments for end in (segment.lower, segment.upper) if np.isfinite(end)}
        beside = np.array([[[-1e-9, 1e-9]]])
        kinked = ends == {0} and (self.threshold or len(function.segments) == 1)
        self.bend = float(function.near(beside).curvature.max()) if kinked else None

    def rule(self, level: int) -> cubature.Rule:
        rule = cubature.normal_rule(self.dimension, level)
        return cubature.mirrored(rule) if self.sees_sum else rule

    def turns(self, sites: int, level: int) -> Array | None:
        return cubature.rotations(sites, self.dimension, level, np.ones((self.dimension, 1)) if self.sees_sum else None)

    def stretch(self, field: Field, sites: Indices) -> Array | None:
        if not self.threshold:
            return None
        gap = np.maximum(self.threshold * field.g_weight - np.abs(field.mean).sum(axis=1, keepdims=True), 0)
        variance = trace(field.root @ field.root) / field.root.shape[-1]
        return widening(gap / np.sqrt(variance), self.dimension)

    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        basis, lam = self.basis, weights.g_weight
        matrix = basis @ positive(weights.x_weight) @ basis.T
        w = self.function.coupled(basis @ field, matrix, lam)
        x = basis.T @ w

        def response() -> Array:
            moves = self.function.response(self.function.near(w), matrix, lam, basis[..., None])
            return np.asarray(
                (basis.T @ moves.reshape(len(w), len(basis), -1)).reshape(len(w), self.dimension, *x.shape[1:])
            )

        nodes = self.observed(w) | {"x": x, "g": (field - weights.x_weight @ x) / lam, "x_response": response}
        if self.bend is None:
            return nodes
        stiffness = shifted(weights.x_weight, lam * self.bend)

        def nonzero() -> Array:
            # The count jumps just as tr(stiffness·response) does, whose mean has a continuous form by Stein's lemma.
            xi = inverse(weights.root) @ (field - weights.mean)
            smooth = 2 * (xi * (root_change(weights.root, stiffness) @ x)).sum(axis=1, keepdims=True)
            jumping = np.einsum("cab,cabn->cn", stiffness, response())[:, None]
            return np.asarray(nodes["nonzero"] + (smooth - jumping) / len(basis))

        return nodes | {"nonzero": nonzero}

    def observed(self, w: Array) -> Nodes:
        count = np.count_nonzero(w, axis=1, keepdims=True)
        if self.threshold and not self.sees_sum:
            # Where a common shift costs nothing the minimiser is not unique. Count the sparsest one.
            local = self.function.near(w)
            count -= (local.free & (local.curvature == 0)).all(axis=1, keepdims=True)
        return {"w": w, "height": self.function.value(w), "nonzero": count / w.shape[1]}


class GroupPenalty(Penalty):
    """With a term in the norm of a feature's weights."""

    def __init__(self, function: Grouped, basis: Array, *, counts_each_output: bool = False) -> None:
        super().__init__(function, basis)
        self.counts_each_output = counts_each_output
        self.grouped, self.bend = function, None
        with np.errstate(divide="ignore"):  # the curvature of a power may be infinite there
            self.norm_threshold = max(float(function.norm.slope(np.zeros(1), 1)[0]), 0)
        self.threshold += self.norm_threshold

    def by_output(self) -> GroupPenalty:
        return GroupPenalty(self.grouped, self.basis, counts_each_output=True)

    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        basis, lam = self.basis, weights.g_weight
        matrix = basis @ positive(weights.x_weight) @ basis.T
        w, ridge = self.grouped.solved(basis @ field, matrix, lam)
        x = basis.T @ w

        def response() -> Array:
            moves = self.grouped.moves(w, ridge, matrix, lam, basis[..., None])
            return np.asarray(
                (basis.T @ moves.reshape(len(w), len(basis), -1)).reshape(len(w), self.dimension, *x.shape[1:])
            )

        def along_rays() -> Array:
            """Along each ray from the mean, the weights are 0 up to a distance whose chance is known."""
            xi = inverse(weights.root) @ field
            stretch = summed(xi**2) / summed((basis @ field) ** 2)
            return np.asarray(chdtrc(self.dimension, (self.threshold * lam) ** 2 * stretch))

        def past_kinks() -> Array:
            """The field must overcome the norm's kink, and what is left of it for each weight that weight's own."""
            zero, width, whole = np.zeros((1, 1, 1)), blur * _deviation(weights.root) / 3, basis @ field
            left, right = (lam * self.grouped.singles.slope(zero, side) for side in (-1, 1))
            stiffness = np.einsum("caa->ca", matrix)[..., None]
            if self.grouped.has_singles:  # one slope on both sides of a weight's threshold leaves no first-order bias
                stiffness = stiffness - self.grouped.yielding(w, ridge, matrix, lam)
            own = whole - matrix @ w + stiffness * w
            each = np.where(left < right, smoothed_step(own - right, width) + smoothed_step(left - own, width), 1)
            reach, least = length_of(whole - whole.clip(left, right)), lam * self.norm_threshold
            every = np.where(least > 0, smoothed_step(reach - least, np.minimum(width, least / 4)), 1)
            return np.asarray(every * (each if self.counts_each_output else each.mean(axis=1, keepdims=True)))

        nodes = self.observed(w) | {"x": x, "g": (field - weights.x_weight @ x) / lam, "x_response": response}
        is_plain = self.norm_threshold > 0 and not (self.grouped.has_singles or weights.mean.any())
        return nodes | {"nonzero": along_rays if is_plain else past_kinks}

    def observed(self, w: Array) -> Nodes:
        return {"w": w, "height": self.function.value(w), "nonzero": (w != 0).mean(axis=1, keepdims=True)}


def penalty_sampler(function: Separable, basis: Array) -> Penalty:
    return GroupPenalty(function, basis) if isinstance(function, Grouped) else Penalty(function, basis)


def positive(curvature: Array) -> Array:
    """Where W all but vanishes, rounding can give V̂ either sign. It is nothing beside λ, but must be positive."""
    return spectral(np.abs, curvature)


class ExchangeablePenalty(Penalty):
    def rule(self, level: int) -> cubature.Rule:
        return cubature.exchangeable_rule(self.dimension + 1, 0, level)

    def turns(self, sites: int, level: int) -> None:
        return None

    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        a, lam = positive(weights.x_weight), weights.g_weight
        w = self.function.centred(field, a, lam)
        x = w - w.mean(axis=1, keepdims=True)
        response = Deflated(self.function.stiffness(w, a, lam), 1 / a, -1 / a)
        nodes = self.observed(w) | {"x": x, "g": (field - a * x) / lam, "x_response": response}
        if self.bend is not None:  # as in `Penalty`
            smooth = (field * x).sum(axis=1, keepdims=True) / weights.root**2
            nodes["nonzero"] = cast(Array, nodes["nonzero"]) + (a + lam * self.bend) * (
                smooth - response.trace()
            ) / len(self.basis)
        return nodes
