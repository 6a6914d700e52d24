"""Cubes: gridded variables with a time axis, before seasonal aggregation."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from rasterio.windows import Window

from geoml.core.dates import Dates
from geoml.core.geodesy import reproject_points
from geoml.core.grid import Grid, create_nan_array
from geoml.core.units import get_conversion
from geoml.errors import InputError
from geoml.layers.base import GriddedLayer, Layer, LayerBase
from geoml.layers.kernels.resampling import find_cell_offset, resample_window

_MAX_BATCH_SIZE = 2**23  # values
_POINT_GROUP_SIDE = 64  # cells; the points in one such square are read together


class Cube(LayerBase, ABC):
    """A variable with one value per cell and time step.

    Attributes
    ----------
    grid : Grid
    dates : Dates
        The date of each step, in ascending order.
    attributes : mapping
        The variable's CF or GRIB attributes, which state how a value relates to its step.
    sum_error : str or None
        If the values cannot be summed over time without more metadata, the cause and the remedy.
    """

    grid: Grid
    dates: Dates
    attributes: Mapping[Any, Any] = {}
    sum_error: str | None = None

    @property
    def display_name(self) -> str:
        """The first file, or else the variable's name, for messages."""
        return self.files[0] if self.files else self.variable.name

    def prepare_statistic(self, statistic: str) -> "Cube":
        """Return the cube from which a season's "mean", "sum", "min" or "max" is computed."""
        return self

    @abstractmethod
    def read_block(self, steps: NDArray, window: Window) -> NDArray:
        """Read a window of the native grid.

        Parameters
        ----------
        steps : ndarray of int, shape (n_steps,)
            Indices into `dates`.
        window : Window
            Must lie within `grid`.

        Returns
        -------
        ndarray of float32, shape (n_steps, window.height, window.width)
        """

    def split_steps(self, steps: NDArray, window: Window) -> list[NDArray]:
        """Split step indices into batches that are small enough to read at once for `window`."""
        batch_size = max(_MAX_BATCH_SIZE // (window.width * window.height), 1)
        return [steps[start : start + batch_size] for start in range(0, len(steps), batch_size)]

    def sum_steps(self, steps: NDArray, window: Window) -> NDArray:
        """Return the float64 (height, width) sum of `read_block`, added in the order of `steps`."""
        totals = np.zeros((window.height, window.width))
        for batch in self.split_steps(steps, window):
            for values in self.read_block(batch, window):
                totals += values
        return totals

    def read(self, grid: Grid, window: Window, steps: ArrayLike | None = None) -> NDArray:
        """Read a window of any grid, resampled as a numeric layer is.

        Parameters
        ----------
        grid : Grid
        window : Window
        steps : array-like of int, shape (n_steps,), optional
            Indices into `dates`. By default, all steps.

        Returns
        -------
        ndarray of float32, shape (n_steps, window.height, window.width)
        """
        step_indices = np.arange(len(self.dates)) if steps is None else np.asarray(steps)
        return resample_window(
            lambda native_window: self.read_block(step_indices, native_window),
            self.grid,
            grid,
            window,
            plane_shape=(len(step_indices),),
        )

    def read_at_points(self, x: ArrayLike, y: ArrayLike, crs: Any) -> NDArray:
        """Read the time series of the cells that contain some points.

        Parameters
        ----------
        x, y : float or array-like of shape (n_points,)
        crs : CRS-like
            The CRS of `x` and `y`.

        Returns
        -------
        ndarray of float32, shape (n_steps, n_points)
            NaN for points outside the grid.
        """
        coordinates = reproject_points(np.atleast_1d(x), np.atleast_1d(y), crs, self.grid.crs)
        rows, columns, is_inside = self.grid.locate_points(*coordinates)
        values = np.full((len(self.dates), len(rows)), np.nan, np.float32)
        groups = rows // _POINT_GROUP_SIDE * self.grid.shape[1] + columns // _POINT_GROUP_SIDE
        for group in np.unique(groups[is_inside]):
            points = np.flatnonzero(is_inside & (groups == group))
            point_rows, point_columns = rows[points], columns[points]
            top, left = int(point_rows.min()), int(point_columns.min())
            window = Window(left, top, int(np.ptp(point_columns)) + 1, int(np.ptp(point_rows)) + 1)
            for steps in self.split_steps(np.arange(len(self.dates)), window):
                block = self.read_block(steps, window)
                values[steps[:, None], points] = block[:, point_rows - top, point_columns - left]
        return values

    def _combine_parts(self, parts: Sequence[LayerBase], dates: Dates) -> NDArray:
        """Set the metadata of a cube made of `parts`, and return the indices that sort `dates`."""
        first = parts[0]
        assert first.grid is not None
        self.inherit_variable(first)
        self.grid = first.grid
        self.is_kind_declared = first.is_kind_declared
        self.files = tuple(dict.fromkeys(file for part in parts for file in part.files))
        check_parts_compatible(parts)
        dates.validate(self.display_name)
        order = np.argsort(dates.date_keys, kind="stable")
        self.dates = dates.take(order)
        return order


def check_parts_compatible(parts: Sequence[LayerBase]) -> None:
    """Raise `InputError` if the parts of one layer differ in units or class labels."""
    first = parts[0]
    labels = dict(first.variable.labels)
    for part in parts[1:]:
        units = first.variable.units, part.variable.units
        has_label_conflict = any(
            labels.setdefault(code, label) != label for code, label in part.variable.labels.items()
        )
        if has_label_conflict or get_conversion(*units) != (1, 0):
            difference = "class labels" if has_label_conflict else f"units ({units[0]}, {units[1]})"
            raise InputError(
                f"{first.files[0]} and {part.files[0]} differ in {difference}, so they cannot form "
                "one layer. Convert or omit one of them."
            )


class LayerSequenceCube(Cube):
    """A cube with one file or band per step."""

    def __init__(self, layers: Sequence[Layer], dates: Dates) -> None:
        self.layers = [layers[index] for index in self._combine_parts(layers, dates)]

    def read_block(self, steps: NDArray, window: Window) -> NDArray:
        # The kind may have changed since construction, and it determines the resampling.
        layers = (self.layers[step].with_variable(kind=self.variable.kind) for step in steps)
        return np.array([layer.read(self.grid, window) for layer in layers])


class ConcatenatedCube(Cube):
    """A cube whose steps are distributed over several cubes on aligned grids."""

    def __init__(self, cubes: Sequence[Cube]) -> None:
        first = cubes[0]
        for cube in cubes:
            if find_cell_offset(cube.grid, first.grid) is None or not _is_same_calendar(
                cube.dates, first.dates
            ):
                raise InputError(
                    f"{first.files[0]} and {cube.files[0]} differ in grid or calendar, so they "
                    "cannot form one series. Use a narrower glob pattern."
                )
        order = self._combine_parts(cubes, Dates.concatenate([cube.dates for cube in cubes]))
        self.attributes = first.attributes
        self.cubes = cubes
        step_counts = [len(cube.dates) for cube in cubes]
        self._cube_indices = np.repeat(np.arange(len(cubes)), step_counts)[order]
        self._local_steps = np.concatenate([np.arange(count) for count in step_counts])[order]

    def read_block(self, steps: NDArray, window: Window) -> NDArray:
        values = create_nan_array(window, len(steps))
        for cube_index in np.unique(self._cube_indices[steps]):
            is_in_cube = self._cube_indices[steps] == cube_index
            local_steps = self._local_steps[steps][is_in_cube]
            values[is_in_cube] = self.cubes[cube_index].read(self.grid, window, local_steps)
        return values


def _is_same_calendar(first: Dates, second: Dates) -> bool:
    """Return whether two calendars agree on their dates. The Gregorian ones do after 1582."""
    if {first.calendar, second.calendar} == {"standard", "proleptic_gregorian"}:
        return bool(min(first.year[0], second.year[0]) > 1582)
    return (first.calendar, first.is_climatology) == (second.calendar, second.is_climatology)


class YearlyLayer(GriddedLayer):
    """A cube of yearly steps as a layer. With `is_static`, its only step applies to every year."""

    def __init__(self, cube: Cube, *, is_static: bool = False) -> None:
        self.cube = cube
        self.inherit_variable(cube)
        self.grid = cube.grid
        self.files = cube.files
        self.is_kind_declared = cube.is_kind_declared
        self.years = None if is_static else tuple(cube.dates.year.tolist())

    def read_cells(self, window: Window, year: int | None) -> NDArray:
        steps = np.array([self.years.index(year) if self.years else 0])
        return self.cube.with_variable(kind=self.variable.kind).read_block(steps, window)[0]


def convert_to_layer(item: LayerBase) -> Layer:
    """Return a layer unchanged, or a cube with one step, or one per year, as a layer."""
    if isinstance(item, Layer):
        return item
    assert isinstance(item, Cube)
    if len(item.dates) == 1 or item.dates.has_one_step_per_year:
        return YearlyLayer(item, is_static=len(item.dates) == 1)
    name = item.variable.name
    source = f"{item.files[0]}:{name}" if len(item.files) == 1 else "SOURCE"
    if item.variable.recipe and "(" in item.variable.recipe:
        source = item.variable.recipe
    raise InputError(
        f'"{name}" has a value for each {item.dates.step}. Specify a season, as in '
        f'"summer=mean({source},jun-aug)", or "mean({source},jun-aug,1981-2010)" for a normal.'
    )
