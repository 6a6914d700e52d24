"""`numpy.searchsorted` through equal-width buckets, which is about ten times faster."""

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.simd.compilation import jit_kernel
from geoml.fitted.simd.floats import maximum, minimum
from geoml.fitted.simd.words import count_floats_below, load, load_quad, store

_BUCKETS_PER_THRESHOLD = 4


class ThresholdIndex:
    """An index for counting how many thresholds are below a value.

    Parameters
    ----------
    thresholds : ndarray of shape (n_thresholds,)
        At least one, in ascending order.
    """

    def __init__(self, thresholds: NDArray) -> None:
        thresholds = thresholds.astype(np.float64)
        self._thresholds = np.append(thresholds, [np.inf] * 4)
        # The buckets span the central 99%; otherwise one outlier would put all in a single bucket.
        tail_count = len(thresholds) // 200
        low, high = np.clip(thresholds[[tail_count, -1 - tail_count]], -1e300, 1e300).tolist()
        scale = _BUCKETS_PER_THRESHOLD * len(thresholds) / max(high - low, 1e-200)
        self._bucket_params = low, high, scale
        buckets = ((thresholds.clip(low, high) - low) * scale).astype(np.intp)
        sizes = np.bincount(buckets + 1, minlength=int((high - low) * scale) + 2)
        self._bucket_starts = sizes.cumsum(dtype=np.int32)

    def write_ranks(self, values: NDArray, ranks: NDArray) -> None:
        """Write the number of thresholds below each of the contiguous `values` to int32 `ranks`."""
        _compute_ranks(values, self._thresholds, self._bucket_starts, *self._bucket_params, ranks)


@jit_kernel
def _compute_ranks(
    values: NDArray,
    thresholds: NDArray,
    bucket_starts: NDArray,
    low: float,
    high: float,
    scale: float,
    ranks: NDArray,
) -> None:
    """Write the number of `thresholds` below each value to `ranks`.

    `thresholds` is sorted and ends with four infinities, because it is read four at a time.
    """
    for cell in range(len(values)):
        clipped = minimum(high, maximum(np.float64(load(values, cell)), low))
        store(ranks, cell, (clipped - low) * scale)
    for cell in range(len(values)):
        value = np.float64(load(values, cell))
        bucket = load(ranks, cell)
        first = load(bucket_starts, bucket)
        below_count = count_floats_below(load_quad(thresholds, first), value)
        if below_count == 4:
            remaining_count = load(bucket_starts, bucket + 1) - first
            while remaining_count > 4:
                half = remaining_count >> 1
                first += half * (load(thresholds, first + half - 1) < value)
                remaining_count -= half
            below_count = count_floats_below(load_quad(thresholds, first), value)
        store(ranks, cell, first + below_count)
