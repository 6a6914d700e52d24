"""Public entry points: `fit`, `compare`, `make_map` and `run`."""

import pkgutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

from geoml.config.commands import CompareOptions, FitOptions, MapOptions
from geoml.config.groups.encoding import use_encoding
from geoml.config.keywords import CompareKeywords, FitKeywords, MapKeywords
from geoml.config.run_file import (
    RUN_COMMANDS,
    RunConfig,
    read_run_file,
    warn_version_change,
    write_run_file,
)
from geoml.config.signatures import expose_options
from geoml.errors import InputError, use_front_end
from geoml.fitted.model import Model
from geoml.io.tables.reader import TableSource
from geoml.layers.loading.stack_builder import open_stack
from geoml.layers.stack import LayerInputs, Stack
from geoml.results import MapResult, TargetsResult
from geoml.samples.targets.target_set import TargetNames, TargetSet
from geoml.utils.filesystem import PathLike, check_outputs_are_not_inputs
from geoml.utils.messages import capture_messages
from geoml.utils.ownership import run_command
from geoml.utils.parallel import run_in_background
from geoml.validation.comparison import Comparison
from geoml.workflows.predict import list_uncertainty_rasters
from geoml.workflows.steps.composition import prepare_composition, train_composition
from geoml.workflows.steps.output_directory import list_input_files, open_output_directory
from geoml.workflows.steps.rasters import (
    check_map_inputs,
    select_sampled_layers,
    write_model_rasters,
    write_multi_target_rasters,
)
from geoml.workflows.steps.sample_grid import open_map_stack
from geoml.workflows.steps.training import (
    TrainingResult,
    compare_estimators,
    map_targets,
    read_targets,
    train_model,
)

_DEFAULT_MODELS = ("glm", "gam", "cart", "forest", "gbm", "auto")
_SUPERSEDED_BY_MAP = ("model.geoml", "prediction.tif", *list_uncertainty_rasters("prediction.tif"))


@expose_options(FitOptions)
def fit(
    samples: TableSource,
    layers: LayerInputs | None = None,
    output: PathLike | None = None,
    *,
    target: TargetNames = None,
    **options: Unpack[FitKeywords],
) -> Model:
    """Cross-validate a model, and fit it to all samples.

    Parameters
    ----------
    samples : path or DataFrame
        A table or vector file, or a (Geo)DataFrame, with a row per sample.
    layers : optional
        Anything that `geoml.stack` takes. Without layers, `columns` names the predictors.
    output : path, optional
        The model file to write.
    target : str
        The column to predict.

    Returns
    -------
    Model
        The fitted model, with its out-of-fold scores, intervals and area of applicability.

    Examples
    --------
    >>> model = geoml.fit("plots.csv", "altitude.tif", target="biomass")  # doctest: +SKIP
    """
    config = FitOptions.from_mapping(options)
    stack = None if layers is None else open_stack(layers, config)
    if output:
        check_outputs_are_not_inputs([output], list_input_files(config, samples, stack=stack))
    targets = read_targets(samples, stack, target, config)
    if targets.is_multi_target:
        raise InputError("A model has one target. For many, use geoml map or geoml compare.")
    model = train_model(targets.single_target_data, stack, config).model
    if output:
        model.save(output)
    return model


@expose_options(CompareOptions)
def compare(
    samples: TableSource,
    layers: LayerInputs | None = None,
    output: PathLike | None = None,
    *,
    target: TargetNames = None,
    **options: Unpack[CompareKeywords],
) -> Comparison | TargetsResult:
    """Cross-validate several models on the same folds, and rank them.

    `models` holds names or scikit-learn estimators, or maps labels to either. The default is glm,
    gam, cart, forest, gbm and auto.

    Parameters
    ----------
    samples, layers
        As in `fit`.
    output : path, optional
        A directory for the scores, the predictions and the report.
    target : str or list of str
        The column to predict, several columns, or a pattern such as ``"sp*"``.

    Returns
    -------
    Comparison or TargetsResult
        The latter for several targets.
    """
    config = CompareOptions.from_mapping(options)
    if not config.models and "model" not in options:
        config = config.replace(models=_DEFAULT_MODELS)
    stack = None if layers is None else open_stack(layers, config)
    if output is None:
        return _compare_targets(samples, stack, target, config)
    from geoml.workflows.steps import outputs  # the report's libraries take a second to import

    with (
        capture_messages() as notes,
        open_output_directory(output, samples, stack, config) as directory,
    ):
        result = _compare_targets(samples, stack, target, config)
        if isinstance(result, Comparison):
            outputs.write_comparison_outputs(directory, result, samples, config.seed, notes)
            return result
        result = replace(result, folder=directory.final, notes=tuple(notes))
        outputs.write_multi_target_comparison_outputs(directory, result, samples)
        return result


def _compare_targets(
    samples: TableSource, stack: Stack | None, target: TargetNames, options: CompareOptions
) -> Comparison | TargetsResult:
    targets = read_targets(samples, stack, target, options)
    if not targets.is_multi_target:
        return compare_estimators(targets.single_target_data, stack, options)
    comparisons, skipped = map_targets(compare_estimators, targets, stack, options)
    return TargetsResult(folder=None, comparisons=comparisons, skipped=skipped, seed=options.seed)


@expose_options(MapOptions, command="map")
def make_map(
    samples: TableSource,
    layers: LayerInputs | None,
    output: PathLike,
    *,
    target: TargetNames = None,
    **options: Unpack[MapKeywords],
) -> MapResult | TargetsResult:
    """Cross-validate a model, fit it, and write its rasters, scores, report and QGIS project.

    Parameters
    ----------
    samples, layers
        As in `fit`.
    output : path
        The output directory.
    target : str or list of str
        The column to predict, several columns, or a pattern such as ``"sp*"``.

    Returns
    -------
    MapResult or TargetsResult
        The latter for several targets.

    Examples
    --------
    >>> geoml.make_map("plots.csv", "altitude.tif", "result", target="biomass")  # doctest: +SKIP
    """
    config = RunConfig(
        samples=samples,
        layers=layers,
        output=Path(output),
        target=target,
        options=MapOptions.from_mapping(options),
    )
    return _run_pipeline(config)


def run(path: PathLike) -> MapResult | TargetsResult:
    """Make the map that a run file describes.

    Parameters
    ----------
    path : path
        A TOML file, such as the ``run.toml`` of an earlier map. Its paths are relative to it.

    Returns
    -------
    MapResult or TargetsResult
        As from `make_map` or `geoml.rings.growth`.
    """
    config = read_run_file(path)
    command = RUN_COMMANDS[config.command]
    with (
        use_front_end("toml"),
        use_encoding(config.options.encoding),
        run_command(command.manifest_name),
    ):
        result: MapResult | TargetsResult = pkgutil.resolve_name(command.pipeline_path)(config)
        return result


def _run_pipeline(config: RunConfig) -> MapResult | TargetsResult:
    """Run the whole pipeline: stack, training data, validation, model, rasters and report."""
    from geoml.workflows.steps.totals import build_run_design, write_totals

    config = replace(config, layers=[]) if config.layers is None else config
    samples = config.samples
    options: MapOptions = config.options
    with capture_messages() as notes:
        warn_version_change(config)
        stack, options = open_map_stack(samples, config.layers, options)
        sampled_stack = select_sampled_layers(stack, options)
        targets = read_targets(samples, sampled_stack, config.target, options)
        if options.composition:
            targets = prepare_composition(targets, options)
        member_layers = check_map_inputs(targets, stack, options)
        designs = {name: build_run_design(d, stack, options) for name, d in targets.data.items()}
        with open_output_directory(
            config.output, samples, stack, options, config.file, superseded=_SUPERSEDED_BY_MAP
        ) as output:
            write_run_file(config, output.staging)
            with run_in_background(_import_plotting, options.thread_count):
                results, skipped = _train_targets(targets, sampled_stack, stack, options)
            from geoml.workflows.steps import outputs

            if targets.is_multi_target:
                rasters = write_multi_target_rasters(
                    results, targets.class_column, stack, output.staging, options, member_layers
                )
                totals = write_totals(list(results.values()), rasters[0], designs, options.level)
                return outputs.write_multi_target_map_outputs(
                    output, results, skipped, *rasters, samples, options, notes, totals=totals
                )
            (result,) = results.values()
            prepare_report = partial(outputs.prepare_report, result)
            with run_in_background(prepare_report, options.thread_count) as get_sections:
                rasters = write_model_rasters(result, stack, output.staging, options, member_layers)
                totals = write_totals([result], rasters[0], designs, options.level)
                sections = get_sections()
            return outputs.write_map_outputs(
                output,
                result,
                *rasters,
                samples,
                options,
                notes,
                totals=totals,
                training_sections=sections,
            )


def _import_plotting() -> None:
    """Import Matplotlib. Training does not use it, so this is safe in a concurrent thread."""
    import matplotlib.backends.backend_svg
    import matplotlib.figure  # noqa: F401


def _train_targets(
    targets: TargetSet, sampled_stack: Stack | None, mapped_stack: Stack, options: MapOptions
) -> tuple[dict[str, TrainingResult], dict[str, str]]:
    """Return the model of each target, and the reason for each target that was skipped."""
    train = partial(train_model, mapped_stack=mapped_stack)
    if not targets.is_multi_target:
        data = targets.single_target_data
        return {data.target.name: train(data, sampled_stack, options)}, {}
    if options.composition:
        return train_composition(targets, sampled_stack, options, mapped_stack=mapped_stack)
    return map_targets(train, targets, sampled_stack, options)
