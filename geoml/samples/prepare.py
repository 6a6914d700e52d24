"""Build `TrainingData` from a sample table and a stack."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.config import limits
from geoml.config.groups.inputs import TrainingOptions
from geoml.config.groups.modeling import ModelOptions
from geoml.core.variables import QUANTILE_LEVELS, Predictor, Target, Task, Variable
from geoml.errors import InputError, format_list, format_option, format_suggestion
from geoml.io.tables.reader import (
    TableSource,
    find_column,
    get_source_name,
    match_columns,
    read_table,
)
from geoml.layers.loading.stack_builder import is_name_listed
from geoml.layers.stack import Stack
from geoml.samples import censoring, columns
from geoml.samples.drop_reasons import DropReason
from geoml.samples.filters import (
    ReasonMasks,
    apply_exclusion_rules,
    format_reason_counts,
    select_first_reasons,
)
from geoml.samples.integer_kinds import resolve_integer_kinds
from geoml.samples.locations import find_coordinate_columns, locate_samples
from geoml.samples.predictor_table import PredictorTable, build_predictor_table, expand_stack_extent
from geoml.samples.training_data import TrainingData
from geoml.utils.messages import log_info, log_warning

MIN_SAMPLE_COUNT = 3


def prepare_training_data(
    samples: TableSource,
    stack: Stack | None,
    target: str,
    options: TrainingOptions,
    *,
    log_task: bool = True,
) -> TrainingData:
    """Read the samples, extract the layer values at them, and retain the complete rows.

    For classification and presence, a polygon is a training area whose cells become the rows of
    one group. For regression, it is one row of area-weighted means.

    Parameters
    ----------
    samples : path-like or pandas.DataFrame
        The sample table.
    stack : Stack or None
        The layers. If None, the predictors are ``options.columns`` only.
    target : str
        The column to predict.
    options : TrainingOptions
        How the samples are located, filtered, weighted and grouped.
    log_task : bool, default True
        Whether to log the task and the sample count.

    Returns
    -------
    TrainingData
        The complete rows, and the reason for each dropped one.

    Raises
    ------
    InputError
        If the table is invalid, fewer than `MIN_SAMPLE_COUNT` rows remain, or the target is
        constant.
    """
    results = prepare_multi_target_data(samples, stack, [target], options, log_task=log_task)
    (result,) = results.values()
    if isinstance(result, InputError):
        raise result
    return result


def prepare_multi_target_data(
    samples: TableSource,
    stack: Stack | None,
    targets: Sequence[str],
    options: TrainingOptions,
    *,
    log_task: bool = True,
) -> dict[str, TrainingData | InputError]:
    """Apply `prepare_training_data` to several targets, reading the layers only once.

    An error that concerns only one target is returned as its result, and is not raised.
    """
    table = read_table(samples)
    source = get_source_name(samples)
    _check_predictor_names(table, stack, options, source)
    target_columns = [column for name in targets for column in match_columns(table, name)]
    check_layers_are_not_predictions(stack, target_columns)
    stack = stack and expand_stack_extent(stack, options)
    geometries = _locate_if_spatial(table, stack, targets, options, source)
    has_polygons = (
        stack is not None
        and geometries is not None
        and bool((geometries.geom_type.dropna() != "Point").any())
    )
    results: dict[str, TrainingData | InputError] = {}
    parsed_targets: dict[str, tuple[Target, pd.Series, ReasonMasks]] = {}
    for name in targets:
        try:
            column = _find_target_column(table, name, options, source)
            task = columns.infer_task(table, column, options, source)
            target_values = _parse_target_values(table, column, task, source)
            exclusions = apply_exclusion_rules(table, options.exclude, column, source)
        except InputError as error:
            results[name] = error
            continue
        parsed_targets[name] = Target(column, task, options.units), target_values, exclusions
    if not parsed_targets:
        return results
    responses = [(target.task, values) for target, values, _ in parsed_targets.values()]
    stack, class_columns = resolve_integer_kinds(
        table, stack, geometries, responses, options, source
    )
    predictor_tables: dict[bool, PredictorTable] = {}  # by the value of `split_polygons`
    for name, (target, target_values, exclusions) in parsed_targets.items():
        split_polygons = has_polygons and target.task != "regression"
        if split_polygons not in predictor_tables:
            predictor_tables[split_polygons] = build_predictor_table(
                table,
                stack,
                geometries,
                options,
                source,
                split_polygons=split_polygons,
                class_columns=class_columns,
            )
        try:
            data = _build_training_data(
                table, predictor_tables[split_polygons], target, target_values, exclusions, source
            )
        except InputError as error:
            results[name] = error
            continue
        _log_sample_counts(data, len(table), log_task=log_task and len(targets) == 1)
        results[name] = data
    tasks = Counter(data.target.task for data in results.values() if isinstance(data, TrainingData))
    if len(targets) > 1 and tasks:
        items = (f"{task} for {count:,} of the targets" for task, count in tasks.items())
        log_info(f"Tasks: {format_list(items)}.")
    return {name: results[name] for name in targets}


def check_layers_are_not_predictions(stack: Stack | None, targets: Iterable[str]) -> None:
    """Raise if geoml fitted one of the layers to one of `targets`, which would leak it."""
    names = {name.casefold() for name in targets}
    for name, layer in stack.layers.items() if stack else ():
        if layer.predicted_target and layer.predicted_target.casefold() in names:
            raise InputError(
                f'The layer "{name}" is a map that geoml made of the target '
                f'"{layer.predicted_target}", so it contains the values of the samples and would '
                "inflate every score. Remove it from the layers."
            )


def _check_predictor_names(
    table: pd.DataFrame, stack: Stack | None, options: TrainingOptions, source: str
) -> None:
    """Check that there are rows and predictors, and that predictor names exist and are unique."""
    layer_names = list(stack.variables) if stack else []
    if not len(table):
        raise InputError(f"{source} has no rows. The table must have a row per sample.")
    is_optional = isinstance(options, ModelOptions) and not options.requires_predictors
    if not layer_names and not options.columns and not is_optional:
        raise InputError(
            f"There are no predictors. Pass layers, or name columns of {source} with "
            f"{format_option('columns')}: {format_list(table.columns)}."
        )
    for option, names in (("categorical", options.categorical), ("numeric", options.numeric)):
        for name in names:
            if not is_name_listed(name, layer_names) and not match_columns(table, name):
                raise InputError(
                    f'{format_option(option)} names "{name}", which is neither a layer nor a '
                    f"column of {source}. {format_suggestion(name, [*layer_names, *table.columns])}"
                )
    column_names = [find_column(table, name, source) for name in options.columns]
    for name, count in Counter(layer_names + column_names).items():
        if count > 1:
            raise InputError(
                f'"{name}" is a predictor twice. Remove it from {format_option("columns")}, or '
                "rename the layer."
            )


def _locate_if_spatial(
    table: pd.DataFrame,
    stack: Stack | None,
    targets: Sequence[str],
    options: TrainingOptions,
    source: str,
) -> gpd.GeoSeries | None:
    """Locate the samples, unless an apparent coordinate column, such as y, is a target."""
    if stack is None and not (options.x or options.crs or isinstance(table, gpd.GeoDataFrame)):
        xy_columns = find_coordinate_columns(table, options, source) or ()
        if any(column in match_columns(table, name) for name in targets for column in xy_columns):
            return None
    return locate_samples(table, options, stack, source)


def _find_target_column(
    table: pd.DataFrame, name: str, options: TrainingOptions, source: str
) -> str:
    """Find the target column, and check that it is neither a predictor nor empty."""
    column = find_column(table, name, source)
    if any(find_column(table, predictor, source) == column for predictor in options.columns):
        raise InputError(
            f'"{column}" is the target, so it cannot be a predictor. '
            f"Remove it from {format_option('columns')}."
        )
    if table[column].isna().all():
        raise InputError(
            f'{source}: column "{column}" is empty. Choose another {format_option("target")}.'
        )
    return column


def _parse_target_values(table: pd.DataFrame, column: str, task: Task, source: str) -> pd.Series:
    """Parse the target column as class names, presences or numbers, with NaN for missing."""
    if task == "classification":
        return columns.parse_class_column(table, column, source)
    if task == "presence":
        return pd.Series(columns.parse_presence_column(table, column, source))
    table = censoring.remove_censoring_signs(table, column)
    return pd.Series(columns.parse_numeric_column(table, column, source))


def _build_training_data(
    table: pd.DataFrame,
    candidates: PredictorTable,
    target: Target,
    target_values: pd.Series,
    exclusions: ReasonMasks,
    source: str,
) -> TrainingData:
    """Join one target to the candidate rows, and drop the excluded and incomplete ones."""
    index = candidates.values.index
    y = target_values.iloc[index]
    reasons = select_first_reasons(
        [
            *((reason, mask[index]) for reason, mask in exclusions),
            (DropReason.from_missing_value(target.name), y.isna().to_numpy()),
            *candidates.reason_masks,
        ],
        index,
    )
    keep_mask = reasons.isna().to_numpy()
    # A polygon is dropped only if all its cells are, and takes the reason of its first cell.
    drop_reasons = reasons[~index.isin(index[keep_mask])]
    drop_reasons = drop_reasons[~drop_reasons.index.duplicated()]
    if keep_mask.sum() < MIN_SAMPLE_COUNT:
        details = f" ({format_reason_counts(drop_reasons)})" if len(drop_reasons) else ""
        raise InputError(
            f"{source}: {keep_mask.sum() or 'none'} of the {len(table):,} samples can be used"
            f"{details}. A model requires at least {MIN_SAMPLE_COUNT}: add samples, or remove the "
            "predictors that have missing values."
        )
    y = y[keep_mask]
    weights = None if candidates.weights is None else candidates.weights[keep_mask]
    if target.task == "regression":
        cells = table[target.name].iloc[index[keep_mask]]
        y = pd.Series(censoring.replace_limits_by_means(y.to_numpy(), cells, weights, source))
    _check_distinct_values(y, target, source)
    if target.task == "classification":
        target = replace(target, classes=columns.sort_class_names(y))
        y = pd.Series(pd.Categorical(y, target.classes).codes)
    X, predictors = _describe_predictors(candidates.values[keep_mask], candidates.variables, source)
    groups = pd.factorize(candidates.groups[keep_mask])[0]
    return TrainingData(
        X=X,
        y=y.to_numpy(np.float64 if target.task == "regression" else np.int64),
        target=target,
        predictors=predictors,
        table=table.iloc[index[keep_mask]],
        xy=None if candidates.xy is None else candidates.xy[keep_mask],
        crs=candidates.crs,
        years=None if candidates.years is None else candidates.years[keep_mask].astype(np.int64),
        weights=weights,
        groups=groups if groups.max() + 1 < len(groups) else None,
        drop_reasons=drop_reasons,
        source=source,
    )


def _describe_predictors(
    X: pd.DataFrame, variables: Sequence[Variable], source: str
) -> tuple[pd.DataFrame, tuple[Predictor, ...]]:
    """Compute the classes or quantiles of each predictor from the rows of `X` only."""
    X = X.reset_index(drop=True)
    predictors = []
    for variable in variables:
        name = variable.name
        statistics: dict[str, Any]
        if variable.kind == "class":
            labels = X[name].astype("str")
            classes = columns.sort_class_names(labels)
            if len(classes) > limits.MAX_CLASS_COUNT:
                raise InputError(
                    f'{source}: "{name}" has more than {limits.MAX_CLASS_COUNT:,} classes. '
                    "Merge them, or remove the predictor."
                )
            X[name] = pd.Categorical(labels, classes)
            statistics = {"classes": classes}
        else:
            statistics = {"quantiles": tuple(np.quantile(X[name], QUANTILE_LEVELS).tolist())}
        predictors.append(Predictor(**vars(variable) | statistics))
    return X, tuple(predictors)


def subset_training_data(
    data: TrainingData, rows: NDArray, reason: DropReason | None = None
) -> TrainingData:
    """Select rows, and recompute the classes and quantiles of the predictors from them.

    Parameters
    ----------
    data : TrainingData
        The data to select from.
    rows : ndarray of int
        Positional row indices.
    reason : DropReason, optional
        If set, the samples that are not selected are recorded as dropped for this reason.

    Returns
    -------
    TrainingData
        The selected rows.
    """
    subset = data.take(rows)
    X, predictors = _describe_predictors(subset.X, subset.predictors, data.source)
    drop_reasons = data.drop_reasons
    if reason is not None:
        removed = data.table.index.difference(subset.table.index)
        new_reasons = pd.Series([reason] * len(removed), removed, dtype=object)
        drop_reasons = pd.concat([drop_reasons, new_reasons]).sort_index()
    return replace(subset, X=X, predictors=predictors, drop_reasons=drop_reasons)


def _check_distinct_values(y: pd.Series, target: Target, source: str) -> None:
    """Raise if the target is constant, or has too many classes for the sample count."""
    distinct_count = y.nunique()
    if distinct_count == 1:
        value = y.iloc[0] if target.task == "classification" else f"{y.iloc[0]:g}"
        remedy = f"Choose another {format_option('target')}, or add samples."
        if target.task == "presence":
            remedy = (
                "A presence model requires presences (1) and absences (0). For presence-only "
                f"records, pass {format_option('background', 'uniform')}."
            )
        raise InputError(f'{source}: "{target.name}" is {value} in every usable sample. {remedy}')
    max_count = min(columns.MAX_TARGET_CLASS_COUNT, max(10, 0.8 * len(y)))
    if target.task == "classification" and distinct_count > max_count:
        raise InputError(
            f'{source}: "{target.name}" has {distinct_count:,} classes in {len(y):,} samples, and '
            f"the maximum is {max_count:.0f}. Merge classes, or pass "
            f"{format_option('task', 'regression')} if it is numeric."
        )


def _log_sample_counts(data: TrainingData, input_count: int, *, log_task: bool) -> None:
    """Warn about dropped samples, and with `log_task` log the task and the sample count."""
    target = data.target
    dropped_count = len(data.drop_reasons)
    used_count = input_count - dropped_count
    if dropped_count:
        log_warning(
            f"{data.source}: {dropped_count:,} of {input_count:,} samples are left out: "
            f"{format_reason_counts(data.drop_reasons)}."
        )
    if not log_task:
        return
    summary = {
        "regression": f"{data.y.min():.4g} to {data.y.max():.4g}",
        "classification": f"{len(target.classes)} classes",
        "presence": f"{int(data.y.sum()):,} present",
    }[target.task]
    cell_clause = f", which give {len(data):,} cells" if len(data) != used_count else ""
    log_info(
        f'Task: {target.task} of "{target.name}" ({summary}) from {used_count:,} '
        f"samples{cell_clause}."
    )
