"""Cross-validation of one estimator."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geoml.errors import InputError, format_list
from geoml.fitted.uncertainty.limits import NO_LIMITS, Limits
from geoml.models.meta.training_subset import TrainingSubset
from geoml.models.registry import get_model_name
from geoml.samples.training_data import TrainingData
from geoml.utils.messages import log_warning, track_progress
from geoml.validation.fold_runner import (
    FoldResult,
    FoldRunner,
    clone_with_thread_count,
    fit_all_samples,
)
from geoml.validation.map_slice import MapSlice
from geoml.validation.record import average_outputs, is_constant_model
from geoml.validation.result import Validation
from geoml.validation.scoring.thresholds import compute_thresholds, select_threshold
from geoml.validation.splitting.folds import Folds


def validate_estimator(
    estimator: Any,
    data: TrainingData,
    folds: Folds,
    *,
    name: str | None = None,
    thread_count: int = 1,
    measure_importance: bool = False,
    seed: int = 0,
    limits: Limits = NO_LIMITS,
) -> Validation:
    """Fit a clone of an estimator to each training fold, and predict the test rows.

    Parameters
    ----------
    estimator : estimator
        Unfitted, with the scikit-learn interface.
    data : TrainingData
    folds : Folds
        Splits of `data`.
    name : str, optional
        The model's label. By default it is derived from `estimator`.
    thread_count : int
        Total number of threads. It does not affect the results.
    measure_importance : bool
        Also measure out-of-fold permutation importance.
    seed : int
        Seeds the permutations, and the confidence intervals of the scores.
    limits : tuple of float
        The minimum and maximum of a numeric prediction, in the target's units.

    Returns
    -------
    Validation

    Raises
    ------
    InputError
        If the target is constant, or the estimator predicts non-finite values.
    """
    check_target(data, folds)
    return run_folds(
        estimator,
        data,
        folds,
        name=name or get_model_name(estimator),
        thread_count=thread_count,
        measure_importance=measure_importance,
        seed=seed,
        limits=limits,
    )


def check_target(data: TrainingData, folds: Folds) -> None:
    """Raise `InputError` for a constant target, and warn of classes that a training fold lacks."""
    target = data.target
    if len(data) < 2 or np.ptp(data.y) == 0:
        noun = "value" if target.task == "regression" else "class"
        raise InputError(
            f'{data.source}: "{target.name}" has one {noun} only in the {len(data):,} usable '
            "samples, so no model can be fitted. Add samples that differ."
        )
    if target.task == "regression":
        return
    y = data.y.astype(int)
    missing_classes = set()
    for split in folds.splits:
        class_counts = np.bincount(y[split.train], minlength=y.max() + 1)
        missing_classes |= set(np.flatnonzero(class_counts == 0))
    names = target.classes if target.task == "classification" else ("absence", "presence")
    if missing_names := [names[index] for index in sorted(missing_classes & set(y))]:
        log_warning(
            f"Some folds have no training sample of {format_list(missing_names)} in "
            f'"{target.name}". They cannot predict it, and those misses stay in the scores.'
        )


def run_folds(
    estimator: Any,
    data: TrainingData,
    folds: Folds,
    *,
    name: str,
    thread_count: int,
    measure_importance: bool,
    seed: int,
    limits: Limits = NO_LIMITS,
    map_slice: MapSlice | None = None,
    is_final: bool = False,
) -> Validation:
    """Run `validate_estimator` without `check_target`, which a comparison calls only once.

    With `is_final`, the fit to all samples will be needed, and so runs beside the last folds.
    """
    start_time = time.perf_counter()
    samples = TrainingSubset.from_training_data(data, folds.groups)
    splits = folds.splits
    is_presence = data.target.task == "presence"
    is_tested = np.zeros(len(data), bool)
    for split in splits:
        is_tested[split.test] = True
    # A fold's threshold comes from the other folds' predictions of its training rows, unless they
    # cover under half of those rows.
    has_inner_threshold = is_presence and any(
        is_tested[split.train].mean() < 0.5 for split in splits[:10]
    )
    importance_repeat_count = 0
    if measure_importance:
        # Each bootstrap draw is a repeat, and tests only about a third of the samples.
        importance_repeat_count = 10 if folds.kind == "bootstrap" else 1
    threshold_rule = data.presence_settings.threshold_rule
    runner = FoldRunner(
        estimator=clone_with_thread_count(estimator, max(1, thread_count // max(len(splits), 1))),
        samples=samples,
        seed=seed,
        is_presence=is_presence,
        has_inner_threshold=has_inner_threshold,
        threshold_rule=threshold_rule,
        has_training_predictions=len(splits) == 1,
        is_resampling=folds.is_resampling,
        importance_repeat_count=importance_repeat_count,
        limits=limits,
        map_slice=map_slice,
        is_constant=is_constant_model(estimator),
        censoring_bounds=data.censoring_bounds,
    )
    cached_properties = {}

    def fit_final() -> None:
        fitted = fit_all_samples(runner.estimator, samples, data.censoring_bounds)
        cached_properties["fitted_estimator"] = fitted

    last_task = fit_final if is_final else None
    results, sum_of_squares = _collect_results(runner, folds, name, thread_count, last_task)
    outputs = average_outputs([result.test for result in results], samples)
    if is_presence and not has_inner_threshold:
        for index, (split, result) in enumerate(zip(splits, results, strict=True)):
            if is_constant_model(estimator):
                threshold = 0.5
            else:
                rows = split.train[is_tested[split.train]]
                thresholds = compute_thresholds(
                    samples.y[rows], outputs[1, rows], samples.frequencies[rows]
                )
                threshold = select_threshold(thresholds, threshold_rule)
            results[index] = replace(
                result,
                test=replace(result.test, reference=threshold),
                scored=result.scored and replace(result.scored, reference=threshold),
            )
    holdout_result = None
    if folds.holdout:
        holdout_runner = replace(
            runner,
            has_inner_threshold=is_presence,
            has_training_predictions=True,
            importance_repeat_count=0,
        )
        holdout_result = holdout_runner.run_split(folds.holdout)
    standard_errors = None
    if folds.is_resampling and data.target.task != "classification":
        fit_count = len(results)
        factor = (fit_count - 1) / fit_count if folds.kind == "jackknife" else 1 / (fit_count - 1)
        standard_errors = np.sqrt(sum_of_squares * factor)
    validation = Validation(
        name=name,
        data=data,
        folds=folds,
        estimator=estimator,
        outputs=outputs,
        fold_results=results,
        holdout_result=holdout_result,
        standard_errors=standard_errors,
        seconds=time.perf_counter() - start_time,
        thread_count=thread_count,
        seed=seed,
        limits=limits,
        map_slice=map_slice,
    )
    vars(validation).update(cached_properties)
    return validation


def _collect_results(
    runner: FoldRunner,
    folds: Folds,
    name: str,
    thread_count: int,
    last_task: Callable[[], None] | None,
) -> tuple[list[FoldResult], NDArray]:
    """Run the splits. Also return each sample's sum of squared deviations between the fits."""
    results: list[FoldResult] = []
    mean, sum_of_squares = np.zeros((2, len(runner.samples)))
    with track_progress(f"Validating {name}", len(folds.splits)) as advance:
        for result in runner.run_splits(folds.splits, thread_count, last_task):
            # Welford's update, since storing `all_predictions` would need O(n²) for the jackknife.
            results.append(replace(result, all_predictions=None))
            if result.all_predictions is not None:
                deviations = result.all_predictions - mean
                mean += deviations / len(results)
                sum_of_squares += deviations * (result.all_predictions - mean)
            advance()
    return results, sum_of_squares
