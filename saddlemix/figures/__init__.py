"""The ten figures of Loureiro et al., *Learning Gaussian Mixtures with Generalised Linear Models* (2021).

Each `figure_NN.py` is a script to copy and change. Its `draw` takes `Settings` and returns a `Sheet`.
"""

NUMBERS = range(1, 11)
PARTLY_ON_IMAGES = (4,)
ON_IMAGES = (5, 6, 7, 10)
