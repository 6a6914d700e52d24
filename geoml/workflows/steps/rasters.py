"""The rasters of trained models, written in one pass over the stack."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from geoml.config.commands import MapOptions
from geoml.config.groups.inputs import MatchOptions
from geoml.core.band import RasterKind
from geoml.core.variables import Predictor
from geoml.errors import InputError, format_list, format_option
from geoml.fitted.model import Model
from geoml.fitted.uncertainty.distribution import find_distribution
from geoml.io.vector import read_vector
from geoml.layers.loading.matching import match_predictors
from geoml.layers.stack import Stack
from geoml.mapping.ensembles.product import add_ensemble
from geoml.mapping.ensembles.stacking import MemberLayers, build_member_layers, stack_members
from geoml.mapping.execution.engine import RasterWriteResult, write_maps
from geoml.mapping.products.areas import ClassArea, compute_class_areas
from geoml.mapping.products.distribution import check_distribution_request
from geoml.mapping.products.multi_target import (
    MultiTargetProduct,
    create_class_index_maps,
    list_target_products,
    merge_predictors,
)
from geoml.mapping.products.rounding import add_rounding
from geoml.mapping.products.single_target import (
    SIMILARITY_KINDS,
    ModelProduct,
    OutputKey,
    select_outputs,
)
from geoml.mapping.products.texture import add_texture
from geoml.mapping.scenarios import Scenarios, add_scenario_layers
from geoml.mapping.zonal_totals import check_total_units
from geoml.models.base.protocol import get_capabilities
from geoml.samples.targets.target_set import TargetSet
from geoml.utils.filesystem import make_file_stems
from geoml.workflows.predict import warn_missing_cells
from geoml.workflows.steps.training import TrainingResult, add_applicability, get_importance

_SHARED_KINDS = (RasterKind.APPLICABILITY, RasterKind.OUT_OF_RANGE, *SIMILARITY_KINDS)
"""The kinds of raster that a multi-target run writes once for all targets."""


def select_sampled_layers(stack: Stack, options: MapOptions) -> Stack | None:
    """Select the layers from which the samples take their values.

    Parameters
    ----------
    stack : Stack
        All layers of the map.
    options : MapOptions
        A layer in ``options.columns`` is only mapped: the samples have their own column for it.

    Returns
    -------
    Stack or None
        The other layers, or None if there are none.

    Raises
    ------
    InputError
        If a name in ``options.columns`` has no layer.
    """
    columns = {name.casefold() for name in options.columns}
    if missing_names := columns - {name.casefold() for name in stack.variables}:
        raise InputError(
            f"The map has no layer for {format_list(sorted(missing_names))} in "
            f"{format_option('columns')}. Add a layer of that name, or a constant layer such as "
            f"{min(missing_names)}=50."
        )
    names = [name for name in stack.variables if name.casefold() not in columns]
    return stack.select(names) if names else None


def check_map_inputs(targets: TargetSet, stack: Stack, options: MapOptions) -> MemberLayers:
    """Validate the folds, scenario, years and zones of a map before any model is fitted.

    Returns
    -------
    MemberLayers
        The opened layers of ``options.scenarios``, for the functions that write the rasters.
    """
    if targets.is_multi_target and options.folds.is_none:
        raise InputError(
            f"A run with several targets needs folds. Omit {format_option('folds', 'none')}."
        )
    check_distribution_request(
        options,
        has_numeric_target=any(data.target.task == "regression" for data in targets.data.values()),
        has_folds=not options.folds.is_none,
    )
    predictors = next(iter(targets.data.values())).predictors
    matched_stack, _ = _match_stack(predictors, stack, options)
    years = options.select_years(matched_stack.years)
    member_layers = build_member_layers(matched_stack, predictors, options, stack.variables)
    names = [predictor.name for predictor in predictors]
    stack_members(matched_stack, member_layers, names, years, options.scenario_period)
    if options.zones is not None:
        read_vector(options.zones)
        target = next(iter(targets.data.values())).target
        remedy = (
            f"Correct {format_option('units')}, or omit {format_option('zones')} and run "
            f"geoml zonal with {format_option('per')}."
        )
        check_total_units(target.name, target.units, remedy)
    return member_layers


def write_model_rasters(
    training_result: TrainingResult,
    stack: Stack,
    directory: Path,
    options: MapOptions,
    member_layers: MemberLayers | None = None,
) -> tuple[RasterWriteResult, list[ClassArea]]:
    """Write every raster that one model supports, and return them with their class areas."""
    model = training_result.model
    stack, scenarios = _match_stack(model.predictors, stack, options)
    product = ModelProduct(
        model=model,
        filenames={
            key: f"{key.label}.tif"
            for key in select_outputs(
                model,
                distribution=options,
                scenarios=scenarios,
                has_ensemble=bool(options.scenarios),
            )
        },
        years=options.select_years(stack.years),
        fill_unknown=options.fill_unknown,
        scenarios=scenarios,
    )
    return _write_product(stack, product, directory, options, member_layers)


def write_multi_target_rasters(
    training_results: Mapping[str, TrainingResult],
    class_column: str | None,
    stack: Stack,
    directory: Path,
    options: MapOptions,
    member_layers: MemberLayers | None = None,
) -> tuple[RasterWriteResult, list[ClassArea]]:
    """Write the rasters of each target, their summary, and one area of applicability.

    The area of applicability weights each predictor by its mean importance over the targets.
    """
    results = list(training_results.values())
    predictors = merge_predictors([result.model for result in results])
    stack, scenarios = _match_stack(predictors, stack, options)
    years = options.select_years(stack.years)

    def create_product(
        model: Model, filenames: dict[OutputKey, str], target: str | None
    ) -> ModelProduct:
        return ModelProduct(
            model=model,
            filenames=filenames,
            years=years,
            fill_unknown=options.fill_unknown,
            scenarios=scenarios,
            class_index_maps=create_class_index_maps(model, predictors),
            target=target,
        )

    members = []
    for target, stem in make_file_stems(training_results).items():
        model = training_results[target].model
        distribution = (
            options if find_distribution(model.auxiliary_functions.get("interval")) else None
        )
        keys = select_outputs(model, distribution=distribution, scenarios=scenarios)
        filenames = {k: f"maps/{stem}.{k.label}.tif" for k in keys if k.kind not in _SHARED_KINDS}
        filenames[OutputKey(RasterKind.PREDICTION)] = f"maps/{stem}.tif"
        members.append(create_product(model, filenames, target))

    largest = max(results, key=lambda result: result.model.sample_count)
    weights = pd.DataFrame([get_importance(result.validation) for result in results]).mean()
    shared_model = add_applicability(largest.model, largest.validation, weights.to_dict())
    keys = select_outputs(shared_model, scenarios=scenarios, has_ensemble=bool(options.scenarios))
    shared_keys = [key for key in keys if key.kind in _SHARED_KINDS]
    product = MultiTargetProduct(
        members=tuple(members),
        shared=create_product(shared_model, {key: f"{key.label}.tif" for key in shared_keys}, None),
        class_column=class_column,
        has_relative_output=any(map(_has_relative_output, results)),
    )
    if options.composition:
        product = add_texture(product)
    return _write_product(stack, product, directory, options, member_layers)


def _has_relative_output(result: TrainingResult) -> bool:
    """Return whether the model predicts relative suitability instead of probability."""
    validation = result.validation
    return (
        validation.data.has_background or get_capabilities(validation.estimator).has_relative_output
    )


def _match_stack(
    predictors: Sequence[Predictor], stack: Stack, options: MapOptions
) -> tuple[Stack, Scenarios]:
    """Match `stack` to `predictors`, and add the layers of ``options.scenario``."""
    # The layers that the samples were extracted from need no check against those samples.
    columns = {name.casefold() for name in options.columns}
    sampled_names = [p.name for p in predictors if p.name.casefold() not in columns]
    stack = match_predictors(
        predictors, stack, MatchOptions(trust=(*sampled_names, *options.trust))
    )
    return add_scenario_layers(
        stack,
        predictors,
        options.scenario,
        options.trust,
        options.bias_correction,
        options.scenario_period,
    )


def _write_product(
    stack: Stack,
    product: ModelProduct | MultiTargetProduct,
    directory: Path,
    options: MapOptions,
    member_layers: MemberLayers | None,
) -> tuple[RasterWriteResult, list[ClassArea]]:
    """Write the rasters of `product`, warn of missing cells, and collect the class areas."""
    stack, full_product = add_ensemble(stack, product, options, member_layers)
    models = {member.target: member.model for member in list_target_products(product)}
    full_product = add_rounding(full_product, models, stack.grid, options)
    write_result = write_maps(stack, full_product, directory, options)
    warn_missing_cells(write_result, options.fill_unknown)
    return write_result, compute_class_areas(product, write_result.tallies)
