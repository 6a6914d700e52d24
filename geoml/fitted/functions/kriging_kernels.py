"""The kernels of `LocalKriging`: the assignment of cells to boxes, and the kriging of each box.

A panel is a matrix with a row per neighbor and 16 columns, which are the lanes of a vector. One
forward substitution serves panels of three kinds. On the covariances of neighbors it gives the
Cholesky factor, on residuals it starts the dual weights, and on cells it gives the variance.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.functions.covariance import (
    SPHERICAL,
    add_matern_covariance,
    add_spherical_covariance,
    compute_distance,
    transform_offset,
)
from geoml.fitted.simd.compilation import jit_inline, jit_kernel
from geoml.fitted.simd.floats import (
    FLOAT64_LANE_COUNT,
    add,
    add_product,
    broadcast,
    formula,
    load_vector,
    maximum,
    multiply,
    subtract_product,
)
from geoml.fitted.simd.words import load, min_index, store

LANE_COUNT = FLOAT64_LANE_COUNT
MAX_DEPTH = 90

_MAX_RELATIVE_RADIUS = 0.2  # of a box, against the distance to its farthest neighbor

_sqrt = formula(lambda value: value.sqrt())


class BoxSearch(NamedTuple):
    """The state of a depth-first search, which `find_boxes` resumes.

    Attributes
    ----------
    order : ndarray of shape (n_cells,)
        The cell indices, which are partitioned in place.
    nodes : ndarray of shape (MAX_DEPTH + 2, 5)
        A stack. Each node has a range in `order`, a range in `candidates` and a depth.
    bounds : ndarray of shape (MAX_DEPTH + 2, 2, 3)
        The low and the high corner of each node.
    candidates : ndarray of shape ((MAX_DEPTH + 2) * n_sites,)
        The sites that can be neighbors. The list of a node follows that of its parent.
    distances : ndarray of shape (2, n_sites)
        Scratch space.
    """

    order: NDArray
    nodes: NDArray
    bounds: NDArray
    candidates: NDArray
    distances: NDArray


@jit_inline
def _select_kth_smallest(values: NDArray, low: int, high: int, rank: int) -> float:
    """Reorder ``values[low : high + 1]`` so that the index `rank` is sorted; return its value."""
    while low < high:
        pivot, below_end = load(values, rank), low
        # Both partitions are free of branches, which random distances would mispredict.
        for index in range(low, high + 1):
            value = load(values, index)
            store(values, index, load(values, below_end))
            store(values, below_end, value)
            below_end += value < pivot
        if rank < below_end:
            high = below_end - 1
            continue
        equal_end = below_end
        for index in range(below_end, high + 1):
            value = load(values, index)
            store(values, index, load(values, equal_end))
            store(values, equal_end, value)
            equal_end += not value > pivot
        if rank < equal_end:
            return pivot
        low = equal_end
    return load(values, rank)


@jit_kernel
def find_boxes(
    cells: NDArray, points: NDArray, search: BoxSearch, node_count: int, boxes: NDArray
) -> tuple[int, int]:
    """Continue a search until it ends or `boxes` is full.

    Parameters
    ----------
    cells, points : ndarray of shape (3, n_cells) and (3, n_sites)
    search : BoxSearch
    node_count : int
        The size of the stack.
    boxes : ndarray of shape (capacity, 2 + n_neighbors)
        Overwritten with each final box's range in ``search.order``, and its neighbors.

    Returns
    -------
    node_count, box_count : int
    """
    order, nodes, bounds, candidates, distances = search
    site_count, neighbor_count = points.shape[1], boxes.shape[1] - 2
    box_count = 0
    while node_count and box_count < boxes.shape[0]:
        node_count -= 1
        node, box = 5 * node_count, 6 * node_count
        start, end, depth = load(nodes, node), load(nodes, node + 1), load(nodes, node + 4)
        first, last = load(nodes, node + 2), load(nodes, node + 3)
        count = last - first
        x = (load(bounds, box) + load(bounds, box + 3)) / 2
        y = (load(bounds, box + 1) + load(bounds, box + 4)) / 2
        z = (load(bounds, box + 2) + load(bounds, box + 5)) / 2
        for index in range(count):
            site = load(candidates, first + index)
            dx, dy = load(points, site) - x, load(points, site_count + site) - y
            dz = load(points, 2 * site_count + site) - z
            distance = _sqrt(dx * dx + dy * dy + dz * dz)
            store(distances, index, distance)
            store(distances, site_count + index, distance)
        radius, axis, max_side = 0.0, 0, -1.0
        for other in range(3):
            side = load(bounds, box + 3 + other) - load(bounds, box + other)
            radius += side * side / 4
            if side > max_side:
                axis, max_side = other, side
        radius = _sqrt(radius)
        limit = _select_kth_smallest(
            distances, site_count, site_count + count - 1, site_count + neighbor_count - 1
        )
        is_final = (
            depth == MAX_DEPTH or count == neighbor_count or radius <= _MAX_RELATIVE_RADIUS * limit
        )
        tie_count = neighbor_count if is_final else count
        if not is_final:
            # By the triangle inequality, no point of the box has a neighbor beyond this distance.
            limit += 2 * radius
        for index in range(count):
            tie_count -= load(distances, index) < limit
        retained_end = last
        for index in range(count):
            is_tie = (load(distances, index) == limit) & (tie_count > 0)
            tie_count -= is_tie
            store(candidates, retained_end, load(candidates, first + index))
            retained_end += (load(distances, index) < limit) | is_tie
        if is_final:
            row = box_count * boxes.shape[1]
            store(boxes, row, start)
            store(boxes, row + 1, end)
            for index in range(neighbor_count):
                store(boxes, row + 2 + index, load(candidates, last + index))
            box_count += 1
            continue
        cut = (load(bounds, box + axis) + load(bounds, box + 3 + axis)) / 2
        middle = start
        for index in range(start, end):
            cell = load(order, index)
            if load(cells, axis * cells.shape[1] + cell) < cut:
                store(order, index, load(order, middle))
                store(order, middle, cell)
                middle += 1
        for index in range(6):
            store(bounds, box + 6 + index, load(bounds, box + index))
        for half in range(2):
            half_start, half_end = (middle, end) if half else (start, middle)
            if half_start < half_end:
                store(nodes, 5 * node_count, half_start)
                store(nodes, 5 * node_count + 1, half_end)
                store(nodes, 5 * node_count + 2, last)
                store(nodes, 5 * node_count + 3, retained_end)
                store(nodes, 5 * node_count + 4, depth + 1)
                store(bounds, 6 * node_count + 3 * (1 - half) + axis, cut)
                node_count += 1
    return node_count, box_count


@jit_inline
def _fill_covariances(
    structures: NDArray,
    batch: NDArray,
    scaled: NDArray,
    column: int,
    row_count: int,
    panels: NDArray,
    offset: int,
) -> None:
    """Write the covariances of the (3, 16) `batch` with the first neighbors to a panel.

    `scaled` has shape (n_structures, 3, n_columns). It has the neighbors in the coordinates of each
    structure, and `batch` is added to it at `column`.
    """
    x, y = load_vector(batch, 0), load_vector(batch, LANE_COUNT)
    z = load_vector(batch, 2 * LANE_COUNT)
    stride = scaled.shape[2]
    for row in range(row_count):
        store(panels, offset + row * LANE_COUNT, broadcast(0.0))
    for structure in range(structures.shape[0]):
        first, parameters = 3 * structure * stride, 11 * structure
        for axis in range(3):
            index = parameters + 2 + 3 * axis
            a, b, c = (
                load(structures, index),
                load(structures, index + 1),
                load(structures, index + 2),
            )
            store(scaled, first + axis * stride + column, transform_offset(x, y, z, a, b, c))
        u, v = load_vector(scaled, first + column), load_vector(scaled, first + stride + column)
        w = load_vector(scaled, first + 2 * stride + column)
        shape, sill = load(structures, parameters), load(structures, parameters + 1)
        # The square root of the next row overlaps the exponential of the current one.
        next_distances = u
        for row in range(row_count + 1):
            distances = next_distances
            index = first + min_index(row, row_count - 1)
            a, b, c = (
                load(scaled, index),
                load(scaled, index + stride),
                load(scaled, index + 2 * stride),
            )
            next_distances = compute_distance(u, v, w, a, b, c)
            if row:
                address = offset + (row - 1) * LANE_COUNT
                total = load_vector(panels, address)
                if shape == SPHERICAL:
                    total = add_spherical_covariance(total, distances, sill)
                else:
                    total = add_matern_covariance(total, distances, sill, shape)
                store(panels, address, total)


@jit_kernel
def krige_boxes(
    cells: NDArray,
    order: NDArray,
    boxes: NDArray,
    sites: tuple,
    has_variance: bool,
    outputs: NDArray,
    work: tuple,
) -> None:
    """Krige the cells of each box.

    Parameters
    ----------
    cells : ndarray of shape (3, n_cells)
    order, boxes : ndarray
        As `find_boxes` leaves them.
    sites : tuple of ndarray
        The (3, n_sites) points, (n_outputs, n_sites) residuals, noise and packed structures.
    has_variance : bool
    outputs : ndarray of shape (n_outputs + has_variance, n_cells)
        Overwritten with the estimates, and then the variance that the neighbors explain.
    work : tuple of ndarray
        The result of `allocate_work_arrays`.
    """
    points, residuals, noise, structures = sites
    panels, scaled, scales, batch = work
    count, output_count = boxes.shape[1] - 2, residuals.shape[0]
    site_count, cell_count, panel_size = points.shape[1], cells.shape[1], count * LANE_COUNT
    # The panels of the factor come first, then those of the weights, then one of cells.
    factor_count = (count + LANE_COUNT - 1) // LANE_COUNT
    fixed_count = factor_count + (output_count + LANE_COUNT - 1) // LANE_COUNT
    for box in range(0, boxes.size, count + 2):
        start, end, origin = load(boxes, box), load(boxes, box + 1), load(boxes, box + 2)
        for step in range(fixed_count + (end - start + LANE_COUNT - 1) // LANE_COUNT):
            is_factor, is_cells = step < factor_count, step >= fixed_count
            offset = min_index(step, fixed_count) * panel_size
            column = min_index(step, factor_count) * LANE_COUNT
            row_count = min_index(count, column + LANE_COUNT)
            first_cell = start + (step - fixed_count) * LANE_COUNT
            if is_factor or is_cells:
                source, stride = (points, site_count) if is_factor else (cells, cell_count)
                for lane in range(LANE_COUNT):
                    if is_factor:
                        index = load(boxes, box + 2 + min_index(column + lane, count - 1))
                    else:
                        index = load(order, min_index(first_cell + lane, end - 1))
                    for axis in range(3):
                        value = load(source, axis * stride + index)
                        value -= load(points, axis * site_count + origin)
                        store(batch, axis * LANE_COUNT + lane, value)
                _fill_covariances(structures, batch, scaled, column, row_count, panels, offset)
            else:
                first_output = (step - factor_count) * LANE_COUNT
                for row in range(count):
                    store(panels, offset + row * LANE_COUNT, broadcast(0.0))
                    for lane in range(min_index(LANE_COUNT, output_count - first_output)):
                        index = (first_output + lane) * site_count + load(boxes, box + 2 + row)
                        store(panels, offset + row * LANE_COUNT + lane, load(residuals, index))
            for output in range(output_count + has_variance if is_cells else 1):
                total = broadcast(0.0)
                if is_cells and output < output_count:
                    weights = _locate_row(factor_count * LANE_COUNT + output, panel_size)
                    for row in range(0, panel_size, LANE_COUNT):
                        covariances = load_vector(panels, offset + row)
                        total = add_product(total, covariances, load(panels, weights + row))
                else:
                    for row in range(row_count):
                        address = offset + row * LANE_COUNT
                        lanes = _eliminate_rows(panels, offset, row, panel_size)
                        if is_factor and row >= column:
                            store(panels, address, lanes)
                            variance = load(noise, load(boxes, box + 2 + row))
                            pivot = load(panels, address + row - column) + variance
                            store(scales, row, 1 / _sqrt(maximum(pivot, variance)))
                        lanes = multiply(lanes, load(scales, row))
                        store(panels, address, lanes)
                        total = add_product(total, lanes, lanes)
                if is_cells:
                    store(batch, 0, total)
                    for lane in range(min_index(LANE_COUNT, end - first_cell)):
                        index = output * cell_count + load(order, first_cell + lane)
                        store(outputs, index, load(batch, lane))
            if not is_factor and not is_cells:  # The back substitution completes the weights.
                for row in range(count - 1, -1, -1):
                    lanes = load_vector(panels, offset + row * LANE_COUNT)
                    lanes = multiply(lanes, load(scales, row))
                    store(panels, offset + row * LANE_COUNT, lanes)
                    factor_row = _locate_row(row, panel_size)
                    for index in range(0, row * LANE_COUNT, LANE_COUNT):
                        earlier = load_vector(panels, offset + index)
                        earlier = subtract_product(earlier, lanes, load(panels, factor_row + index))
                        store(panels, offset + index, earlier)


@jit_inline
def _locate_row(row: int, panel_size: int) -> int:
    """Return the offset of a row of the factor, which is one lane of a panel."""
    return (row >> 4) * panel_size + (row & 15)


@jit_inline
def _eliminate_rows(panels: NDArray, offset: int, row: int, panel_size: int) -> Any:
    """Return a row of the panel at `offset`, minus its earlier rows times the factor's row."""
    factor_row = _locate_row(row, panel_size)
    # Two sums hide the latency of the additions.
    even, odd = load_vector(panels, offset + row * LANE_COUNT), broadcast(0.0)
    index = 0
    while index + LANE_COUNT < row * LANE_COUNT:
        even = subtract_product(
            even, load_vector(panels, offset + index), load(panels, factor_row + index)
        )
        index += LANE_COUNT
        odd = subtract_product(
            odd, load_vector(panels, offset + index), load(panels, factor_row + index)
        )
        index += LANE_COUNT
    if row & 1:
        even = subtract_product(
            even, load_vector(panels, offset + index), load(panels, factor_row + index)
        )
    return add(even, odd)


def allocate_work_arrays(neighbor_count: int, output_count: int, structure_count: int) -> tuple:
    """Return the argument `work` of `krige_boxes`."""
    factor_count = -(-neighbor_count // LANE_COUNT)
    size = (1 + factor_count + -(-output_count // LANE_COUNT)) * neighbor_count * LANE_COUNT
    buffer = np.empty(size + 8)
    return (
        buffer[-buffer.ctypes.data % 64 // 8 :],  # No vector straddles a cache line.
        np.empty((structure_count, 3, (factor_count + 1) * LANE_COUNT)),
        np.empty(neighbor_count),
        np.empty(3 * LANE_COUNT),
    )
