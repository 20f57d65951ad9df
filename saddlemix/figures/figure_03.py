"""Figure 3: cross-entropy on K clusters, their separability threshold, and the effect of λ."""

import numpy as np

import saddlemix as sm
from saddlemix.figures.settings import Settings
from saddlemix.figures.sheet import COLOURS, Panel, Sheet
from saddlemix.system.progress import progress

VARIANCE, LAM = 0.5, 1e-4


def draw(settings: Settings) -> Sheet:
    sheet = Sheet("Orthonormal means, equal weights: cross-entropy and ridge", 2, 3)
    title = f"Δ = {VARIANCE}, λ = {LAM:g}"
    test, train = (sheet.panel(row, 0, "alpha", y, title) for row, y in enumerate(("test_error", "train_error")))
    learning_curves(test, train, settings)
    thresholds(sheet.panel(slice(2), 1, "classes", "threshold", "λ → 0"))
    strengths(sheet.panel(slice(2), 2, "lam", "test_error", f"K = 3, Δ = {VARIANCE}", xscale="log"), settings)
    return sheet


def learning_curves(test: Panel, train: Panel, settings: Settings) -> None:
    alpha = np.linspace(0.1, 7, settings.points)
    for classes, colour in zip(progress(range(2, 6), "Figure 3"), COLOURS, strict=False):
        mixture, series = sm.Mixture.orthogonal(classes, VARIANCE), f"K = {classes}"
        model = sm.Model(mixture, "cross_entropy")
        curve = model.solve(alpha, LAM)
        test.plot(series, colour, alpha, curve.test_error)
        test.plot(series, colour, alpha, sm.bayes_error(mixture, alpha), "Bayes error")
        train.plot(series, colour, alpha, curve.train_error)
        train.plot(series, colour, sm.separability_threshold(mixture), [0, 0.22], "separability threshold")
        if settings.fits:
            fits = settings.simulate(model, [0.5, 1.5, 3, 4.5, 5.5, 6.5], LAM)
            test.plot_fits(series, colour, fits)
            train.plot_fits(series, colour, fits)
    train.legend()


def thresholds(panel: Panel) -> None:
    classes = range(2, 11)
    for variance, shade in zip((0.25, 0.5, 1, 2), ("0", "0.3", "0.5", "0.7"), strict=True):
        found = [sm.separability_threshold(sm.Mixture.orthogonal(count, variance)) for count in classes]
        panel.plot(f"Δ = {variance}", shade, classes, found, marker=".")
    panel.legend()


def strengths(panel: Panel, settings: Settings) -> None:
    model, lam = sm.Model(sm.Mixture.orthogonal(3, VARIANCE), "cross_entropy"), np.geomspace(1e-4, 100, settings.points)
    for alpha, colour in zip((0.75, 1.5, 3, 6), ("#440154", "#3B528B", "#21918C", "#5EC962"), strict=True):
        series = f"α = {alpha}"
        panel.plot(series, colour, lam, model.solve(alpha, lam).test_error)
        panel.plot(series, colour, lam[[0, -1]], sm.bayes_error(model.mixture, alpha), "Bayes error")
        if settings.fits:
            panel.plot_fits(series, colour, settings.simulate(model, alpha, np.geomspace(1e-3, 100, 6)))
    panel.legend()


if __name__ == "__main__":
    draw(Settings()).save("figure_03.png")
