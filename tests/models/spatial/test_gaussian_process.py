"""Vecchia's approximation is exact with all predecessors, so it must match dense algebra."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from scipy.spatial.distance import cdist

from geoml.fitted.functions.covariance import Covariance
from geoml.models.spatial.covariance_fit import SpatialLikelihood
from geoml.models.spatial.decorrelation import Decorrelation
from geoml.models.spatial.sites import Sites
from geoml.models.spatial.vecchia import ConditioningSets


def build_covariance(logs):
    nugget, sill, scale = np.exp(logs)
    return Covariance(("exponential",), np.array([sill]), np.eye(3)[None] / scale, nugget)


def build_matrix(points, logs):
    nugget, sill, scale = np.exp(logs)
    return sill * np.exp(-cdist(points, points) / scale) + nugget * np.eye(len(points))


def decorrelate_table(table, points, logs):
    sites = Sites.from_rows(points, np.ones(len(points)))
    sets = ConditioningSets.from_points(sites.points, len(sites), seed=0)
    return Decorrelation.from_table(table, sites, sets, build_covariance(logs))


@settings(max_examples=15, deadline=None)
@given(seed=st.integers(0, 99), has_repeats=st.booleans())
def test_rows_of_subset_give_its_generalized_least_squares(seed, has_repeats):
    rng = np.random.default_rng(seed)
    points, table, logs = rng.random((24, 2)), rng.normal(size=(24, 3)), np.log([0.3, 1, 0.4])
    if has_repeats:
        points = points[rng.integers(10, size=24)]
    mask = rng.permutation(24) < 16
    rows = decorrelate_table(table, points, logs).compute_rows(mask)
    distinct, labels = np.unique(points[mask], axis=0, return_inverse=True)
    means = np.array([table[mask][labels == site].mean(axis=0) for site in range(len(distinct))])
    deviations = table[mask] - means[labels]
    expected = means.T @ np.linalg.solve(build_matrix(distinct, logs), means)
    np.testing.assert_allclose(rows.T @ rows, expected + deviations.T @ deviations / 0.3, atol=1e-7)


def test_leave_one_out_equals_kriging_from_the_other_sites():
    rng = np.random.default_rng(0)
    points, y, logs = rng.random((20, 2)), rng.normal(size=20), np.log([0.3, 1, 0.4])
    matrix = build_matrix(points, logs)
    expected = [
        matrix[~is_row][:, is_row].T @ np.linalg.solve(matrix[~is_row][:, ~is_row], y[~is_row])
        for is_row in np.eye(20, dtype=bool)
    ]
    actual = decorrelate_table(y[:, None], points, logs).predict_leave_one_out(y)
    np.testing.assert_allclose(actual, np.ravel(expected), atol=1e-8)


@pytest.mark.parametrize("column_count", [1, 3])
def test_fisher_scoring_finds_mode_of_dense_posterior(column_count):
    rng = np.random.default_rng(0)
    points, design = rng.random((40, 3)), rng.normal(size=(40, 4))

    def build_total_matrix(logs):
        return build_matrix(points, logs) + design @ design.T

    factor = np.linalg.cholesky(build_total_matrix([-1.5, 0.5, -1]))
    values = factor @ rng.normal(size=(40, column_count))

    def compute_loss(matrix):
        squares = np.sum(values * np.linalg.solve(matrix, values))
        return (squares + column_count * np.linalg.slogdet(matrix)[1]) / 2

    expected = optimize.minimize(
        lambda logs: compute_loss(build_total_matrix(logs)) + logs @ logs / 2, np.zeros(3)
    ).x
    likelihood = SpatialLikelihood(ConditioningSets.from_points(points, 40, 0), values, design)
    actual, loss = likelihood.maximize_posterior(build_covariance, np.zeros(3))
    np.testing.assert_allclose(actual, expected, atol=0.02)
    assert loss == pytest.approx(compute_loss(build_total_matrix(actual)))
    uncorrelated = optimize.minimize_scalar(
        lambda nugget: compute_loss(nugget * np.eye(40) + design @ design.T), bounds=(0.01, 10)
    )
    assert likelihood.compute_uncorrelated_loss(5) == pytest.approx(uncorrelated.fun, abs=0.01)
