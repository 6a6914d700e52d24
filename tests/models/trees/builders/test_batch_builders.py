"""The kernels that build a whole ensemble in one call. All data are simulated."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesRegressor

from geoml.models.base.arrays import TrainingArrays
from geoml.models.trees.builders.extra_trees import ExtraTreesBuilder
from geoml.models.trees.builders.histogram_trees import HistogramParams, fit_histogram_trees


def simulate_arrays(row_count, numeric_count, class_count, seed):
    """Return records with one categorical predictor. A `class_count` of 0 means regression."""
    rng = np.random.default_rng(seed)
    values = np.vstack(
        [rng.normal(size=(numeric_count, row_count)), rng.integers(4, size=row_count)]
    )
    y = np.sin(2 * values[-2]) + (values[-1] == 2) + rng.normal(0, 0.3, row_count)
    if class_count:
        y = y.argsort().argsort() * class_count // row_count
    return TrainingArrays.from_rows(values, y, None, [0] * numeric_count + [4])


def fit_extra_trees(arrays, tree_count=5, min_leaf=2):
    return ExtraTreesBuilder.from_arrays(arrays).fit(
        arrays, tree_count, candidate_fraction=0.7, min_split=2, min_leaf=min_leaf, seed=0
    )


def fit_boosted_trees(arrays):
    params = HistogramParams(0.3, max_depth=3, min_leaf=2, sample_fraction=0.6, mtry=2, penalty=1.0)
    return fit_histogram_trees(arrays, arrays.bin_predictors(16), 5, params, 0)


@pytest.mark.parametrize("fit_trees", [fit_extra_trees, fit_boosted_trees])
@settings(max_examples=20, deadline=None)
@given(
    row_count=st.integers(14, 90),
    numeric_count=st.sampled_from([1, 15, 16, 40]),
    class_count=st.sampled_from([0, 2, 3, 7]),
    seed=st.integers(0, 99),
)
def test_outputs_equal_function_and_ignore_held_out_targets(
    fit_trees, row_count, numeric_count, class_count, seed
):
    arrays = simulate_arrays(row_count, numeric_count, class_count, seed)
    is_training = np.random.default_rng(seed).random(row_count) < 0.7
    is_training[np.unique(arrays.y if class_count else [0], return_index=True)[1]] = True
    arrays = replace(arrays, weights=is_training.astype(float))
    fit = fit_trees(arrays)
    np.testing.assert_allclose(fit.outputs, fit.build_function()(arrays.values), atol=1e-9)
    targets = arrays.targets.copy()
    targets[~is_training] = targets[~is_training][::-1]
    np.testing.assert_array_equal(fit_trees(replace(arrays, targets=targets)).outputs, fit.outputs)


def test_extra_trees_are_as_accurate_as_those_of_scikit_learn():
    train, test = simulate_arrays(600, 20, 0, seed=0), simulate_arrays(2000, 20, 0, seed=1)
    train = replace(train, class_counts=np.zeros(21, int))
    peer = ExtraTreesRegressor(60, max_features=15, min_samples_leaf=2, random_state=0)
    expected = peer.fit(train.values.T, train.y).predict(test.values.T)
    actual = fit_extra_trees(train, 60).build_function()(test.values)[0]
    assert np.std(actual - test.y) == pytest.approx(np.std(expected - test.y), rel=0.05)


def test_extra_tree_leaves_are_weighted_means_of_at_least_min_leaf_records():
    arrays = simulate_arrays(300, 2, 0, seed=0)
    arrays = replace(arrays, weights=np.random.default_rng(0).uniform(0.1, 1, 300))
    outputs = fit_extra_trees(arrays, 1, min_leaf=7).outputs[0]
    means, leaves, sizes = np.unique(outputs, return_inverse=True, return_counts=True)
    assert sizes.min() >= 7
    assert len(sizes) > 10
    expected = np.bincount(leaves, arrays.weights * arrays.y) / np.bincount(leaves, arrays.weights)
    np.testing.assert_allclose(means, expected)


def test_extra_trees_resolve_extreme_origins_and_units():
    arrays = simulate_arrays(200, 2, 0, seed=0)
    values = arrays.values * [[1e-60], [1], [1]] + [[0], [1e9], [0]]
    outputs = fit_extra_trees(replace(arrays, values=values, targets=1e40 * arrays.targets)).outputs
    assert np.corrcoef(outputs[0], fit_extra_trees(arrays).outputs[0])[0, 1] > 0.97


def test_averaged_trees_recover_step_without_shrinkage():
    x = np.arange(200.0)[None]
    arrays = TrainingArrays.from_rows(x, np.where(x[0] < 100, 1.0, 5.0), None, [0])
    params = HistogramParams(1 / 8, 1, 1, 0.5, 1, 0.0, is_boosted=False)
    outputs = fit_histogram_trees(arrays, arrays.bin_predictors(), 8, params, 0).outputs[0]
    np.testing.assert_allclose(outputs[[0, 80, 120, 199]], [1, 1, 5, 5])
