"""Series that are computed from temperature: its mean, evapotranspiration and degree days."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.core.dates import Dates
from geoml.core.variables import Variable
from geoml.layers.cube import Cube
from geoml.layers.derived.climate.inputs import CombinedCube, check_temperature_order
from geoml.layers.derived.solar import (
    compute_declination,
    compute_irradiance,
    compute_latitudes,
    compute_sunset_angle,
)

DEGREE_DAY_UNITS = "degree days"

MID_MONTH_DAYS = np.array([15, 46, 74, 105, 135, 166, 196, 227, 258, 288, 319, 349])
"""The day of the year in the middle of each month."""

_MILLIMETERS_PER_MEGAJOULE = 0.408  # of evaporated water, per m²


def _count_days(dates: Dates) -> NDArray:
    """Return the days in each step, as float32 of shape (n_steps, 1, 1)."""
    return np.array([dates.count_days(index) for index in range(len(dates))], "f4")[:, None, None]


def compute_heat_index(normals: NDArray) -> NDArray:
    """Return Thornthwaite's heat index, given monthly normals in °C of shape (12, ...)."""
    return ((np.maximum(normals, 0) / 5) ** 1.514).sum(axis=0).astype(np.float32)


def compute_thornthwaite_rate(temperature: NDArray, heat: NDArray) -> NDArray:
    """Return evapotranspiration in mm per 12 hours of daylight, from °C and the heat index."""
    exponent = ((6.75e-7 * heat - 7.71e-5) * heat + 1.792e-2) * heat + 0.49239
    # Where no monthly normal is above freezing, the heat index and the result are 0.
    ratio = 10 * np.maximum(temperature, 0) / np.where(heat == 0, np.inf, heat)
    return 16 / 30 * ratio**exponent


class MeanTemperatureCube(CombinedCube):
    """The monthly mean temperature in °C.

    Parameters
    ----------
    inputs : sequence of Cube
        Monthly, in °C: the mean temperature, or the minimum and the maximum.
    """

    def __init__(self, inputs: Sequence[Cube]) -> None:
        super().__init__(Variable("mean_temperature", units="degC"), inputs)

    def read_block(self, steps: NDArray, window: Window) -> NDArray:
        first, *others = self.read_inputs(steps, window)
        return (first + others[0]) / 2 if others else first


class EvapotranspirationCube(CombinedCube):
    """Monthly potential evapotranspiration, in mm. Leap days are omitted, as in station tables.

    Parameters
    ----------
    inputs : sequence of Cube
        Monthly, in °C: the mean temperature for the method of Thornthwaite (1948), whose heat index
        is from the normals of the entire series, or the minimum and the maximum for that of
        Hargreaves and Samani (1985).
    """

    def __init__(self, inputs: Sequence[Cube]) -> None:
        super().__init__(Variable("pet", units="mm/month"), inputs)
        self._day_counts = _count_days(self.dates)
        self._day_counts[self._day_counts == 29] = 28

    def read_block(self, steps: NDArray, window: Window) -> NDArray:
        factors = self.get_or_compute("sun", window, lambda: self._compute_solar_factors(window))
        temperatures = self.read_inputs(steps, window)
        if len(temperatures) == 2:
            minimum, maximum = temperatures
            check_temperature_order(minimum, maximum, self.inputs)
            rate = np.maximum((minimum + maximum) / 2 + 17.8, 0)
            rate *= 0.0023 * np.sqrt(np.maximum(maximum - minimum, 0))
        else:
            heat = self.get_or_compute("heat", window, lambda: self._compute_heat_index(window))
            rate = compute_thornthwaite_rate(temperatures[0], heat)
        return (rate * factors[self.dates.month[steps] - 1] * self._day_counts[steps]).astype("f4")

    def _compute_solar_factors(self, window: Window) -> NDArray:
        """Return, by month, the day length in units of 12 hours or the radiation in mm/day."""
        latitude = compute_latitudes(self.grid, window)
        days = MID_MONTH_DAYS[:, None, None]
        declination = compute_declination(days)
        sunset = compute_sunset_angle(latitude, declination)
        if len(self.inputs) == 1:
            return (2 * sunset / np.pi).astype(np.float32)
        exposure = sunset * np.sin(latitude) * np.sin(declination)
        exposure += np.cos(latitude) * np.cos(declination) * np.sin(sunset)
        radiation = compute_irradiance(days) / np.pi * exposure
        return (_MILLIMETERS_PER_MEGAJOULE * radiation).astype(np.float32)

    def _compute_heat_index(self, window: Window) -> NDArray:
        """Return Thornthwaite's heat index, of shape (height, width)."""
        (normals,) = self.compute_monthly_means(np.arange(len(self.dates)), window)
        return compute_heat_index(normals)


class DegreeDayCube(CombinedCube):
    """The excess of the mean temperature over a base, times the days in each step.

    Parameters
    ----------
    inputs : sequence of Cube
        Daily or monthly, in °C: the mean temperature, or the minimum and the maximum.
    base : float
        In °C.
    """

    def __init__(self, inputs: Sequence[Cube], base: float) -> None:
        super().__init__(Variable(f"degree_days{base:g}", units=DEGREE_DAY_UNITS), inputs)
        self.base = base
        self._day_counts = _count_days(self.dates)

    def read_block(self, steps: NDArray, window: Window) -> NDArray:
        mean = np.mean(self.read_inputs(steps, window), axis=0)
        return np.maximum(mean - np.float32(self.base), 0) * self._day_counts[steps]
