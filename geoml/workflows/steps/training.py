"""Cross-validate and fit a model, then calibrate its intervals and area of applicability."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from geoml.config.commands import CompareOptions, FitOptions, MapOptions
from geoml.config.converters import NAMES
from geoml.config.values.modeling import ModelChoice
from geoml.core.variables import Predictor
from geoml.errors import InputError, format_option
from geoml.fitted.functions.base import FittedFunction
from geoml.fitted.functions.similarity import EnvironmentalSimilarity
from geoml.fitted.model import Model
from geoml.fitted.uncertainty.bootstrap import BootstrapEnsemble, BootstrapInterval
from geoml.fitted.uncertainty.limits import ClippedFunction, apply_limits
from geoml.io.tables.reader import TableSource
from geoml.layers.stack import Stack
from geoml.models.fitting import fit_estimator
from geoml.models.meta.training_subset import TrainingSubset
from geoml.models.registry import get_model_name, make_estimator
from geoml.samples.prepare import subset_training_data
from geoml.samples.targets.target_set import TargetNames, TargetSet, prepare_targets
from geoml.samples.training_data import TrainingData
from geoml.utils.messages import log_info, log_warning, quiet, track_progress
from geoml.utils.parallel import ThreadPool
from geoml.validation import intervals
from geoml.validation.applicability import fit_applicability
from geoml.validation.comparison import Comparison, compare_models
from geoml.validation.cross_validation import validate_estimator
from geoml.validation.imputation import impute_censored_rows
from geoml.validation.inspection.response_curves import get_model_inputs
from geoml.validation.map_slice import select_map_slice
from geoml.validation.result import Validation
from geoml.validation.search.estimator_factory import build_estimator
from geoml.validation.splitting.factory import make_folds, make_test_file_folds
from geoml.validation.splitting.folds import Folds
from geoml.validation.splitting.locations import group_repeated_visits
from geoml.workflows.steps.map_conditions import find_constant_predictors, resolve_limits

_MIN_GROUP_COUNT = 3

_Result = TypeVar("_Result")
_Options = TypeVar("_Options", bound=CompareOptions)


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """A fitted model and its validation.

    Attributes
    ----------
    comparison : Comparison or None
        None if the run asked for no folds.
    coverage : DataFrame or None
        The measured coverage of the model's prediction intervals.
    """

    model: Model
    validation: Validation
    comparison: Comparison | None
    coverage: pd.DataFrame | None = None


def read_targets(
    samples: TableSource, stack: Stack | None, target: TargetNames, options: CompareOptions
) -> TargetSet:
    """Prepare the training data of each target, with the rows of any test file appended."""
    NAMES.parse(target, "target")
    return prepare_targets(samples, stack, target, options, test_samples=options.folds.test_file)


def _order_classes_like(data: TrainingData, training_data: TrainingData) -> TrainingData:
    """Index the predictors' classes as `training_data` does, with the other classes last."""
    predictors = tuple(
        replace(predictor, classes=tuple(dict.fromkeys(trained.classes + predictor.classes)))
        for predictor, trained in zip(data.predictors, training_data.predictors, strict=True)
    )
    columns = {
        predictor.name: data.X[predictor.name].cat.set_categories(predictor.classes)
        for predictor in predictors
        if predictor.classes
    }
    return replace(data, X=data.X.assign(**columns), predictors=predictors)


def build_folds(data: TrainingData, stack: Stack | None, options: CompareOptions) -> Folds:
    """Make the folds of `options.folds` for the area of `stack`, and log their description."""
    data = group_repeated_visits(data, options)
    if options.folds.test_file is not None:
        folds = make_test_file_folds(data)
    else:
        folds = make_folds(data, options.folds, area=stack, seed=options.seed)
    log_info(folds.description)
    return folds


def build_estimators(data: TrainingData, options: CompareOptions) -> dict[str, Any]:
    """Return an unfitted estimator for each model of the run, by label."""
    models = options.models or (options.model,)
    if not isinstance(models, Mapping):
        models = {get_model_name(model): model for model in models}
    params = _distribute_params(models, data, options)
    return {
        label: build_estimator(model, data, options.replace(param=params[label]))
        for label, model in models.items()
    }


def _distribute_params(
    models: Mapping[str, ModelChoice], data: TrainingData, options: CompareOptions
) -> dict[str, dict[str, Any]]:
    """Give ``forest.trees`` to the model labelled forest, and ``trees`` to all that take it."""
    params: dict[str, dict[str, Any]] = {label: {} for label in models}
    for key, value in (options.param or {}).items():
        prefix, _, name = key.rpartition(".")
        labels = list(models)
        if prefix:
            labels = [
                label for label in labels if label.replace("-", "_") == prefix.replace("-", "_")
            ]
        elif len(models) > 1:
            labels = [
                label
                for label in labels
                if key in make_estimator(models[label], data.target.task).get_params()
            ]
        if not labels:
            raise InputError(
                f"{format_option('param', key)} fits none of the models: {', '.join(models)}."
            )
        for label in labels:
            params[label][name] = value
    return params


def compare_estimators(
    data: TrainingData,
    stack: Stack | None,
    options: CompareOptions,
    *,
    measure_importance: bool = False,
    mapped_stack: Stack | None = None,
    folds: Folds | None = None,
) -> Comparison:
    """Cross-validate the run's models, and the baseline, on the same folds. See `train_model`."""
    estimators = build_estimators(data, options)
    limits = resolve_limits(data, options)
    if folds is None:
        folds = build_folds(data, stack, options)
    map_slice = select_map_slice(data, folds, find_constant_predictors(data, mapped_stack, options))
    if map_slice:
        folds = replace(folds, description=f"{folds.description} {map_slice.description}")
    return compare_models(
        data,
        estimators,
        folds,
        thread_count=options.thread_count,
        seed=options.seed,
        measure_importance=measure_importance and bool(data.predictors),
        limits=limits,
        map_slice=map_slice,
        is_final=measure_importance and options.folds.test_file is None,
    )


def train_model(
    data: TrainingData,
    stack: Stack | None,
    options: FitOptions,
    *,
    mapped_stack: Stack | None = None,
    comparison: Comparison | None = None,
) -> TrainingResult:
    """Cross-validate the run's models, and fit the best to all samples.

    Parameters
    ----------
    data : TrainingData
        Rows of a separate test file are scored, and never fitted.
    stack : Stack or None
        The area to be mapped, which the default folds imitate.
    options : FitOptions
    mapped_stack : Stack, optional
        All layers of the map. If one for ``options.columns`` is constant, the scores are those of
        the map at that value.
    comparison : Comparison, optional
        The cross-validation of the run's models on `data`, if it is already done.

    Returns
    -------
    TrainingResult
        Its model has an area of applicability and, for regression, prediction intervals.
    """
    training_data = data
    if options.folds.test_file is not None:
        training_data = subset_training_data(data, np.flatnonzero(~data.is_test))
        data = _order_classes_like(data, training_data)
    if options.folds.is_none and len(options.models) < 2:
        ((label, estimator),) = build_estimators(data, options).items()
        validation = validate_estimator(
            estimator,
            data,
            build_folds(data, stack, options),
            name=label,
            thread_count=options.thread_count,
            seed=options.seed,
            limits=resolve_limits(data, options),
        )
    else:
        comparison = comparison or compare_estimators(
            data, stack, options, measure_importance=True, mapped_stack=mapped_stack
        )
        validation = comparison.validations[comparison.best]
    if training_data is data:
        fitted = validation.fitted_estimator
    else:
        training_data = group_repeated_visits(training_data, options)
        samples = TrainingSubset.from_training_data(training_data)
        y = impute_censored_rows(samples, training_data.censoring_bounds, validation.estimator).y
        imputed = replace(training_data, y=y.astype(training_data.y.dtype))
        fitted = fit_estimator(validation.estimator, imputed, threads=options.thread_count)
    model = validation.to_model(fitted, training_data)
    model = add_applicability(model, validation, get_importance(validation))
    coverage = None
    if data.target.task == "regression":
        model, coverage = _add_interval(model, validation, options.level)
    return TrainingResult(
        model=model, validation=validation, comparison=comparison, coverage=coverage
    )


def _add_interval(
    model: Model, validation: Validation, level: float
) -> tuple[Model, pd.DataFrame | None]:
    """Add a prediction interval if one can be calibrated, and return its measured coverage."""
    interval: FittedFunction
    coverage = None
    function = model.function
    unclipped = function.inner if isinstance(function, ClippedFunction) else function
    if isinstance(unclipped, BootstrapEnsemble):
        interval = BootstrapInterval(unclipped, level)
    elif not validation.folds.splits:
        return model, None
    else:
        try:
            interval = intervals.calibrate_interval(validation, model, level)
        except InputError as error:
            log_warning(f"There are no prediction intervals. {error}")
            return model, None
        coverage = intervals.measure_coverage(validation, level)
    functions = model.auxiliary_functions | {"interval": apply_limits(interval, validation.limits)}
    return replace(model, auxiliary_functions=functions, interval_level=level), coverage


def get_importance(validation: Validation) -> dict[str, float]:
    """Return the out-of-fold importance by predictor, or an empty dict if it was not measured."""
    table = validation.importance
    return {} if table is None else table.set_index("predictor")["importance"].fillna(0).to_dict()


def add_applicability(model: Model, validation: Validation, weights: Mapping[str, float]) -> Model:
    """Return `model` with the dissimilarity index of a validation's samples and folds.

    `weights` scales each predictor's axis, by name.
    """
    data = validation.data
    splits: Any = validation.folds.splits
    if not splits:
        groups = data.groups
        if groups is None or len(np.unique(groups)) < _MIN_GROUP_COUNT:
            groups = np.arange(len(data))
        data, fold_count = replace(data, groups=groups), min(10, len(np.unique(groups)))
        with quiet():
            splits = make_folds(data, f"kfold:{fold_count}", seed=model.seed).splits
    values = TrainingSubset.from_training_data(data).values
    predictors = data.predictors
    if not predictors:  # Ordinary kriging applies near its samples. The weights undo the scaling.
        values = get_model_inputs(model, data)
        predictors = tuple(map(Predictor, "xyz"))
        weights = dict(zip("xyz", values.std(axis=1), strict=True))
    index, threshold = fit_applicability(values, predictors, splits, weights, ~data.is_test)
    similarity = EnvironmentalSimilarity.from_unweighted_predictors(index, values[:, ~data.is_test])
    functions = model.auxiliary_functions | {"dissimilarity": index, "similarity": similarity}
    return replace(model, auxiliary_functions=functions, max_dissimilarity=threshold)


def map_targets(
    function: Callable[[TrainingData, Stack | None, _Options], _Result],
    targets: TargetSet,
    stack: Stack | None,
    options: _Options,
) -> tuple[dict[str, _Result], dict[str, str]]:
    """Call `function` for each target concurrently, dividing the run's threads between the calls.

    With ``options.scheduler``, the calls run on its Dask workers.

    Returns
    -------
    results : dict
        The result of each target for which `function` raised no `InputError`.
    skipped : dict
        The reason for each other target.
    """
    is_distributed = bool(getattr(options, "scheduler", None))
    concurrency = min(options.thread_count, len(targets.data))
    target_options = options.replace(workers=options.thread_count // concurrency)
    if is_distributed:  # Each task has one thread, and a client cannot be pickled.
        target_options = options.replace(workers=1, scheduler=None)

    def call_function(data: TrainingData) -> _Result | InputError:
        try:
            with quiet():
                return function(data, stack, target_options)
        except InputError as error:
            return error

    outcomes: dict[int, _Result | InputError] = {}
    with track_progress("Targets", len(targets.data)) as advance, ExitStack() as exit_stack:
        completed: Iterator[tuple[int, _Result | InputError]]
        if is_distributed:
            from geoml.mapping.execution.cluster import map_on_cluster  # slow to import

            completed = exit_stack.enter_context(
                map_on_cluster(call_function, targets.data.values(), cast(MapOptions, options))
            )
        else:
            exit_stack.enter_context(threadpool_limits(1))
            pool = exit_stack.enter_context(ThreadPool(concurrency))
            completed = enumerate(pool.map(call_function, targets.data.values()))
        for index, outcome in completed:
            outcomes[index] = outcome
            advance()
    results = {}
    skipped = dict(targets.skipped)
    for index, name in enumerate(targets.data):
        if isinstance(outcome := outcomes[index], InputError):
            skipped[name] = str(outcome)
        else:
            results[name] = outcome
    if not results:
        raise InputError(skipped[next(iter(targets.data))])
    for name in targets.data:
        if name not in results:
            log_warning(f"{name} is skipped. {skipped[name]}")
    return results, skipped
