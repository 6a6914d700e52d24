"""Conversion of trees and cell values to the input of the block kernel."""

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.simd.ranks import ThresholdIndex
from geoml.fitted.trees.arrays import TreeArrays
from geoml.fitted.trees.block_kernel import (
    BLOCK_SIZE,
    GROUP_SIZE,
    LEAF_FLAG,
    SPLIT_FLAG,
    TREE_SHIFT,
    PackedTrees,
    accumulate_blocks,
    allocate_work_arrays,
)
from geoml.fitted.trees.row_kernel import deduplicate_leaves, order_depth_first


class BlockEvaluator:
    """Evaluates trees with the block kernel.

    Parameters
    ----------
    trees : TreeArrays
        The trees to pack.
    term_slots : ndarray of shape (n_terms,)
        The column of the totals to which each term adds.
    slot_count : int
        Number of columns in the totals.
    """

    def __init__(self, trees: TreeArrays, term_slots: NDArray, slot_count: int) -> None:
        encoding = trees.encoding
        order = order_depth_first(trees.roots, trees.child)
        split_nodes = order[trees.child[order] > 0]
        column = trees.column[split_nodes]
        threshold = trees.threshold[split_nodes]
        column_count = len(encoding.predictor_indices)
        tests = np.empty(len(split_nodes), np.int64)
        self.categorical_predictors: list[int] = []
        self.threshold_indexes: dict[int, ThresholdIndex] = {}
        # Categorical predictors get negative keys, so that their tests are numbered first.
        predictor_keys = np.where(
            encoding.is_lookup, -1 - encoding.predictor_indices, encoding.predictor_indices
        )[column]
        memberships = [np.empty((0, encoding.tables.shape[1]), bool)]
        class_test_starts = [0]
        numeric_test_starts = [0]
        for key in np.unique(predictor_keys).tolist():
            splits = np.flatnonzero(predictor_keys == key)
            thresholds, threshold_indices = np.unique(threshold[splits], return_inverse=True)
            if key >= 0:
                self.threshold_indexes[key] = ThresholdIndex(thresholds)
                tests[splits] = numeric_test_starts[-1] + threshold_indices
                numeric_test_starts.append(
                    numeric_test_starts[-1] + _round_up(len(thresholds) + 1, 32)
                )
                continue
            # Each (threshold, column) pair selects a set of classes. Equal sets share one test.
            pairs, pair_indices = np.unique(
                threshold_indices * column_count + column[splits], return_inverse=True
            )
            pair_thresholds, pair_columns = np.divmod(pairs, column_count)
            class_sets, set_indices = np.unique(
                encoding.tables[pair_columns] <= thresholds[pair_thresholds, None],
                return_inverse=True,
                axis=0,
            )
            self.categorical_predictors.append(-1 - key)
            memberships.append(class_sets)
            tests[splits] = class_test_starts[-1] + set_indices.ravel()[pair_indices]
            class_test_starts.append(class_test_starts[-1] + len(class_sets))
            numeric_test_starts = [_round_up(class_test_starts[-1], 32)]

        padded_slot_count = 1 if slot_count == 1 else _round_up(slot_count, 4)
        leaf_rows, leaves = deduplicate_leaves(
            order, trees.term_starts, term_slots, trees.term_value, padded_slot_count
        )
        sizes = np.diff(trees.roots, append=len(trees.child))
        tree_count = len(sizes)
        zero_leaf_links = np.arange(_round_up(tree_count, 8)) % GROUP_SIZE << TREE_SHIFT | LEAF_FLAG
        links = np.repeat(zero_leaf_links[:tree_count], sizes) | leaf_rows
        links[split_nodes] = SPLIT_FLAG | np.arange(len(split_nodes))
        # Trees are added eight at a time, so the last eight are padded with all-zero leaves.
        root_links = np.concatenate([links[trees.roots], zero_leaf_links[tree_count:]])
        left = trees.child[split_nodes]
        group_split_counts = np.add.reduceat(sizes // 2, np.arange(0, tree_count, GROUP_SIZE))
        self.packed = PackedTrees(
            roots=root_links.astype(np.uint32),
            splits=np.stack(
                [tests, links[left], links[left + 1]], axis=1, dtype=np.uint32, casting="unsafe"
            ),
            leaves=leaves,
            class_test_starts=np.array(class_test_starts),
            numeric_test_starts=np.array(numeric_test_starts),
            memberships=-np.concatenate(memberships).T.astype(np.int8, order="C"),
            max_split_count=int(group_split_counts.max()),
        )

    def compute_totals(self, values: NDArray) -> NDArray:
        """Return the (n_cells, n_slots) leaf sums of `values`. The slots may be padded."""
        return self._run_kernel(values)[0]

    def is_sorting_beneficial(self, values: NDArray) -> bool:
        """Estimate from four blocks whether adjacent cells differ enough to justify sorting."""
        block_count = values.shape[1] // BLOCK_SIZE
        tree_count = len(self.packed.roots)
        if block_count < 12 or tree_count < 24:
            return False
        starts = np.arange(1, 8, 2) * block_count // 8 * BLOCK_SIZE
        sample = values.take((starts[:, None] + np.arange(BLOCK_SIZE)).ravel(), axis=1)
        leaves_per_block = self._run_kernel(sample)[1] / len(starts)
        return leaves_per_block > max(2500, min(60 * tree_count, len(self.packed.splits) / 4))

    def _run_kernel(self, values: NDArray) -> tuple[NDArray, int]:
        """Return the totals, and the number of leaves that the blocks reached."""
        cell_count = values.shape[1]
        unknown_index = len(self.packed.memberships) - 1
        categorical_count = len(self.categorical_predictors)
        ranks = np.zeros(
            (categorical_count + len(self.threshold_indexes), _round_up(cell_count, BLOCK_SIZE)),
            np.int32,
        )
        for row, predictor in zip(ranks, self.categorical_predictors, strict=False):
            row[:cell_count] = values[predictor]
            # As an unsigned integer, `UNKNOWN_CLASS` exceeds every class index.
            np.minimum(row.view(np.uint32), unknown_index, out=row.view(np.uint32))
        indexes = self.threshold_indexes.items()
        for row, (predictor, index) in zip(ranks[categorical_count:], indexes, strict=True):
            index.write_ranks(np.ascontiguousarray(values[predictor]), row)
        totals = np.zeros((ranks.shape[1], self.packed.leaves.shape[1]))
        reached_leaf_count = accumulate_blocks(
            ranks, self.packed, totals, allocate_work_arrays(self.packed, len(ranks))
        )
        return totals[:cell_count], reached_leaf_count


def _round_up(value: int, multiple: int) -> int:
    """Round `value` up to a multiple of `multiple`."""
    return -(-value // multiple) * multiple
