"""Rounding of the rasters that describe a map's error, whose last digits do not compress.

Predictions, probabilities and classes are never rounded, so they equal those of a table, and
totals and thresholds are unaffected.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from geoml.config.groups.outputs import OutputOptions
from geoml.core.band import LIMIT_TAG, RasterKind, RasterSpec
from geoml.core.grid import Grid
from geoml.fitted.model import Model
from geoml.fitted.uncertainty.limits import NO_LIMITS, ClippedFunction, Limits
from geoml.io.cog.encoding import round_mantissas
from geoml.mapping.tile import Tile, TileProduct

CELL_TOLERANCE = 0.01
"""The largest change of a cell, as a fraction of its value and of its interval's width."""

OVERVIEW_TOLERANCE = 0.002
"""The largest change of a cell of an overview, as a fraction of the band's range."""

_MAX_UNROUNDED_CELL_COUNT = 256**2


def add_rounding(
    product: TileProduct, models: Mapping[str | None, Model], grid: Grid, options: OutputOptions
) -> TileProduct:
    """Return `product` with rounding, unless an option excludes it or the grid is small.

    Parameters
    ----------
    product : TileProduct
    models : mapping of str or None to Model
        The model of each `RasterSpec.target` that has an interval.
    grid : Grid
        The full grid, also for a preview.
    options : OutputOptions
        ``int16`` has a bound of its own, so it excludes rounding as ``full_precision`` does.

    Returns
    -------
    TileProduct
    """
    is_small = grid.shape[0] * grid.shape[1] <= _MAX_UNROUNDED_CELL_COUNT
    if options.full_precision or options.int16 or is_small:
        return product
    intervals = {name: model.auxiliary_functions.get("interval") for name, model in models.items()}
    limits = {
        name: interval.limits if isinstance(interval, ClippedFunction) else NO_LIMITS
        for name, interval in intervals.items()
    }
    return RoundedProduct(product, limits)


class RoundedProduct:
    """A `TileProduct` whose intervals, dissimilarity indices and overviews are rounded.

    An interval is not rounded beside quantiles or exceedance probabilities, which it must match.

    Parameters
    ----------
    product : TileProduct
    limits : mapping of str or None to tuple of float
        The minimum and maximum of each `RasterSpec.target` that has an interval.
    """

    def __init__(self, product: TileProduct, limits: Mapping[str | None, Limits]) -> None:
        self._product = product
        self._limits = limits
        specs = product.raster_specs
        rounded_kinds = {RasterKind.APPLICABILITY, RasterKind.INTERVAL}
        if any(spec.kind in (RasterKind.QUANTILES, RasterKind.EXCEEDANCE) for spec in specs):
            rounded_kinds.remove(RasterKind.INTERVAL)
        self._specs = [
            replace(
                spec,
                cell_tolerance=CELL_TOLERANCE if spec.kind in rounded_kinds else None,
                overview_tolerance=OVERVIEW_TOLERANCE if spec.has_numeric_band else None,
            )
            for spec in specs
        ]
        self._prediction_filenames = {
            (spec.target, spec.scenario): spec.filename
            for spec in specs
            if spec.kind == RasterKind.PREDICTION
        }

    @property
    def raster_specs(self) -> Sequence[RasterSpec]:
        """The rasters of the product, with their tolerances."""
        return self._specs

    def __call__(self, tile: Tile) -> Mapping[str, NDArray]:
        maps = dict(self._product(tile))
        for spec in self._specs:
            if not spec.cell_tolerance:
                continue
            # Both kinds have two bands per year.
            pairs = maps[spec.filename].astype(np.float32).reshape(-1, 2, tile.size)
            if spec.kind == RasterKind.INTERVAL:
                predictions = maps[self._prediction_filenames[spec.target, spec.scenario]]
                for bounds, prediction in zip(pairs, predictions, strict=True):
                    round_interval(bounds, prediction, self._limits[spec.target])
            else:
                for index, _ in pairs:
                    round_dissimilarity(index, float(spec.bands[0].tags[LIMIT_TAG]))
            maps[spec.filename] = pairs.reshape(-1, tile.size)
        return maps


def round_interval(bounds: NDArray, prediction: NDArray, limits: Limits) -> None:
    """Round the float32 (2, n_cells) `bounds` in place.

    A bound is unchanged if it is on a limit, or if rounding would move it across a limit or the
    (n_cells,) `prediction`.
    """
    prediction = prediction.astype(np.float32, copy=False)
    minimum, maximum = np.array(limits, np.float32)
    max_error = CELL_TOLERANCE * (bounds[1] - bounds[0])
    for values in bounds:
        rounded = round_mantissas(values, CELL_TOLERANCE, max_error)
        is_allowed = np.sign(rounded - prediction) == np.sign(values - prediction)
        if limits != NO_LIMITS:
            is_allowed &= (minimum < values) & (values < maximum)
            is_allowed &= (minimum <= rounded) & (rounded <= maximum)
        np.copyto(values, rounded, where=is_allowed)


def round_dissimilarity(index: NDArray, limit: float) -> None:
    """Round the float32 (n_cells,) `index` in place, except where it would cross `limit`."""
    rounded = round_mantissas(index, CELL_TOLERANCE)
    np.copyto(index, rounded, where=(rounded <= limit) == (index <= limit))
