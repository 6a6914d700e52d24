"""The default model: a small ensemble whose weights are fitted in inner folds."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike, NDArray

from geoml.fitted.functions.base import FittedFunction, PredictorSubset, WeightedSum
from geoml.fitted.functions.linear import FunctionChain
from geoml.fitted.functions.spatial import SpatialFunction
from geoml.models.base import parameters
from geoml.models.base.arrays import TrainingArrays
from geoml.models.base.estimator import BuiltinClassifier, BuiltinRegressor
from geoml.models.base.inner_folds import (
    assign_inner_folds,
    check_row_array,
    get_group_labels,
    merge_groups_into_blocks,
)
from geoml.models.ensemble.background import balance_classes
from geoml.models.ensemble.ensemble_fit import EnsembleFit, EnsembleFitter
from geoml.models.ensemble.linear_kernel import LinearKernel, is_wide, screen_predictors
from geoml.models.ensemble.penalized_member import PenalizedMember
from geoml.models.ensemble.smooth_surface import SmoothSurface
from geoml.models.ensemble.tree_members import TreeMembers
from geoml.models.linear.basis import MAX_COLUMN_COUNT, build_linear_function, build_power_basis
from geoml.models.linear.maxent import MaxentClassifier
from geoml.models.spatial.base import SpatialEstimator
from geoml.models.spatial.summary import merge_summaries, summarize_variogram
from geoml.models.trees.builders.node_table import generate_seeds
from geoml.models.trees.forest import ForestClassifier
from geoml.stats.partition import label_unique_locations, pad_to_3d

_MAX_SURFACE_COST = 2e9
_MIN_SITE_COUNT = 10


class Auto(SpatialEstimator):
    """A weighted mean of a smooth surface, boosted trees and extremely randomized trees.

    The members have different errors: the surface is best on gradients and small tables, boosting
    on thresholds, and the forest on local detail. On a wide table, linear kernels replace the
    surface. Inner folds determine the weights of the members and of a spatial term, and the
    smoothness of the surface. With coordinates the folds hold out whole neighborhoods.

    Parameters
    ----------
    folds : int
        Number of inner folds.
    trees : int
        Number of trees in the forest. Boosting uses twice as many, smaller trees.
    krige : {"no", "auto", "yes"}
        Whether a spatial term is fitted to the ``coordinates``. "auto" requires the likelihood to
        show spatial correlation. In either case the inner folds weight the term.
    background : bool
        Whether the first of two classes is background points. The model is then the plain mean of
        Maxent, a forest and a smooth surface on balanced classes, which is a suitability from 0 to
        1. It has no spatial term.
    random_state : int, optional
        Seed of the folds and the members.
    n_jobs : int, optional
        Number of threads. It does not affect the result.

    Attributes
    ----------
    weights_ : dict of str to float
        The weight of each member.
    out_of_fold_ : ndarray of shape (n_outputs, n_samples) or None
        Predictions from the inner folds. The weights were fitted to them, so they may calibrate
        the model but not score it.
    """

    def __init__(
        self,
        *,
        folds: int = 4,
        trees: int = 48,
        krige: str = "no",
        background: bool = False,
        random_state: int | None = None,
        n_jobs: int | None = 1,
    ) -> None:
        self.folds = folds
        self.trees = trees
        self.krige = krige
        self.background = background
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        coordinates: ArrayLike | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_predictors)
            The predictors, without missing values.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), optional
            Frequency weights.
        groups : array-like of shape (n_samples,), optional
            Rows with equal labels share an inner fold.
        coordinates : array-like of shape (n_samples, 2), optional
            The x and y of each row. Neighboring rows share an inner fold. For a spatial term they
            must be in meters, and may have a third axis.

        Returns
        -------
        self
        """
        values, target, weights = self._validate_fit_inputs(X, y, sample_weight)
        row_count = len(target)
        arrays = TrainingArrays.from_rows(values, target, weights, self._class_counts)
        seed = int(generate_seeds(self.random_state, 1)[0])
        labels = get_group_labels(arrays, check_row_array("groups", groups, row_count))
        points = check_row_array("coordinates", coordinates, row_count)
        if parameters.check_boolean(self, "background"):
            fit = self._fit_background(arrays, seed)
        else:
            points = None if points is None else points[arrays.source_rows].astype(float)
            fit = self._fit_ensemble(arrays, labels, points, seed)
        self.members_ = fit.members
        self.weights_ = {row["member"]: row["weight"] for row in fit.members}
        self.out_of_fold_: NDArray | None = None
        if fit.out_of_fold is not None:
            self.out_of_fold_ = np.full((len(fit.out_of_fold), row_count), np.nan)
            self.out_of_fold_[:, arrays.source_rows] = fit.out_of_fold
        self.function_ = fit.trend
        bounds = None
        if arrays.classes is None:
            # Additive terms can sum to a value outside the data, such as a negative biomass.
            bounds = float(arrays.y.min()), float(arrays.y.max())
            identity = replace(build_power_basis(0, [1]), bounds=bounds)
            clip_to_range = build_linear_function([identity], np.array([[0.0], [1.0]]))
            self.function_ = FunctionChain(fit.trend, clip_to_range, 1)
        self.spatial_function_ = None
        if fit.kriging:
            self.spatial_function_ = SpatialFunction(
                self.function_, fit.kriging, fit.kriging.covariance, bounds
            )
        return self

    def _fit_ensemble(
        self, arrays: TrainingArrays, labels: NDArray, points: NDArray | None, seed: int
    ) -> EnsembleFit:
        """Fit and weight the members. Records with equal `labels` share an inner fold."""
        fold_count = parameters.check_integer(self, "folds", 2, 100)
        krige = parameters.check_choice(self, "krige", ("no", "auto", "yes"))
        if points is not None:
            labels = merge_groups_into_blocks(labels, points, seed)
            is_allowed = (
                krige != "no" and label_unique_locations(points).max() + 1 >= _MIN_SITE_COUNT
            )
            points = pad_to_3d(points) if is_allowed and np.ptp(arrays.y) else None
        folds = assign_inner_folds(arrays, labels, fold_count, np.random.default_rng(seed))
        tree_count = parameters.check_integer(self, "trees", 1, 5000)
        # With a single group there is one fold, and so no inner validation.
        test_masks = [folds == fold for fold in range(folds.max() + 1)] if folds.any() else []
        return EnsembleFitter(
            arrays=arrays,
            test_masks=test_masks,
            trees=TreeMembers.from_arrays(arrays, tree_count, seed),
            surface=_fit_surface(arrays, seed),
            points=points,
            is_spatial_term_required=krige == "yes",
            seed=seed,
            thread_count=effective_n_jobs(self.n_jobs),
        ).fit()

    def _fit_background(self, arrays: TrainingArrays, seed: int) -> EnsembleFit:
        """Fit members of equal weight. Inner folds would favor those that fit the sampling bias."""
        if arrays.classes is None or arrays.output_count != 2 or len(arrays.classes) != 2:
            raise parameters.create_parameter_error("background", True, "false without two classes")
        tree_count = 4 * parameters.check_integer(self, "trees", 1, 5000)
        forest = ForestClassifier(tree_count, balanced=True, random_state=seed, n_jobs=self.n_jobs)
        functions = {"balanced forest": self._fit_member(forest, arrays)}
        if np.where(arrays.class_counts, arrays.class_counts, 10).sum() <= MAX_COLUMN_COUNT:
            functions["maxent"] = self._fit_member(MaxentClassifier(), arrays)
        if surface := _fit_surface(balance_classes(arrays, np.random.default_rng(seed)), seed):
            functions["balanced smooth"] = surface.build_function(surface.fit.coefficients)
        weight = 1 / len(functions)
        return EnsembleFit(
            trend=WeightedSum(tuple(functions.values()), np.full(len(functions), weight)),
            kriging=None,
            members=[{"member": name, "weight": weight} for name in functions],
            out_of_fold=None,
        )

    def _fit_member(self, member: BuiltinClassifier, arrays: TrainingArrays) -> FittedFunction:
        """Fit `member` to the records, without validating them again."""
        is_screened = is_wide(arrays)
        columns = np.arange(len(arrays.values))
        if is_screened:
            columns = screen_predictors(arrays, arrays.weights > 0)
        member.categories_ = [self.categories_[column] for column in columns]
        member.n_features_in_ = len(columns)
        member.classes_ = np.arange(arrays.output_count)
        function = member._fit(arrays.values[columns], arrays.y, arrays.weights)
        return PredictorSubset(function, columns) if is_screened else function

    def summary(self) -> dict[str, Any]:
        """Return each member's weight and its loss in the inner folds, and any variogram."""
        summary = {"tables": {"Members": self.members_}}
        if self.spatial_function_ is None:
            return summary
        return merge_summaries(summary, summarize_variogram(self.spatial_function_.kriging))

    def get_search_space(self, X: ArrayLike, y: ArrayLike) -> list[dict[str, Any]]:
        """Return only the current parameters, because the model tunes itself."""
        return [{}]


def _fit_surface(arrays: TrainingArrays, seed: int) -> PenalizedMember | None:
    """Fit the member that is not a tree ensemble, unless its cubic cost is too high."""
    if is_wide(arrays):
        return LinearKernel.from_arrays(arrays)
    column_count = np.where(arrays.class_counts, arrays.class_counts, 3).sum()
    is_feasible = float(column_count) ** 3 * arrays.targets.shape[1] < _MAX_SURFACE_COST
    return SmoothSurface.from_arrays(arrays, seed) if is_feasible else None


class AutoRegressor(BuiltinRegressor, Auto):
    """The default model of a numeric target. See `Auto` for the parameters."""

    def predict(self, X: ArrayLike, coordinates: ArrayLike | None = None) -> NDArray:
        """Predict the (n_samples,) target. The spatial term needs `coordinates`, as in `fit`."""
        return self._predict_located(X, coordinates)[0]


class AutoClassifier(BuiltinClassifier, Auto):
    """The default model of a categorical or presence target. See `Auto` for the parameters."""

    def predict_proba(self, X: ArrayLike, coordinates: ArrayLike | None = None) -> NDArray:
        """Predict (n_samples, n_classes) probabilities. The spatial term needs `coordinates`."""
        return self._predict_located(X, coordinates).T

    def predict(self, X: ArrayLike, coordinates: ArrayLike | None = None) -> NDArray:
        """Predict the (n_samples,) most probable class. The spatial term needs `coordinates`."""
        indices = self.predict_proba(X, coordinates).argmax(axis=1)
        return self.classes_[indices]
