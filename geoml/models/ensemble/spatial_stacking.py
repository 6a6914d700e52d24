"""The spatial term of `auto`, and its weight from the inner folds."""

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.functions.covariance import Covariance
from geoml.fitted.functions.spatial import add_spatial_term
from geoml.models.ensemble.stacking import PRIOR_PRECISION
from geoml.models.spatial.sites import Sites

_NEIGHBOR_COUNT = 20  # in fitting, where a smooth map does not matter
_FACTORS = np.linspace(0, 1.5, 16)
_FACTOR_PRIOR_MEAN, _FACTOR_PRIOR_SCALE = 0.8, 0.4


def krige_test_records(
    sites: Sites, covariance: Covariance, residuals: NDArray, test_mask: NDArray
) -> NDArray:
    """Krige residuals at the test records of an inner fold, from the other records.

    Parameters
    ----------
    sites : Sites
        Those of all records.
    covariance : Covariance
    residuals : ndarray of shape (n_columns, n_records)
    test_mask : ndarray of bool, shape (n_records,)

    Returns
    -------
    ndarray of shape (n_columns, n_test_records)
    """
    train = sites.select_rows(~test_mask)
    kriging = train.build_kriging(residuals.T[~test_mask], covariance, _NEIGHBOR_COUNT)
    return kriging(sites.points[sites.labels[test_mask]].T)


def estimate_missing_fraction(
    kriged_weight: float,
    far: tuple[NDArray, NDArray],
    near: tuple[NDArray, NDArray],
    weights: NDArray,
) -> float:
    """Estimate how much of the spatial term the members without one should get.

    The inner folds hold out whole neighborhoods, where the term is weak. They cannot show that a
    cell among dense samples needs all of it, so their estimate is pooled with that of leave-one-out
    kriging, by precision.

    Parameters
    ----------
    kriged_weight : float
        The total weight of the members with the term, from the inner folds.
    far, near : tuple of ndarray of shape (n_records,)
        The residuals of a trend and their kriging, in the inner folds and by leave-one-out.
    weights : ndarray of shape (n_records,)
        Frequency weights.

    Returns
    -------
    float
        From 0 to 1.
    """
    far_precision = _regress_on_term(*far, weights)[1] + PRIOR_PRECISION
    near_slope, near_precision = _regress_on_term(*near, weights)
    if near_slope <= kriged_weight:
        return 0.0
    increase = (near_slope - kriged_weight) * near_precision / (near_precision + far_precision)
    return float(increase / (1 - kriged_weight))


def _regress_on_term(residuals: NDArray, term: NDArray, weights: NDArray) -> tuple[float, float]:
    """Return the slope of `residuals` on `term`, clipped to [0, 1], and its precision."""
    squares = weights @ term**2
    slope = np.clip(weights @ (term * residuals) / (squares or 1), 0, 1)
    variance = np.average((residuals - slope * term) ** 2, weights=weights)
    return float(slope), float(squares / (variance + 1e-9 * squares or 1))


def select_term_factor(
    probabilities: NDArray, term: NDArray, observed: NDArray, weights: NDArray
) -> float:
    """Select the factor on the spatial term of a classifier, by the Brier score and a weak prior.

    Parameters
    ----------
    probabilities, term, observed : ndarray of shape (n_classes, n_records)
        The out-of-fold probabilities and kriged residuals, and the class indicators.
    weights : ndarray of shape (n_records,)

    Returns
    -------
    float
        From 0 to 1.5.
    """
    losses = np.array(
        [
            np.square(add_spatial_term(probabilities, factor * term) - observed).sum(axis=0)
            @ weights
            for factor in _FACTORS
        ]
    )
    deviances = weights.sum() * np.log(losses + 1e-100)
    penalties = np.square((_FACTORS - _FACTOR_PRIOR_MEAN) / _FACTOR_PRIOR_SCALE)
    return float(_FACTORS[np.argmin(deviances + penalties)])
