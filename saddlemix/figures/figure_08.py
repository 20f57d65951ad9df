"""Figure 8: four clusters with realisable and XOR labels, and the two Gaussians that match their classes."""

import numpy as np

from saddlemix.arrays import Array
from saddlemix.figures.settings import Settings
from saddlemix.figures.sheet import CLASS_NAMES, COLOURS, Sheet

VARIANCE = 0.5
MEANS = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
LABELS = {"realisable": (1, 1, -1, -1), "XOR": (1, -1, -1, 1)}


def draw(settings: Settings) -> Sheet:
    sheet, rng = Sheet(f"The plane of the means, Δ = {VARIANCE}", 2, 2), np.random.default_rng(0)
    frame = {"aspect": "equal", "xlim": (-4, 4), "ylim": (-4, 4)}
    for column, (name, labels) in enumerate(LABELS.items()):
        four = sheet.panel(0, column, "x1", "x2", f"{name}, four clusters", **frame)
        two = sheet.panel(1, column, "x1", "x2", f"{name}, two matched clusters", **frame)
        for label, colour, mean, covariance in zip((1, -1), COLOURS, *class_moments(labels), strict=False):
            samples = rng.normal(MEANS[np.equal(labels, label)].repeat(400, axis=0), np.sqrt(VARIANCE))
            four.plot(CLASS_NAMES[label], colour, samples[:, 0], samples[:, 1], "samples")
            samples = rng.multivariate_normal(mean, covariance, 800, method="cholesky")
            two.plot(CLASS_NAMES[label], colour, samples[:, 0], samples[:, 1], "samples")
    sheet.panels[0].legend(markerscale=4, ncols=2, loc="upper center", borderaxespad=0, handletextpad=0)
    return sheet


def class_moments(labels: tuple[int, ...]) -> tuple[Array, Array]:
    """The means and covariances in the plane, of the classes +1 and −1."""
    members = [MEANS[np.equal(labels, label)] for label in (1, -1)]
    scatters = np.array([np.cov(means.T, bias=True) for means in members])
    return np.mean(members, axis=1), scatters + VARIANCE * np.eye(2)


if __name__ == "__main__":
    draw(Settings()).save("figure_08.png")
