"""The multivariate environmental similarity surface (MESS) and its most dissimilar predictor.

After Elith, Kearney and Phillips (2010), Methods in Ecology and Evolution 1, 330-342, appendix S3.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.functions.base import FittedFunction, check_predictor_indices, check_shape

if TYPE_CHECKING:
    from geoml.fitted.functions.nearest import NearestSampleDistance
    from geoml.fitted.simd.ranks import ThresholdIndex

_CHUNK_SIZE = 2**15  # cells whose intermediate arrays fit in the CPU cache


@dataclass(frozen=True, eq=False)
class EnvironmentalSimilarity(FittedFunction):
    """MESS in percent, and the index of the predictor that determines it, as two outputs.

    A model stores this function only for the predictors that have no weight in its dissimilarity
    index, since the index holds the samples of all others. `merge_index` adds those.

    Attributes
    ----------
    predictor_indices : ndarray of shape (n_compared,)
        The numeric predictors that vary between the samples.
    center, scale : ndarray of float32, shape (n_compared,)
        A value is compared as ``(value - center) * scale``, which does not change its similarity.
    sorted_samples : ndarray of float32, shape (n_compared, n_samples)
        The samples' values on that scale, in ascending order.
    """

    type_tag: ClassVar[str] = "similarity"

    predictor_indices: NDArray
    center: NDArray
    scale: NDArray
    sorted_samples: NDArray = field(metadata={"per_sample": True})

    @classmethod
    def from_unweighted_predictors(
        cls, index: "NearestSampleDistance", values: NDArray
    ) -> "EnvironmentalSimilarity":
        """Store what `index` lacks of its samples' (n_predictors, n_samples) `values`."""
        indices = index.numeric_indices[index.scale == 0]
        indices = indices[np.ptp(values[indices], axis=1) > 0]
        center = np.zeros(len(indices), np.float32)
        return cls(indices, center, center + 1, np.sort(values[indices].astype(np.float32)))

    def merge_index(self, index: "NearestSampleDistance") -> "EnvironmentalSimilarity":
        """Return the function of all predictors, given the index of the same samples."""
        rows = np.flatnonzero(index.scale)
        # Only the last leaf is padded, so the samples are the first points.
        points = np.concatenate(list(index.leaves[:, rows]), axis=1)
        points = np.sort(points[:, : self.sorted_samples.shape[1]])
        samples = np.concatenate([self.sorted_samples, points])
        indices = np.concatenate([self.predictor_indices, index.numeric_indices[rows]])
        order = [row for row in np.argsort(indices) if samples[row, -1] > samples[row, 0]]
        return EnvironmentalSimilarity(
            predictor_indices=indices[order],
            center=np.concatenate([self.center, index.center[rows]])[order],
            scale=np.concatenate([self.scale, index.scale[rows]])[order],
            sorted_samples=samples[order],
        )

    def __call__(self, values: NDArray) -> NDArray:
        outputs = np.full((2, values.shape[1]), np.nan, np.float32)
        sample_count = self.sorted_samples.shape[1]
        counts = np.arange(sample_count + 1)
        by_rank = (200 * np.minimum(counts, counts[::-1]) / sample_count).astype(np.float32)
        for start in range(0, values.shape[1], _CHUNK_SIZE):
            mess, most_dissimilar = outputs[:, start : start + _CHUNK_SIZE]
            points, ranks = np.empty_like(mess), np.empty(len(mess), np.int32)
            for row, predictor_index in enumerate(self.predictor_indices):
                minimum, maximum = self.sorted_samples[row, [0, -1]]
                # The operations and their rounding are those of the index, so that ties remain.
                cells = values[predictor_index, start : start + _CHUNK_SIZE]
                np.subtract(cells, self.center[row], out=points, casting="same_kind")
                points *= self.scale[row]
                self._rank_indexes[row].write_ranks(points, ranks)
                similarity = by_rank.take(ranks)
                outside = np.flatnonzero(similarity == 0)
                margins = np.minimum(points[outside] - minimum, maximum - points[outside])
                similarity[outside] = 100 * margins / (maximum - minimum)
                np.putmask(most_dissimilar, ~(mess <= similarity), predictor_index)
                np.fmin(mess, similarity, out=mess)
        return outputs

    @cached_property
    def _rank_indexes(self) -> "list[ThresholdIndex]":
        """The index of each predictor's samples, created on first use because it imports Numba."""
        from geoml.fitted.simd.ranks import ThresholdIndex

        return [ThresholdIndex(samples) for samples in self.sorted_samples]

    def validate(self, predictor_count: int) -> None:
        check_predictor_indices("similarity indices", self.predictor_indices, predictor_count)
        shape = (len(self.predictor_indices),)
        check_shape("similarity center", self.center, shape)
        check_shape("similarity scale", self.scale, shape)
        sample_count = max(self.sorted_samples.shape[-1], 1)
        check_shape("similarity samples", self.sorted_samples, (*shape, sample_count))
