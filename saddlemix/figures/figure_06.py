"""Figure 6: as Figure 5, on p = γd random features erf(Fx). Its argument is a folder with MNIST."""

import sys
from dataclasses import replace

import numpy as np
from scipy.special import erf

from saddlemix.figures.images import MNIST, read_images
from saddlemix.figures.settings import Settings
from saddlemix.figures.sheet import COLOURS, Sheet
from saddlemix.figures.tasks import LAMS, Task, compare, learning_panels
from saddlemix.system.progress import progress

GAMMAS = (0.25, 0.5, 1.5)


def draw(settings: Settings) -> Sheet:
    sheet = Sheet("Logistic regression on γd random features, and one Gaussian a class", 2, len(settings.images))
    for column, images in enumerate(settings.images):
        task, lam = Task.of(images), LAMS[images.name]
        panels = learning_panels(sheet, column, task, lam)
        spread = 1 / np.sqrt(task.X.var(axis=0).sum())  # gives the entries of Fx the variance 1
        for gamma, colour in zip(progress(GAMMAS, f"Figure 6, {images.name}"), COLOURS, strict=False):
            F = np.random.default_rng(0).normal(0, spread, (max(round(gamma * task.pixels), 1), task.pixels))
            compare(panels, f"γ = {gamma}", colour, replace(task, X=erf(np.asarray(task.X @ F.T))), lam, settings)
        panels[0].legend()
    return sheet


if __name__ == "__main__":
    draw(Settings([read_images(MNIST, sys.argv[1])])).save("figure_06.png")
