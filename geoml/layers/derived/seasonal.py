"""Layers derived from time series: seasonal statistics, normals, anomalies and lags."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.core import units
from geoml.core.dates import CLIMATOLOGY_YEAR, MONTH_NAMES, Dates
from geoml.core.grid import Grid
from geoml.core.seasons import FULL_YEAR, Season
from geoml.core.variables import Variable
from geoml.errors import InputError, format_list
from geoml.io.raster.caches import WeightedLRUCache
from geoml.layers.base import GriddedLayer, Layer, compute_bearing
from geoml.layers.cube import Cube
from geoml.utils.messages import log_info, log_warning

SEASONAL_STATISTICS = {"mean": np.add, "sum": np.add, "min": np.minimum, "max": np.maximum}
"""The ufunc that accumulates the steps of each statistic."""

_MIN_YEAR_FRACTION = 0.8  # of a normal's period
_BASELINE_CACHE_CELLS = 2**22
_MAX_MULTIYEAR_READ_SIZE = 2**18  # values; smaller reads are dominated by overhead
_MONTHLY_TIMESTAMP_DAYS = (1, 14, 15, 16, 17, 28, 29, 30, 31)  # the start, middle and end


class SeasonalLayer(GriddedLayer):
    """A statistic over a season of each year. A cell is missing if any of its steps is missing.

    Parameters
    ----------
    cube : Cube
        A climatology gives a static layer. Years with an incomplete season are omitted.
    statistic : {"mean", "sum", "min", "max"}
        A mean weights all days, or all months, equally. A sum converts a rate to an amount.
    season : Season

    Attributes
    ----------
    steps_by_year : dict of int to ndarray
        The step indices of each complete season.
    weights : ndarray of shape (n_steps,) or None
        The factor of each step in a sum or mean, or None if all are 1.

    Raises
    ------
    InputError
        If the steps are too coarse for the season, the season is complete in no year, or the
        period that a summed value covers is unknown.
    """

    def __init__(self, cube: Cube, statistic: str, season: Season) -> None:
        self.cube = cube = cube.prepare_statistic(statistic)
        self.statistic = statistic
        self.grid = cube.grid
        self.files = cube.files
        self._dates = dates = _resolve_step_length(cube, season)
        self.steps_by_year = _find_steps_by_year(dates, season, cube.display_name)
        self.years = None if dates.is_climatology else tuple(self.steps_by_year)
        self.weights: NDArray | None = None
        self.variable = Variable(cube.variable.name, units=cube.variable.units)
        if statistic == "sum":
            self._prepare_sum()
        elif statistic == "mean":
            self.weights = dates.month_count

    def _prepare_sum(self) -> None:
        """Set the units of the sum, and the weights that convert each step's rate to an amount."""
        cube, dates = self.cube, self._dates
        if cube.sum_error:
            raise InputError(cube.sum_error)
        step = "month" if dates.step == "season" else dates.step
        daily_factor, sum_units = units.get_sum_conversion(cube.variable.units, step)
        if daily_factor and dates.has_unknown_step_length and not dates.is_at_year_boundary:
            month = MONTH_NAMES[dates.month[0] - 1][:3]
            raise InputError(
                f"{cube.display_name} has one rate per year and no time bounds, so the period to "
                f'sum it over is unknown. If it covers one month, specify the season "{month}". '
                "If it covers the year, add time bounds or use mean."
            )
        if daily_factor and step == "day":
            self.weights = np.full(len(dates), float(daily_factor))
        elif daily_factor:
            self.weights = np.zeros(len(dates))
            for index in np.concatenate(list(self.steps_by_year.values())).tolist():
                self.weights[index] = daily_factor * dates.count_days(index)
        elif sum_units != cube.variable.units:
            self.weights = dates.month_count  # a rate per month
        self.variable = Variable(cube.variable.name, units=sum_units)

    def read_cells(self, window: Window, year: int | None) -> NDArray:
        steps = self.steps_by_year[year if self.years and year is not None else CLIMATOLOGY_YEAR]
        if len(steps) > 1 and self.weights is None and self.statistic in ("mean", "sum"):
            totals = self.cube.sum_steps(steps, window)
            if self.statistic == "mean":
                totals /= len(steps)
            return totals.astype(np.float32)
        batches = self.cube.split_steps(steps, window)
        blocks = (self.cube.read_block(batch, window) for batch in batches)
        return self._aggregate_steps(steps, itertools.chain.from_iterable(blocks))

    def iter_years(self, window: Window, years: Sequence[int]) -> Iterator[NDArray]:
        """Yield `read_cells` of each of `years`. A small window is read for all of them at once."""
        step_groups = [self.steps_by_year[year] for year in years]
        all_steps = np.concatenate(step_groups)
        is_large = len(all_steps) * window.width * window.height > _MAX_MULTIYEAR_READ_SIZE
        if is_large or (np.diff(all_steps) <= 0).any():
            return (self.read_cells(window, year) for year in years)
        planes = iter(self.cube.read_block(all_steps, window))
        return (self._aggregate_steps(s, itertools.islice(planes, len(s))) for s in step_groups)

    def _aggregate_steps(self, steps: NDArray, planes: Iterable[NDArray]) -> NDArray:
        """Compute the statistic of one season, given a (height, width) plane for each step."""
        if len(steps) == 1 and self.weights is None:
            return next(iter(planes))
        accumulate = SEASONAL_STATISTICS[self.statistic]
        result = None
        for step, values in zip(steps, planes, strict=True):
            if self.weights is not None:
                values = values * np.float64(self.weights[step])
            if result is None:
                result = values.astype(float)
            else:
                accumulate(result, values, out=result)
        assert result is not None
        if self.statistic == "mean":
            result /= len(steps) if self.weights is None else self.weights[steps].sum()
        return result.astype(np.float32)


def _resolve_step_length(cube: Cube, season: Season) -> Dates:
    """Return a cube's dates. Steps of unknown length are months if `season` is their one month."""
    dates = cube.dates
    months = season.list_months(CLIMATOLOGY_YEAR)
    if (
        dates.has_unknown_step_length
        and len(months) == 1
        and (dates.month == months[0][1]).all()
        and np.isin(dates.day, _MONTHLY_TIMESTAMP_DAYS).all()
    ):
        month_name = MONTH_NAMES[months[0][1] - 1].title()
        log_info(f"{cube.display_name} has one step per year, taken as the value of {month_name}.")
        return dataclasses.replace(dates, step_days=30)
    return dates


def _find_steps_by_year(dates: Dates, season: Season, source_name: str) -> dict[int, NDArray]:
    """Return the step indices of each complete season, and raise `InputError` if there is none."""
    if (season.has_day_bounds and dates.step != "day") or (
        season != FULL_YEAR and dates.step == "year"
    ):
        raise InputError(
            f"{source_name} has one value per {dates.step}, which is too coarse for this "
            f"season. Use a season of complete {dates.step}s, or data with shorter time steps."
        )
    # A season of the previous year's months also exists for the year after the last date.
    years = [CLIMATOLOGY_YEAR] if dates.is_climatology else range(dates.year[0], dates.year[-1] + 2)
    steps_by_year = {
        year: steps
        for year in years
        if (steps := season.find_step_indices(dates, year)) is not None
    }
    if steps_by_year:
        return steps_by_year
    if dates.month_count is None:
        raise InputError(
            f"{source_name} has no year with every {dates.step} of this season. Use another season."
        )
    seasons = dict.fromkeys(
        f"{MONTH_NAMES[(last - count) % 12][:3]}-{MONTH_NAMES[last - 1][:3]}"
        for last, count in zip(dates.month, dates.month_count, strict=True)
    )
    raise InputError(
        f"{source_name} has steps of {format_list(list(seasons))}. Use a season that consists of "
        "complete steps."
    )


class ClimateNormalLayer(GriddedLayer):
    """The mean of a yearly layer over a period. Directions are averaged as unit vectors.

    Parameters
    ----------
    source : Layer
    period : range or None
        The years to average. None selects the first to the last year of `source`.

    Raises
    ------
    InputError
        If `source` is static, or has less than 80% of the years in `period`.
    """

    def __init__(self, source: Layer, period: range | None) -> None:
        self.inherit_metadata(source)
        source_years = _get_years(source)
        period = period or range(source_years[0], source_years[-1] + 1)
        self.source = source
        self.years = None
        self.period = [year for year in source_years if year in period]
        if len(self.period) < len(period):
            coverage = (
                f'"{source.variable.name}" is complete in {len(self.period)} of the years '
                f"{period[0]}-{period[-1]}; it runs from {source_years[0]} to {source_years[-1]}."
            )
            if len(self.period) < _MIN_YEAR_FRACTION * len(period):
                raise InputError(
                    f"{coverage} Specify the layer's full expression, with a period within those "
                    "years."
                )
            log_warning(f"{coverage} Its normal is the mean of those.")

    def read_cells(self, window: Window, year: int | None) -> NDArray:
        source, years = self.source, self.period
        if isinstance(source, LaggedLayer):
            years = [period_year - source.lag for period_year in years]
            source = source.source
        if isinstance(source, SeasonalLayer) and source.grid is self.grid:
            blocks = source.iter_years(window, years)
        else:
            blocks = (source.read(self.grid, window, period_year) for period_year in years)
        if self.source.resampling == "circular":
            vectors = sum(np.exp(1j * np.radians(block)) for block in blocks)
            return compute_bearing(np.imag(vectors), np.real(vectors))
        total = np.zeros((window.height, window.width))
        for block in blocks:
            total += block
        return (total / len(self.period)).astype(np.float32)


class AnomalyLayer(Layer):
    """The difference between a layer and a baseline. For directions, it is from -180 to 180.

    Parameters
    ----------
    source : Layer
    baseline : Layer
        A static layer. It is converted to the units of `source`, and cached per window, so that it
        is read once for all years.

    Raises
    ------
    InputError
        If `baseline` is yearly, or its units cannot be converted.
    """

    def __init__(self, source: Layer, baseline: Layer) -> None:
        self.inherit_metadata(source)
        name = source.variable.name
        source_units = source.variable.units
        baseline_units = baseline.variable.units
        conversion = units.get_conversion(baseline_units, source_units)
        if baseline.years:
            raise InputError(
                f'The baseline of "{name}" has years. It must be a period or a static layer, such '
                "as normal(LAYER,1981-2010)."
            )
        if conversion is None:
            raise InputError(
                f'"{name}" is in {source_units} and its baseline in {baseline_units}. Convert them '
                "to the same units."
            )
        self.source = source
        self.baseline = baseline
        self._conversion = conversion
        self.files += baseline.files
        self.variable = dataclasses.replace(
            source.variable, units=units.get_difference_units(source_units)
        )
        self._baseline_cache = WeightedLRUCache(_BASELINE_CACHE_CELLS)

    def read(self, grid: Grid, window: Window, year: int | None = None) -> NDArray:
        def read_baseline() -> NDArray:
            factor, offset = self._conversion
            return self.baseline.read(grid, window) * factor + offset

        values = self.source.read(grid, window, year)
        # The minimum weight bounds the number of cache entries for small windows.
        weight = max(values.size, 256)
        values -= self._baseline_cache.get_or_compute((grid, window), read_baseline, weight)
        return (values + 180) % 360 - 180 if self.source.resampling == "circular" else values


class LaggedLayer(Layer):
    """A yearly layer's values from an earlier year.

    Parameters
    ----------
    source : Layer
    lag : int
        The number of years. The value for ``year`` is that of `source` for ``year - lag``.
    """

    def __init__(self, source: Layer, lag: int) -> None:
        self.inherit_metadata(source)
        self.source = source
        self.lag = lag
        self.years = tuple(year + lag for year in _get_years(source))

    def read(self, grid: Grid, window: Window, year: int | None = None) -> NDArray:
        assert year is not None
        return self.source.read(grid, window, year - self.lag)


def _get_years(layer: Layer) -> tuple[int, ...]:
    """Return a layer's years, and raise `InputError` if it is static."""
    if not layer.years:
        raise InputError(
            f'"{layer.variable.name}" has no years. Omit the period, or use a yearly layer.'
        )
    return layer.years
