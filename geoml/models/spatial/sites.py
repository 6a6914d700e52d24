"""The distinct locations of the training rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from geoml.fitted.functions.covariance import Covariance
from geoml.fitted.functions.local_kriging import LocalKriging
from geoml.stats.partition import find_unique_rows, pad_to_3d

NEIGHBOR_COUNT = 48
"""The default number of sites that a cell is kriged from."""


@dataclass(frozen=True, eq=False)
class Sites:
    """Rows grouped by location. The weighted mean of a site's rows is one observation.

    Repeated visits share much of the nugget, so their number does not reduce it.

    Attributes
    ----------
    points : ndarray of shape (n_sites, 3)
        Coordinates in meters, sorted so that the order of the rows has no effect.
    labels : ndarray of shape (n_rows,)
        The site of each row.
    weights : ndarray of shape (n_rows,)
        Positive.
    """

    points: NDArray
    labels: NDArray
    weights: NDArray

    @classmethod
    def from_rows(cls, points: NDArray, weights: NDArray) -> Self:
        """Group (n_rows, 2) or (n_rows, 3) `points` in meters, which have positive `weights`."""
        return cls(*find_unique_rows(pad_to_3d(points.astype(float))), weights)

    def __len__(self) -> int:
        return len(self.points)

    def find_sites(self, mask: NDArray) -> NDArray:
        """Return the (n_sites,) mask of the sites that have a row in the (n_rows,) `mask`."""
        return np.bincount(self.labels[mask], minlength=len(self)) > 0

    def select_rows(self, mask: NDArray) -> Self:
        """Return the sites of the rows in `mask`."""
        is_retained = self.find_sites(mask)
        labels = (is_retained.cumsum() - 1)[self.labels[mask]]
        return type(self)(self.points[is_retained], labels, self.weights[mask])

    def average_rows(self, values: NDArray, mask: NDArray | None = None) -> NDArray:
        """Return each site's weighted mean of the (n_rows, ...) `values`.

        With a `mask`, only its rows count, and a site without any has the mean 0.
        """
        rows = np.arange(len(self.labels)) if mask is None else np.flatnonzero(mask)
        labels, weights = self.labels[rows], self.weights[rows]
        fractions = weights / np.bincount(labels, weights)[labels]
        return csr_array((fractions, (labels, rows)), (len(self), len(values))) @ values

    def build_kriging(
        self, residuals: NDArray, covariance: Covariance, neighbor_count: int = NEIGHBOR_COUNT
    ) -> LocalKriging:
        """Build the kriging of the rows' (n_rows, n_outputs) `residuals`."""
        return LocalKriging(
            points=self.points,
            residuals=self.average_rows(residuals),
            noise=np.full(len(self), get_noise_variance(covariance)),
            covariance=covariance,
            neighbor_count=neighbor_count,
        )


def get_noise_variance(covariance: Covariance) -> float:
    """Return the nugget, raised if necessary so that close sites give no singular system."""
    return max(covariance.nugget, 1e-9 * covariance.sill, 1e-100)
