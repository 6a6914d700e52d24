"""Fitting and testing an estimator on each split, in parallel."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from threading import current_thread, main_thread
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from threadpoolctl import ThreadpoolController, threadpool_limits

from geoml.config.values.presence import DEFAULT_THRESHOLD_RULE, ThresholdRule
from geoml.errors import InputError
from geoml.fitted.uncertainty.limits import NO_LIMITS, Limits
from geoml.models.base.protocol import get_choices, get_parameter_count, get_summary
from geoml.models.meta.training_subset import TrainingSubset
from geoml.models.meta.transformed import Transformed
from geoml.utils.parallel import ThreadPool
from geoml.validation.imputation import impute_censored_rows
from geoml.validation.inspection.importance import evaluate_permutations
from geoml.validation.map_slice import MapSlice
from geoml.validation.scoring.inputs import FoldPredictions
from geoml.validation.scoring.thresholds import compute_thresholds, select_threshold
from geoml.validation.splitting.folds import TrainTestSplit

# Shorter fits hold the GIL for most of their time, so threads slow them down.
_MIN_PARALLEL_FIT_SECONDS = 0.004


@dataclass(frozen=True, eq=False, kw_only=True)
class FoldResult:
    """The results of one split. The estimator is not retained, as many could exhaust the memory.

    Attributes
    ----------
    test, training, verification : FoldPredictions
        Predictions of each set of rows. The last two may be None.
    scored : FoldPredictions or None
        `test` or, with a `MapSlice`, the map's values at the test rows in it, if there are any.
    parameter_count : int or None
        Number of fitted coefficients, if the model has such a count.
    choices : sequence of str
        What tuning, selection and kriging chose.
    training_row_count : int
        Number of distinct training rows.
    permutation_outputs : ndarray or None
        The errors of `evaluate_permutations`.
    coefficients : dict or None
        Coefficients by term, for the bootstrap and the jackknife.
    all_predictions : ndarray of shape (n_samples,), or None
        Predictions of all samples, for the bootstrap and the jackknife.
    """

    test: FoldPredictions
    scored: FoldPredictions | None
    parameter_count: int | None
    choices: Sequence[str]
    training_row_count: int
    training: FoldPredictions | None = None
    verification: FoldPredictions | None = None
    permutation_outputs: NDArray | None = None
    coefficients: dict[str, float] | None = None
    all_predictions: NDArray | None = None


def clone_with_thread_count(estimator: Any, thread_count: int) -> Any:
    """Clone an estimator, and set every nested `n_jobs` parameter to `thread_count`."""
    params = estimator.get_params()
    updates = {}
    for key, value in params.items():
        path, _, name = key.rpartition("__")
        module = type(params[path] if path else estimator).__module__
        # In scikit-learn None already means one thread, and some estimators warn of other values.
        if name == "n_jobs" and not (value is None and module.startswith("sklearn.")):
            updates[key] = thread_count
    return clone(estimator).set_params(**updates)


def limit_library_threads() -> AbstractContextManager:
    """Limit BLAS and OpenMP to one thread, so that the number of cores changes no result.

    The BLAS limit is process-wide, so a caller that runs its own threads must set it.
    """
    return threadpool_limits(1) if current_thread() is main_thread() else nullcontext()


def fit_all_samples(
    estimator: Any, samples: TrainingSubset, censoring_bounds: NDArray | None
) -> Any:
    """Fit a clone of `estimator` to `samples`, as the final model."""
    imputed = impute_censored_rows(samples, censoring_bounds, estimator)
    return imputed.fit(estimator, use_feature_names=True)


def predict_fold(
    fitted: Any,
    subset: TrainingSubset,
    train: TrainingSubset,
    repeat: int = 0,
    limits: Limits = NO_LIMITS,
    outputs: NDArray | None = None,
) -> FoldPredictions:
    """Predict `subset` with an estimator that was fitted to `train`, and clip to `limits`.

    `outputs` is ``subset.predict(fitted)``, if that is already known.
    """
    outputs = (subset.predict(fitted) if outputs is None else outputs).clip(*limits)
    # Squares of values above this limit overflow in the metrics.
    if not np.isfinite(outputs).all() or np.abs(outputs).max() > 1e150:
        raise InputError(
            "The model predicts infinite or missing values for some samples. Check the "
            "predictors for extreme values, or choose another model."
        )
    predictions = FoldPredictions(rows=subset.index, outputs=outputs, repeat=repeat)
    if subset.class_count:
        return predictions
    predictions = replace(predictions, reference=np.average(train.y, weights=train.weights))
    if not isinstance(fitted, Transformed):
        return predictions
    return replace(
        predictions,
        transformed_outputs=subset.predict(fitted.estimator_),
        transformed_reference=np.average(fitted.transform_target(train.y), weights=train.weights),
    )


def get_coefficients(fitted: Any) -> dict[str, float]:
    """Return a fitted estimator's coefficients by term, or an empty dict if it has none."""
    return {row["term"]: row["estimate"] for row in get_summary(fitted).get("coefficients", ())}


@dataclass(frozen=True, kw_only=True)
class FoldRunner:
    """Fits and tests an estimator on splits of the same samples.

    Attributes
    ----------
    estimator : estimator
        It is cloned for each split.
    samples : TrainingSubset
        All samples.
    seed : int
    is_presence : bool
        Whether the task is presence.
    has_inner_threshold : bool
        Fit the presence threshold by validation inside the training rows.
    threshold_rule : str or float
        The rule that selects that threshold.
    has_training_predictions : bool
        Also predict the training rows.
    is_resampling : bool
        Retain the coefficients, and the predictions of all samples.
    importance_repeat_count : int
        Measure permutation importance in this many repeats, from the first.
    limits : tuple of float
        The minimum and maximum of a numeric prediction.
    map_slice : MapSlice or None
        The samples that are scored, if the map holds predictors constant.
    is_constant : bool
        Whether each fit predicts one value for all rows.
    censoring_bounds : ndarray of shape (n_samples, 2), or None
        See `TrainingData.censoring_bounds`.
    """

    estimator: Any
    samples: TrainingSubset
    seed: int
    is_presence: bool
    has_inner_threshold: bool = False
    threshold_rule: ThresholdRule = DEFAULT_THRESHOLD_RULE
    has_training_predictions: bool = False
    is_resampling: bool = False
    importance_repeat_count: int = 0
    limits: Limits = NO_LIMITS
    map_slice: MapSlice | None = None
    is_constant: bool = False
    censoring_bounds: NDArray | None = None

    def run_split(self, split: TrainTestSplit) -> FoldResult:
        """Fit to the training rows of `split`, and predict its test rows."""
        train = self.samples.take(split.train)
        fit_input = train
        if split.verification is not None:
            fit_input = self.samples.take(np.append(train.index, split.verification))
            fit_input = replace(fit_input, verification=np.arange(len(fit_input)) >= len(train))
        fit_input = impute_censored_rows(fit_input, self.censoring_bounds, self.estimator)
        fitted = fit_input.fit(self.estimator, use_feature_names=self.is_resampling)
        threshold = None
        if self.has_inner_threshold:
            probability = fit_input.predict_out_of_sample(fitted, self.seed)[1]
            thresholds = compute_thresholds(fit_input.y, probability, fit_input.frequencies)
            threshold = select_threshold(thresholds, self.threshold_rule)

        def predict_rows(rows: NDArray, outputs: NDArray | None = None) -> FoldPredictions:
            predictions = predict_fold(
                fitted, self.samples.take(rows), train, split.repeat, self.limits, outputs
            )
            return predictions if threshold is None else replace(predictions, reference=threshold)

        test_outputs = permutation_outputs = None
        if split.repeat < self.importance_repeat_count:
            test_outputs, permutation_outputs = evaluate_permutations(
                fitted, self.samples, split.test, self.seed, is_presence=self.is_presence
            )
        test = predict_rows(split.test, test_outputs)
        return FoldResult(
            test=test,
            scored=self._predict_slice(fitted, train, test),
            parameter_count=get_parameter_count(fitted),
            choices=get_choices(fitted),
            training_row_count=int(np.count_nonzero(np.bincount(train.index))),
            training=predict_rows(train.index) if self.has_training_predictions else None,
            verification=None if split.verification is None else predict_rows(split.verification),
            permutation_outputs=permutation_outputs,
            coefficients=get_coefficients(fitted) if self.is_resampling else None,
            all_predictions=self.samples.predict(fitted)[-1] if self.is_resampling else None,
        )

    def _predict_slice(
        self, fitted: Any, train: TrainingSubset, test: FoldPredictions
    ) -> FoldPredictions | None:
        """Predict the rows of `test` that are in `map_slice`, with its constant predictors."""
        if self.map_slice is None:
            return test
        mask, samples = self.map_slice.mask, self.map_slice.samples
        if not mask[test.rows].any():
            return None
        # The references and the baseline are means of the slice, as the mean of all samples would
        # make a map without spatial skill appear better than the baseline.
        reference_rows = train.index[mask[train.index]] if mask[train.index].any() else train.index
        reference = self.samples.take(reference_rows)
        if self.is_constant:
            fitted = reference.fit(self.estimator)
        subset = samples.take(test.rows[mask[test.rows]])
        predictions = predict_fold(fitted, subset, reference, test.repeat, self.limits)
        if samples.class_count:
            return replace(predictions, reference=test.reference)
        mean = np.average(samples.y[reference_rows], weights=reference.weights)
        outputs = (
            np.full_like(predictions.outputs, mean) if self.is_constant else predictions.outputs
        )
        return replace(predictions, outputs=outputs, reference=mean)

    def run_splits(
        self,
        splits: Sequence[TrainTestSplit],
        thread_count: int,
        last_task: Callable[[], None] | None = None,
    ) -> Iterator[FoldResult]:
        """Yield each split's result in order, with BLAS and OpenMP limited to one thread each.

        `last_task` runs on the first thread that has no split left, if the splits run in threads.
        """
        with limit_library_threads():
            if thread_count > 1 and len(splits) > 10 * thread_count:
                # The first fit may load or compile code, so the second one is timed.
                yield self.run_split(splits[0])
                start_time = time.thread_time()
                second_result = self.run_split(splits[1])
                if time.thread_time() - start_time <= _MIN_PARALLEL_FIT_SECONDS:
                    thread_count = 1
                splits = splits[2:]
                yield second_result
            if thread_count == 1 or len(splits) == 1:
                yield from map(self.run_split, splits)
                return
            # The OpenMP limit applies only to the thread that sets it.
            openmp = ThreadpoolController().select(user_api="openmp")
            with ThreadPool(thread_count, initializer=lambda: openmp.limit(limits=1)) as pool:
                results = pool.map(self.run_split, splits)
                future = last_task and pool.submit(last_task)
                yield from results
                if future:
                    future.result()
