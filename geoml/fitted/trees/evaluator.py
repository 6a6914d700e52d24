"""Selection of the faster tree kernel for each call. Both kernels give bit-identical results."""

import threading
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.functions.encoding import Encoding
from geoml.fitted.simd.compilation import has_cache_file
from geoml.fitted.trees.arrays import TreeArrays
from geoml.fitted.trees.row_kernel import SplitArrays, accumulate_rows, order_cells_by_path

if TYPE_CHECKING:
    from geoml.fitted.trees.blocks import BlockEvaluator

_CHUNK_SIZE = 2**15  # cells whose ranks and totals fit in the CPU cache
_SORT_BATCH_SIZE = 2**19  # cells that are sorted together
_MAX_UNSORTED_SIZE = 192  # sorting stops at partitions of this many cells
_MIN_BLOCK_CELL_COUNT = 128
_MAX_BLOCK_SLOT_COUNT = 128  # with more slots, adding sparse terms is faster than adding dense rows
_MAX_BLOCK_LEAF_COUNT = 2**25 - 1  # the largest leaf index in a link of the block kernel
_MIN_PACKING_TRAVERSALS = 200_000  # cells times trees
_MAX_UNCOMPILED_TRAVERSALS = 40_000_000  # about a second in the row kernel

_uncompiled_traversal_count = 0


def _is_compilation_deferred(traversal_count: int) -> bool:
    """Return whether this process has too little work to justify compiling the block kernel."""
    global _uncompiled_traversal_count
    from geoml.fitted.trees.block_kernel import accumulate_blocks

    _uncompiled_traversal_count += traversal_count
    is_little_work = _uncompiled_traversal_count < _MAX_UNCOMPILED_TRAVERSALS
    return is_little_work and not has_cache_file(accumulate_blocks)


class TreeEvaluator:
    """Sums trees row by row for small tables, and otherwise in blocks of cells.

    The slopes of linear leaves are summed in additional columns (slots) of the totals, and only
    then multiplied by the cell's values.

    Parameters
    ----------
    trees : TreeArrays
        The trees to evaluate.
    """

    def __init__(self, trees: TreeArrays) -> None:
        encoding = trees.encoding
        self.trees = trees
        self.splits = SplitArrays(
            roots=trees.roots,
            child=trees.child,
            column=trees.column,
            threshold=trees.threshold,
            predictor_indices=np.ascontiguousarray(encoding.predictor_indices, np.uint64),
            is_lookup=np.ascontiguousarray(encoding.is_lookup, bool),
            tables=np.ascontiguousarray(encoding.tables, np.float64),
        )
        self.predictor_count = int(encoding.predictor_indices.max(initial=-1)) + 1
        # Each distinct (column, output) pair of the linear terms gets one slot.
        linear_terms = np.flatnonzero(trees.term_column >= 0)
        pairs, pair_indices = np.unique(
            trees.term_column[linear_terms].astype(np.int64) * trees.output_count
            + trees.term_output[linear_terms],
            return_inverse=True,
        )
        slope_columns, self.slope_outputs = np.divmod(pairs, trees.output_count)
        self.slope_encoding = Encoding(
            predictor_indices=self.splits.predictor_indices[slope_columns],
            is_lookup=self.splits.is_lookup[slope_columns],
            tables=self.splits.tables[slope_columns],
        )
        self.term_slots = trees.term_output.copy()
        self.term_slots[linear_terms] = trees.output_count + pair_indices
        self.slot_count = trees.output_count + len(pairs)
        self._block_evaluator: BlockEvaluator | None = None
        self._packing_lock = threading.Lock()

    def __call__(self, values: NDArray) -> NDArray:
        """Return the (n_outputs, n_cells) outputs for (n_predictors, n_cells) `values`."""
        if len(values) < self.predictor_count:
            raise ValueError(
                f"values must have at least {self.predictor_count} predictors, got {len(values)}."
            )
        values = values if values.dtype == np.float32 else values.astype(np.float64, copy=False)
        outputs = np.empty((self.trees.output_count, values.shape[1]))
        block_evaluator = self._get_block_evaluator(values.shape[1])
        for batch_start in range(0, values.shape[1], _SORT_BATCH_SIZE):
            batch = slice(batch_start, batch_start + _SORT_BATCH_SIZE)
            batch_values, batch_outputs = values[:, batch], outputs[:, batch]
            order = None
            if block_evaluator and block_evaluator.is_sorting_beneficial(batch_values):
                batch_values = np.ascontiguousarray(batch_values)
                order = order_cells_by_path(batch_values, self.splits, _MAX_UNSORTED_SIZE)
                order = order.astype(np.intp)
                batch_values = batch_values.take(order, axis=1)
            for chunk_start in range(0, batch_values.shape[1], _CHUNK_SIZE):
                chunk = slice(chunk_start, chunk_start + _CHUNK_SIZE)
                batch_outputs[:, chunk] = self._sum_trees(batch_values[:, chunk], block_evaluator)
            if order is not None:
                for output in batch_outputs:
                    output[order] = output.copy()
        if self.trees.is_mean:
            outputs /= len(self.trees.roots)
        return outputs

    def _get_block_evaluator(self, cell_count: int) -> "BlockEvaluator | None":
        """Return the block evaluator, packing the trees if `cell_count` justifies it, or None."""
        node_count = len(self.trees.child)
        tree_count = len(self.trees.roots)
        leaf_count = (node_count + tree_count) // 2
        if (
            cell_count < _MIN_BLOCK_CELL_COUNT
            or self.slot_count > _MAX_BLOCK_SLOT_COUNT
            or leaf_count > _MAX_BLOCK_LEAF_COUNT
        ):
            return None
        is_packing_beneficial = cell_count * tree_count >= max(node_count, _MIN_PACKING_TRAVERSALS)
        with self._packing_lock:
            if (
                self._block_evaluator is None
                and is_packing_beneficial
                and not _is_compilation_deferred(cell_count * tree_count)
            ):
                from geoml.fitted.trees.blocks import BlockEvaluator

                self._block_evaluator = BlockEvaluator(self.trees, self.term_slots, self.slot_count)
        return self._block_evaluator

    def _sum_trees(self, values: NDArray, block_evaluator: "BlockEvaluator | None") -> NDArray:
        """Return the (n_outputs, n_cells) sum of the trees for one chunk of `values`."""
        trees = self.trees
        if block_evaluator:
            totals = block_evaluator.compute_totals(values)
        else:
            rows = np.array(values.T, np.float64, order="C")
            totals = np.zeros((len(rows), self.slot_count))
            accumulate_rows(
                rows, self.splits, trees.term_starts, self.term_slots, trees.term_value, totals
            )
        if len(self.slope_outputs):
            columns = self.slope_encoding(values.astype(np.float64))
            for index, (output, column) in enumerate(zip(self.slope_outputs, columns, strict=True)):
                totals[:, output] += totals[:, trees.output_count + index] * column
        return totals[:, : trees.output_count].T
