"""Figure 9: the learning curves of the four mixtures of Figure 8."""

import numpy as np

import saddlemix as sm
from saddlemix.figures.figure_08 import LABELS, MEANS, VARIANCE, class_moments
from saddlemix.figures.settings import Settings
from saddlemix.figures.sheet import COLOURS, Sheet

LAM = 1e-4


def draw(settings: Settings) -> Sheet:
    sheet = Sheet(f"Four clusters against two matched ones: logistic loss, Δ = {VARIANCE}, λ = {LAM:g}", 1, 2)
    panels = [sheet.panel(0, column, "alpha", y) for column, y in enumerate(("test_error", "train_error"))]
    alpha, colours = np.linspace(0.1, 10, settings.points), iter(COLOURS)
    for name, labels in LABELS.items():
        four = sm.Mixture.isotropic(MEANS @ MEANS.T, VARIANCE, labels=labels)
        for count, mixture, dashes, size in ((4, four, "-", 7), (2, matched(labels, settings.d), (0, (3, 3)), 3.5)):
            model, series, colour = sm.Model(mixture, "logistic"), f"{name}, {count} clusters", next(colours)
            curve = model.solve(alpha, LAM)
            fits = settings.simulate(model, [0.5, 1.5, 3, 5, 7, 9], LAM) if settings.fits else None
            for panel in panels:
                panel.plot(series, colour, alpha, getattr(curve, panel.y), linestyle=dashes)
                if fits is not None:
                    panel.plot_fits(series, colour, fits, markersize=size)
    panels[0].legend(loc="center right")
    return sheet


def matched(labels: tuple[int, ...], d: int) -> sm.Mixture:
    """One Gaussian a class in d dimensions, on the axes that make both covariances diagonal. Ridge ignores the turn."""
    means, covariances = class_moments(labels)
    axes, rest = np.linalg.eigh(covariances[0]).eigenvectors, ((0, 0), (0, d - 2))
    variances = np.diagonal(axes.T @ covariances @ axes, axis1=1, axis2=2)
    return sm.Mixture.diagonal(np.pad(means @ axes, rest), np.pad(variances, rest, constant_values=VARIANCE))


if __name__ == "__main__":
    draw(Settings()).save("figure_09.png")
