"""Figure 4: the test error against λ, with unequal variances and on images. Its argument is a folder with MNIST."""

import sys

import numpy as np

import saddlemix as sm
from saddlemix.figures.images import MNIST, read_images
from saddlemix.figures.settings import Settings
from saddlemix.figures.sheet import COLOURS, Sheet
from saddlemix.figures.tasks import Task, plot_image_fits, through

VARIANCES = (0.1, 0.01)
FITTED_LAMS = (1e-4, 1e-3, 1e-2, 0.1, 1, 10, 100)


def draw(settings: Settings) -> Sheet:
    sheet = Sheet("The strength of the ridge, for balanced classes", 2 if settings.images else 1, 2)
    lam = np.geomspace(1e-4, 100, settings.points)
    for column, loss in enumerate(("square", "logistic")):
        title = f"Opposite means, {loss} loss\nΔ₁ = {VARIANCES[0]}, Δ₂ = {VARIANCES[1]}"
        panel = sheet.panel(0, column, "lam", "test_error", title, xscale="log", yscale="log")
        model = sm.Model(sm.Mixture.opposite(VARIANCES), loss)
        for alpha, colour in zip((0.25, 0.5, 1.2, 4), COLOURS, strict=False):
            panel.plot(f"α = {alpha}", colour, lam, model.solve(alpha, lam).test_error)
            if settings.fits:
                panel.plot_fits(f"α = {alpha}", colour, settings.simulate(model, alpha, FITTED_LAMS))
        panel.axes.set_ylim(bottom=1e-4)
    sheet.panels[0].legend()

    lam = through(FITTED_LAMS, settings)
    for column, task in enumerate(map(Task.of, settings.images)):
        panel, model = sheet.panel(1, column, "lam", "test_error", task.title, xscale="log"), task.model()
        for alpha, colour in zip((0.25, 1.2), COLOURS[::2], strict=False):
            panel.plot(f"α = {alpha}", colour, lam, model.solve(alpha, lam).test_error)
            plot_image_fits([panel], f"α = {alpha}", colour, task, alpha, FITTED_LAMS, settings)
        panel.legend(title="logistic loss", title_fontsize=9)
    return sheet


if __name__ == "__main__":
    draw(Settings([read_images(MNIST, folder) for folder in sys.argv[1:]])).save("figure_04.png")
