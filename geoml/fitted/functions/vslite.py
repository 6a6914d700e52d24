"""VS-Lite, a process model of ring width (Tolwinski-Ward et al. 2011, Climate Dynamics 36).

Growth in a month is the smaller of two ramps, of temperature and of soil moisture, times the day
length as a fraction of the longest day. A ring is the sum over the months of a season.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numba import njit
from numpy.typing import NDArray

from geoml.fitted.functions.base import FittedFunction, check_predictor_indices, check_shape
from geoml.layers.derived.solar import compute_sunset_angle

LIMITING_FACTORS = ("neither", "temperature", "moisture")
"""The labels of the codes that `VSLiteFunction.compute_limiting_factor` returns."""

_MAX_DECLINATION = np.array(0.409, np.float32)  # radians
# In months of optimal growth. It bounds the index where the normal climate permits no growth.
_MIN_NORMAL_GROWTH = np.float32(0.25)


@njit(cache=True, nogil=True, inline="always")
def _apply_ramp(value: np.float32, start: np.float32, slope: np.float32) -> np.float32:
    return min(max((value - start) * slope, np.float32(0)), np.float32(1))


@njit(cache=True, nogil=True)
def _sum_growth(climate: NDArray, day_lengths: NDArray, ramps: NDArray) -> NDArray:
    """Return the (n_cells,) growth under the (2, n_months, n_cells) temperature and moisture."""
    temperature_start, temperature_slope, moisture_start, moisture_slope = ramps
    growth = np.zeros(day_lengths.shape[1], np.float32)
    for month in range(len(day_lengths)):
        temperature, moisture, weights = climate[0, month], climate[1, month], day_lengths[month]
        for cell in range(len(growth)):
            growth[cell] += weights[cell] * min(
                _apply_ramp(temperature[cell], temperature_start, temperature_slope),
                _apply_ramp(moisture[cell], moisture_start, moisture_slope),
            )
    return growth


def _convert_to_ramps(thresholds: NDArray) -> NDArray:
    """Convert T1, T2, M1 and M2 to the start and the slope of each ramp."""
    t1, t2, m1, m2 = thresholds
    return np.array([t1, 1 / (t2 - t1), m1, 1 / (m2 - m1)], np.float32)


@dataclass(frozen=True, eq=False)
class SeasonClimate:
    """The float32 inputs of VS-Lite, which do not depend on its thresholds.

    Attributes
    ----------
    actual, normal : ndarray of shape (2, n_months, n_cells)
        Temperature in °C and soil moisture as a volume fraction, in the year and on average.
    day_lengths : ndarray of shape (n_months, n_cells)
        As a fraction of the longest day.
    """

    actual: NDArray
    normal: NDArray
    day_lengths: NDArray

    def compute_growth(self, thresholds: NDArray, *, is_relative: bool) -> NDArray:
        """Return the (n_cells,) growth, or its fractional excess over that of a normal year."""
        ramps = _convert_to_ramps(thresholds)
        growth = _sum_growth(self.actual, self.day_lengths, ramps)
        if not is_relative:
            return growth
        normal_growth = _sum_growth(self.normal, self.day_lengths, ramps)
        return (growth - normal_growth) / np.maximum(normal_growth, _MIN_NORMAL_GROWTH)


@dataclass(frozen=True, eq=False, kw_only=True)
class VSLiteFunction(FittedFunction):
    """``intercept + slope * growth``, with growth from `SeasonClimate.compute_growth`.

    Attributes
    ----------
    climate_indices : ndarray of shape (4, n_months)
        The predictors that hold each month's temperature and soil moisture, then their anomalies.
    latitude_index : int
        The predictor that holds the latitude, in degrees.
    declinations : ndarray of shape (n_months,)
        The solar declination in the middle of each month, in radians.
    thresholds : ndarray of shape (4,)
        T1 and T2 in °C, and M1 and M2 as volume fractions: where growth starts, and is optimal.
    intercept, slope : float
    is_relative : bool
        Whether growth is relative to that under the cell's normal climate, as an index is.
    """

    type_tag: ClassVar[str] = "vslite"

    climate_indices: NDArray
    latitude_index: int
    declinations: NDArray
    thresholds: NDArray
    intercept: float = 0.0
    slope: float = 1.0
    is_relative: bool = True

    def select_climate(self, values: NDArray) -> SeasonClimate:
        """Select the inputs from (n_predictors, n_cells) `values`."""
        actual, anomalies = (
            np.ascontiguousarray(values[indices], np.float32)
            for indices in (self.climate_indices[:2], self.climate_indices[2:])
        )
        latitudes = np.radians(values[self.latitude_index].astype(np.float32))
        declinations = self.declinations.astype(np.float32)[:, None]
        longest_days = compute_sunset_angle(np.abs(latitudes), _MAX_DECLINATION)
        day_lengths = compute_sunset_angle(latitudes, declinations) / longest_days
        return SeasonClimate(actual, actual - anomalies, day_lengths)

    def __call__(self, values: NDArray) -> NDArray:
        climate = self.select_climate(values)
        growth = climate.compute_growth(self.thresholds, is_relative=self.is_relative)
        return (self.intercept + self.slope * growth.astype(values.dtype))[None]

    def compute_limiting_factor(self, values: NDArray) -> NDArray:
        """Find the factor whose response is lower in the months that are warm enough for growth.

        Each month is weighted by the growth that its temperature and day length would allow, so
        that dormant months do not count. A year without any such month is limited by temperature.

        Parameters
        ----------
        values : ndarray of shape (n_predictors, n_cells)
            NaN for missing values.

        Returns
        -------
        ndarray of float32, shape (n_cells,)
            Indices into `LIMITING_FACTORS`, or NaN.
        """
        climate = self.select_climate(values)
        starts, slopes = _convert_to_ramps(self.thresholds).reshape(2, 2).T[..., None, None]
        temperature_response, moisture_response = ((climate.actual - starts) * slopes).clip(0, 1)
        weights = climate.day_lengths * temperature_response
        difference = (weights * (temperature_response - moisture_response)).sum(axis=0)
        is_too_cold = ~weights.any(axis=0)
        conditions = [np.isnan(difference), is_too_cold | (difference < 0), difference > 0]
        return np.select(conditions, [np.nan, 1, 2], 0).astype(np.float32)

    def validate(self, predictor_count: int) -> None:
        month_count = self.declinations.size
        check_shape("vslite declinations", self.declinations, (month_count,))
        check_shape("vslite climate_indices", self.climate_indices, (4, month_count))
        check_shape("vslite thresholds", self.thresholds, (4,))
        indices = np.append(self.climate_indices, self.latitude_index)
        check_predictor_indices("vslite indices", indices, predictor_count)
        if not (self.thresholds[::2] < self.thresholds[1::2]).all():
            raise ValueError(f"vslite thresholds must have T1 < T2 and M1 < M2: {self.thresholds}")
