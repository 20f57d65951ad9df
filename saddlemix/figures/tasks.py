"""Two-class tasks on images, and their comparison with a Gaussian mixture of the same moments."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.linear_model import LogisticRegression

import saddlemix as sm
from saddlemix.arrays import Array, Indices
from saddlemix.figures.images import FASHION, MNIST, Images
from saddlemix.figures.settings import Settings
from saddlemix.figures.sheet import Panel, Sheet
from saddlemix.system.progress import progress

# The kinds with the label +1, and the name of the task.
SPLITS = {MNIST: ((0, 2, 4, 6, 8), "even against odd"), FASHION: ((0, 1, 2, 3, 4, 6), "clothes against accessories")}
LAMS = {MNIST: 0.05, FASHION: 1.0}
FITTED_ALPHAS = (0.25, 0.5, 1, 2, 4)
_MOST_TRAINED = 0.8  # of the images


@dataclass(frozen=True, eq=False)
class Task:
    title: str
    X: Array  # centred pixels, or features of them
    y: Indices  # ±1
    kinds: Indices
    pixels: int  # α is the number of samples for each pixel, whatever the features

    @classmethod
    def of(cls, images: Images, split: tuple[Collection[int], str] | None = None) -> Self:
        """Pixels divided by 255 and centred. The larger class is cut at random to the size of the smaller."""
        positive, name = split or SPLITS[images.name]
        y = np.where(np.isin(images.kinds, list(positive)), 1, -1)
        rows = np.sort(_balanced_draw(y, int(np.bincount(y > 0).min()), np.random.default_rng(0)))
        X = images.pixels[rows] / 255
        X -= X.mean(axis=0)
        title = f"{images.name}, {name}\n{len(rows):,} images from {images.source}"
        return cls(title, X, y[rows], images.kinds[rows].astype(np.intp), X.shape[1])

    def model(self, clusters: int | Indices = 1) -> sm.Model:
        """Logistic regression on Gaussians with the moments of each class, or of each of `clusters`."""
        return sm.Model(sm.Mixture.from_data(self.X, self.y, clusters), "logistic")

    def fit(self, alpha: float, lam: float, seed: int) -> dict[str, float]:
        """Logistic regression on some of the images, tested on all the others."""
        train = _balanced_draw(self.y, max(round(alpha * self.pixels / 2), 1), np.random.default_rng(seed))
        fit = LogisticRegression(alpha=lam, solver="newton-cg", tol=1e-9, max_iter=1000)
        fit.fit(self.X[train] / np.sqrt(self.X.shape[1]), self.y[train])
        margins = self.y * (self.X @ fit.coef_[0] / np.sqrt(self.X.shape[1]) + fit.intercept_)
        return {
            "test_error": float(np.mean(np.delete(margins, train) <= 0)),
            "train_loss": float(np.mean(np.logaddexp(0, -margins[train]))),
        }


def through(fitted: Sequence[float], settings: Settings) -> Array:
    """A grid through these values, which have equal ratios. It is coarse, since a dense point is costly."""
    gaps = len(fitted) - 1
    return np.geomspace(fitted[0], fitted[-1], gaps * ceil(settings.points / (7 * gaps)) + 1)


def learning_panels(sheet: Sheet, column: int, task: Task, lam: float) -> list[Panel]:
    """The test error above the training loss."""
    title = f"{task.title}, λ = {lam:g}"
    return [sheet.panel(row, column, "alpha", y, title) for row, y in enumerate(("test_error", "train_loss"))]


def plot_mixture(
    panels: Sequence[Panel], series: str, colour: str, task: Task, model: sm.Model, lam: float, settings: Settings
) -> None:
    """The learning curve of `model`, and the fits on its mixture if `settings` asks for fits."""
    features = task.X.shape[1]
    alpha = through(FITTED_ALPHAS, settings)
    theory = model.solve(alpha * task.pixels / features, lam)
    for panel in panels:
        panel.plot(series, colour, alpha, getattr(theory, panel.y))
    if settings.fits:
        fits = settings.simulate(model, np.multiply(FITTED_ALPHAS, task.pixels / features), lam, features)
        for panel in panels:
            means, errors = getattr(fits, panel.y), getattr(fits.stderr, panel.y)
            panel.plot(series, colour, fits.alpha * features / task.pixels, means, "fits on the mixture", errors)


def plot_image_fits(
    panels: Sequence[Panel], series: str, colour: str, task: Task, alpha: ArrayLike, lam: ArrayLike, settings: Settings
) -> None:
    """The fits on the images themselves, if `settings` asks for fits, wherever they leave enough for a test."""
    points = [point for point in np.broadcast(alpha, lam) if point[0] * task.pixels <= _MOST_TRAINED * len(task.y)]
    if not (settings.fits and points):
        return
    fits = [[task.fit(a, b, seed) for seed in range(settings.fits)] for a, b in progress(points, "Fitting")]
    for panel in panels:
        values = np.array([[fit[panel.y] for fit in repeats] for repeats in fits])
        x, stderr = np.array(points)[:, int(panel.x == "lam")], values.std(axis=1, ddof=1) / np.sqrt(settings.fits)
        panel.plot(series, colour, x, values.mean(axis=1), "fits on the images", stderr)


def compare(panels: Sequence[Panel], series: str, colour: str, task: Task, lam: float, settings: Settings) -> None:
    """One Gaussian a class against the images."""
    plot_mixture(panels, series, colour, task, task.model(), lam, settings)
    plot_image_fits(panels, series, colour, task, FITTED_ALPHAS, lam, settings)


def _balanced_draw(y: Indices, each: int, rng: np.random.Generator) -> Indices:
    return np.concatenate([rng.choice(np.flatnonzero(y == label), each, replace=False) for label in (1, -1)])
