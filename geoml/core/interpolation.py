"""Bicubic interpolation of a smooth function of position from a coarse lattice.

Converting the coordinates of every cell with PROJ costs more than all other steps of a map. Here
the function is evaluated at every 32nd row and column, and interpolated between them. The lattice
is anchored to the grid, so the value of a cell does not depend on the window that is read.
"""

from collections.abc import Callable

import numba
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from geoml.core.grid import Grid, get_window_slices, intersect_windows

_SPACING = 32
_T = np.arange(_SPACING) / _SPACING
_WEIGHTS = np.array(  # Lagrange basis polynomials for nodes at -1, 0, 1 and 2
    [
        -_T * (_T - 1) * (_T - 2) / 6,
        (_T + 1) * (_T - 1) * (_T - 2) / 2,
        -(_T + 1) * _T * (_T - 2) / 2,
        (_T + 1) * _T * (_T - 1) / 6,
    ]
)


def interpolate_on_lattice(
    function: Callable[[NDArray, NDArray], NDArray],
    grid: Grid,
    window: Window,
    *,
    tolerance: float,
) -> NDArray:
    """Approximate a smooth function at the cell centers of a window.

    Parameters
    ----------
    function : callable
        Maps x and y, each of shape (n_rows, n_columns), to shape (n_outputs, n_rows, n_columns).
    grid : Grid
    window : Window
    tolerance : float
        Maximum absolute error at the center of a lattice block. A block that exceeds it, as at a
        pole or at the boundary of a projection, is evaluated exactly in every cell.

    Returns
    -------
    ndarray of shape (n_outputs, height, width)
    """

    def evaluate_exactly(rows: NDArray, columns: NDArray) -> NDArray:
        return np.ascontiguousarray(function(*np.meshgrid(*grid.get_cell_centers(rows, columns))))

    def get_node_indices(start: int, length: int) -> NDArray:
        return np.arange(start // _SPACING - 1, (start + length - 1) // _SPACING + 3) * _SPACING

    rows = get_node_indices(window.row_off, window.height)
    columns = get_node_indices(window.col_off, window.width)
    nodes = evaluate_exactly(rows, columns)
    values = np.empty((len(nodes), window.height, window.width))
    top, left = window.row_off % _SPACING, window.col_off % _SPACING
    _fill_bicubic(nodes, _WEIGHTS, top, left, values, np.empty((nodes.shape[1], values.shape[2])))

    center_values = evaluate_exactly(rows[1:-2] + _SPACING // 2, columns[1:-2] + _SPACING // 2)
    estimates = np.empty_like(center_values)
    center_weights = np.ascontiguousarray(_WEIGHTS[:, _SPACING // 2, None])
    node_rows = np.empty((nodes.shape[1], estimates.shape[2]))
    _fill_bicubic(nodes, center_weights, 0, 0, estimates, node_rows)
    with np.errstate(invalid="ignore"):
        is_accurate = (np.abs(estimates - center_values) <= tolerance).all(axis=0)
    for row, column in np.argwhere(~is_accurate):
        block = Window(columns[column + 1], rows[row + 1], _SPACING, _SPACING)
        intersection = intersect_windows(block, window)
        assert intersection is not None
        indices = (np.arange(*bounds) for bounds in intersection.toranges())
        values[:, *get_window_slices(intersection, window)] = evaluate_exactly(*indices)
    return values


@numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, _nrt=False)
def _fill_bicubic(
    nodes: NDArray, weights: NDArray, top: int, left: int, values: NDArray, node_rows: NDArray
) -> None:
    """Interpolate `nodes` into `values`, first along the lattice's `node_rows`, then between."""
    spacing = weights.shape[1]
    plane_count, height, width = values.shape
    for plane in range(plane_count):
        for row in range(nodes.shape[1]):
            for column in range(width):
                node, offset = divmod(left + column, spacing)
                total = 0.0
                for k in range(4):
                    total += weights[k, offset] * nodes[plane, row, node + k]
                node_rows[row, column] = total
        for row in range(height):
            node, offset = divmod(top + row, spacing)
            a, b = node_rows[node], node_rows[node + 1]
            c, d = node_rows[node + 2], node_rows[node + 3]
            wa, wb = weights[0, offset], weights[1, offset]
            wc, wd = weights[2, offset], weights[3, offset]
            output_row = values[plane, row]
            for column in range(width):
                output_row[column] = (
                    wa * a[column] + wb * b[column] + wc * c[column] + wd * d[column]
                )
