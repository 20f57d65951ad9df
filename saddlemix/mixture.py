"""Mixtures as users build them. Estimating one from data takes the solver, so only this class can."""

from typing import Any, Self

from saddlemix.problem.mixture import GaussianMixture


class Mixture(GaussianMixture):
    """K Gaussian clusters, each with a weight and a label. Build one with a class method.

    Every constructor takes `weights` (equal by default) and `labels` ((+1, −1) for two clusters, else
    0 … K−1). Several clusters may share a label. Of two labels, the larger is the class y = +1.
    """

    @classmethod
    def from_data(cls, X: Any, y: Any, clusters: Any = "auto") -> Self:
        """The moments of the rows of `X`, an array or a data frame, with the labels `y`.

        `clusters` is a number of k-means clusters for each class, or one cluster id for each row. With "auto" there
        are as many as the data support, and the moments are corrected for the optimism of a finite sample.
        """
        from saddlemix.data.dataset import dataset
        from saddlemix.data.estimation import estimated

        return cls(**vars(estimated(dataset(X, y), clusters)))
