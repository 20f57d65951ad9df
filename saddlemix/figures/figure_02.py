"""Figure 2: the lasso against ridge on the sparse means of Figure 1, each at its optimal λ."""

import numpy as np

import saddlemix as sm
from saddlemix.figures.figure_01 import FITTED_ALPHAS, RATIOS, SPARSITY, VARIANCE, mixture
from saddlemix.figures.settings import Settings
from saddlemix.figures.sheet import COLOURS, Sheet


def draw(settings: Settings) -> Sheet:
    sheet = Sheet(f"Sparse means, ρ = {SPARSITY}, Δ₁ = {VARIANCE}: square loss at the optimal λ", 2, len(RATIOS))
    alpha = 4 * np.linspace(0.07, 1, settings.points) ** 2
    for column, ratio in enumerate(RATIOS):
        error = sheet.panel(0, column, "alpha", "test_error", f"Δ₁/Δ₂ = {ratio}", ylim=(0.14, 0.52))
        loss = sheet.panel(1, column, "alpha", "train_loss", f"Δ₁/Δ₂ = {ratio}", ylim=(-0.02, 0.52))
        for penalty, colour in zip(("ridge", "lasso"), COLOURS, strict=False):
            model = sm.Model(mixture(ratio), "square", penalty)
            best = model.optimal_lam(alpha)
            error.plot(penalty, colour, alpha, best.test_error)
            loss.plot(penalty, colour, alpha, best.train_loss)
            if np.isinf(best.lam).all():
                loss.axes.text(4, 0.47, "optimal λ = ∞", color=colour, fontsize=9, ha="right", va="top")
            if settings.fits:
                lam = model.optimal_lam(FITTED_ALPHAS).lam.clip(1e-6, 1e3)  # a fit takes neither 0 nor inf
                fits = settings.simulate(model, FITTED_ALPHAS, lam)
                error.plot_fits(penalty, colour, fits)
                loss.plot_fits(penalty, colour, fits)
    sheet.panels[0].legend()
    return sheet


if __name__ == "__main__":
    draw(Settings()).save("figure_02.png")
