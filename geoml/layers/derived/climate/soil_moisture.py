"""Monthly soil moisture from temperature and precipitation."""

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.core.variables import Variable
from geoml.io.raster.caches import DiskBlockCache
from geoml.layers.array_cache import MAX_ARRAY_CACHE_SIZE, ArrayCache
from geoml.layers.cube import Cube
from geoml.layers.derived.climate.evapotranspiration import (
    MID_MONTH_DAYS,
    compute_heat_index,
    compute_thornthwaite_rate,
)
from geoml.layers.derived.climate.inputs import CombinedCube
from geoml.layers.derived.solar import compute_declination, compute_latitudes, compute_sunset_angle

_ROOT_DEPTH = 1000  # mm
_INITIAL_STORAGE = 200.0  # mm
_SPIN_UP_MONTH_COUNT = 120
_MONTH_LENGTHS = np.array([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])

_CODES_PER_MILLIMETER = 80  # the cache stores uint16 codes, with 0 for a missing value
_BLOCK_WIDTH = 256  # cells
_MAX_BLOCK_SIZE = 2**25  # values
_MAX_BATCH_SIZE = 2**20  # values
_CACHE_BYTES = 2**33


class SoilMoistureCube(CombinedCube):
    """The mean water content of the top meter of soil in each month, as a volume fraction.

    It is the Leaky Bucket model with Thornthwaite's evapotranspiration, as VS-Lite uses it. The
    simulation starts in equilibrium with the normals of the first ten years. Each month depends on
    all earlier ones, so a block of cells is simulated once for the entire series, and cached.

    Parameters
    ----------
    temperature, precipitation : Cube
        Monthly, in °C and mm.
    period : range, optional
        The years of Thornthwaite's heat index. By default, all.
    reference : SoilMoistureCube, optional
        For a scenario, the observed cube on the same grid, whose heat index is used.
    """

    def __init__(
        self,
        temperature: Cube,
        precipitation: Cube,
        period: range | None = None,
        reference: "SoilMoistureCube | None" = None,
    ) -> None:
        super().__init__(Variable("soil_moisture"), [temperature, precipitation])
        step_count = len(self.dates)
        self._reference = reference
        self._normal_steps = self.select_period(period) if period else np.arange(step_count)
        month_numbers = 12 * self.dates.year.astype(np.int64) + self.dates.month
        self._gap_lengths = np.append(_SPIN_UP_MONTH_COUNT, np.diff(month_numbers) - 1)
        height, width = self.grid.shape
        block_height = 2 ** int(np.log2(_MAX_BLOCK_SIZE / _BLOCK_WIDTH / step_count).clip(0, 8))
        block_shape = step_count, min(block_height, height), min(_BLOCK_WIDTH, width)
        shape = step_count, height, width
        self._cache: ArrayCache | DiskBlockCache = ArrayCache(shape)
        if step_count * height * width > MAX_ARRAY_CACHE_SIZE:
            self._cache = DiskBlockCache(shape, block_shape, "u2", _CACHE_BYTES)

    def read_block(self, steps: NDArray, window: Window) -> NDArray:
        codes = self._cache.read(self._simulate_block, steps.tolist(), window)
        values = codes / np.float32(_CODES_PER_MILLIMETER * _ROOT_DEPTH)
        values[codes == 0] = np.nan
        return values

    def compute_heat_index(self, window: Window) -> NDArray:
        """Return Thornthwaite's heat index, of shape (height, width)."""
        if self._reference:
            return self._reference.compute_heat_index(window)
        return compute_heat_index(self.compute_monthly_means(self._normal_steps, window)[0])

    def _simulate_block(self, _: slice, window: Window) -> NDArray:
        """Return the codes of all steps, of shape (n_steps, height, width)."""
        from geoml.layers.kernels.leaky_bucket import simulate_storage  # Numba is slow to import

        heat_index = self.compute_heat_index(window)
        declinations = compute_declination(MID_MONTH_DAYS)[:, None, None]
        sunset_angles = compute_sunset_angle(compute_latitudes(self.grid, window), declinations)
        # The daylight of each month, in units of 12 hours.
        daylight = (2 / np.pi * sunset_angles * _MONTH_LENGTHS[:, None, None]).astype(np.float32)
        steps = np.arange(len(self.dates))
        months = self.dates.month.astype(np.int64) - 1
        temperature, precipitation = self.compute_monthly_means(
            steps[:_SPIN_UP_MONTH_COUNT], window
        )
        demand = compute_thornthwaite_rate(temperature, heat_index) * daylight
        normals = np.array([precipitation, demand], np.float32).reshape(2, 12, -1)

        storage = np.full(heat_index.size, _INITIAL_STORAGE)
        codes = np.empty((len(steps), heat_index.size), np.uint16)
        for batch in np.array_split(steps, min(-(-codes.size // _MAX_BATCH_SIZE), len(steps))):
            temperature, precipitation = self.read_inputs(batch, window)
            demand = compute_thornthwaite_rate(temperature, heat_index) * daylight[months[batch]]
            means = simulate_storage(
                storage,
                np.ascontiguousarray(precipitation, np.float32).reshape(len(batch), -1),
                np.ascontiguousarray(demand, np.float32).reshape(len(batch), -1),
                normals,
                months[batch],
                self._gap_lengths[batch],
            )
            codes[batch] = np.fmax(np.rint(means * _CODES_PER_MILLIMETER), 0)
        return codes.reshape(len(steps), window.height, window.width)
