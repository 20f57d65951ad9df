"""The chance that correlated standard normals all lie below their limits, in mpmath."""

from itertools import combinations
from typing import Any

import numpy as np

MOST_RIVALS = 3  # unless all correlations are equal
_CERTAIN = 1e3  # a limit


def below_all(mp: Any, limits: Any, correlation: Any) -> Any:
    limits = np.clip(limits, -_CERTAIN, _CERTAIN)
    if len(limits) == 1:
        return mp.ncdf(limits[0])
    if len(limits) > MOST_RIVALS:  # given what they share, they are independent
        shared, own = mp.sqrt(correlation[0, 1]), mp.sqrt(1 - correlation[0, 1])
        values, counts = np.unique([mp.nstr(limit, mp.dps - 2) for limit in limits], return_counts=True)

        def given(z: Any) -> Any:
            chances = (mp.ncdf((mp.mpf(v) - shared * z) / own) ** int(n) for v, n in zip(values, counts, strict=True))
            return mp.npdf(z) * mp.fprod(chances)

        return mp.quad(given, mp.linspace(-mp.sqrt(5 * mp.dps), mp.sqrt(5 * mp.dps), 9), method="gauss-legendre")

    def rate(t: Any) -> Any:
        """Plackett's identity, on the way from independence."""
        total = 0
        for pair in map(list, combinations(range(len(limits)), 2)):
            (h, k), r = limits[pair], t * correlation[*pair]
            if (rest := 1 - r * r) <= 0:
                continue
            term = (
                correlation[*pair] * mp.exp((2 * r * h * k - h * h - k * k) / (2 * rest)) / (2 * mp.pi * mp.sqrt(rest))
            )
            for third in set(range(len(limits))) - set(pair):
                a, b = t * correlation[third, pair]
                mean, variance = ((a - r * b) * h + (b - r * a) * k) / rest, 1 - (a * a - 2 * r * a * b + b * b) / rest
                term *= mp.ncdf((limits[third] - mean) / mp.sqrt(max(variance, mp.eps**2)))
            total += term
        return total

    # In the angle, the integrand stays bounded where a correlation is 1.
    return mp.fprod(map(mp.ncdf, limits)) + mp.quad(lambda u: rate(mp.sin(u)) * mp.cos(u), [0, 1, mp.pi / 2])
