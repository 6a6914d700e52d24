"""The raw record of a validation, from which its scores are computed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.uncertainty.limits import NO_LIMITS, Limits
from geoml.models.base.protocol import (
    get_capabilities,
)
from geoml.models.meta.base import MetaEstimator
from geoml.models.meta.training_subset import TrainingSubset
from geoml.models.meta.transformed import Transformed
from geoml.samples.training_data import TrainingData
from geoml.utils.caching import cached_property
from geoml.validation.fold_runner import (
    FoldResult,
    clone_with_thread_count,
    fit_all_samples,
    limit_library_threads,
    predict_fold,
)
from geoml.validation.map_slice import MapSlice
from geoml.validation.scoring.inputs import FoldPredictions
from geoml.validation.scoring.scorer import Scorer
from geoml.validation.splitting.folds import Folds


def is_constant_model(estimator: Any) -> bool:
    """Return whether each fit of `estimator` predicts one value for all rows."""
    if isinstance(estimator, Transformed):
        estimator = estimator.estimator
    # A baseline inside another meta-estimator can vary: kriging adds a surface to it.
    return get_capabilities(estimator).is_baseline and not isinstance(estimator, MetaEstimator)


def average_outputs(folds: list[FoldPredictions], samples: TrainingSubset) -> NDArray:
    """Average each sample's predictions to (n_outputs, n_samples), with NaN if it has none."""
    totals = np.zeros((samples.class_count or 1, len(samples)))
    test_counts = np.zeros(len(samples))
    for fold in folds:
        totals[:, fold.rows] += fold.outputs
        test_counts[fold.rows] += 1
    return totals / np.where(test_counts, test_counts, np.nan)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ValidationRecord:
    """An estimator's out-of-fold predictions.

    Attributes
    ----------
    name : str
        The model's label, for display only.
    data : TrainingData
    folds : Folds
    estimator : estimator
        The unfitted estimator.
    outputs : ndarray of shape (n_outputs, n_samples)
        The predicted value or each class's probability, averaged over the repeats. It is NaN for
        a sample that was never tested.
    fold_results : list of FoldResult
        One per split of `folds`.
    holdout_result : FoldResult or None
        The result of ``folds.holdout``.
    standard_errors : ndarray of shape (n_samples,), or None
        After the bootstrap or the jackknife, the standard error of each sample's prediction.
    seconds : float
        The wall-clock time of the validation.
    thread_count : int
        Threads for the fit to all samples.
    seed : int
    limits : tuple of float
        The minimum and maximum to which numeric predictions are clipped.
    map_slice : MapSlice or None
        The samples that are scored, if the map holds predictors constant.
    """

    name: str
    data: TrainingData
    folds: Folds
    estimator: Any
    outputs: NDArray
    fold_results: list[FoldResult]
    holdout_result: FoldResult | None
    standard_errors: NDArray | None
    seconds: float
    thread_count: int
    seed: int
    limits: Limits = NO_LIMITS
    map_slice: MapSlice | None = None

    @property
    def is_baseline(self) -> bool:
        """Whether the estimator ignores the predictors, whatever its label."""
        return get_capabilities(self.estimator).is_baseline

    @cached_property
    def fitted_estimator(self) -> Any:
        """The estimator fitted to all samples."""
        estimator = clone_with_thread_count(self.estimator, self.thread_count)
        with limit_library_threads():
            return fit_all_samples(estimator, self._samples, self.data.censoring_bounds)

    @cached_property
    def _samples(self) -> TrainingSubset:
        return TrainingSubset.from_training_data(self.data, self.folds.groups)

    @cached_property
    def scorer(self) -> Scorer:
        """The scorer for the target's original scale."""
        return Scorer(
            self.data,
            self.folds.groups,
            self.seed,
            crossed_groups=self.folds.crossed_groups,
            map_slice=self.map_slice,
        )

    @property
    def test_predictions(self) -> list[FoldPredictions]:
        """Each split's predictions of its scored rows. A split without any is omitted."""
        return [result.scored for result in self.fold_results if result.scored]

    @cached_property
    def scored_outputs(self) -> NDArray:
        """The (n_outputs, n_samples) mean of `test_predictions`, NaN for an unscored sample."""
        if self.map_slice is None:
            return self.outputs
        return average_outputs(self.test_predictions, self._samples)

    @property
    def has_scorable_folds(self) -> bool:
        """Whether there are several folds, with a median of more than 2 test rows."""
        test_sizes = [len(fold.rows) for fold in self.test_predictions]
        return len(test_sizes) > 1 and bool(np.median(test_sizes) > 2)

    def predict_in_sample(self) -> FoldPredictions:
        """Predict the samples that the splits are made of, with a fit to all of them."""
        if self.holdout_result and self.holdout_result.training:
            return self.holdout_result.training
        return predict_fold(self.fitted_estimator, self._samples, self._samples, limits=self.limits)
