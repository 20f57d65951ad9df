"""Formulas of Loureiro et al. (2021), arXiv:2106.03791, for the lasso on opposite means, by equation number.

They are mended, except for the misprints named in `printed`.
"""

from dataclasses import dataclass

import mpmath as mp
from oracle import Displayed


@dataclass(frozen=True)
class Hats:
    m: float
    q: float
    V: float
    lam: float

    def derived(self, model):
        """(V, q, m) by the equations that the model displays."""
        shown = Displayed(model.equations(), m_hat=self.m, Q_hat=self.q, V_hat=self.V, lam=self.lam)
        return [float(shown.right_side(name).item()) for name in "VQm"]


def normal_mean(function, kinks=()):
    edges = sorted({-12, -4, 0, 4, 12, *(kink for kink in kinks if abs(kink) < 12)})
    return mp.quad(lambda z: function(z) * mp.npdf(z), edges, method="gauss-legendre")


def soft_threshold_204(x, lam):
    return mp.sign(x) * max(abs(x) - lam, 0)


def lasso_205_to_207(hat, mu, sigma):
    """(V, q, m) of one coordinate."""
    noise, threshold = mp.sqrt(hat.q * sigma), hat.lam / (sigma * hat.V)

    def mean(of):
        kinks = [(side * hat.lam - hat.m * mu) / noise for side in (-1, 1)]
        return normal_mean(
            lambda xi: of(soft_threshold_204((hat.m * mu + noise * xi) / (hat.V * sigma), threshold)), kinks
        )

    return [mean(lambda w: w != 0) / hat.V, mean(lambda w: sigma * w**2), mean(lambda w: mu * w)]


def phi_208(sign, v, u, lam, printed=()):
    edge = lam + sign * v
    tail, bell = mp.erfc(edge / mp.sqrt(2 * u)) / 2, mp.sqrt(u / (2 * mp.pi)) * mp.exp(-(edge**2) / (2 * u))
    factor = v + sign * lam if "208: v ± λ" in printed else edge
    return tail, bell - factor * tail, -bell * edge + (u + edge**2) * tail


def lasso_209(hat, mu, sigma, printed=()):
    """(V, q, m) of one coordinate."""

    def phis(q):
        return [phi_208(sign, mu * hat.m, sigma * q, hat.lam, printed) for sign in (1, -1)]

    plus, minus = phis(hat.q)
    q = (plus[2] + minus[2]) / (sigma * hat.V**2)
    in_m = phis(q if "209: σq" in printed else hat.q)
    return [(plus[0] + minus[0]) / hat.V, q, mu * (in_m[1][1] - in_m[0][1]) / (sigma * hat.V)]


def lasso_210(hat, variance, printed=()):
    u, lam = variance * hat.q, hat.lam
    c = hat.m**2 + u
    bell = mp.exp(-(lam**2) / (2 * c)) / mp.sqrt(2 * mp.pi * c)

    def mean(factor):
        return normal_mean(lambda z: factor(z) * mp.erfc((lam + hat.m * z) / mp.sqrt(2 * u)))

    missing = 0 if "210: no Δq̂·erfc" in printed else u
    return [
        mean(lambda z: 1) / hat.V,
        (-bell * 2 * u**2 * lam / c + mean(lambda z: (lam + hat.m * z) ** 2 + missing)) / (variance * hat.V**2),
        (bell * 2 * u * hat.m * lam / c + mean(lambda z: (lam + hat.m * z) * z)) / (variance * hat.V),
    ]


def lasso_212_to_214(hat, p, signal, background, printed=()):
    V, q, m = (p * value for value in lasso_210(hat, signal, printed))
    u, lam = background * hat.q, hat.lam
    tail = mp.erfc(lam / mp.sqrt(2 * u))
    factor = 1 if "213: no 2/(Δ₀V̂²)" in printed else 2 / (background * hat.V**2)

    def with_exponent(overlap):
        bell = mp.sqrt(u / (2 * mp.pi)) * mp.exp(-(lam**2) / (2 * background * overlap))
        return q + (1 - p) * factor * (-lam * bell + (u + lam**2) * tail / 2)

    right = with_exponent(hat.q)
    return [V + (1 - p) * tail / hat.V, with_exponent(right) if "213: Δ₀q" in printed else right, m]


def ridge_216(hat, p, signal, background):
    strong, weak = hat.lam + hat.V * signal, hat.lam + hat.V * background
    return [
        p * signal / strong + (1 - p) * background / weak,
        p * (hat.m**2 * signal + hat.q * signal**2) / strong**2 + (1 - p) * hat.q * background**2 / weak**2,
        hat.m * p / strong,
    ]


def errors_200(solution, weights, loss, proximal, printed=()):
    """The test error, training error and training loss of clusters k = 1, 2 with the labels +1, −1.

    `proximal(y, ω, V)` is h, and `loss(y, h)` is ℓ.
    """
    totals = mp.zeros(1, 3)
    for k, (rho, m, q, V) in enumerate(
        zip(weights, *(x.ravel() for x in (solution.m, solution.Q, solution.V)), strict=True), 1
    ):
        centre, y = m + solution.bias[0], (-1) ** (k - 1)
        label = (-1) ** k if "200: (−1)^k" in printed else y

        def h(xi, y=y, centre=centre, q=q, V=V):
            return proximal(y, centre + mp.sqrt(q) * xi, V)

        crossing = mp.findroot(h, (-12, 12), solver="illinois")
        totals += rho * mp.matrix(
            [
                [
                    mp.erfc((-1) ** (k - 1) * centre / mp.sqrt(2 * q)) / 2,
                    normal_mean(lambda xi, k=k: (-1) ** k * h(xi) > 0, [crossing]),
                    normal_mean(lambda xi, label=label: loss(label, h(xi))),
                ]
            ]
        )
    return [float(total) for total in totals]


SQUARE = (lambda y, h: (y - h) ** 2 / 2, lambda y, omega, V: (omega + V * y) / (1 + V))
EXPONENTIAL = (lambda y, h: mp.exp(-y * h), lambda y, omega, V: omega + y * mp.lambertw(V * mp.exp(-y * omega)).real)
