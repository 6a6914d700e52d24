import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from geoml.fitted.simd.ranks import ThresholdIndex

NUMBERS = st.lists(st.integers(-3, 3) | st.floats(-1e30, 1e30), min_size=1)


@given(NUMBERS, NUMBERS)
def test_ranks_equal_searchsorted(thresholds, numbers):
    thresholds = np.sort(np.array(thresholds, float))
    values = np.array([*numbers, *thresholds, np.inf, -np.inf])
    ranks = np.empty(len(values), np.int32)
    ThresholdIndex(thresholds).write_ranks(values, ranks)
    np.testing.assert_array_equal(ranks, np.searchsorted(thresholds, values))
