"""The Leaky Bucket model of soil moisture (Huang, van den Dool and Georgakakos 1996).

With stored water ``w`` and saturation ``s = w / CAPACITY``, in mm and months::

    dw/dt = precipitation * (1 - s**4.886) - potential_evapotranspiration * s - 0.093 * w

The last term is the sum of the paper's base flow and loss to groundwater.
"""

import numba
import numpy as np
from numpy.typing import NDArray

CAPACITY = 760.0
"""The maximum stored water, in mm."""

_MIN_STORAGE = 10.0  # mm
_DRAINAGE_RATE = 0.093  # per month
_RUNOFF_EXPONENT = 4.886
_MILLIMETERS_PER_SUBSTEP = 60  # of precipitation and evapotranspiration; it bounds the stiffness
_MAX_SUBSTEP_COUNT = 200
_TABLE_INTERVAL_COUNT = 1024
_RUNOFF_FRACTIONS = (
    np.arange(_TABLE_INTERVAL_COUNT + 2) / _TABLE_INTERVAL_COUNT
) ** _RUNOFF_EXPONENT


@numba.njit(cache=True, nogil=True, inline="always")
def _compute_rate(storage: float, precipitation: float, loss_rate: float) -> float:
    """Return dw/dt. Interpolating the runoff fraction is several times faster than the power."""
    position = storage * (_TABLE_INTERVAL_COUNT / CAPACITY)
    index = int(position)
    lower = _RUNOFF_FRACTIONS[index]
    runoff_fraction = lower + (position - index) * (_RUNOFF_FRACTIONS[index + 1] - lower)
    return precipitation * (1 - runoff_fraction) - loss_rate * storage


@numba.njit(cache=True, nogil=True, inline="always")
def _advance_month(storage: float, precipitation: float, demand: float) -> tuple[float, float]:
    """Integrate one month by the midpoint method. Return the final and the mean storage."""
    if not np.isfinite(storage + precipitation + demand):
        return np.nan, np.nan
    precipitation = max(precipitation, 0.0)
    count = 2 + int(min((precipitation + demand) / _MILLIMETERS_PER_SUBSTEP, _MAX_SUBSTEP_COUNT))
    duration = 1 / count
    loss_rate = demand / CAPACITY + _DRAINAGE_RATE
    total = 0.0
    for _ in range(count):
        midpoint = storage + 0.5 * duration * _compute_rate(storage, precipitation, loss_rate)
        midpoint = min(max(midpoint, _MIN_STORAGE), CAPACITY)
        end = storage + duration * _compute_rate(midpoint, precipitation, loss_rate)
        end = min(max(end, _MIN_STORAGE), CAPACITY)
        total += storage + midpoint + end
        storage = end
    return storage, total * duration / 3


@numba.njit(cache=True, nogil=True)
def simulate_storage(
    storage: NDArray,
    precipitation: NDArray,
    demand: NDArray,
    normals: NDArray,
    months: NDArray,
    gap_lengths: NDArray,
) -> NDArray:
    """Simulate the stored water of consecutive steps. A month without data has normal weather.

    Parameters
    ----------
    storage : ndarray of float64, shape (n_cells,)
        The water before the first step, in mm. It is updated in place.
    precipitation, demand : ndarray of shape (n_steps, n_cells)
        Precipitation and potential evapotranspiration, in mm per month.
    normals : ndarray of shape (2, 12, n_cells)
        The normals of the two, by calendar month.
    months : ndarray of int, shape (n_steps,)
        The calendar month of each step, from 0.
    gap_lengths : ndarray of int, shape (n_steps,)
        The number of months without data before each step.

    Returns
    -------
    ndarray of float32, shape (n_steps, n_cells)
        The mean stored water in each month, in mm. NaN where an input is missing.
    """
    means = np.empty(precipitation.shape, np.float32)
    for step in range(len(months)):
        for offset in range(-gap_lengths[step], 0):
            month = (months[step] + offset) % 12
            for cell in range(len(storage)):
                storage[cell] = _advance_month(
                    storage[cell], float(normals[0, month, cell]), float(normals[1, month, cell])
                )[0]
        month = months[step]
        for cell in range(len(storage)):
            supply, loss = float(precipitation[step, cell]), float(demand[step, cell])
            is_missing = not np.isfinite(supply + loss)
            if is_missing:
                supply, loss = float(normals[0, month, cell]), float(normals[1, month, cell])
            storage[cell], mean = _advance_month(storage[cell], supply, loss)
            means[step, cell] = np.nan if is_missing else mean
    return means
