"""The SIMD vectors of the tree builders, which are shorter than those of `geoml.fitted.simd`.

An offset is a flat element index into a C-contiguous array, and is never bounds-checked.

Numba's caches of the builders do not track this file. Delete them after a change here.
"""

from numba import types

from geoml.fitted.simd.floats import Lanes, create_constructors, formula
from geoml.fitted.simd.words import VectorType

FLOAT32_LANE_COUNT = 16
FLOAT64_LANE_COUNT = 4

_VECTOR_TYPES = {
    types.float32: VectorType(types.float32, FLOAT32_LANE_COUNT),
    types.float64: VectorType(types.float64, FLOAT64_LANE_COUNT),
}
load_lanes, broadcast = create_constructors(_VECTOR_TYPES)


@formula
def indicate_range(values: Lanes, lower: Lanes, upper: Lanes, selected: Lanes) -> Lanes:
    """Return `selected` where ``lower < values <= upper``, and 0 elsewhere."""
    return values.select(">", lower, values.select("<=", upper, selected, 0), 0)


@formula
def interpolate(low: Lanes, high: Lanes, fraction: Lanes) -> Lanes:
    """Return the point at `fraction` of the way from `low` to `high`."""
    return low + (high - low) * fraction
