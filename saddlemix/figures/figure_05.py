"""Figure 5: logistic regression on images, against one Gaussian a class. Its argument is a folder with MNIST."""

import sys

from saddlemix.figures.images import MNIST, read_images
from saddlemix.figures.settings import Settings
from saddlemix.figures.sheet import COLOURS, Sheet
from saddlemix.figures.tasks import LAMS, Task, compare, learning_panels


def draw(settings: Settings) -> Sheet:
    sheet = Sheet("Logistic regression on pixels, and one Gaussian a class", 2, len(settings.images))
    for column, images in enumerate(settings.images):
        task, lam = Task.of(images), LAMS[images.name]
        compare(learning_panels(sheet, column, task, lam), "pixels", COLOURS[0], task, lam, settings)
    return sheet


if __name__ == "__main__":
    draw(Settings([read_images(MNIST, sys.argv[1])])).save("figure_05.png")
