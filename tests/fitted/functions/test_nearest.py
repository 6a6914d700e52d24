"""The nearest sample, against all pairwise distances."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from geoml.fitted.functions.nearest import NearestSampleDistance, partition_into_leaves


@settings(max_examples=15)
@given(st.integers(1, 1500), st.integers(1, 700), st.sampled_from([0, 0.02, 1, 1e6]))
def test_distances_equal_exhaustive_search(sample_count, cell_count, step):
    rng = np.random.default_rng(sample_count)
    samples = np.vstack([rng.normal(size=(3, sample_count)), rng.integers(0, 2, sample_count)])
    walk = samples[:3, :1] + step * rng.normal(size=(3, cell_count)).cumsum(axis=1)
    cells = np.vstack([walk, np.arange(cell_count) // 100 % 2])
    fields = np.arange(3), np.zeros(3), np.ones(3), np.array([3]), np.array([[0.1, 0.2, 9]])
    points = NearestSampleDistance(*fields, np.empty(0)).encode_points(samples)
    function = NearestSampleDistance(*fields, partition_into_leaves(points))
    squares = cdist(walk.T, samples[:3].T, "sqeuclidean") + 0.3 * (cells[3, :, None] != samples[3])
    np.testing.assert_allclose(function(cells)[0], np.sqrt(squares.min(axis=1)), 1e-5, 1e-6)
