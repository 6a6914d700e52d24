"""The kernel that traverses a tree with 512 cells at once, as the bits of one vector.

Similar cells usually take the same path. For a block of 512 cells, the kernel first computes, for
every threshold of the model, the mask of the cells that go left. A block has at most 512 distinct
masks per predictor, so this is cheap. A split is then one lookup and one AND for all its cells,
and branches that no cell takes are never visited. The masks that reach leaves are converted to a
leaf index per cell, and the leaf values are added in tree order. Every cell gets exactly the sum
that it would get if evaluated alone.

Cell ``i`` of a block is bit ``i // 64`` of byte ``i % 64``. With this layout,
`_compute_leaf_indices` transposes bits without moving bytes.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.simd.compilation import jit_inline, jit_internal, jit_kernel
from geoml.fitted.simd.words import (
    broadcast_word,
    count_bits,
    extract_sign_bits,
    has_set_bit,
    load,
    load_mask,
    load_quad,
    max_index,
    min_index,
    store,
)

BLOCK_SIZE = 512
GROUP_SIZE = 32
"""Number of trees that are traversed together, so that their memory accesses overlap."""

# A link is SPLIT_FLAG | split index, or LEAF_FLAG | tree index in group << TREE_SHIFT | leaf row.
SPLIT_FLAG = 1 << 30
LEAF_FLAG = 1 << 31
TREE_SHIFT = 25

_MASK_BYTES = BLOCK_SIZE // 8
# Capacity for one tree's leaves in a block. A power of two would cause cache set conflicts.
_LEAF_STRIDE = BLOCK_SIZE + 8
_LOW_32_BITS = 2**32 - 1


class PackedTrees(NamedTuple):
    """Trees in the layout of the kernel. A test is a set of classes or a numeric threshold.

    Attributes
    ----------
    roots : ndarray of uint32, shape (n_trees,)
        The link to each tree's root. The tree count is padded to a multiple of 8.
    splits : ndarray of uint32, shape (n_splits, 3)
        Each split's test, and the links to its left and right child.
    leaves : ndarray of shape (n_distinct_leaves, n_slots)
        Leaf values. The slot count is 1 or a multiple of 4.
    class_test_starts, numeric_test_starts : ndarray of shape (n_predictors_of_kind + 1,)
        The first test of each categorical and each numeric predictor, then the end of the last.
        Numeric predictors start at multiples of 32, with thresholds in ascending order.
    memberships : ndarray of int8, shape (max_class_count + 1, n_class_tests)
        -1 if the class goes left in the test, else 0.
    max_split_count : int
        Number of splits in the largest group of trees.
    """

    roots: NDArray
    splits: NDArray
    leaves: NDArray
    class_test_starts: NDArray
    numeric_test_starts: NDArray
    memberships: NDArray
    max_split_count: int


@jit_kernel
def accumulate_blocks(ranks: NDArray, packed: PackedTrees, totals: NDArray, work: tuple) -> int:
    """Add the leaf values of all trees to `totals`.

    Parameters
    ----------
    ranks : ndarray of int32, shape (n_predictors, n_cells)
        Class indices of each categorical predictor, then threshold ranks of each numeric one.
        The cell count is a multiple of `BLOCK_SIZE`.
    packed : PackedTrees
        The trees.
    totals : ndarray of shape (n_cells, n_slots)
        Updated in place.
    work : tuple of ndarray
        The result of `allocate_work_arrays`.

    Returns
    -------
    int
        Number of leaves reached, summed over the blocks. It measures the cost of the call.
    """
    roots, splits, leaves, class_starts, numeric_starts, memberships, _ = packed
    index_words, left_masks, rank_flags, class_masks, node_masks, queues = work[:6]
    leaf_counts, leaf_values, leaf_indices = work[6:]
    frontier, children, reached, mask_offsets = queues[0], queues[1], queues[2], queues[3]
    categorical_count = len(class_starts) - 1
    slot_count = leaves.shape[1]
    total_reached_count = 0
    for start in range(0, len(totals), BLOCK_SIZE):
        for row in range(categorical_count):
            first_test, end_test = class_starts[row], class_starts[row + 1]
            _compute_class_masks(
                ranks[row, start:], memberships, first_test, end_test, class_masks, left_masks
            )
        mask_index = 1 + numeric_starts[0]
        for row in range(len(ranks) - categorical_count):
            words = index_words[numeric_starts[row] // 32 : numeric_starts[row + 1] // 32]
            mask_index = _compute_numeric_masks(
                ranks[categorical_count + row, start:], words, rank_flags, left_masks, mask_index
            )
        for group_start in range(0, len(roots), GROUP_SIZE):
            group = roots[group_start : group_start + GROUP_SIZE]
            reached_count = _traverse_group(
                group, splits, index_words, left_masks, node_masks, frontier, children, reached
            )
            total_reached_count += reached_count
            _collect_leaves(reached, reached_count, leaves, leaf_counts, mask_offsets, leaf_values)
            for first_tree in range(0, len(group), 8):
                has_ninth_bit = False
                for tree in range(first_tree, first_tree + 8):
                    has_ninth_bit |= leaf_counts[tree] > 256
                    _compute_leaf_indices(
                        node_masks, mask_offsets, tree, leaf_counts[tree], leaf_indices
                    )
                _add_eight_trees(
                    leaf_indices,
                    has_ninth_bit,
                    leaf_values[first_tree * _LEAF_STRIDE * slot_count :],
                    totals[start:],
                )
    return total_reached_count


def allocate_work_arrays(packed: PackedTrees, predictor_count: int) -> tuple:
    """Return the argument `work` of `accumulate_blocks`."""
    class_test_count, test_count = packed.numeric_test_starts[[0, -1]].tolist()
    class_count = len(packed.memberships)
    node_masks = _allocate_masks(1 + GROUP_SIZE + packed.max_split_count)
    node_masks[:_MASK_BYTES] = 0
    return (
        np.arange(0, test_count, 32, dtype=np.int64) << 32 | _LOW_32_BITS,
        _allocate_masks(1 + class_test_count + (BLOCK_SIZE + 1) * predictor_count),
        np.zeros(max(test_count, class_count), np.uint8),
        np.zeros(class_count * _MASK_BYTES, np.uint8),
        node_masks,
        np.empty((4, 2 * GROUP_SIZE * _LEAF_STRIDE), np.int64),
        np.empty(GROUP_SIZE, np.int64),
        np.zeros(GROUP_SIZE * _LEAF_STRIDE * packed.leaves.shape[1]),
        np.empty(9 * BLOCK_SIZE, np.uint8),
    )


def _allocate_masks(mask_count: int) -> NDArray:
    """Return a byte buffer for `mask_count` masks, aligned to cache lines."""
    buffer = np.empty((mask_count + 1) * _MASK_BYTES, np.uint8)
    return buffer[-buffer.ctypes.data % _MASK_BYTES :]


@jit_inline
def _set_bit(masks: NDArray, mask_index: int, cell: int) -> None:
    """Set the bit of `cell` in mask `mask_index`."""
    byte = mask_index * _MASK_BYTES + (cell & 63)
    store(masks, byte, load(masks, byte) | 1 << (cell >> 6))


@jit_inline
def _find_mask_index(index_words: NDArray, test: int) -> int:
    """Return the index of a test's left mask.

    An index word covers 32 tests. Its low half has a bit for each test whose mask differs from the
    previous one, and its high half is the mask index before those tests.
    """
    word = load(index_words, test >> 5)
    return (word >> 32) + count_bits(word << (63 - (test & 31)))


@jit_internal
def _compute_class_masks(
    classes: NDArray,
    memberships: NDArray,
    first_test: int,
    end_test: int,
    class_masks: NDArray,
    left_masks: NDArray,
) -> None:
    """Store the left masks of one categorical predictor's tests. `class_masks` is left zeroed."""
    for cell in range(BLOCK_SIZE):
        _set_bit(class_masks, load(classes, cell), cell)
    for test in range(first_test, end_test):
        store(left_masks, (test + 1) * _MASK_BYTES, broadcast_word(0))
    for class_index in range(len(memberships)):
        cells = load_mask(class_masks, class_index * _MASK_BYTES)
        if has_set_bit(cells):
            store(class_masks, class_index * _MASK_BYTES, broadcast_word(0))
            for test in range(first_test, end_test):
                membership = load(memberships, class_index * memberships.shape[1] + test)
                offset = (test + 1) * _MASK_BYTES
                left = load_mask(left_masks, offset) | cells & broadcast_word(membership)
                store(left_masks, offset, left)


@jit_internal
def _compute_numeric_masks(
    ranks: NDArray, index_words: NDArray, rank_flags: NDArray, left_masks: NDArray, mask_index: int
) -> int:
    """Store one numeric predictor's left masks from `mask_index`; return the next free index."""
    min_rank = max_rank = load(ranks, 0)
    for cell in range(BLOCK_SIZE):
        min_rank = min_index(min_rank, load(ranks, cell))
        max_rank = max_index(max_rank, load(ranks, cell))
    for cell in range(BLOCK_SIZE):
        store(rank_flags, load(ranks, cell), 255)
    first_mask = mask_index
    for word in range(min_rank >> 5):
        store(index_words, word, mask_index << 32)
    for word in range(min_rank >> 5, (max_rank >> 5) + 1):
        flags = load_quad(rank_flags, 32 * word)
        present_ranks = extract_sign_bits(flags)
        store(rank_flags, 32 * word, flags ^ flags)
        store(index_words, word, mask_index << 32 | present_ranks)
        mask_index += count_bits(present_ranks)
    for word in range((max_rank >> 5) + 1, len(index_words)):
        store(index_words, word, mask_index << 32)
    for byte in range(first_mask * _MASK_BYTES, (mask_index + 1) * _MASK_BYTES):
        store(left_masks, byte, 0)
    for cell in range(BLOCK_SIZE):
        _set_bit(left_masks, _find_mask_index(index_words, load(ranks, cell)), cell)
    # A cumulative OR converts "has this rank" to "has at most this rank".
    cumulative = broadcast_word(0)
    for index in range(first_mask, mask_index + 1):
        cumulative = cumulative | load_mask(left_masks, index * _MASK_BYTES)
        store(left_masks, index * _MASK_BYTES, cumulative)
    return mask_index + 1


@jit_internal
def _traverse_group(
    roots: NDArray,
    splits: NDArray,
    index_words: NDArray,
    left_masks: NDArray,
    node_masks: NDArray,
    frontier: NDArray,
    children: NDArray,
    reached: NDArray,
) -> int:
    """Traverse a group of trees level by level, list the leaves in `reached`, and count them.

    A queue entry has a link in its high half and the byte offset of its cell mask in its low half.
    No branch depends on the data: a child without cells becomes 0 and is overwritten.
    """
    free_offset = _MASK_BYTES
    reached_count = 0
    child_count = len(roots)
    for tree in range(child_count):
        store(node_masks, free_offset, broadcast_word(-1))
        store(children, tree, load(roots, tree) << 32 | free_offset)
        free_offset += _MASK_BYTES
    while child_count:
        frontier_count = 0
        for child in range(child_count):
            entry = load(children, child)
            store(frontier, frontier_count, entry)
            store(reached, reached_count, entry)
            # Bit 62 is SPLIT_FLAG. Bit 63 is LEAF_FLAG, which an arithmetic shift turns into -1.
            frontier_count += entry >> 62 & 1
            reached_count -= entry >> 63
        for node in range(frontier_count):
            split = 3 * (load(frontier, node) >> 32 & SPLIT_FLAG - 1)
            mask_index = _find_mask_index(index_words, load(splits, split))
            store(children, 2 * node, mask_index * _MASK_BYTES)
        for node in range(frontier_count):
            entry = load(frontier, node)
            split = 3 * (entry >> 32 & SPLIT_FLAG - 1)
            offset = entry & _LOW_32_BITS
            cells = load_mask(node_masks, offset)
            left = cells & load_mask(left_masks, load(children, 2 * node))
            right = cells ^ left
            store(node_masks, offset, left)
            store(node_masks, free_offset, right)
            left_entry = load(splits, split + 1) << 32 | offset
            store(children, 2 * node, left_entry * has_set_bit(left))
            right_entry = load(splits, split + 2) << 32 | free_offset
            store(children, 2 * node + 1, right_entry * has_set_bit(right))
            free_offset += _MASK_BYTES
        child_count = 2 * frontier_count
    return reached_count


@jit_internal
def _collect_leaves(
    reached: NDArray,
    reached_count: int,
    leaves: NDArray,
    leaf_counts: NDArray,
    mask_offsets: NDArray,
    leaf_values: NDArray,
) -> None:
    """Group the `reached` leaves by tree into `leaf_counts`, `mask_offsets` and `leaf_values`."""
    slot_count = leaves.shape[1]
    for tree in range(GROUP_SIZE):
        store(leaf_counts, tree, 0)
    for leaf in range(reached_count):
        entry = load(reached, leaf)
        tree = entry >> 32 + TREE_SHIFT & GROUP_SIZE - 1
        row = entry >> 32 & (1 << TREE_SHIFT) - 1
        index = tree * _LEAF_STRIDE + load(leaf_counts, tree)
        store(leaf_counts, tree, load(leaf_counts, tree) + 1)
        store(mask_offsets, index, entry & _LOW_32_BITS)
        if slot_count == 1:
            store(leaf_values, index, load(leaves, row))
        else:
            for slot in range(0, slot_count, 4):
                quad = load_quad(leaves, row * slot_count + slot)
                store(leaf_values, index * slot_count + slot, quad)


@jit_inline
def _swap_bits(a: Any, b: Any, shift: int, pattern: int) -> tuple[Any, Any]:
    """Exchange the `pattern` bits of mask `b` with the bits of mask `a` that are `shift` higher."""
    delta = (a >> shift ^ b) & broadcast_word(pattern)
    return a ^ delta << shift, b ^ delta


@jit_inline
def _compute_leaf_indices(
    masks: NDArray, offsets: NDArray, tree: int, leaf_count: int, leaf_indices: NDArray
) -> None:
    """Write each cell's index in the tree's list of reached leaves to `leaf_indices`.

    Bit plane ``n`` collects the cells whose index has bit ``n`` set. An 8 × 8 bit transposition
    then converts eight planes to eight runs of 64 bytes. The ninth plane, which is nearly always
    empty, is stored untransposed after the runs of all eight trees.
    """
    first = tree * _LEAF_STRIDE
    # Pad the list with eight offsets of 0, where the empty mask is stored.
    store(offsets, first + leaf_count, broadcast_word(0))
    p0 = p1 = p2 = p3 = p4 = p5 = p6 = p7 = p8 = broadcast_word(0)
    for leaf in range(0, leaf_count, 8):
        i = first + leaf
        m1, m2 = load_mask(masks, load(offsets, i + 1)), load_mask(masks, load(offsets, i + 2))
        m3, m4 = load_mask(masks, load(offsets, i + 3)), load_mask(masks, load(offsets, i + 4))
        m5, m6 = load_mask(masks, load(offsets, i + 5)), load_mask(masks, load(offsets, i + 6))
        m7 = load_mask(masks, load(offsets, i + 7))
        bit0, bit1, bit2 = m1 | m3 | m5 | m7, m2 | m3 | m6 | m7, m4 | m5 | m6 | m7
        p0, p1, p2 = p0 | bit0, p1 | bit1, p2 | bit2
        cells = load_mask(masks, load(offsets, i)) | bit0 | bit1 | bit2
        p3 = p3 | cells & broadcast_word(-(leaf >> 3 & 1))
        p4 = p4 | cells & broadcast_word(-(leaf >> 4 & 1))
        if leaf >= 32:
            p5 = p5 | cells & broadcast_word(-(leaf >> 5 & 1))
            p6 = p6 | cells & broadcast_word(-(leaf >> 6 & 1))
            p7 = p7 | cells & broadcast_word(-(leaf >> 7 & 1))
            if leaf >= 256:
                p8 = p8 | cells
    ones, twos, fours = 0x5555555555555555, 0x3333333333333333, 0x0F0F0F0F0F0F0F0F
    (p0, p1), (p2, p3) = _swap_bits(p0, p1, 1, ones), _swap_bits(p2, p3, 1, ones)
    (p4, p5), (p6, p7) = _swap_bits(p4, p5, 1, ones), _swap_bits(p6, p7, 1, ones)
    (p0, p2), (p1, p3) = _swap_bits(p0, p2, 2, twos), _swap_bits(p1, p3, 2, twos)
    (p4, p6), (p5, p7) = _swap_bits(p4, p6, 2, twos), _swap_bits(p5, p7, 2, twos)
    (p0, p4), (p1, p5) = _swap_bits(p0, p4, 4, fours), _swap_bits(p1, p5, 4, fours)
    (p2, p6), (p3, p7) = _swap_bits(p2, p6, 4, fours), _swap_bits(p3, p7, 4, fours)
    for run, cells in enumerate((p0, p1, p2, p3, p4, p5, p6, p7)):
        store(leaf_indices, (tree & 7) * BLOCK_SIZE + _MASK_BYTES * run, cells)
    store(leaf_indices, 8 * BLOCK_SIZE + (tree & 7) * _MASK_BYTES, p8)


@jit_inline
def _get_leaf_row(leaf_indices: NDArray, has_ninth_bit: bool, tree: int, cell: int) -> int:
    """Return the row in the collected leaf values that `cell` reaches in `tree`."""
    row = tree * _LEAF_STRIDE + load(leaf_indices, tree * BLOCK_SIZE + cell)
    if has_ninth_bit:
        byte = load(leaf_indices, 8 * BLOCK_SIZE + tree * _MASK_BYTES + (cell & 63))
        row += (byte >> (cell >> 6) & 1) << 8
    return row


@jit_internal
def _add_eight_trees(
    leaf_indices: NDArray, has_ninth_bit: bool, leaf_values: NDArray, totals: NDArray
) -> None:
    """Add the leaf values of eight trees, in order, to the `totals` of one block."""
    slot_count = totals.shape[1]
    if slot_count == 1:
        for cell in range(BLOCK_SIZE):
            total = load(totals, cell)
            for tree in range(8):
                total += load(leaf_values, _get_leaf_row(leaf_indices, has_ninth_bit, tree, cell))
            store(totals, cell, total)
        return
    for slot in range(0, slot_count, 4):
        for cell in range(BLOCK_SIZE):
            sums = load_quad(totals, cell * slot_count + slot)
            for tree in range(8):
                row = _get_leaf_row(leaf_indices, has_ninth_bit, tree, cell)
                sums = sums + load_quad(leaf_values, row * slot_count + slot)
            store(totals, cell * slot_count + slot, sums)
