"""Ensemble weights from the out-of-fold predictions of the members."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

PRIOR_PRECISION = 100.0
"""One over the prior variance of a member's weight."""


def fit_stacking_weights(
    predictions: NDArray, observed: NDArray, sample_weights: NDArray, prior: NDArray
) -> NDArray:
    """Fit non-negative member weights that sum to 1 (Breiman 1996), shrunk toward a prior.

    They minimize the squared error, which for classes is the Brier score. Unpenalized weights
    would overfit the folds, so with few rows or similar members the result is near `prior`.

    Parameters
    ----------
    predictions : ndarray of shape (n_members, n_outputs, n_rows)
        Out-of-fold predictions.
    observed : ndarray of shape (n_outputs, n_rows)
        The target, or its class indicators.
    sample_weights : ndarray of shape (n_rows,)
        Frequency weights.
    prior : ndarray of shape (n_members,)
        Prior weights that sum to 1.

    Returns
    -------
    ndarray of shape (n_members,)
    """
    member_count = len(prior)
    errors = ((predictions - observed) * np.sqrt(sample_weights)).reshape(member_count, -1).T
    noise_variance = np.sum((errors @ prior) ** 2) / sample_weights.sum()
    if not noise_variance > 0:
        return prior
    prior_scale = np.sqrt(PRIOR_PRECISION)
    triangular = np.linalg.qr(errors / np.sqrt(noise_variance), mode="r")
    # A heavily weighted last equation constrains the sum to 1.
    constraint_scale = 1e3 * np.sqrt(sample_weights.sum())
    matrix = np.vstack(
        [triangular, prior_scale * np.eye(member_count), np.full(member_count, constraint_scale)]
    )
    target = np.concatenate([np.zeros(len(triangular)), prior_scale * prior, [constraint_scale]])
    weights = nnls(matrix, target)[0]
    return weights / weights.sum()
