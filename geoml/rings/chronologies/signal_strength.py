"""The common signal of the series of a site: rbar and the expressed population signal (EPS).

After Wigley, Briffa and Jones (1984), with several cores per tree treated as in Briffa and Jones
(1990).
"""

import functools

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.rings.chronologies.pair_correlations import sum_correlations

MIN_OVERLAP_YEARS = 30

_WINDOW_STEP_YEARS = 5


def compute_signal_strength(
    indices: pd.DataFrame, tree_ids: NDArray, *, use_ranks: bool
) -> dict[str, float]:
    """Compute rbar, EPS and the signal-to-noise ratio over all years.

    Parameters
    ----------
    indices : pandas.DataFrame of shape (n_years, n_series)
        Detrended series.
    tree_ids : ndarray of shape (n_series,)
        The tree of each series, numbered from 0.
    use_ranks : bool
        Use Spearman's correlation instead of Pearson's.

    Returns
    -------
    dict
        "rbar", "eps" and "snr". They are NaN if no two trees overlap by `MIN_OVERLAP_YEARS`.
    """
    values = np.ascontiguousarray(indices.to_numpy(float).T)
    sums, is_paired = sum_correlations(values, tree_ids, MIN_OVERLAP_YEARS, use_ranks)
    core_counts = np.bincount(tree_ids[is_paired])
    rbar = _compute_effective_rbar(sums, core_counts[core_counts > 0])
    tree_count = int(np.count_nonzero(core_counts))
    snr = tree_count * rbar / (1 - rbar) if rbar < 1 else np.nan
    return {"rbar": rbar, "eps": _compute_eps(rbar, tree_count), "snr": snr}


def compute_running_signal_strength(
    indices: pd.DataFrame, tree_ids: NDArray, window_length: int, *, use_ranks: bool
) -> pd.DataFrame:
    """Compute rbar in a window around each year, and EPS for the trees present in that year.

    Parameters
    ----------
    indices, tree_ids, use_ranks
        As in `compute_signal_strength`.
    window_length : int
        In years. The window moves in steps of five years.

    Returns
    -------
    pandas.DataFrame of shape (n_years, 2)
        The columns "rbar" and "eps".
    """
    values = indices.to_numpy(float).T
    is_measured = ~np.isnan(values)
    first_year = indices.index[0]
    year_count = values.shape[1]
    min_overlap = min(MIN_OVERLAP_YEARS, window_length)

    @functools.cache
    def sum_window_correlations(start: int) -> NDArray:
        window = slice(start, start + window_length)
        is_in_window = is_measured[:, window].any(axis=1)
        window_values = np.ascontiguousarray(values[is_in_window, window])
        return sum_correlations(window_values, tree_ids[is_in_window], min_overlap, use_ranks)[0]

    rows = np.full((year_count, 2), np.nan)
    for index in np.flatnonzero(is_measured.any(axis=0)):
        center = _WINDOW_STEP_YEARS * round((first_year + index) / _WINDOW_STEP_YEARS) - first_year
        start = max(0, min(center - window_length // 2, year_count - window_length))
        core_counts = np.bincount(tree_ids[is_measured[:, index]])
        rbar = _compute_effective_rbar(sum_window_correlations(start), core_counts[core_counts > 0])
        rows[index] = rbar, _compute_eps(rbar, int(np.count_nonzero(core_counts)))
    return pd.DataFrame(rows, indices.index, ["rbar", "eps"])


def stabilize_variance(
    chronology: pd.Series, indices: pd.DataFrame, tree_ids: NDArray, window_length: int
) -> pd.Series:
    """Remove the changes of variance that sample depth and rbar cause in a mean of series.

    The variance of a mean is inversely proportional to the effective number of independent trees
    (Osborn et al. 1997), which is computed here from the running rbar (Frank et al. 2007).

    Parameters
    ----------
    chronology : pandas.Series of shape (n_years,)
        The mean of `indices`.
    indices, tree_ids, window_length
        As in `compute_running_signal_strength`.

    Returns
    -------
    pandas.Series of shape (n_years,)
        With the variance that the largest number of trees gives at the mean rbar.
    """
    # The variance of a mean depends on Pearson's r, whichever correlation the user selected.
    rbar = compute_running_signal_strength(indices, tree_ids, window_length, use_ranks=False)[
        "rbar"
    ]
    # Without any estimate, an rbar of 1 leaves the chronology unchanged.
    mean_rbar = np.clip(rbar.mean(), 0, 1) if rbar.notna().any() else 1
    rbar = rbar.fillna(mean_rbar).clip(0, 1)
    tree_counts = indices.notna().T.groupby(tree_ids).any().sum().clip(lower=1)
    variances = rbar + (1 - rbar) / tree_counts
    target_variance = mean_rbar + (1 - mean_rbar) / tree_counts.max()
    mean = chronology.mean()
    return mean + (chronology - mean) * np.sqrt(target_variance / variances)


def _compute_effective_rbar(sums: NDArray, core_counts: NDArray) -> float:
    """Correct the mean correlation between trees for the averaging of cores within trees."""
    (between_sum, between_count), (within_sum, within_count) = sums
    if not between_count:
        return np.nan
    within_rbar = within_sum / within_count if within_count else 1
    tree_variance = within_rbar + (1 - within_rbar) * np.mean(1 / core_counts)
    return float(between_sum / between_count / tree_variance) if tree_variance > 0 else np.nan


def _compute_eps(rbar: float, tree_count: int) -> float:
    rbar = float(np.clip(rbar, 0, 1))
    return tree_count * rbar / (tree_count * rbar + 1 - rbar)
