"""Compiled queries of a `SegmentTree`.

The kernels share these parameters, all in meters:

boxes : ndarray of shape (n_nodes, 6)
    The minimum and the maximum corner of each node. Node 1 is the root, and the second half of
    the nodes are the leaves.
segments : ndarray of shape (n_segments, 6)
    The endpoints of each segment, in leaf order. All leaves have the same size.
centers : ndarray of shape (3, n_rows, n_columns)
    The query points.
"""

import math

import numba
import numpy as np
from numpy.typing import NDArray

Vector = tuple[float, float, float]

# (a / b)² of WGS 84. Scaling z by it maps a point on the ellipsoid to the normal at that point.
_NORMAL_Z_SCALE = 1.0067394967
_STACK_SIZE = 64
_jit_inline = numba.njit(cache=True, nogil=True, inline="always")
# LLVM inlines these, so that Numba does not compile them again for each call.
_jit_leaf = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)


@_jit_inline
def _dot(a: Vector, b: Vector) -> float:
    """Return the dot product."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_jit_inline
def _cross(a: Vector, b: Vector) -> Vector:
    """Return the cross product."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@_jit_inline
def _add_scaled(a: Vector, b: Vector, factor: float) -> Vector:
    """Return ``a + factor * b``."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@_jit_inline
def _normalize_vector(a: Vector) -> Vector:
    """Scale `a` to length 1."""
    return _add_scaled((0.0, 0.0, 0.0), a, 1 / math.sqrt(_dot(a, a)))


@_jit_inline
def _read_relative(origin: Vector, array: NDArray, row: int, start: int) -> Vector:
    """Return ``array[row, start : start + 3] - origin``."""
    return (
        array[row, start] - origin[0],
        array[row, start + 1] - origin[1],
        array[row, start + 2] - origin[2],
    )


@_jit_leaf
def _measure_to_box(boxes: NDArray, node: int, point: Vector) -> float:
    """Return the squared distance from `point` to the box of `node`."""
    total = 0.0
    for axis in range(3):
        below, above = boxes[node, axis] - point[axis], point[axis] - boxes[node, axis + 3]
        gap = below if below > above else above
        total += gap * gap if gap > 0 else 0.0
    return total


@_jit_leaf
def _measure_to_segment(segments: NDArray, segment: int, point: Vector) -> float:
    """Return the squared distance from `point` to a segment."""
    a, b = _read_relative(point, segments, segment, 0), _read_relative(point, segments, segment, 3)
    direction = _add_scaled(b, a, -1.0)
    projection = -_dot(a, direction)
    squared_length = _dot(direction, direction)
    if projection <= 0:
        return _dot(a, a)
    nearest = (
        b
        if projection >= squared_length
        else _add_scaled(a, direction, projection / squared_length)
    )
    return _dot(nearest, nearest)


def find_nearest_segments(
    boxes: NDArray, segments: NDArray, feature_indices: NDArray, centers: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the distance to the nearest segment, and its feature: the first, if several tie."""
    distances = np.full(centers.shape[1:], np.nan)
    nearest_features = np.full(centers.shape[1:], -1)
    # The nodes to visit, and the squared distance to each.
    work = np.empty(_STACK_SIZE, np.int64), np.empty(_STACK_SIZE)
    _search_nearest(boxes, segments, feature_indices, centers, (distances, nearest_features), work)
    return distances, nearest_features


@numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, _nrt=False)
def _search_nearest(
    boxes: NDArray,
    segments: NDArray,
    feature_indices: NDArray,
    centers: NDArray,
    outputs: tuple[NDArray, NDArray],
    work: tuple[NDArray, NDArray],
) -> None:
    """Write the results of `find_nearest_segments` for the finite `centers` to `outputs`."""
    distances, nearest_features = outputs
    stack, lower_bounds = work
    leaf_count = len(boxes) // 2
    leaf_size = len(segments) // leaf_count
    best_segment = 0
    for i in range(centers.shape[1]):
        for j in range(centers.shape[2]):
            point = centers[0, i, j], centers[1, i, j], centers[2, i, j]
            if not math.isfinite(point[0] + point[1] + point[2]):
                continue
            # The previous cell's nearest segment gives a bound that prunes most nodes.
            best = _measure_to_segment(segments, best_segment, point)
            stack[0], lower_bounds[0] = 1, 0.0
            size = 1
            while size:
                size -= 1
                node = stack[size]
                if lower_bounds[size] > best * (1 + 1e-12):
                    continue
                if node < leaf_count:
                    left = _measure_to_box(boxes, 2 * node, point)
                    right = _measure_to_box(boxes, 2 * node + 1, point)
                    # Push the farther child first, so that the nearer one is visited first.
                    stack[size] = 2 * node + (right > left)
                    lower_bounds[size] = right if right > left else left
                    stack[size + 1] = 2 * node + (right <= left)
                    lower_bounds[size + 1] = left if right > left else right
                    size += 2
                    continue
                leaf = node - leaf_count
                for segment in range(leaf * leaf_size, (leaf + 1) * leaf_size):
                    squared_distance = _measure_to_segment(segments, segment, point)
                    if squared_distance < best or (
                        squared_distance == best
                        and feature_indices[segment] < feature_indices[best_segment]
                    ):
                        best, best_segment = squared_distance, segment
            distances[i, j] = math.sqrt(best)
            nearest_features[i, j] = feature_indices[best_segment]


@numba.njit(cache=True, nogil=True)
def sum_within_radius(
    boxes: NDArray,
    segments: NDArray,
    is_original: NDArray,
    node_sums: NDArray,
    centers: NDArray,
    radius: float,
    dimension: int,
    is_planar: bool,
) -> NDArray:
    """Sum points, lengths or areas in a circle. Only nodes that cross the circle are expanded.

    By Green's theorem, an area is the sum of the triangles from the center to the edges inside the
    circle, plus the sectors from where a ring exits the circle to where the next one enters. The
    sector angles are determined modulo 2π, and so the area modulo that of the circle.
    """
    out = np.full(centers.shape[1:], np.nan)
    leaf_count = len(boxes) // 2
    leaf_size = len(segments) // leaf_count
    squared_radius = radius * radius
    stack = np.empty(_STACK_SIZE, np.int64)
    for i in range(centers.shape[1]):
        for j in range(centers.shape[2]):
            point = centers[0, i, j], centers[1, i, j], centers[2, i, j]
            if not math.isfinite(point[0] + point[1] + point[2]):
                continue
            up, east = (0.0, 0.0, 1.0), (1.0, 0.0, 0.0)
            if not is_planar:
                up = _normalize_vector((point[0], point[1], point[2] * _NORMAL_Z_SCALE))
                east = _normalize_vector((-point[1], point[0] + 1e-9, 0.0))
            north = _cross(up, east)
            total = 0.0
            stack[0] = 1
            size = 1
            while size:
                size -= 1
                node = stack[size]
                if _measure_to_box(boxes, node, point) > squared_radius * (1 + 1e-9):
                    continue
                low = _read_relative(point, boxes, node, 0)
                high = _read_relative(point, boxes, node, 3)
                farthest = max(-low[0], high[0]), max(-low[1], high[1]), max(-low[2], high[2])
                if _dot(farthest, farthest) < squared_radius * (1 - 1e-9):
                    if dimension < 2:
                        total += node_sums[node, 0]
                    else:
                        # Move the apex of the node's triangles from the origin to the point.
                        direction = node_sums[node, 3], node_sums[node, 4], node_sums[node, 5]
                        moment = _cross(point, direction)
                        total += _dot(up, _read_relative(moment, node_sums, node, 0)) / 2
                elif node < leaf_count:
                    stack[size], stack[size + 1] = 2 * node, 2 * node + 1
                    size += 2
                else:
                    leaf = node - leaf_count
                    for segment in range(leaf * leaf_size, (leaf + 1) * leaf_size):
                        if is_original[segment]:
                            a = _read_relative(point, segments, segment, 0)
                            b = _read_relative(point, segments, segment, 3)
                            total += _measure_inside_circle(
                                a, b, squared_radius, dimension, up, east, north
                            )
            out[i, j] = total
    return out


@numba.njit(cache=True, nogil=True)
def _measure_inside_circle(
    a: Vector,
    b: Vector,
    squared_radius: float,
    dimension: int,
    up: Vector,
    east: Vector,
    north: Vector,
) -> float:
    """Return the contribution of the segment from `a` to `b` to a circle around the origin."""
    is_a_inside, is_b_inside = _dot(a, a) <= squared_radius, _dot(b, b) <= squared_radius
    direction = _add_scaled(b, a, -1.0)
    squared_length = _dot(direction, direction)
    if dimension == 0 or squared_length == 0:
        return 1.0 if dimension == 0 and is_a_inside else 0.0
    # The line a + t * direction meets the circle at t = t_nearest ± sqrt(discriminant).
    t_nearest = -_dot(a, direction) / squared_length
    discriminant = t_nearest**2 - (_dot(a, a) - squared_radius) / squared_length
    if not (is_a_inside or is_b_inside or (discriminant > 0 and 0 < t_nearest < 1)):
        return 0.0
    half_chord = math.sqrt(max(discriminant, 0.0))
    t_entry = 0.0 if is_a_inside else t_nearest - half_chord
    t_exit = 1.0 if is_b_inside else t_nearest + half_chord
    if dimension == 1:
        return (t_exit - t_entry) * math.sqrt(squared_length)
    first, last = _add_scaled(a, direction, t_entry), _add_scaled(a, direction, t_exit)
    double_area = _dot(up, _cross(first, last))
    if not is_a_inside:
        double_area += squared_radius * math.atan2(_dot(first, north), _dot(first, east))
    if not is_b_inside:
        double_area -= squared_radius * math.atan2(_dot(last, north), _dot(last, east))
    return double_area / 2
