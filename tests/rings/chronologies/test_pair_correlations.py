import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoml.rings.chronologies.pair_correlations import sum_correlations


@given(st.integers(0, 10_000), st.integers(1, 9), st.integers(0, 3), st.booleans())
def test_sums_equal_those_of_a_correlation_matrix(seed, series_count, decimals, use_ranks):
    rng = np.random.default_rng(seed)
    values = rng.random((series_count, 20)).round(decimals)
    values[rng.random(series_count) < 0.15, 8:] = 0.5  # constant in some overlaps
    values[np.arange(20) < rng.choice([0, 0, 3, 8, 20], (series_count, 1))] = np.nan
    values[rng.random(values.shape) < 0.01] = np.nan
    tree_ids = rng.integers(4, size=series_count)
    method = "spearman" if use_ranks else "pearson"
    matrix = pd.DataFrame(values.T).corr(method, min_periods=10).to_numpy()
    is_pair = ~np.isnan(matrix) & ~np.eye(series_count, dtype=bool)
    is_within = tree_ids == tree_ids[:, None]
    masks = is_pair & ~is_within, is_pair & is_within

    sums, is_paired = sum_correlations(values, tree_ids, 10, use_ranks)

    expected = np.array([(matrix[mask].sum(), mask.sum()) for mask in masks]) / 2
    assert sums == pytest.approx(expected, abs=1e-10)
    assert is_paired.tolist() == is_pair.any(axis=1).tolist()
