import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import spearmanr

from geoml.rings.dating.correlation import compute_p_values, correlate_at_shifts
from geoml.rings.dating.masters import compute_leave_one_out_means
from geoml.rings.filters import compute_biweight_mean


def generate_values(rng, shape, missing_fraction):
    """Generate values with ties, outliers and NaN."""
    values = rng.standard_t(2, shape).round(1)
    return np.where(rng.random(shape) < missing_fraction, np.nan, values)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(-20, 60))
def test_correlations_equal_scipy_at_every_shift(seed, start):
    rng = np.random.default_rng(seed)
    series, master = generate_values(rng, 45, 0.1), generate_values(rng, 90, 0.1)
    shifts = range(-40, 41)  # more than one block
    correlations, counts = correlate_at_shifts(series, master, start, shifts)
    p_values = compute_p_values(correlations, counts)
    for index in range(0, len(shifts), 4):
        paired = pd.Series(master).reindex(np.arange(45) + start + shifts[index]).to_numpy()
        is_common = ~np.isnan(series + paired)
        assert counts[index] == is_common.sum()
        if is_common.sum() < 20:
            assert np.isnan(correlations[index])
        else:
            expected = spearmanr(series[is_common], paired[is_common], alternative="greater")
            assert (correlations[index], p_values[index]) == pytest.approx(tuple(expected))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(2, 12), st.sampled_from([0, 0.3, 0.8]))
def test_leave_one_out_means_equal_the_mean_without_each_column(seed, count, missing_fraction):
    values = generate_values(np.random.default_rng(seed), (70, count), missing_fraction)
    expected = [compute_biweight_mean(np.delete(values, i, axis=1)) for i in range(count)]
    np.testing.assert_allclose(compute_leave_one_out_means(values).T, expected, atol=1e-9)
