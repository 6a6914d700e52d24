"""Simple kriging, and its variance, from neighborhoods that adjacent cells share.

Space is halved recursively until a box is small against the distance from its center to the last
of its nearest samples. All cells in the box are kriged from those samples, with one factorization.
The boxes depend only on the samples, so a cell has the same result in any tile or table.
"""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.functions.base import FittedFunction, check_shape
from geoml.fitted.functions.covariance import Covariance
from geoml.fitted.functions.kriging_kernels import (
    MAX_DEPTH,
    BoxSearch,
    allocate_work_arrays,
    find_boxes,
    krige_boxes,
)
from geoml.fitted.kriging_cache import get_kriging_cache

MAX_NEIGHBOR_COUNT = 2000

_BOXES_PER_CALL = 256


@dataclass(frozen=True, eq=False)
class LocalKriging(FittedFunction):
    """Zero-mean simple kriging of (3, n_cells) coordinates in meters.

    Attributes
    ----------
    points : ndarray of shape (n_sites, 3)
        The distinct sample locations.
    residuals : ndarray of shape (n_sites, n_outputs)
        The values that are kriged.
    noise : ndarray of shape (n_sites,)
        The variance of each value's uncorrelated error.
    covariance : Covariance
    neighbor_count : int
        Number of sites that a cell is kriged from.
    """

    type_tag: ClassVar[str] = "local kriging"

    points: NDArray = field(metadata={"per_sample": True})
    residuals: NDArray = field(metadata={"per_sample": True})
    noise: NDArray = field(metadata={"per_sample": True})
    covariance: Covariance
    neighbor_count: int

    def __call__(self, values: NDArray) -> NDArray:
        return self._krige(values, has_variance=False)[: self.residuals.shape[1]]

    def compute_variance(self, values: NDArray) -> NDArray:
        """Compute the kriging variance of a new observation, which includes the nugget.

        Parameters
        ----------
        values : ndarray of shape (3, n_cells)
            Coordinates in meters.

        Returns
        -------
        ndarray of shape (n_cells,)
        """
        explained = self._krige(values, has_variance=True)[-1]
        return np.maximum(self.covariance.sill - explained, 0) + self.covariance.nugget

    def select_samples(self, rows: NDArray) -> Self:
        """Return the kriging from the sites that a mask or an index array selects."""
        return replace(
            self, points=self.points[rows], residuals=self.residuals[rows], noise=self.noise[rows]
        )

    def _krige(self, values: NDArray, *, has_variance: bool) -> NDArray:
        """Return the estimates, followed by the explained variance at least if `has_variance`."""
        cells = np.require(values, np.float64, ["C", "W"])
        if (cache := get_kriging_cache()) is None:
            return self._compute_outputs(cells, has_variance)
        # The function of a model and that of its interval may be equal, but distinct objects.
        structures = self.covariance.pack_structures()
        key = [self.residuals, self.points, self.noise, structures, self.neighbor_count]
        outputs, output_count = cache.find_outputs(cells, key), self.residuals.shape[1]
        if outputs is None or len(outputs) < output_count + has_variance:
            # Several outputs are probabilities, which have no interval.
            has_variance |= cache.has_variance and output_count == 1
            outputs = self._compute_outputs(cells, has_variance)
            cache.add_outputs(key, outputs)
        return outputs

    def _compute_outputs(self, cells: NDArray, has_variance: bool) -> NDArray:
        points, residuals, noise = (
            np.array(array, np.float64, order="C")
            for array in (self.points.T, self.residuals.T, self.noise)
        )
        outputs = np.zeros((len(residuals) + has_variance, cells.shape[1]))
        if not outputs.size or not len(noise):
            return outputs
        neighbor_count = min(int(self.neighbor_count), len(noise))
        structures = self.covariance.pack_structures()
        sites = points, residuals, noise, structures
        work = allocate_work_arrays(neighbor_count, len(residuals), len(structures))
        search = _start_search(points, cells.shape[1])
        boxes = np.empty((_BOXES_PER_CALL, 2 + neighbor_count), np.int64)
        node_count = 1
        while node_count:
            node_count, box_count = find_boxes(cells, points, search, node_count, boxes)
            krige_boxes(cells, search.order, boxes[:box_count], sites, has_variance, outputs, work)
        return outputs

    def validate(self, predictor_count: int) -> None:
        site_count = len(self.points)
        if predictor_count != 3 or not 1 <= self.neighbor_count <= MAX_NEIGHBOR_COUNT:
            raise ValueError(
                f"kriging requires 3 coordinates and 1 to {MAX_NEIGHBOR_COUNT} neighbors, "
                f"got {predictor_count} and {self.neighbor_count}"
            )
        check_shape("kriging points", self.points, (site_count, 3))
        check_shape("kriging residuals", self.residuals, (site_count, self.residuals.shape[-1]))
        check_shape("kriging noise", self.noise, (site_count,))
        if not (np.isfinite(self.points).all() and (self.noise > 0).all()):
            raise ValueError("kriging points must be finite, and noise must be positive")
        self.covariance.validate(3)


def _start_search(points: NDArray, cell_count: int) -> BoxSearch:
    """Return a search whose only node is the root box of the (3, n_sites) `points`."""
    site_count = points.shape[1]
    search = BoxSearch(
        order=np.arange(cell_count),
        nodes=np.empty((MAX_DEPTH + 2, 5), np.int64),
        bounds=np.empty((MAX_DEPTH + 2, 2, 3)),
        candidates=np.empty((MAX_DEPTH + 2) * site_count, np.int32),
        distances=np.empty((2, site_count)),
    )
    # A cell outside the root box belongs to the nearest box on its border.
    low, high = points.min(axis=1), points.max(axis=1)
    margins = np.where(high > low, (high - low).max() / 4, 0)
    search.bounds[0] = low - margins, high + margins
    search.nodes[0] = 0, cell_count, 0, site_count, 0
    search.candidates[:site_count] = np.arange(site_count)
    return search
