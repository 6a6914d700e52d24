"""The choice of the season that the proxies follow most closely, from training years only."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.rings.climate.growth_year import GrowthYear
from geoml.rings.climate.series import ClimateSeries
from geoml.rings.climate.windows import enumerate_windows
from geoml.stats.time_series import generate_surrogates, standardize_series

_SURROGATE_COUNT = 499
# A season with fewer years than this fraction of the most complete one is not a candidate, since
# the calibration is limited to the years that every candidate has.
_MIN_COMPLETENESS = 0.8


def aggregate_candidate_seasons(
    climate: ClimateSeries, is_southern: bool, statistic: str
) -> pd.DataFrame:
    """Aggregate `climate` over every run of 1 to 12 months in the growth year and the one before.

    Returns
    -------
    pandas.DataFrame of shape (n_years, n_seasons)
        By ring year and season name, with the years in which all of these seasons are complete.
    """
    growth_year = GrowthYear(is_southern, climate.is_daily)
    years = np.arange(climate.table.index[0] - 1, climate.table.index[-1] + 2)
    steps = growth_year.align_to_growth_year(climate.table, years)
    aggregate = np.sum if statistic == "sum" else np.mean
    columns = {}
    for season in GrowthYear(is_southern).format_windows(*enumerate_windows((0, 24), (1, 12))):
        start, length = growth_year.parse_window(season)
        columns[season] = aggregate(steps[:, start : start + length], axis=1)
    table = pd.DataFrame(columns, years)
    return table.loc[:, table.count() >= _MIN_COMPLETENESS * table.count().max()].dropna()


@dataclass(frozen=True, eq=False)
class SeasonSearch:
    """The candidate seasons and the proxies, in the calibration years.

    A season is ranked by its squared correlation, averaged over the proxies.

    Attributes
    ----------
    seasons : list of str
    climate : ndarray of shape (n_proxies, n_seasons, n_years) or (1, n_seasons, n_years)
        The climate at each proxy, or one climate for all.
    proxies : ndarray of shape (n_proxies, n_years)
        NaN for a missing year.
    """

    seasons: list[str]
    climate: NDArray
    proxies: NDArray

    def select_season(self, year_indices: NDArray | slice = slice(None)) -> str:
        """Return the best season in the years at `year_indices`."""
        proxies = self.proxies[:, year_indices, None]
        strengths = _compute_strengths(self.climate[..., year_indices], proxies)
        return self.seasons[int(strengths.argmax())]

    def compute_p_value(self, seed: int) -> float:
        """Compute how often random series with the proxies' spectra find as strong a season."""
        # With one seed, the surrogates keep the correlations between the proxies.
        surrogates = [
            generate_surrogates(series, _SURROGATE_COUNT, np.random.default_rng(seed)).T
            for series in self.proxies
        ]
        series = np.concatenate([self.proxies[..., None], surrogates], axis=2)
        series[np.isnan(self.proxies)] = np.nan
        maxima = _compute_strengths(self.climate, series).max(axis=0)
        return float(np.mean(maxima >= maxima[0]))


def _compute_strengths(climate: NDArray, proxies: NDArray) -> NDArray:
    """Sum r² over `proxies` of shape (n_proxies, n_years, n_sets), to (n_seasons, n_sets)."""
    counts = np.maximum(np.isfinite(proxies).sum(axis=1, keepdims=True), 1)
    anomalies = np.nan_to_num(proxies - np.nansum(proxies, axis=1, keepdims=True) / counts)
    scores = anomalies / np.maximum(np.linalg.norm(anomalies, axis=1, keepdims=True), 1e-300)
    climate_scores = np.nan_to_num(standardize_series(climate))
    climate_scores = np.broadcast_to(climate_scores, (len(proxies), *climate.shape[1:]))
    return np.asarray(sum((a @ b) ** 2 for a, b in zip(climate_scores, scores, strict=True)))


def match_moments(values: NDArray, reference: NDArray) -> NDArray:
    """Give `values` the mean and SD of `reference` along the last axis, so that both can pool."""
    scores = np.nan_to_num(standardize_series(values)) * np.sqrt(values.shape[-1])
    return reference.mean(axis=-1, keepdims=True) + reference.std(axis=-1, keepdims=True) * scores


def describe_search(season: str, p_value: float) -> str:
    """Describe the outcome of a search in two sentences."""
    return (
        f"The search chose {season} (p = {p_value:.3f}, adjusted for the seasons tried). It was "
        "repeated in every training fold and calibration half, so the scores allow for it."
    )
