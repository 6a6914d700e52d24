"""What the kernels that build a whole ensemble in one call share.

These kernels allocate nothing, and route every record through each tree as it is built. So an
inner fold gets its predictions without a fitted function. A node's records are two spans of one
index array: those in the tree's sample, and the others.

Numba's caches of the builders do not track this file. Delete them after a change here.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.functions.base import FittedFunction
from geoml.fitted.simd.compilation import jit_inline, jit_internal
from geoml.fitted.simd.words import load, store

SAMPLE_START, SAMPLE_END, OTHER_START, OTHER_END, DEPTH = range(5)
"""The columns of the table of spans, which has a row per node."""


@dataclass(frozen=True, eq=False)
class TreeFit:
    """Fitted trees.

    Attributes
    ----------
    outputs : ndarray of shape (n_outputs, n_records)
        The predictions of all records, including those of weight 0.
    build_function : callable
        Converts the trees to a fitted function.
    """

    outputs: NDArray
    build_function: Callable[[], FittedFunction]


@jit_inline
def draw_fraction(state: np.uint64) -> tuple[np.uint64, float]:
    """Advance a linear congruential generator; return its state and a number in [0, 1)."""
    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return state, np.int64(state >> np.uint64(24)) * 2.0**-40


@jit_inline
def start_tree(spans: NDArray, sample_count: int, record_count: int) -> None:
    """Set the spans of the root, for an index array that starts with the sample."""
    spans[0, SAMPLE_START] = spans[0, DEPTH] = 0
    spans[0, SAMPLE_END] = spans[0, OTHER_START] = sample_count
    spans[0, OTHER_END] = record_count


@jit_internal
def split_node(
    values: NDArray,
    offset: int,
    stride: int,
    lower: float,
    upper: float,
    rows: NDArray,
    buffer: NDArray,
    spans: NDArray,
    node: int,
    left: int,
) -> None:
    """Partition a node's `rows`, and set the `spans` of its children `left` and ``left + 1``.

    A record goes right if ``lower < values.flat[offset + record * stride] <= upper``.
    """
    width = spans.shape[1]
    for column in range(SAMPLE_START, DEPTH, 2):
        start, end = load(spans, node * width + column), load(spans, node * width + column + 1)
        middle, right_count = start, 0
        for index in range(start, end):
            row = load(rows, index)
            value = load(values, offset + row * stride)
            is_right = (value > lower) & (value <= upper)
            # Branch-free partition: write to both sides, and advance only one.
            store(rows, middle, row)
            store(buffer, right_count, row)
            middle += 1 - is_right
            right_count += is_right
        for index in range(right_count):
            store(rows, middle + index, load(buffer, index))
        store(spans, left * width + column, start)
        store(spans, left * width + column + 1, middle)
        store(spans, (left + 1) * width + column, middle)
        store(spans, (left + 1) * width + column + 1, end)
    for child in range(left, left + 2):
        store(spans, child * width + DEPTH, load(spans, node * width + DEPTH) + 1)
