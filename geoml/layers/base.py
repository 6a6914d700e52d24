"""The abstract layer, which can be read on any window of any grid, and its simple subclasses."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.core.grid import Grid
from geoml.core.variables import Variable
from geoml.layers.kernels.resampling import find_cell_offset, read_boundless, resample_window
from geoml.layers.value_sample import SamplePredicate, sample_grid_values

Resampling = Literal["bilinear", "nearest", "circular"]
"""How values are interpolated and aggregated: as numbers, as classes or as angles in degrees."""

_MAX_SAMPLED_YEAR_COUNT = 5


class LayerBase:
    """The metadata that layers and cubes have in common.

    Attributes
    ----------
    variable : Variable
    grid : Grid or None
        The grid that the values are stored on. None for vectors and constants.
    files : tuple of str
        The paths and URLs that are read, without credentials.
    is_kind_declared : bool
        Whether the source declares the variable's kind, so that it need not be inferred.
    is_kind_ambiguous : bool
        Whether the kind was inferred from weak evidence.
    predicted_target : str or None
        The target of the model, if the source is an output that geoml wrote. Empty for an
        output without a target.
    """

    variable: Variable
    grid: Grid | None = None
    files: tuple[str, ...] = ()
    is_kind_declared: bool = True
    is_kind_ambiguous: bool = False
    predicted_target: str | None = None
    _resampling: Resampling = "bilinear"

    @property
    def resampling(self) -> Resampling:
        """The resampling method. It is always ``"nearest"`` for a categorical variable."""
        return "nearest" if self.variable.kind == "class" else self._resampling

    def with_resampling(self, resampling: Resampling) -> Self:
        """Return a shallow copy that uses `resampling` whenever its variable is numeric."""
        result = copy.copy(self)
        result._resampling = resampling
        return result

    def with_variable(self, **changes: Any) -> Self:
        """Return a shallow copy with other metadata.

        Parameters
        ----------
        **changes
            Fields of `Variable`: name, kind, units, labels or recipe.

        Returns
        -------
        LayerBase
            An object of the same class that reads the same values.
        """
        result = copy.copy(self)
        result.variable = dataclasses.replace(self.variable, **changes)
        return result

    def inherit_variable(self, source: "LayerBase") -> None:
        """Copy the variable and the resampling method of `source`."""
        self.variable = source.variable
        self._resampling = source._resampling
        self.predicted_target = source.predicted_target


class Layer(LayerBase, ABC):
    """A variable with one value per location, or per location and year.

    Attributes
    ----------
    years : tuple of int or None
        The years in ascending order, or None if the layer is static.
    bounding_grid : Grid or None
        For a layer computed from vector features, a one-cell grid around them.
    """

    years: tuple[int, ...] | None = None
    bounding_grid: Grid | None = None

    @property
    def extent(self) -> Grid | None:
        """A grid outside which all values are missing, or None if the layer is unbounded."""
        return self.grid

    @abstractmethod
    def read(self, grid: Grid, window: Window, year: int | None = None) -> NDArray:
        """Read a window of any grid.

        Parameters
        ----------
        grid : Grid
        window : Window
        year : int, optional
            One of `years`. A static layer ignores it.

        Returns
        -------
        ndarray of float32, shape (window.height, window.width)
            A new array, with NaN where values are missing.
        """

    def read_decimated(
        self, grid: Grid, window: Window, shape: tuple[int, int], *, use_overviews: bool
    ) -> NDArray | None:
        """Read the central cell of each of the equal parts of a window, if that is cheaper.

        Parameters
        ----------
        grid : Grid
        window : Window
        shape : tuple of int
            The number of parts along each axis, which divides the size of `window`.
        use_overviews : bool
            Whether numbers may come from a file's overviews, which usually hold means.

        Returns
        -------
        ndarray of float32 with `shape`, or None
            None if the layer can only `read` all cells.
        """
        return None

    def to_numeric(self) -> "Layer":
        """Return a copy whose values are interpreted as quantities."""
        return self.with_variable(kind="number", labels={})

    def sample_values(self, is_sufficient: SamplePredicate | None = None) -> NDArray:
        """Sample valid values across the layer's native grid and years.

        Parameters
        ----------
        is_sufficient : callable, optional
            Stops the sampling early. See `sample_grid_values`.

        Returns
        -------
        ndarray of float32, shape (n_values,)
            Empty if the layer has no native grid.
        """
        if not self.grid:
            return np.empty(0, np.float32)
        return self.sample_values_on_grid(self.grid, is_sufficient)

    def sample_values_on_grid(self, grid: Grid, is_sufficient: SamplePredicate | None) -> NDArray:
        """Sample valid values as `sample_values` does, but on `grid`."""
        return sample_grid_values(partial(self.read_sampled_years, grid), grid, is_sufficient)

    def read_sampled_years(self, grid: Grid, window: Window) -> NDArray:
        """Read a window for a few evenly spaced years, as (years, rows, columns)."""
        years = self.years or (None,)
        sampled_years = years[:: -(-len(years) // _MAX_SAMPLED_YEAR_COUNT)]
        return np.array([self.read(grid, window, year) for year in sampled_years])

    def inherit_metadata(self, source: "Layer", variable: Variable | None = None) -> None:
        """Copy the metadata of the layer that this one is computed from.

        Parameters
        ----------
        source : Layer
            Supplies the grid, files and years.
        variable : Variable, optional
            The variable of a layer that computes a different quantity. By default, the variable
            and the resampling method are those of `source`.
        """
        if variable is None:
            self.inherit_variable(source)
        else:
            self.variable = variable
        self.grid = source.grid
        self.files = source.files
        self.years = source.years
        self.predicted_target = source.predicted_target


class GriddedLayer(Layer):
    """A layer with a native grid, whose cells are resampled to other grids."""

    grid: Grid

    @abstractmethod
    def read_cells(self, window: Window, year: int | None) -> NDArray:
        """Return float32 (rows, columns) for a window that lies within the native grid."""

    def read(self, grid: Grid, window: Window, year: int | None = None) -> NDArray:
        def read_native(native_window: Window) -> NDArray:
            return self.read_cells(native_window, year)

        if grid is self.grid:
            return read_boundless(read_native, grid, window)
        # Aligned grids need no interpolation, and the trigonometry would round the angles.
        if self.resampling == "circular" and find_cell_offset(self.grid, grid) is None:

            def read_components(native_window: Window) -> NDArray:
                angles = np.radians(read_native(native_window))
                return np.array([np.sin(angles), np.cos(angles)])

            return compute_bearing(
                *resample_window(read_components, self.grid, grid, window, plane_shape=(2,))
            )
        return resample_window(
            read_native, self.grid, grid, window, is_categorical=self.resampling == "nearest"
        )


def compute_bearing(east: NDArray, north: NDArray) -> NDArray:
    """Convert the components of directions to degrees clockwise from north, in [0, 360)."""
    degrees = np.degrees(np.arctan2(east, north)) % 360
    # The modulo of a tiny negative angle rounds to 360.
    return np.where(degrees == 360, 0, degrees)


class ConstantLayer(Layer):
    """One value everywhere, such as the stand age that a map is predicted for.

    Parameters
    ----------
    variable : Variable
    value : float
    """

    def __init__(self, variable: Variable, value: float) -> None:
        self.variable = variable
        self.value = value

    def sample_values(self, is_sufficient: SamplePredicate | None = None) -> NDArray:
        return np.array([self.value], np.float32)

    def read(self, grid: Grid, window: Window, year: int | None = None) -> NDArray:
        return np.full((window.height, window.width), self.value, np.float32)


class ConvertedLayer(Layer):
    """Another layer's values, passed through a picklable function after resampling."""

    def __init__(self, source: Layer, convert: Callable[[NDArray], NDArray]) -> None:
        self.inherit_metadata(source)
        self.bounding_grid = source.bounding_grid
        self.source = source
        self.convert = convert

    @property
    def extent(self) -> Grid | None:
        return self.source.extent

    def sample_values(self, is_sufficient: SamplePredicate | None = None) -> NDArray:
        def is_source_sufficient(values: NDArray) -> bool:
            return is_sufficient is not None and is_sufficient(self.convert(values))

        return self.convert(self.source.sample_values(is_source_sufficient))

    def read(self, grid: Grid, window: Window, year: int | None = None) -> NDArray:
        return self.convert(self.source.read(grid, window, year)).astype(np.float32, copy=False)

    def read_decimated(
        self, grid: Grid, window: Window, shape: tuple[int, int], *, use_overviews: bool
    ) -> NDArray | None:
        use_overviews &= self.resampling == "bilinear"
        values = self.source.read_decimated(grid, window, shape, use_overviews=use_overviews)
        return None if values is None else self.convert(values).astype(np.float32, copy=False)


class RasterMaskLayer(GriddedLayer):
    """1 where a raster is valid and nonzero, and 0 in its other cells."""

    def __init__(self, source: Layer) -> None:
        self.inherit_metadata(source, Variable(source.variable.name))
        self.source = source

    def read_cells(self, window: Window, year: int | None) -> NDArray:
        return (np.abs(self.source.read(self.grid, window, year)) > 0).astype(np.float32)
