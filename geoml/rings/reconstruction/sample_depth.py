"""The noise that a chronology gains in the years in which it has few trees."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from geoml.io.tables.reader import match_columns, normalize_column_name
from geoml.rings.chronologies.proxies import get_sample_depth
from geoml.stats.time_series import compute_lag1_autocorrelation, standardize_series

_INDEX_NAMES = ("std", "res", "ars", "raw")
_TYPICAL_RBAR = 0.35
# Standard deviations of the log of the noise-to-signal ratio of one tree.
_TYPICAL_LOG_DEVIATION = 0.9
_MEASURED_LOG_DEVIATION = 0.3


def find_sample_depth(table: pd.DataFrame, proxy: str) -> pd.Series | None:
    """Return the depth of `proxy`, or None. A proxy that is joined to a chronology has none."""
    is_joined = match_columns(table, "std") and normalize_column_name(proxy) not in _INDEX_NAMES
    if is_joined and not match_columns(table, f"{proxy}_depth"):
        return None
    depth = get_sample_depth(table, proxy)
    return depth if depth is not None and pd.api.types.is_numeric_dtype(depth) else None


def compute_excess_noise(table: pd.DataFrame, proxy: str, calibration_years: pd.Index) -> pd.Series:
    """Compute the noise variance of `proxy` in each year, beyond that of the calibration years.

    The mean of n trees has a variance in proportion to ``1 + ratio / n``, where ``ratio`` is
    ``(1 - rbar) / rbar`` (Wigley et al. 1984). Its prior comes from any column `rbar`, and is
    updated by how the variance of the chronology changes with n.

    Parameters
    ----------
    table : pandas.DataFrame
        A chronology by year, with any of the columns `depth`, `rbar` and `eps`.
    proxy : str
    calibration_years : pandas.Index

    Returns
    -------
    pandas.Series
        By year of `table`, in the squared units of `proxy`. It is 0 where the depth is unknown,
        or is at least that of the calibration years.
    """
    values = table[proxy].dropna()
    calibration_years = values.index.intersection(calibration_years)
    depth = find_sample_depth(table, proxy)
    if depth is None or not (depth[calibration_years] > 0).any() or not values.std() > 0:
        return pd.Series(0.0, table.index)
    rbar, trees_per_series = _read_signal_strength(table, depth, calibration_years)
    inverse_counts = 1 / (trees_per_series * depth.where(depth > 0)).clip(lower=1).astype(float)
    calibration_inverse = inverse_counts[calibration_years].mean()
    inverse_counts = inverse_counts.fillna(calibration_inverse)
    z_scores = np.linspace(-3, 3, 31)
    log_deviation = _TYPICAL_LOG_DEVIATION if rbar is None else _MEASURED_LOG_DEVIATION
    ratios = (1 / (rbar or _TYPICAL_RBAR) - 1) * np.exp(log_deviation * z_scores)
    variances = 1 + ratios[:, None] * inverse_counts[values.index].to_numpy()
    scores = standardize_series(values.to_numpy(float))
    scales = (scores**2 / variances).sum(axis=1)
    deviances = np.log(variances).sum(axis=1) + len(scores) * np.log(scales)
    squared_autocorrelation = compute_lag1_autocorrelation(scores) ** 2
    independent_fraction = (1 - squared_autocorrelation) / (1 + squared_autocorrelation)
    weights = softmax(-(z_scores**2 + independent_fraction * deviances) / 2)
    tree_variance = values.var() * (weights @ (ratios * scales))
    return tree_variance * (inverse_counts - calibration_inverse).clip(lower=0)


def _read_signal_strength(
    table: pd.DataFrame, depth: pd.Series, calibration_years: pd.Index
) -> tuple[float | None, float]:
    """Return the mean rbar of the calibration years or None, and the trees per series."""
    numeric = table.select_dtypes("number")
    rbar, eps = (
        numeric[columns[0]] if (columns := match_columns(numeric, name)) else depth * np.nan
        for name in ("rbar", "eps")
    )
    if rbar[calibration_years].isna().all():
        return None, 1.0
    fractions = eps * (1 - rbar) / (rbar * (1 - eps)) / depth
    fractions = fractions[fractions.between(0.05, 1.01)]
    mean_rbar = float(np.clip(rbar[calibration_years].mean(), 0.02, 0.98))
    return mean_rbar, float(fractions.median()) if len(fractions) else 1.0
