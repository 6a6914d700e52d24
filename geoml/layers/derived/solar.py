"""Solar geometry, and the potential radiation on sloping ground."""

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.core.geodesy import reproject_points
from geoml.core.grid import Grid, pad_window
from geoml.core.seasons import Season
from geoml.core.variables import Variable
from geoml.layers.base import Layer, LayerBase
from geoml.layers.derived.terrain import TerrainLayer

_SOLAR_CONSTANT = 0.0820 * 24 * 60  # MJ m-2 day-1
_MAX_SAMPLED_DAY_COUNT = 24


def compute_latitudes(grid: Grid, window: Window) -> NDArray:
    """Return the latitudes of cell centers in radians, broadcastable to the shape of `window`."""
    rows, columns = (np.arange(*bounds) for bounds in window.toranges())
    x, y = grid.get_cell_centers(rows, columns)
    if grid.crs.to_string() == "EPSG:4326":
        return np.radians(y)[:, None]
    x, y = np.meshgrid(x, y)
    _, latitudes = reproject_points(x.ravel(), y.ravel(), grid.crs, "EPSG:4326")
    return np.radians(np.where(np.isfinite(latitudes), latitudes, np.nan)).reshape(x.shape)


def compute_declination(day_of_year: NDArray) -> NDArray:
    """Return the solar declination in radians (Allen et al. 1998, equation 24)."""
    return 0.409 * np.sin(2 * np.pi * day_of_year / 365 - 1.39)


def compute_irradiance(day_of_year: NDArray) -> NDArray:
    """Return the irradiance above the atmosphere, normal to the beam, in MJ m-2 day-1."""
    return _SOLAR_CONSTANT * (1 + 0.033 * np.cos(2 * np.pi * day_of_year / 365))


def compute_sunset_angle(latitude: NDArray, declination: NDArray) -> NDArray:
    """Return the hour angle of sunset in radians: 0 in the polar night, and π in the polar day."""
    return np.arccos(np.clip(-np.tan(latitude) * np.tan(declination), -1, 1))


class LatitudeLayer(Layer):
    """The latitude of each cell's center, in degrees. `source` supplies only the default grid."""

    def __init__(self, source: LayerBase) -> None:
        self.variable = Variable("latitude")
        self.grid = source.grid
        self.files = source.files

    def read(self, grid: Grid, window: Window, year: int | None = None) -> NDArray:
        latitudes = np.degrees(compute_latitudes(grid, window))
        return np.broadcast_to(latitudes, (window.height, window.width)).astype(np.float32)


class SolarRadiationLayer(TerrainLayer):
    """The mean daily radiation on each cell's slope in a season, in MJ m-2 day-1.

    There is no atmosphere, and no shadow other than that of the slope itself. Each day is
    integrated in closed form.
    """

    def __init__(self, source: Layer, season: Season) -> None:
        super().__init__(source, "solar")
        self.variable = Variable("solar", units="MJ m-2 day-1")
        months = season.list_months(2002)
        first_month, last_month = (np.datetime64(f"{y}-{m:02}") for y, m in (months[0], months[-1]))
        start = first_month.astype("datetime64[D]") + (season.start.day or 1) - 1
        stop = (last_month + 1).astype("datetime64[D]")
        if season.end.day:
            stop = min(stop, last_month.astype("datetime64[D]") + season.end.day)
        day_count = max(int((stop - start).astype(int)), 1)
        sample_count = min(day_count, _MAX_SAMPLED_DAY_COUNT)
        offsets = (np.arange(sample_count) + 0.5) * day_count / sample_count
        self._days = (start - np.datetime64("2002-01-01")).astype(int) + 0.5 + offsets

    def read_cells(self, window: Window, year: int | None) -> NDArray:
        padded_window = pad_window(window, 1, 1)
        elevation = self.source.read(self.grid, padded_window, year).astype(float)
        latitudes = np.broadcast_to(compute_latitudes(self.grid, padded_window), elevation.shape)
        # True north is the direction in which latitude increases, which is not grid north.
        north_x, north_y = self.compute_gradients(latitudes, window)
        north_length = np.maximum(np.hypot(north_x, north_y), 1e-30)
        gradient_x, gradient_y = self.compute_gradients(elevation, window)
        east_gradient = (gradient_x * north_y - gradient_y * north_x) / north_length
        north_gradient = (gradient_x * north_x + gradient_y * north_y) / north_length
        latitude = latitudes[1:-1, 1:-1]
        # The slope is parallel to level ground at another latitude and longitude.
        normal_length = np.sqrt(1 + east_gradient**2 + north_gradient**2)
        axial = (np.sin(latitude) - north_gradient * np.cos(latitude)) / normal_length
        noon_angle = np.arctan2(east_gradient, np.cos(latitude) + north_gradient * np.sin(latitude))
        slope_latitude = np.arcsin(np.clip(axial, -1, 1))
        total = 0 * elevation[1:-1, 1:-1]  # propagates a missing center cell
        for day in self._days:
            declination = compute_declination(day)
            sunset = compute_sunset_angle(latitude, declination)
            slope_sunset = compute_sunset_angle(slope_latitude, declination)
            constant = axial * np.sin(declination)
            amplitude = np.cos(slope_latitude) * np.cos(declination)
            # A steep poleward slope is lit twice a day, in adjacent periods of the hour angle.
            for noon in (noon_angle, noon_angle - np.copysign(2 * np.pi, noon_angle)):
                start = np.maximum(-sunset - noon, -slope_sunset)
                stop = np.maximum(np.minimum(sunset - noon, slope_sunset), start)
                integral = constant * (stop - start) + amplitude * (np.sin(stop) - np.sin(start))
                total += compute_irradiance(day) * integral
        return (total / (2 * np.pi * len(self._days))).astype(np.float32)
