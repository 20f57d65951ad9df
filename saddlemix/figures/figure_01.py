"""Figure 1: sparse means, the lasso's share of non-zero weights, and its optimal λ."""

import numpy as np

import saddlemix as sm
from saddlemix.figures.settings import Settings
from saddlemix.figures.sheet import CLASS_NAMES, COLOURS, Sheet

SPARSITY, VARIANCE = 0.1, 0.1  # ρ, and Δ₁ on the coordinates that carry the means
RATIOS = (0.1, 1, 10)  # Δ₁/Δ₂
FITTED_ALPHAS = (0.5, 1, 1.5, 2, 3, 4)


def draw(settings: Settings) -> Sheet:
    sheet = Sheet(f"Sparse means, ρ = {SPARSITY}, Δ₁ = {VARIANCE}: square loss and lasso at the optimal λ", 2, 2)

    cloud = sheet.panel(slice(2), 0, "x1", "x2", f"Δ₁/Δ₂ = {RATIOS[0]}", aspect="equal", xlim=(-2.5, 2.5))
    cloud.axes.set(xlabel="along the means", ylabel="along a coordinate where they are 0")
    rng, spreads = np.random.default_rng(0), np.sqrt([VARIANCE, VARIANCE / RATIOS[0]])
    for label, colour in zip((1, -1), COLOURS[3:], strict=True):
        samples = rng.normal([label * np.sqrt(SPARSITY), 0], spreads, (700, 2))
        cloud.plot(CLASS_NAMES[label], colour, samples[:, 0], samples[:, 1], "samples")
    cloud.legend(markerscale=4, loc="upper right", handletextpad=0)

    share, strength = (sheet.panel(row, 1, "alpha", y) for row, y in enumerate(("nonzero_fraction", "optimal_lam")))
    alpha = 4 * np.linspace(0.07, 1, settings.points) ** 2
    for ratio, colour in zip(RATIOS, COLOURS, strict=False):
        model, series = sm.Model(mixture(ratio), "square", "lasso"), f"Δ₁/Δ₂ = {ratio}"
        best = model.optimal_lam(alpha)
        share.plot(series, colour, alpha, best.nonzero_fraction)
        strength.plot(series, colour, alpha, best.lam)
        if settings.fits:
            lam = model.optimal_lam(FITTED_ALPHAS).lam
            share.plot_fits(series, colour, settings.simulate(model, FITTED_ALPHAS, lam))
    strength.legend()
    return sheet


def mixture(ratio: float) -> sm.Mixture:
    return sm.Mixture.sparse(SPARSITY, VARIANCE, background=VARIANCE / ratio)


if __name__ == "__main__":
    draw(Settings()).save("figure_01.png")
