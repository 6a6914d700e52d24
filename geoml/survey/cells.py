"""Areas of strata and random samples of cells, computed by tile in bounded memory."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.core.geodesy import compute_cell_areas
from geoml.core.units import SQUARE_METERS_PER_HECTARE
from geoml.layers.stack import Stack
from geoml.mapping.execution.resources import limit_library_resources
from geoml.utils.messages import track_progress
from geoml.utils.parallel import map_unordered

_TILE_SIZE = 256
_Result = TypeVar("_Result")

StratumFunction = Callable[[NDArray, NDArray, NDArray], NDArray]
"""Maps the (n_cells, n_layers) values, the rows and the columns of cells to integer strata."""


def assign_single_stratum(values: NDArray, rows: NDArray, columns: NDArray) -> NDArray:
    """Assign every cell to stratum 0. This is a `StratumFunction`."""
    return np.zeros(len(rows), int)


def assign_class_strata(layer_index: int) -> StratumFunction:
    """Create a `StratumFunction` that returns the class codes of one layer."""
    return lambda values, rows, columns: values[:, layer_index].astype(int)


@dataclass(frozen=True, eq=False, kw_only=True)
class Cells:
    """Cells that have a value in every layer.

    Attributes
    ----------
    rows, columns : ndarray of int, shape (n_cells,)
    values : ndarray of shape (n_cells, n_layers)
    hectares : ndarray of shape (n_cells,)
    strata : ndarray of int, shape (n_cells,)
    """

    rows: NDArray
    columns: NDArray
    values: NDArray
    hectares: NDArray
    strata: NDArray

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, indices: NDArray) -> "Cells":
        """Return the cells at `indices`."""
        return Cells(**{item.name: getattr(self, item.name)[indices] for item in fields(self)})

    def append(self, other: "Cells") -> "Cells":
        """Return these cells, followed by `other`."""
        return Cells(
            **{
                item.name: np.concatenate([getattr(self, item.name), getattr(other, item.name)])
                for item in fields(self)
            }
        )


def measure_strata(stack: Stack, assign_strata: StratumFunction, thread_count: int) -> pd.DataFrame:
    """Measure the strata over the cells that have a value in every layer.

    Parameters
    ----------
    stack : Stack
    assign_strata : StratumFunction
    thread_count : int

    Returns
    -------
    DataFrame
        The columns `cell_count` and `hectares`, indexed by stratum in ascending order.
    """

    def measure_tile(window: Window) -> tuple[NDArray, NDArray, NDArray]:
        cells = _read_cells(stack, window, assign_strata)
        indices, strata = pd.factorize(cells.strata)
        return strata, np.bincount(indices), np.bincount(indices, cells.hectares)

    cell_counts: Counter[int] = Counter()
    # Integer square millimeters make the sums independent of the order in which tiles finish.
    areas: Counter[int] = Counter()
    scale = SQUARE_METERS_PER_HECTARE * 1e6
    for result in _map_tiles(stack, measure_tile, thread_count):
        for stratum, cell_count, hectares in zip(*(a.tolist() for a in result), strict=True):
            cell_counts[stratum] += cell_count
            areas[stratum] += round(hectares * scale)
    strata = sorted(cell_counts)
    columns = {
        "cell_count": [cell_counts[stratum] for stratum in strata],
        "hectares": [areas[stratum] / scale for stratum in strata],
    }
    return pd.DataFrame(columns, strata)


def sample_cells(
    stack: Stack,
    assign_strata: StratumFunction,
    sample_sizes: Mapping[int, int],
    rng: np.random.Generator,
    thread_count: int,
) -> Cells:
    """Draw cells from each stratum without replacement, with probability proportional to area.

    Each cell gets an exponential key, and a stratum retains its smallest keys (Efraimidis and
    Spirakis 2006).

    Parameters
    ----------
    stack : Stack
    assign_strata : StratumFunction
    sample_sizes : mapping of int to int
        The maximum number of cells, for every stratum that occurs.
    rng : numpy.random.Generator
    thread_count : int
        It does not affect the result.

    Returns
    -------
    Cells
        In the order of drawing, so the first cells of a stratum are also a random sample of it.
    """
    seed = int(rng.integers(2**63))
    strata = np.array(sorted(sample_sizes))
    sizes = np.array([sample_sizes[stratum] for stratum in strata])
    key_limits = np.full(len(strata), np.inf)

    def draw_keys(window: Window) -> tuple[Cells, NDArray]:
        cells = _read_cells(stack, window, assign_strata)
        tile_rng = np.random.default_rng([seed, window.row_off, window.col_off])
        return cells, tile_rng.standard_exponential(len(cells)) / cells.hectares

    reservoir = _read_cells(stack, Window(0, 0, 1, 1), assign_strata).select(np.empty(0, int))
    keys = np.empty(0)
    for cells, tile_keys in _map_tiles(stack, draw_keys, thread_count):
        accepted = np.flatnonzero(tile_keys < key_limits[np.searchsorted(strata, cells.strata)])
        if not len(accepted):
            continue
        reservoir = reservoir.append(cells.select(accepted))
        keys = np.concatenate([keys, tile_keys[accepted]])
        order = np.argsort(keys, kind="stable")
        indices = np.searchsorted(strata, reservoir.strata[order])
        ranks = pd.Series(indices).groupby(indices).cumcount().to_numpy()
        is_last = ranks == sizes[indices] - 1
        key_limits[indices[is_last]] = keys[order[is_last]]
        retained = order[ranks < sizes[indices]]
        reservoir, keys = reservoir.select(retained), keys[retained]
    return reservoir


def _read_cells(stack: Stack, window: Window, assign_strata: StratumFunction) -> Cells:
    """Return the cells of `window` that have a positive area and a value in every layer."""
    planes = stack.read(window)
    areas = np.broadcast_to(compute_cell_areas(stack.grid, window), planes.shape[1:])
    is_valid = np.isfinite(planes).all(axis=0) & (areas > 0)
    rows, columns = np.nonzero(is_valid)
    rows, columns = rows + window.row_off, columns + window.col_off
    values = planes[:, is_valid].T
    return Cells(
        rows=rows,
        columns=columns,
        values=values,
        hectares=areas[is_valid].astype(float) / SQUARE_METERS_PER_HECTARE,
        strata=assign_strata(values, rows, columns) if len(rows) else np.empty(0, int),
    )


def _map_tiles(
    stack: Stack, function: Callable[[Window], _Result], thread_count: int
) -> Iterator[_Result]:
    """Yield the result of `function` for each tile, in order of completion."""
    tile_count = int(np.ceil(np.divide(stack.grid.shape, _TILE_SIZE)).prod())
    with (
        # By default, GDAL caches blocks up to 5% of the machine's memory.
        limit_library_resources(),
        track_progress("Reading", tile_count) as advance,
        map_unordered(function, stack.grid.iter_tiles(_TILE_SIZE), thread_count) as results,
    ):
        for result in results:
            yield result
            advance()
