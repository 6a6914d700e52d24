"""Scalar tree kernels: row-wise prediction, ordering of cells, and renumbering of nodes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.simd.compilation import jit_inline, jit_kernel

_MAX_SORTING_TREE_COUNT = 8


class SplitArrays(NamedTuple):
    """The fields of `TreeArrays` and of its `Encoding` that determine a cell's path."""

    roots: NDArray
    child: NDArray
    column: NDArray
    threshold: NDArray
    predictor_indices: NDArray
    is_lookup: NDArray
    tables: NDArray


@jit_inline
def _get_table_index(value: float, table_width: int) -> int | np.int64:
    """Return the class index `value`, or the last index (`UNKNOWN_CLASS`) if it is out of range."""
    return np.int64(value) if 0 <= value < table_width else table_width - 1


@jit_kernel
def accumulate_rows(
    rows: NDArray,
    splits: SplitArrays,
    term_starts: NDArray,
    term_slots: NDArray,
    term_value: NDArray,
    totals: NDArray,
) -> None:
    """Add the leaf terms of the (n_rows, n_predictors) `rows` to the (n_rows, n_slots) `totals`."""
    roots, child, columns, threshold, predictor_indices, is_lookup, tables = splits
    for root in roots:
        for row in range(len(rows)):
            # Unsigned indices avoid Numba's check for negative indices.
            node = np.uint32(root)
            while child[node]:
                column = np.uint32(columns[node])
                value = rows[row, predictor_indices[column]]
                if is_lookup[column]:
                    value = tables[column, _get_table_index(value, tables.shape[1])]
                node = np.uint32(child[node] + (value > threshold[node]))
            for term in range(term_starts[node], term_starts[node + 1]):
                totals[row, term_slots[term]] += term_value[term]


def order_cells_by_path(values: NDArray, splits: SplitArrays, max_partition_size: int) -> NDArray:
    """Order the cells of (n_predictors, n_cells) `values` so that equal paths are adjacent.

    The first tree partitions the cells, the second partitions each of its leaves, and so on for a
    few trees, until a partition has at most `max_partition_size` cells.
    """
    order = np.arange(values.shape[1], dtype=np.uint32)
    # The pending partitions are disjoint and not empty.
    stack = np.empty((len(order) + 1, 4), np.int64)
    _partition_cells(values, splits, max_partition_size, order, np.empty_like(order), stack)
    return order


@jit_inline
def _push_partition(stack: NDArray, size: int, start: int, end: int, tree: int, node: int) -> int:
    """Push a partition unless it is empty, and return the new `size` of the stack."""
    stack[size, 0], stack[size, 1], stack[size, 2], stack[size, 3] = start, end, tree, node
    return size + (start < end)


@jit_kernel
def _partition_cells(
    values: NDArray,
    splits: SplitArrays,
    max_partition_size: int,
    order: NDArray,
    right_cells: NDArray,
    stack: NDArray,
) -> None:
    roots, child, columns, thresholds, predictor_indices, is_lookup, tables = splits
    size = _push_partition(stack, 0, 0, len(order), 0, 0)
    while size:
        size -= 1
        start, end, tree, node = stack[size, 0], stack[size, 1], stack[size, 2], stack[size, 3]
        if end - start <= max_partition_size:
            continue
        if not child[node]:
            if tree + 1 < len(roots) and tree + 1 < _MAX_SORTING_TREE_COUNT:
                size = _push_partition(stack, size, start, end, tree + 1, np.int64(roots[tree + 1]))
            continue
        column, threshold = columns[node], thresholds[node]
        predictor_values = values[predictor_indices[column]]
        is_categorical = is_lookup[column]
        left_end = np.uint64(start)
        right_count = np.uint64(0)
        for cell in order[start:end]:
            value = predictor_values[cell]
            if is_categorical:
                value = tables[column, _get_table_index(value, tables.shape[1])]
            # Branch-free partition: write to both sides, and advance only one.
            order[left_end] = right_cells[right_count] = cell
            left_end += np.uint64(value <= threshold)
            right_count += np.uint64(not value <= threshold)
        for index in range(right_count):
            order[left_end + index] = right_cells[index]
        middle, left_child = np.int64(left_end), np.int64(child[node])
        size = _push_partition(stack, size, middle, end, tree, left_child + 1)
        size = _push_partition(stack, size, start, middle, tree, left_child)


def order_depth_first(roots: NDArray, child: NDArray) -> NDArray:
    """Return the nodes in depth-first order, in which a path occupies few cache lines."""
    order = np.empty(len(child), np.int64)
    _visit_depth_first(roots, child, order, np.empty_like(order))
    return order


@jit_kernel
def _visit_depth_first(roots: NDArray, child: NDArray, order: NDArray, stack: NDArray) -> None:
    node_count = 0
    for root in roots:
        stack[0] = root
        stack_size = 1
        while stack_size:
            stack_size -= 1
            node = order[node_count] = stack[stack_size]
            node_count += 1
            if child[node]:
                stack[stack_size], stack[stack_size + 1] = child[node] + 1, child[node]
                stack_size += 2


def renumber_breadth_first(
    sizes: NDArray, left: NDArray, right: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Renumber concatenated trees; return the roots, and each node's old index and left child."""
    roots = np.empty(len(sizes), np.int32)
    order = np.empty(len(left), np.int64)
    child = np.zeros(len(left), np.int32)
    node_count = _visit_breadth_first(sizes, left, right, roots, order, child)
    if node_count < 0:
        raise ValueError("left and right must describe binary trees.")
    return roots, order[:node_count], child[:node_count]


@jit_kernel
def _visit_breadth_first(
    sizes: NDArray, left: NDArray, right: NDArray, roots: NDArray, order: NDArray, child: NDArray
) -> int:
    """Fill the last three arrays. Return the number of nodes, or -1 if they do not form trees."""
    offset = node_count = 0
    for tree in range(len(sizes)):
        size = sizes[tree]
        node = roots[tree] = node_count
        order[node] = offset
        node_count += 1
        while node < node_count:
            left_child, right_child = left[order[node]], right[order[node]]
            if left_child >= 0:
                is_in_range = left_child < size and 0 <= right_child < size
                if node_count + 2 > offset + size or not is_in_range:
                    return -1
                child[node] = node_count
                order[node_count], order[node_count + 1] = offset + left_child, offset + right_child
                node_count += 2
            node += 1
        offset += size
    return node_count


def deduplicate_leaves(
    order: NDArray, term_starts: NDArray, term_slots: NDArray, term_value: NDArray, slot_count: int
) -> tuple[NDArray, NDArray]:
    """Return each node's row in a dense table of distinct leaves, and the table. Row 0 is zeros."""
    node_count = len(term_starts) - 1
    node_rows = np.zeros(node_count, np.int32)
    table = np.empty((node_count + 1, slot_count))
    hash_table = np.zeros(2 * node_count + 1, np.int32)
    table[0] = 0
    terms = term_starts, term_slots, term_value
    row_count = _fill_leaf_table(order, terms, node_rows, table, table.view(np.int64), hash_table)
    return node_rows, table[:row_count].copy()


@jit_kernel
def _fill_leaf_table(
    order: NDArray,
    terms: tuple,
    node_rows: NDArray,
    table: NDArray,
    bits: NDArray,
    hash_table: NDArray,
) -> int:
    """Fill `node_rows` and `table`, of which `bits` is a view, and return the number of rows."""
    term_starts, term_slots, term_value = terms
    slot_count = table.shape[1]
    row_count = 1
    for node in order:
        if term_starts[node] == term_starts[node + 1]:
            continue
        for slot in range(slot_count):
            table[row_count, slot] = 0
        for term in range(term_starts[node], term_starts[node + 1]):
            table[row_count, term_slots[term]] += term_value[term]
        hash_value = 0
        for slot in range(slot_count):
            hash_value ^= hash_value >> 29 ^ bits[row_count, slot]
            hash_value *= 0x2545F4914F6CDD1D
        bucket = (hash_value ^ hash_value >> 32) % len(hash_table)
        # A collision overwrites the bucket, which only costs a duplicate row later.
        is_duplicate = hash_table[bucket] > 0
        for slot in range(slot_count):
            is_duplicate = is_duplicate and bits[row_count, slot] == bits[hash_table[bucket], slot]
        if not is_duplicate:
            hash_table[bucket] = row_count
            row_count += 1
        node_rows[node] = hash_table[bucket]
    return row_count
