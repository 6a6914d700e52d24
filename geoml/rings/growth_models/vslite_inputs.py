"""The layers that VS-Lite reads: each month's temperature and soil moisture, and the latitude."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.core.grid import Grid
from geoml.core.seasons import parse_season
from geoml.core.units import get_conversion
from geoml.errors import InputError, format_option
from geoml.layers.base import Layer
from geoml.layers.cube import Cube
from geoml.layers.derived.bias_correction import BiasCorrectedLayer
from geoml.layers.derived.climate.evapotranspiration import MeanTemperatureCube
from geoml.layers.derived.climate.inputs import ClimateInputCube
from geoml.layers.derived.climate.soil_moisture import SoilMoistureCube
from geoml.layers.derived.seasonal import SeasonalLayer
from geoml.layers.derived.solar import LatitudeLayer
from geoml.rings.climate.growth_year import GrowthYear
from geoml.rings.climate.series import GriddedClimateVariable
from geoml.rings.growth_models.predictors import (
    MAX_TEMPERATURE_NAMES,
    MEAN_TEMPERATURE_NAMES,
    MIN_TEMPERATURE_NAMES,
    WATER_YEAR,
    Period,
    build_anomaly_layers,
    build_seasonal_layers,
    get_common_years,
)

_PRECIPITATION_PATTERN = re.compile(r"(?i)preci?p|prcp|rain|^(p|pr|pre|prec|ppt|tp|rr)$")
_LATITUDE_NAME = "vslite_latitude"


def find_driving_grids(grids: Sequence[GriddedClimateVariable]) -> list[GriddedClimateVariable]:
    """Find the variables that VS-Lite is driven by, from their names.

    Returns
    -------
    list of GriddedClimateVariable
        The mean temperature, or else the minimum and the maximum, followed by the precipitation.
        Empty if any of them is missing or ambiguous.
    """
    precipitation = [grid for grid in grids if _PRECIPITATION_PATTERN.search(grid.name)]
    mean, minimum, maximum = (
        [grid for grid in grids if grid.name.lower() in names]
        for names in (MEAN_TEMPERATURE_NAMES, MIN_TEMPERATURE_NAMES, MAX_TEMPERATURE_NAMES)
    )
    groups = [mean, precipitation] if mean else [minimum, maximum, precipitation]
    return [group[0] for group in groups] if all(len(group) == 1 for group in groups) else []


def has_known_units(driving_grids: Sequence[GriddedClimateVariable]) -> bool:
    """Return whether the results of `find_driving_grids` declare units of their quantities."""
    *temperatures, precipitation = driving_grids
    units = [grid.cube.variable.units for grid in temperatures]
    units.append(precipitation.build_seasonal_layer("jul", "sum").variable.units)
    expected_units = ["degC"] * len(temperatures) + ["mm"]
    return all(units) and all(map(get_conversion, units, expected_units))


def _open_monthly_cubes(driving_grids: Sequence[GriddedClimateVariable]) -> tuple[Cube, Cube]:
    """Return the monthly mean temperature in °C and the monthly precipitation in mm."""
    *temperatures, precipitation = (grid.cube for grid in driving_grids)
    statistics = ("mean",) if len(temperatures) == 1 else ("min", "max")
    inputs = [
        ClimateInputCube(cube.prepare_statistic(statistic), "temperature")
        for cube, statistic in zip(temperatures, statistics, strict=True)
    ]
    return MeanTemperatureCube(inputs), ClimateInputCube(precipitation, "water")


class _ScenarioCube(Cube):
    """A monthly series on `grid`. With `observed`, the bias of each calendar month is removed."""

    def __init__(self, source: Cube, grid: Grid, observed: Cube | None, *, is_ratio: bool) -> None:
        self.variable, self.files, self.dates = source.variable, source.files, source.dates
        self.grid = grid
        self.layers: list[Layer] = []
        for season in (parse_season(str(month)) for month in range(1, 13)):
            layer: Layer = SeasonalLayer(source, "mean", season)
            if observed:
                observed_layer = SeasonalLayer(observed, "mean", season)
                layer = BiasCorrectedLayer(layer, observed_layer, is_ratio=is_ratio)
            self.layers.append(layer)

    def read_block(self, steps: NDArray, window: Window) -> NDArray:
        dates = zip(self.dates.year[steps].tolist(), self.dates.month[steps].tolist(), strict=True)
        return np.array([self.layers[m - 1].read(self.grid, window, year) for year, m in dates])


@dataclass(frozen=True)
class GrowingSeason:
    """The months that VS-Lite sums growth over.

    Attributes
    ----------
    names : tuple of str
        Such as "psep", relative to the growth year.
    months : tuple of int
        Their calendar months, from 1.
    is_southern : bool
    """

    names: tuple[str, ...]
    months: tuple[int, ...]
    is_southern: bool

    @classmethod
    def parse(cls, season: str | None, is_southern: bool) -> "GrowingSeason":
        """Parse a season of whole months. The default is `WATER_YEAR`."""
        if season and parse_season(season).has_day_bounds:
            raise InputError(
                f"{format_option('growing_season', season)} specifies days, but VS-Lite is "
                "monthly. Use whole months."
            )
        growth_year = GrowthYear(is_southern)
        start, length = growth_year.parse_window(season or WATER_YEAR[is_southern])
        dates = growth_year.dates.iloc[start : start + length]
        return cls(tuple(dates["name"]), tuple(dates["month"].tolist()), is_southern)

    def build_layers(self, name: str, cube: Cube, expression: str) -> dict[str, Layer]:
        """Build a yearly layer for each month of a monthly cube, named like ``name_psep``."""
        grid = GriddedClimateVariable(
            cube=cube.with_variable(name=name), expression=expression, is_explicit=True
        )
        return build_seasonal_layers([grid], self.names, self.is_southern, "mean")

    def list_years(self, driving_grids: Sequence[GriddedClimateVariable]) -> list[int]:
        """Return the years in which every variable has every month of the season."""
        return get_common_years(build_seasonal_layers(driving_grids, self.names, self.is_southern))


class VSLiteInputs:
    """The inputs of VS-Lite under the observed climate, and under scenarios.

    Parameters
    ----------
    driving_grids : sequence of GriddedClimateVariable
        The result of `find_driving_grids`.
    season : GrowingSeason
    baseline : Period
        The years of the normals that anomalies are from.

    Attributes
    ----------
    layers : dict of str to Layer
        The observed inputs by name, in the order that `VSLiteRegressor` takes.
    """

    def __init__(
        self,
        driving_grids: Sequence[GriddedClimateVariable],
        season: GrowingSeason,
        baseline: Period,
    ) -> None:
        self.season = season
        self._baseline = baseline
        self._grid_names = [grid.name for grid in driving_grids]
        *temperatures, precipitation = (grid.expression for grid in driving_grids)
        temperature = f"mean_temperature({','.join(temperatures)})"
        period = f"{baseline[0]}-{baseline[1]}"
        self._expressions = temperature, f"soil_moisture({temperature},{precipitation},{period})"
        self._cubes = _open_monthly_cubes(driving_grids)
        self._moisture = SoilMoistureCube(*self._cubes, range(baseline[0], baseline[1] + 1))
        self._observed_layers = self._build_monthly_layers(self._cubes[0], self._moisture)
        latitude = LatitudeLayer(driving_grids[-1].cube).with_variable(
            recipe=f"latitude({precipitation})"
        )
        self.layers = self._add_anomalies(self._observed_layers) | {_LATITUDE_NAME: latitude}

    def build_scenario_layers(
        self, grids: Sequence[GriddedClimateVariable], *, is_corrected: bool
    ) -> dict[str, Layer]:
        """Build the yearly inputs from a scenario's variables, which have the observed names.

        With `is_corrected`, the bias is removed before soil moisture is simulated, as the
        simulation is not linear. Anomalies are from the observed normals.
        """
        grids_by_name = {grid.name: grid for grid in grids}
        cubes = _open_monthly_cubes([grids_by_name[name] for name in self._grid_names])
        temperature, precipitation = (
            _ScenarioCube(
                cube, self._moisture.grid, observed if is_corrected else None, is_ratio=is_ratio
            )
            for cube, observed, is_ratio in zip(cubes, self._cubes, (False, True), strict=True)
        )
        moisture = SoilMoistureCube(temperature, precipitation, reference=self._moisture)
        return self._add_anomalies(self._build_monthly_layers(temperature, moisture))

    def _build_monthly_layers(self, temperature: Cube, moisture: Cube) -> dict[str, Layer]:
        layers = self.season.build_layers("vslite_temperature", temperature, self._expressions[0])
        return layers | self.season.build_layers("vslite_moisture", moisture, self._expressions[1])

    def _add_anomalies(self, layers: dict[str, Layer]) -> dict[str, Layer]:
        anomalies = build_anomaly_layers(layers, self._observed_layers, self._baseline)
        return layers | {f"{name}_anomaly": layer for name, layer in anomalies.items()}
