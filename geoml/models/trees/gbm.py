"""Histogram gradient boosting."""

from typing import Any

from numpy.typing import ArrayLike, NDArray

from geoml.fitted.functions.base import FittedFunction
from geoml.models.base.arrays import TrainingArrays
from geoml.models.base.estimator import BuiltinClassifier, BuiltinEstimator, BuiltinRegressor
from geoml.models.base.parameters import check_float, check_integer
from geoml.models.trees.builders.histogram_trees import HistogramParams, fit_histogram_trees
from geoml.models.trees.builders.node_table import MAX_TREE_COUNT, generate_seeds, resolve_mtry


class Gbm(BuiltinEstimator):
    """Stochastic gradient boosting (Friedman 2002) on binned predictors.

    Each tree is fitted to the residuals by least squares, and its leaves take a Newton step. All
    classes share each tree, so mapping many classes costs little more than mapping two.

    Parameters
    ----------
    trees : int
        Number of trees.
    learning_rate : float
        The fraction of its Newton step that each tree takes.
    max_depth : int
        Maximum depth of a leaf.
    min_leaf : int
        Minimum row count of a leaf.
    sample_fraction : float
        Size of each tree's sample, drawn without replacement, as a fraction of the rows.
    mtry : int or float
        Candidate predictors per split, as a count or a fraction.
    penalty : float
        Ridge penalty on the leaf values, which shrinks small and pure leaves.
    bins : int
        Maximum number of bins per numeric predictor.
    random_state : int, optional
        Seed of the samples and the candidate predictors.
    """

    def __init__(
        self,
        trees: int = 200,
        *,
        learning_rate: float = 0.03,
        max_depth: int = 5,
        min_leaf: int = 5,
        sample_fraction: float = 0.6,
        mtry: float = 0.5,
        penalty: float = 3.0,
        bins: int = 255,
        random_state: int | None = None,
    ) -> None:
        self.trees = trees
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.min_leaf = min_leaf
        self.sample_fraction = sample_fraction
        self.mtry = mtry
        self.penalty = penalty
        self.bins = bins
        self.random_state = random_state

    def _fit(self, values: NDArray, y: NDArray, weights: NDArray | None) -> FittedFunction:
        tree_count = check_integer(self, "trees", 1, MAX_TREE_COUNT)
        params = HistogramParams(
            learning_rate=check_float(self, "learning_rate", 0, 1),
            max_depth=check_integer(self, "max_depth", 1),
            min_leaf=check_integer(self, "min_leaf", 1),
            sample_fraction=check_float(self, "sample_fraction", 0, 1),
            mtry=resolve_mtry(self, len(values)),
            penalty=check_float(self, "penalty", 0, include_minimum=True) + 1e-6,
        )
        arrays = TrainingArrays.from_rows(values, y, weights, self._class_counts)
        binned = arrays.bin_predictors(check_integer(self, "bins", 2))
        seed = int(generate_seeds(self.random_state, 1)[0])
        return fit_histogram_trees(arrays, binned, tree_count, params, seed).build_function()

    def get_search_space(self, X: ArrayLike, y: ArrayLike) -> list[dict[str, Any]]:
        """Return the candidate parameter sets for tuning."""
        return [
            {"max_depth": max_depth, "learning_rate": learning_rate}
            for learning_rate in (0.03, 0.015, 0.1)
            for max_depth in (5, 2, 7)
        ]

    def summary(self) -> dict[str, Any]:
        """Return the number of trees."""
        return {"statistics": {"trees": self.trees}}


class GbmRegressor(BuiltinRegressor, Gbm):
    """Gradient boosting of the squared error. `Gbm` documents the parameters."""


class GbmClassifier(BuiltinClassifier, Gbm):
    """Gradient boosting of the log loss. `Gbm` documents the parameters."""
