"""The tree members of `auto`: boosted trees and extremely randomized trees."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.functions.base import PredictorSubset
from geoml.models.base.arrays import BinnedPredictors, TrainingArrays
from geoml.models.ensemble.linear_kernel import is_wide, screen_predictors
from geoml.models.trees.builders.batch import TreeFit
from geoml.models.trees.builders.extra_trees import ExtraTreesBuilder
from geoml.models.trees.builders.histogram_trees import HistogramParams, fit_histogram_trees

TREE_MEMBERS = ("boosted trees", "extra trees")

_BIN_COUNT = 255
# An inner fold only weights the members. With more records than this, it builds fewer trees.
_FULL_SIZE_RECORD_COUNT = 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeMembers:
    """Fits the `TREE_MEMBERS` to subsets of the records, which share the encoded predictors.

    Attributes
    ----------
    arrays : TrainingArrays
    tree_count : int
        Number of trees in the forest. Boosting uses twice as many.
    seed : int
    encodings : tuple or None
        The predictors as each builder takes them. None for a wide table, whose predictors are
        screened in every fit.
    """

    arrays: TrainingArrays
    tree_count: int
    seed: int
    encodings: tuple[BinnedPredictors, ExtraTreesBuilder] | None

    @classmethod
    def from_arrays(cls, arrays: TrainingArrays, tree_count: int, seed: int) -> Self:
        """Encode the predictors."""
        encodings = None if is_wide(arrays) else _encode_predictors(arrays)
        return cls(arrays=arrays, tree_count=tree_count, seed=seed, encodings=encodings)

    def subtract_offsets(self, offsets: NDArray) -> Self:
        """Return the members of a numeric target minus the (n_records,) `offsets`."""
        y = self.arrays.y - offsets
        return replace(self, arrays=replace(self.arrays, y=y, targets=y[:, None]))

    def fit_member(self, name: str, mask: NDArray | None = None) -> TreeFit:
        """Fit one of `TREE_MEMBERS` to the training `mask` of an inner fold, or to all records."""
        arrays, size_factor = self.arrays, 1.0
        if mask is not None:
            arrays = replace(arrays, weights=arrays.weights * mask)
            size_factor = min(_FULL_SIZE_RECORD_COUNT / len(arrays), 1)
        if self.encodings:
            return self._fit_encoded(name, arrays, self.encodings, size_factor)
        columns = screen_predictors(arrays, arrays.weights > 0)
        arrays = replace(
            arrays, values=arrays.values[columns], class_counts=arrays.class_counts[columns]
        )
        fit = self._fit_encoded(name, arrays, _encode_predictors(arrays), size_factor)
        return TreeFit(fit.outputs, lambda: PredictorSubset(fit.build_function(), columns))

    def _fit_encoded(
        self,
        name: str,
        arrays: TrainingArrays,
        encodings: tuple[BinnedPredictors, ExtraTreesBuilder],
        size_factor: float,
    ) -> TreeFit:
        binned, builder = encodings
        if name == "boosted trees":
            tree_count = math.ceil(2 * self.tree_count * max(size_factor, 1 / 2))
            params = HistogramParams(
                learning_rate=min(8 / tree_count, 0.5),
                max_depth=4,
                min_leaf=5,
                sample_fraction=0.6,
                mtry=math.ceil(len(arrays.values) / 2),
                penalty=3.0,
            )
            return fit_histogram_trees(arrays, binned, tree_count, params, self.seed)
        sample_size = int(np.count_nonzero(arrays.weights))
        return builder.fit(
            arrays,
            math.ceil(self.tree_count * max(size_factor, 1 / 3)),
            candidate_fraction=0.7,
            min_split=6 if arrays.classes is None else min(11, 2 + sample_size // 20),
            min_leaf=min(2 + len(arrays) // 1500, 10),
            seed=self.seed,
        )


def _encode_predictors(arrays: TrainingArrays) -> tuple[BinnedPredictors, ExtraTreesBuilder]:
    return arrays.bin_predictors(_BIN_COUNT), ExtraTreesBuilder.from_arrays(arrays)
