"""Conversion of ring widths to indices, as ratios or residuals and with signal-free iteration."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.errors import InputError, format_list, format_option
from geoml.io.tables.reader import format_row_location, get_source_name, parse_labels, read_table
from geoml.rings.chronologies import detrending
from geoml.rings.filters import compute_biweight_mean
from geoml.rings.io.yearly_tables import parse_integer_column
from geoml.rings.options.chronology import DetrendOptions
from geoml.utils.messages import log_info, log_warning

_CurveFitter = Callable[[NDArray], tuple[NDArray, list[str]]]

_MAX_ITERATIONS = {"rcs": 40, "series": 10}
_TOLERANCE = 1e-3  # of the largest change of the chronology in one iteration
_MIN_SIGNAL = 0.1  # dividing by a smaller index would mostly amplify measurement error
_MIN_POWER = 0.05  # close to a logarithm, but the transformed widths stay positive
_MIN_POWER_PAIR_COUNT = 10


@dataclass(frozen=True, eq=False)
class _Measurements:
    """The values that growth curves are fitted to.

    Attributes
    ----------
    values : ndarray of shape (n_years, n_series)
        Widths in mm, or their powers.
    residual_scales : ndarray of shape (n_series,) or None
        The residual that corresponds to an index difference of 1. None if indices are ratios.
    """

    values: NDArray
    residual_scales: NDArray | None = None

    def remove_curves(self, curves: NDArray) -> NDArray:
        """Return the indices, whose expected value is 1."""
        if self.residual_scales is None:
            return self.values / curves
        return 1 + (self.values - curves) / self.residual_scales

    def remove_signal(self, signal: NDArray, curves: NDArray) -> NDArray:
        """Return the values without the chronology `signal`, of shape (n_years, 1)."""
        if self.residual_scales is not None:
            return self.values - (signal - 1) * self.residual_scales
        return np.where(signal < _MIN_SIGNAL, curves, self.values / np.maximum(signal, _MIN_SIGNAL))


def compute_indices(
    widths: pd.DataFrame, source: str, options: DetrendOptions
) -> tuple[pd.DataFrame, list[str]]:
    """Remove the growth curve from each series.

    Parameters
    ----------
    widths : pandas.DataFrame of shape (n_years, n_series)
        In mm, indexed by consecutive years.
    source : str
        Name of the input, for messages.
    options : DetrendOptions

    Returns
    -------
    indices : pandas.DataFrame of shape (n_years, n_series)
    curve_types : list of str
        The curve of each series, which differs from ``options.detrend`` where that fit failed.
    """
    if options.detrend == "none":
        return widths, ["none"] * widths.shape[1]
    values = widths.to_numpy(float)
    is_regional = options.detrend == "rcs"
    fit_curves: _CurveFitter
    if is_regional:
        first_ages = _read_first_ages(widths, source, options)
        fit_curves = partial(_fit_regional_curve, first_ages, source, options.wavelength)
    else:
        fit_curves = partial(
            detrending.fit_series_curves, method=options.detrend, wavelength=options.wavelength
        )
    if options.power_transform:
        measurements = _transform_widths(values, is_regional)
    elif is_regional:
        measurements = _Measurements(values)
    else:
        measurements = _Measurements(np.where(values == 0, detrending.ABSENT_RING_WIDTH, values))
    curves, curve_types = fit_curves(measurements.values)
    if options.signal_free:
        curves, curve_types = _fit_signal_free_curves(measurements, curves, fit_curves, options)
    fallbacks = [
        f"{name} ({curve_type})"
        for name, curve_type in zip(widths, curve_types, strict=True)
        if curve_type != options.detrend
    ]
    if fallbacks:
        log_info(f"{source}: no positive {options.detrend} curve fits {format_list(fallbacks, 8)}.")
    indices = pd.DataFrame(measurements.remove_curves(curves), widths.index, widths.columns)
    return indices, curve_types


def compute_yearly_means(indices: NDArray, average: str) -> NDArray:
    """Compute the "biweight" or the "mean" of each row of (n_years, n_series), ignoring NaN."""
    if average == "biweight":
        return compute_biweight_mean(indices)
    return pd.DataFrame(indices).mean(axis=1).to_numpy()


def _fit_regional_curve(
    first_ages: NDArray, source: str, wavelength: float | None, values: NDArray
) -> tuple[NDArray, list[str]]:
    curves, curve = detrending.fit_regional_curve(values, first_ages, wavelength)
    if np.nanmin(curve) <= 0:
        raise InputError(
            f"{source}: the regional curve is not positive at age {np.nanargmin(curve) + 1}. "
            f"Try another {format_option('wavelength')}."
        )
    return curves, ["rcs"] * values.shape[1]


def _fit_signal_free_curves(
    measurements: _Measurements, curves: NDArray, fit_curves: _CurveFitter, options: DetrendOptions
) -> tuple[NDArray, list[str]]:
    """Refit `curves` to the measurements without their chronology (Melvin and Briffa 2008, 2014).

    Curves of single series can trade any slow trend with the chronology, so their iteration has no
    unique limit and accumulates noise. It is therefore stopped early.
    """
    values = measurements.values
    is_regional = options.detrend == "rcs"
    # The signal of a year with one series cannot be separated from that series' curve.
    is_replicated = np.count_nonzero(~np.isnan(values), axis=1) > 1
    mean_axis = None if is_regional else 0
    means = np.nanmean(values, axis=mean_axis)
    previous_signal = np.full(len(values), np.inf)
    for _ in range(_MAX_ITERATIONS["rcs" if is_regional else "series"]):
        chronology = compute_yearly_means(measurements.remove_curves(curves), options.average)
        signal = np.where(is_replicated, chronology, 1)
        signal_free = measurements.remove_signal(signal[:, None], curves)
        curves, curve_types = fit_curves(
            signal_free * (means / np.nanmean(signal_free, axis=mean_axis))
        )
        if np.abs(signal - previous_signal).max() < _TOLERANCE:
            break
        previous_signal = signal
    return curves, curve_types


def estimate_power(widths: NDArray) -> float:
    """Estimate the power that makes the spread of a series independent of its level.

    It is 1 minus the slope of log spread on log level in pairs of adjacent rings (Cook and Peters
    1997).

    Parameters
    ----------
    widths : ndarray of shape (n_years,)
        Positive widths of consecutive years, with NaN for missing rings.

    Returns
    -------
    float
        From 0.05 to 1. It is 1 if the series is too short or too uniform for an estimate.
    """
    spreads = np.abs(np.diff(widths))
    levels = (widths[1:] + widths[:-1]) / 2
    is_positive = spreads > 0
    if is_positive.sum() < _MIN_POWER_PAIR_COUNT:
        return 1
    # Equal widths differ by less than the precision. Omitting them would bias narrow rings' spread.
    is_valid = ~np.isnan(spreads)
    log_spreads = np.log(np.maximum(spreads[is_valid], spreads[is_positive].min() / 2))
    log_levels = np.log(levels[is_valid])
    if np.ptp(log_levels) < 1e-6:
        return 1
    return float(np.clip(1 - np.polyfit(log_levels, log_spreads, 1)[0], _MIN_POWER, 1))


def _transform_widths(widths: NDArray, is_regional: bool) -> _Measurements:
    """Raise each series to its power. A regional curve requires one power and scale for all."""
    smallest_widths = np.min(widths, axis=0, where=widths > 0, initial=np.inf)
    absent_widths = np.nan_to_num(smallest_widths / 2, posinf=detrending.ABSENT_RING_WIDTH)
    widths = np.where(widths == 0, absent_widths, widths)
    powers = np.array([estimate_power(series) for series in widths.T])
    if is_regional:
        powers = np.full(len(powers), np.median(powers))
    values = widths**powers
    # At the mean level, a residual on this scale equals the relative change of the width.
    return _Measurements(values, powers * np.nanmean(values, axis=None if is_regional else 0))


def _read_first_ages(widths: pd.DataFrame, source: str, options: DetrendOptions) -> NDArray:
    """Return the age of the first ring of each series, from the table ``options.pith``."""
    if options.pith is None:
        log_warning(
            f"{source}: without {format_option('pith')}, every series is taken to start at the "
            "pith."
        )
        return np.ones(widths.shape[1], int)
    table = read_table(options.pith)
    table_name = get_source_name(options.pith)
    if table.shape[1] != 2:
        raise InputError(
            f"{table_name} must have two columns, the series and the age of its first ring, "
            f"got {table.shape[1]}."
        )
    ages = parse_integer_column(table, table.columns[1], table_name)
    names = parse_labels(table, table.columns[0], table_name).str.casefold()
    is_invalid = (ages < 1) | (ages > 10_000) | names.duplicated().to_numpy()
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise InputError(
            f"{format_row_location(table, row, table_name)}: each series must occur once, with an "
            f"age from 1 (the ring at the pith) to 10,000, got {table.iloc[row, 0]} with age "
            f"{ages[row]}."
        )
    ages_by_name = dict(zip(names, ages.tolist(), strict=True))
    if missing_names := [name for name in widths.columns if name.casefold() not in ages_by_name]:
        raise InputError(
            f"{table_name} has no row for {format_list(missing_names, 8)}. Add their first ages."
        )
    return np.array([ages_by_name[name.casefold()] for name in widths.columns])
