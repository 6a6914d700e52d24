"""Correlation of a chronology with all windows of a climate variable, with adjusted p-values."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.stats.partial_correlation import (
    compute_residual_norm,
    compute_weighted_correlations,
    remove_control,
)
from geoml.stats.time_series import (
    SIGNIFICANCE_LEVEL,
    bootstrap_correlation_interval,
    compute_correlation_p_value,
    compute_effective_sample_size,
    compute_fisher_z_score,
    compute_lag1_autocorrelation,
    generate_bootstrap_weights,
    standardize_series,
)

MIN_YEAR_COUNT = 10
MAX_INTERVAL_COUNT = 300

_WINDOW_BATCH_SIZE = 4096
_PRODUCT_BATCH_SIZE = 256  # windows per matrix product, so that the product fits in the CPU cache
_MAX_CACHED_MASK_COUNT = 64


@dataclass(frozen=True, eq=False)
class WindowSearch:
    """A chronology and one climate variable, aligned by year.

    Attributes
    ----------
    series : ndarray of shape (n_years,)
        The chronology, for consecutive years.
    steps : ndarray of shape (n_years, n_steps)
        The climate in the months or days of each growth year and of the previous one.
    control_steps : ndarray of shape (n_years, n_steps) or None
        The variable that a partial correlation holds constant.
    """

    series: NDArray
    steps: NDArray
    control_steps: NDArray | None = None

    def iter_window_sums(
        self, starts: NDArray, lengths: NDArray
    ) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
        """Sum the climate over windows, in groups of windows that are complete in the same years.

        Parameters
        ----------
        starts, lengths : ndarray of shape (n_windows,)
            In steps.

        Yields
        ------
        window_indices : ndarray of shape (n_group_windows,)
        year_mask : ndarray of bool, shape (n_years,)
            The years that have a chronology value and every step of these windows.
        sums : ndarray of shape (n_variables, n_group_windows, year_mask.sum())
            Sums of the anomalies from the mean of each step, for the climate and any control.
        """
        variables = [steps for steps in (self.steps, self.control_steps) if steps is not None]
        is_missing = np.isnan(np.sum(variables, axis=0)).T
        prefix_sums = np.array([_compute_prefix_sums(_compute_anomalies(v).T) for v in variables])
        missing_counts = _compute_prefix_sums(is_missing).astype(np.int16)
        is_measured = ~np.isnan(self.series)
        for offset in range(0, len(starts), _WINDOW_BATCH_SIZE):
            start = starts[offset : offset + _WINDOW_BATCH_SIZE]
            stop = start + lengths[offset : offset + _WINDOW_BATCH_SIZE]
            is_complete = (missing_counts[stop] == missing_counts[start]) & is_measured
            boundaries = 1 + np.flatnonzero((is_complete[1:] != is_complete[:-1]).any(axis=1))
            batch_sums = prefix_sums[:, stop] - prefix_sums[:, start]
            for group_start, group_stop in zip(
                [0, *boundaries], [*boundaries, len(start)], strict=True
            ):
                year_mask = is_complete[group_start]
                sums = batch_sums[:, group_start:group_stop]
                if not year_mask.all():
                    sums = sums.compress(year_mask, axis=2)
                yield np.arange(offset + group_start, offset + group_stop), year_mask, sums

    def compute_window_mean(self, start: int, length: int) -> NDArray:
        """Compute the mean of a window in each year, which is NaN if any step is missing."""
        return self.steps[:, start : start + length].mean(axis=1)

    def compute_control_mean(self, start: int, length: int) -> NDArray:
        """Compute the mean of the control in a window, as `compute_window_mean` does."""
        assert self.control_steps is not None
        return self.control_steps[:, start : start + length].mean(axis=1)


def _compute_anomalies(steps: NDArray) -> NDArray:
    """Subtract the mean of each step, since sums of kelvins lose their precision. NaN becomes 0."""
    means = np.nansum(steps, axis=0) / np.maximum((~np.isnan(steps)).sum(axis=0), 1)
    return np.nan_to_num(steps - means)


def _compute_prefix_sums(values: NDArray) -> NDArray:
    return np.vstack([np.zeros(values.shape[1]), np.cumsum(values, axis=0)])


def enumerate_windows(span: tuple[int, int], lengths: tuple[int, int]) -> tuple[NDArray, NDArray]:
    """Return the starts and lengths of all windows in `span` (half-open) and `lengths` (closed)."""
    start, length = np.meshgrid(
        np.arange(*span), np.arange(lengths[0], lengths[1] + 1), indexing="ij"
    )
    is_in_span = start + length <= span[1]
    return start[is_in_span], length[is_in_span]


def correlate_windows(
    search: WindowSearch, starts: NDArray, lengths: NDArray, surrogates: NDArray
) -> tuple[pd.DataFrame, NDArray]:
    """Correlate the chronology and its surrogates with each window.

    The strongest window of each surrogate is a sample of the maximum under the null hypothesis
    (Westfall and Young 1993).

    Parameters
    ----------
    search : WindowSearch
    starts, lengths : ndarray of shape (n_windows,)
        In steps.
    surrogates : ndarray of shape (n_surrogates, n_years)
        Random series with the spectrum of the chronology.

    Returns
    -------
    table : pandas.DataFrame
        The `start`, `length`, `n`, `r` and `p` of each window.
    null_maxima : ndarray of shape (n_surrogates,)
        The largest Fisher z-score of each surrogate.
    """
    year_counts, correlations, p_values = np.full((3, len(starts)), np.nan)
    null_maxima = np.zeros(len(surrogates))
    scores_by_mask: dict[bytes, tuple[NDArray, NDArray]] = {}
    for indices, year_mask, sums in search.iter_window_sums(starts, lengths):
        year_count = year_counts[indices] = int(year_mask.sum())
        if year_count < MIN_YEAR_COUNT:
            continue
        if (key := year_mask.tobytes()) not in scores_by_mask:
            if len(scores_by_mask) > _MAX_CACHED_MASK_COUNT:
                scores_by_mask.clear()
            scores_by_mask[key] = (
                standardize_series(search.series[year_mask]),
                standardize_series(surrogates[:, year_mask]).T.astype(np.float32, order="C"),
            )
        series_scores, surrogate_scores = scores_by_mask[key]
        scores = standardize_windows(*sums)
        correlations[indices], p_values[indices] = correlate_scores(
            series_scores, *scores, year_count
        )
        null_maxima = np.fmax(null_maxima, compute_null_maxima(surrogate_scores, *scores))
    table = pd.DataFrame(
        {"start": starts, "length": lengths, "n": year_counts.astype(int), "r": correlations}
    )
    return table.assign(p=p_values), null_maxima


def standardize_windows(
    sums: NDArray, control_sums: NDArray | None = None
) -> tuple[NDArray, NDArray | None]:
    """Standardize the climate of several windows or cells, and remove any control from it.

    Parameters
    ----------
    sums, control_sums : ndarray of shape (n_windows, n_years)

    Returns
    -------
    scores : ndarray of shape (n_windows, n_years)
        NaN for a window that is constant, or a linear function of its control.
    control_scores : ndarray of shape (n_windows, n_years) or None
    """
    scores = standardize_series(sums)
    if control_sums is None:
        return scores, None
    control_scores = np.nan_to_num(standardize_series(control_sums))
    return remove_control(scores, control_scores), control_scores


def correlate_scores(
    series_scores: NDArray,
    scores: NDArray,
    control_scores: NDArray | None,
    year_counts: int | NDArray,
) -> tuple[NDArray, NDArray]:
    """Compute r and p of a standardized chronology with the result of `standardize_windows`."""
    if control_scores is not None:
        series_scores = remove_control(series_scores, control_scores)
    r = np.einsum("...i,...i->...", scores, series_scores)
    effective_sizes = compute_effective_sample_size(
        year_counts - (control_scores is not None),
        compute_lag1_autocorrelation(scores),
        compute_lag1_autocorrelation(series_scores),
    )
    return r, compute_correlation_p_value(r, effective_sizes)


def compute_null_maxima(
    surrogate_scores: NDArray, scores: NDArray, control_scores: NDArray | None
) -> NDArray:
    """Compute each surrogate's largest Fisher z-score with the result of `standardize_windows`.

    `surrogate_scores` is float32, of shape (n_years, n_surrogates).
    """
    rows = np.flatnonzero(~np.isnan(scores[:, 0]))
    max_r = np.zeros(surrogate_scores.shape[1])
    for offset in range(0, len(rows), _PRODUCT_BATCH_SIZE):
        batch = rows[offset : offset + _PRODUCT_BATCH_SIZE]
        r = scores[batch].astype(np.float32) @ surrogate_scores
        if control_scores is not None:
            r /= compute_residual_norm(control_scores[batch].astype(np.float32) @ surrogate_scores)
        max_r = np.fmax(max_r, np.abs(r, out=r).max(axis=0))
    return compute_fisher_z_score(max_r, scores.shape[1])


def compute_window_strengths(table: pd.DataFrame) -> pd.Series:
    """Compute the Fisher z-score of each window in `table`, by which windows are ranked."""
    return pd.Series(compute_fisher_z_score(table["r"].to_numpy(), table["n"].to_numpy()))


def add_bootstrap_intervals(
    table: pd.DataFrame, search: WindowSearch, resample_count: int, seed: int
) -> pd.DataFrame:
    """Add the limits `lower` and `upper` of r to the `MAX_INTERVAL_COUNT` strongest windows.

    That count includes every window of a monthly search.
    """
    selected = np.sort(compute_window_strengths(table).dropna().nlargest(MAX_INTERVAL_COUNT).index)
    starts, lengths = table.loc[selected, ["start", "length"]].to_numpy().T
    limits = np.full((2, len(table)), np.nan)
    for indices, year_mask, sums in search.iter_window_sums(starts, lengths):
        series, rng = search.series[year_mask], np.random.default_rng(seed)
        if search.control_steps is None:
            interval = bootstrap_correlation_interval(series, sums[0], resample_count, rng)
        else:
            weights = generate_bootstrap_weights(series, resample_count, rng)
            r = np.nan_to_num(compute_weighted_correlations(series, sums[0], sums[1], weights)[0])
            interval = np.quantile(r, [SIGNIFICANCE_LEVEL / 2, 1 - SIGNIFICANCE_LEVEL / 2], axis=1)
        limits[:, selected[indices]] = interval
    return table.assign(lower=limits[0], upper=limits[1])


def compute_adjusted_p_values(table: pd.DataFrame, null_maxima: NDArray) -> NDArray:
    """Compute the fraction of `null_maxima` that reach each window's strength, counting itself."""
    strengths = compute_window_strengths(table).to_numpy()
    exceedance_counts = len(null_maxima) - np.searchsorted(np.sort(null_maxima), strengths)
    return np.where(np.isnan(strengths), np.nan, (exceedance_counts + 1) / (len(null_maxima) + 1))


def compute_moving_correlations(
    series: NDArray, climate: NDArray, controls: NDArray | None, year_count: int
) -> NDArray:
    """Compute r in each run of `year_count` years. It is NaN if over 20% of a run is missing.

    `climate` and `controls` have shape (n_windows, n_years), and the result (n_windows, n_runs).
    """
    offsets = np.arange(len(series))[:, None] - np.arange(len(series) - year_count + 1)
    weights = ((offsets >= 0) & (offsets < year_count)).astype(float)
    r, valid_counts = compute_weighted_correlations(series, climate, controls, weights)
    return np.where(valid_counts >= np.ceil(0.8 * year_count), r, np.nan)
