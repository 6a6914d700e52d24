"""Correlation of a chronology with every cell of a climate grid, adjusted for the many cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.core.band import Band, RasterSpec
from geoml.layers.stack import Stack
from geoml.mapping.tile import Tile
from geoml.rings.climate.field_products import FieldRasterKind
from geoml.rings.climate.response import WindowSearchResult
from geoml.rings.climate.windows import (
    MIN_YEAR_COUNT,
    compute_adjusted_p_values,
    compute_null_maxima,
    correlate_scores,
    standardize_windows,
)
from geoml.stats.partial_correlation import compute_residual_norm
from geoml.stats.time_series import (
    SIGNIFICANCE_LEVEL,
    compute_fisher_z_score,
    standardize_series,
)
from geoml.utils.messages import track_progress

CELL_COUNT_KEY = "cells"
SIGNIFICANT_COUNT_KEY = "significant_cells"

_CELL_BATCH_SIZE = 1024
_TILE_SIZE = 256


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldCorrelation:
    """The tile product of the correlation of a chronology with a yearly layer, and its p-values.

    Attributes
    ----------
    filename : str
    title : str
        The name of the first band.
    layer_names : list of str
        The climate layer, and the control layer of a partial correlation if that is a grid.
    years : ndarray of shape (n_years,)
        The years of the layers, in ascending order.
    series : ndarray of shape (n_years,)
        The chronology.
    station_control : ndarray of shape (n_years,) or None
        The control of all cells, if it is from a station.
    null_maxima : ndarray of shape (n_surrogates,)
        The largest Fisher z-score over all cells, for each random series.
    min_p : float
        The lower bound of the adjusted p. For a season that was selected by search, it is the
        adjusted p of that search, so a field is significant only if its season is.
    """

    filename: str
    title: str
    layer_names: list[str]
    years: NDArray
    series: NDArray
    station_control: NDArray | None
    null_maxima: NDArray
    min_p: float

    @property
    def raster_specs(self) -> Sequence[RasterSpec]:
        """One raster, with the bands r, p and p_adjusted."""
        bands = (
            Band(self.title, "correlation"),
            Band("p", "probability"),
            Band("p_adjusted", "probability"),
        )
        return [RasterSpec(FieldRasterKind.CORRELATION, self.filename, bands)]

    def __call__(self, tile: Tile) -> Mapping[str, NDArray]:
        r, p, year_counts = np.full((3, tile.size), np.nan)
        for cells, is_valid, scores, control_scores in self.iter_cell_scores(tile):
            series_scores = standardize_series(_fill_with_means(self.series, is_valid))
            year_counts[cells] = counts = is_valid.sum(axis=1)
            r[cells], p[cells] = correlate_scores(series_scores, scores, control_scores, counts)
        table = pd.DataFrame({"r": r, "n": year_counts})
        p_adjusted = np.maximum(compute_adjusted_p_values(table, self.null_maxima), self.min_p)
        tile.add_count(CELL_COUNT_KEY, np.isfinite(r).sum())
        tile.add_count(SIGNIFICANT_COUNT_KEY, (p_adjusted <= SIGNIFICANCE_LEVEL).sum())
        return {self.filename: np.array([r, p, p_adjusted])}

    def iter_cell_scores(
        self, tile: Tile
    ) -> Iterator[tuple[NDArray, NDArray, NDArray, NDArray | None]]:
        """Standardize the climate of `tile`, in batches of the cells that have enough years.

        Yields
        ------
        cells : ndarray of shape (n_cells,)
        is_valid : ndarray of bool, shape (n_cells, n_years)
        scores, control_scores : ndarray of shape (n_cells, n_years)
            As `standardize_windows` returns them, and 0 in missing years.
        """
        values = np.empty((len(self.layer_names), len(self.years), tile.size), np.float32)
        for index, year in enumerate(self.years.tolist()):
            values[:, index] = tile.read(self.layer_names, year)
        for start in range(0, tile.size, _CELL_BATCH_SIZE):
            batch = values[:, :, start : start + _CELL_BATCH_SIZE].transpose(0, 2, 1)
            is_valid = np.isfinite(batch.sum(axis=0))
            rows = np.flatnonzero(is_valid.sum(axis=1) >= MIN_YEAR_COUNT)
            if not len(rows):
                continue
            variables = list(batch[:, rows].astype(float))
            if self.station_control is not None:
                variables.append(self.station_control)
            filled = [_fill_with_means(variable, is_valid[rows]) for variable in variables]
            yield start + rows, is_valid[rows], *standardize_windows(*filled)


def _fill_with_means(values: NDArray, is_valid: NDArray) -> NDArray:
    """Replace the invalid years of each row by its mean, which adds nothing to a covariance."""
    totals = np.where(is_valid, values, 0).sum(axis=1, keepdims=True)
    return np.where(is_valid, values, totals / is_valid.sum(axis=1, keepdims=True))


def create_field_correlation(
    search: WindowSearchResult, season: str | None, filename: str
) -> tuple[Stack, FieldCorrelation]:
    """Prepare the field of a gridded variable. This reads the grid once, for the null distribution.

    Parameters
    ----------
    search : WindowSearchResult
    season : str or None
        None selects the strongest window of `search`.
    filename : str

    Returns
    -------
    stack : Stack
    product : FieldCorrelation
    """
    grid, control = search.climate.grid, search.control
    assert grid is not None
    min_p = 0 if season else search.best["p_adjusted"]
    season = season or search.best["window"]
    window = search.growth_year.parse_window(season)
    calendar_season, year_offset = search.growth_year.to_calendar_season(window)
    grids = [grid, control.grid] if control and control.grid else [grid]
    stack = Stack(grid.cube.grid, [item.build_seasonal_layer(calendar_season) for item in grids])
    years = search.series.index.to_numpy() + year_offset
    is_used = search.series.notna().to_numpy() & np.isin(years, stack.years or ())
    station_control = None
    if control and not control.grid:
        station_control = search.search.compute_control_mean(*window)
        is_used &= ~np.isnan(station_control)
        station_control = station_control[is_used]
    title = f"r with {grid.name} in {season}"
    product = FieldCorrelation(
        filename=filename,
        title=f"partial {title}, given {control.name}" if control else title,
        layer_names=list(stack.layers),
        years=years[is_used],
        series=search.series.to_numpy(float)[is_used],
        station_control=station_control,
        null_maxima=np.zeros(len(search.surrogates)),
        min_p=min_p,
    )
    null_maxima = _compute_field_maxima(stack, product, search.surrogates[:, is_used])
    return stack, replace(product, null_maxima=null_maxima)


def _compute_field_maxima(stack: Stack, product: FieldCorrelation, surrogates: NDArray) -> NDArray:
    """Compute the largest Fisher z-score over all cells for each row of `surrogates`."""
    maxima = np.zeros(len(surrogates))
    surrogate_scores = standardize_series(surrogates).T.astype(np.float32, order="C")
    windows = list(stack.grid.iter_tiles(_TILE_SIZE))
    with track_progress("Testing the field", len(windows)) as advance:
        for window in windows:
            for _, is_valid, scores, controls in product.iter_cell_scores(Tile(stack, window)):
                if is_valid.all():
                    batch_maxima = compute_null_maxima(surrogate_scores, scores, controls)
                else:
                    batch_maxima = _compute_masked_maxima(
                        surrogate_scores, is_valid, scores, controls
                    )
                maxima = np.fmax(maxima, batch_maxima)
            advance()
    return maxima


def _compute_masked_maxima(
    surrogate_scores: NDArray, is_valid: NDArray, scores: NDArray, control_scores: NDArray | None
) -> NDArray:
    """Compute `compute_null_maxima` for cells that each have their own valid years."""
    year_counts = is_valid.sum(axis=1, keepdims=True)
    mask = is_valid.astype(np.float32)
    norms = np.sqrt(mask @ surrogate_scores**2 - (mask @ surrogate_scores) ** 2 / year_counts)
    r = scores @ surrogate_scores / norms
    if control_scores is not None:
        r /= compute_residual_norm(control_scores @ surrogate_scores / norms)
    return np.fmax.reduce(compute_fisher_z_score(r, year_counts), axis=0)
