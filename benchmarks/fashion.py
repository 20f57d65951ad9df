"""Fashion-MNIST, from Debian's dataset-fashion-mnist."""

import gzip
from pathlib import Path

import numpy as np

FOLDER = Path("/usr/share/datasets/fashion-mnist")


def fashion():
    """All 70,000 images, divided by 255, and their garments."""

    def read(kind, header):
        parts = [gzip.decompress((FOLDER / f"{part}-{kind}-ubyte.gz").read_bytes()) for part in ("train", "t10k")]
        return np.concatenate([np.frombuffer(part, np.uint8, offset=header) for part in parts])

    return read("images-idx3", 16).reshape(-1, 784) / 255, read("labels-idx1", 8)
