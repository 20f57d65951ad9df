"""Figure 10: one Gaussian a class, against one for each digit or garment. Its argument is a folder with MNIST."""

import sys

from saddlemix.figures.images import MNIST, read_images
from saddlemix.figures.settings import Settings
from saddlemix.figures.sheet import COLOURS, Sheet
from saddlemix.figures.tasks import FITTED_ALPHAS, Task, learning_panels, plot_image_fits, plot_mixture

LAM = 0.1


def draw(settings: Settings) -> Sheet:
    sheet = Sheet("Logistic regression on pixels, and two or ten Gaussians", 2, len(settings.images))
    for column, images in enumerate(settings.images):
        task = Task.of(images, (range(5), "0–4 against 5–9"))
        panels = learning_panels(sheet, column, task, LAM)
        plot_mixture(panels, "2 Gaussians", COLOURS[0], task, task.model(), LAM, settings)
        plot_mixture(panels, "10 Gaussians", COLOURS[1], task, task.model(task.kinds), LAM, settings)
        plot_image_fits(panels, "images", COLOURS[2], task, FITTED_ALPHAS, LAM, settings)
        panels[0].legend()
    return sheet


if __name__ == "__main__":
    draw(Settings([read_images(MNIST, sys.argv[1])])).save("figure_10.png")
