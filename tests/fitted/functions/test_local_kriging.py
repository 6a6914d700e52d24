"""Covariances and local kriging, against the dense equations."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from geoml.fitted.functions.covariance import Covariance
from geoml.fitted.functions.local_kriging import LocalKriging
from geoml.fitted.kriging_cache import cache_kriging

CORRELATIONS = {
    "exponential": lambda h: np.exp(-h),
    "matern 3/2": lambda h: (1 + h) * np.exp(-h),
    "matern 5/2": lambda h: (1 + h + h**2 / 3) * np.exp(-h),
    "spherical": lambda h: np.where(h < 1, 1 - 1.5 * h + 0.5 * h**3, 0),
}


def create_kriging(rng, site_count, shape="exponential"):
    covariance = Covariance((shape,), np.array([2.0]), np.eye(3)[None] / 150, 0.3)
    points = rng.random((site_count, 3)) * [1000, 1000, 0]
    residuals = rng.normal(size=(site_count, 2))
    return LocalKriging(points, residuals, np.full(site_count, 0.3), covariance, 48)


@pytest.mark.parametrize("shape", CORRELATIONS)
@pytest.mark.parametrize(("site_count", "tolerance"), [(1, 1e-9), (48, 1e-9), (300, 0.1)])
def test_value_and_variance_match_dense_equations(shape, site_count, tolerance):
    rng = np.random.default_rng(0)
    kriging = create_kriging(rng, site_count, shape)
    cells = rng.random((150, 3)) * [1000, 1000, 0]
    matrix, vectors = (
        2 * CORRELATIONS[shape](cdist(kriging.points, points) / 150)
        for points in (kriging.points, cells)
    )
    weights = np.linalg.solve(matrix + 0.3 * np.eye(site_count), vectors)
    assert np.sqrt(np.mean((kriging(cells.T) - kriging.residuals.T @ weights) ** 2)) < tolerance
    expected_variance = 2.3 - (weights * vectors).sum(axis=0)
    assert kriging.compute_variance(cells.T) == pytest.approx(expected_variance, abs=tolerance)


@settings(max_examples=5)
@given(seed=st.integers(0, 999))
def test_result_of_cell_is_independent_of_other_cells(seed):
    rng = np.random.default_rng(seed)
    kriging = create_kriging(rng, 200)
    kriging = replace(kriging, points=kriging.points.round(-1))  # gives ties in distance
    cells = np.indices((40, 40, 1)).reshape(3, -1) * 50.0 - [[500], [500], [0]]
    subset = rng.permutation(1600)[: rng.integers(1, 100)]
    for function in (kriging, kriging.compute_variance):
        np.testing.assert_allclose(
            function(cells[:, subset]), function(cells)[..., subset], rtol=1e-12, atol=1e-14
        )


def test_inconsistent_arrays_fail_validation():
    kriging = create_kriging(np.random.default_rng(0), 5)
    kriging.validate(3)
    for fields in ({"noise": kriging.noise[:2]}, {"neighbor_count": 0}):
        with pytest.raises(ValueError, match="kriging"):
            replace(kriging, **fields).validate(3)


def test_more_outputs_than_lanes_equal_separate_outputs():
    rng = np.random.default_rng(0)
    kriging = replace(
        create_kriging(rng, 70), residuals=rng.normal(size=(70, 19)), neighbor_count=21
    )
    cells = rng.random((3, 300)) * [[1000], [1000], [0]]
    expected = [
        replace(kriging, residuals=column[:, None])(cells)[0] for column in kriging.residuals.T
    ]
    np.testing.assert_array_equal(kriging(cells), expected)


def test_cache_computes_once_and_changes_no_result(monkeypatch):
    rng = np.random.default_rng(0)
    first = replace(create_kriging(rng, 100), residuals=rng.normal(size=(100, 1)))
    second = replace(first, residuals=first.residuals + 1)
    cells = rng.random((3, 50)) * [[1000], [1000], [0]]

    def evaluate_all():
        return [
            first(cells),
            replace(first).compute_variance(cells),
            second(cells),
            first(cells + 9),
        ]

    expected, calls, compute_outputs = evaluate_all(), [], LocalKriging._compute_outputs
    monkeypatch.setattr(
        LocalKriging, "_compute_outputs", lambda *args: calls.append(1) or compute_outputs(*args)
    )
    with cache_kriging(has_variance=True):
        assert all(map(np.array_equal, evaluate_all(), expected))
    assert len(calls) == 3
