"""Hypothesis tests on plain arrays."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr


def compute_corrected_t_test(
    fold_totals: NDArray, fold_sizes: NDArray, test_train_ratio: float
) -> float:
    """Run the corrected resampled t-test (Nadeau and Bengio 2003).

    Parameters
    ----------
    fold_totals : ndarray of shape (n_folds,)
        Each fold's summed difference in loss between two models.
    fold_sizes : ndarray of shape (n_folds,)
        Each fold's number of test samples.
    test_train_ratio : float
        Test samples per training sample. The variance of a mean of J folds is taken as
        ``1 / J + test_train_ratio`` times the variance between folds, so that adding repeats
        cannot make every difference significant.

    Returns
    -------
    float
        The two-sided p-value, or NaN for fewer than 2 folds.
    """
    fold_count = len(fold_sizes)
    mean = fold_totals.sum() / fold_sizes.sum()
    if fold_count < 2:
        return np.nan
    deviations = (fold_totals - mean * fold_sizes) / fold_sizes.mean()
    variance = np.square(deviations).sum() / (fold_count - 1)
    if not variance:
        return 0.0 if mean else 1.0
    standard_error = np.sqrt(variance * (1 / fold_count + test_train_ratio))
    return float(2 * stdtr(fold_count - 1, -abs(mean) / standard_error))


def adjust_p_values_holm(p_values: NDArray) -> NDArray:
    """Adjust p-values for multiple testing by Holm's step-down method.

    Parameters
    ----------
    p_values : ndarray of shape (n_tests,)
        A NaN is not counted as a test.

    Returns
    -------
    ndarray of shape (n_tests,)
    """
    order = np.argsort(p_values)
    multipliers = np.isfinite(p_values).sum() - np.arange(len(p_values))
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * multipliers)
    return np.minimum(adjusted, 1)


def adjust_p_values_fdr(p_values: NDArray) -> NDArray:
    """Adjust p-values for the false discovery rate (Benjamini and Hochberg 1995).

    It equals `scipy.stats.false_discovery_control`, whose import is slow.

    Parameters
    ----------
    p_values : ndarray of shape (n_tests,)
        A NaN is not counted as a test.

    Returns
    -------
    ndarray of shape (n_tests,)
    """
    order = np.argsort(p_values)
    multipliers = np.isfinite(p_values).sum() / np.arange(1, len(p_values) + 1)
    adjusted = np.empty(len(p_values))
    adjusted[order[::-1]] = np.fmin.accumulate((p_values[order] * multipliers)[::-1])
    return adjusted


def compute_paired_t_test(
    differences: NDArray, weights: NDArray | None = None
) -> tuple[float, float]:
    """Test whether paired differences have a mean of zero.

    Parameters
    ----------
    differences : ndarray of shape (n_samples,)
    weights : ndarray of shape (n_samples,), optional
        Frequency weights.

    Returns
    -------
    t, p_value : float
        The statistic and its two-sided p-value. Both are NaN if `differences` is constant.
    """
    weights = np.ones(len(differences)) if weights is None else weights
    sample_count = weights.sum()
    mean = np.average(differences, weights=weights)
    sum_of_squares = weights @ np.square(differences - mean)
    if sample_count <= 1 or np.ptp(differences) == 0:
        return np.nan, np.nan
    t = mean / np.sqrt(sum_of_squares / (sample_count - 1) / sample_count)
    return float(t), float(2 * stdtr(sample_count - 1, -abs(t)))


def compute_durbin_watson(residuals: NDArray, weights: NDArray | None = None) -> float:
    """Compute the Durbin-Watson statistic, which is 2 for independent residuals.

    Parameters
    ----------
    residuals : ndarray of shape (n_samples,)
        In serial order.
    weights : ndarray of shape (n_samples,), optional
        Frequency weights.

    Returns
    -------
    float
        The statistic, or NaN if there are fewer than 3 residuals or all are 0.
    """
    weights = np.ones(len(residuals)) if weights is None else weights
    sum_of_squares = np.square(residuals) @ weights
    if len(residuals) < 3 or not sum_of_squares:
        return np.nan
    return float(np.square(np.diff(residuals)).sum() / sum_of_squares)
