"""Fashion-MNIST, from Debian's dataset-fashion-mnist."""

from pathlib import Path

from saddlemix.figures.images import FASHION, read_images

FOLDER = Path("/usr/share/datasets/fashion-mnist")


def fashion():
    """All 70,000 images, divided by 255, and their garments."""
    images = read_images(FASHION, FOLDER)
    return images.pixels / 255, images.kinds
