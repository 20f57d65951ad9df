"""Figure 7: as Figure 5, on the hidden layer of a network as it trains. Its argument is a folder with MNIST."""

import sys
from dataclasses import replace

import numpy as np
from sklearn.neural_network import MLPRegressor

from saddlemix.figures.images import MNIST, read_images
from saddlemix.figures.settings import Settings
from saddlemix.figures.sheet import COLOURS, Sheet
from saddlemix.figures.tasks import Task, compare, learning_panels
from saddlemix.system.progress import progress

LAM, BATCH = 0.05, 200
STAGES = (1, 30, 300)  # steps of Adam on the square loss


def draw(settings: Settings) -> Sheet:
    sheet = Sheet("Logistic regression on learnt features, and one Gaussian a class", 2, len(settings.images))
    for column, images in enumerate(settings.images):
        task, rng, done = Task.of(images), np.random.default_rng(0), 0
        panels = learning_panels(sheet, column, task, LAM)
        network = MLPRegressor(hidden_layer_sizes=[task.pixels], alpha=0, batch_size=BATCH, random_state=0)
        for steps, colour in zip(progress(STAGES, f"Figure 7, {images.name}"), COLOURS, strict=False):
            rows, done = rng.integers(len(task.y), size=(steps - done) * BATCH), steps
            network.partial_fit(task.X[rows], task.y[rows])
            hidden = np.maximum(task.X @ network.coefs_[0] + network.intercepts_[0], 0)
            compare(panels, f"after step {steps}", colour, replace(task, X=hidden), LAM, settings)
        panels[0].legend()
    return sheet


if __name__ == "__main__":
    draw(Settings([read_images(MNIST, sys.argv[1])])).save("figure_07.png")
