"""Applying a fitted model to layers or to a table: ``geoml predict``.

Mapping imports no table or fitting library, so that the command starts quickly.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from geoml.config.commands import PredictOptions
from geoml.config.keywords import PredictKeywords
from geoml.config.signatures import expose_options
from geoml.core.band import DEFAULT_SCENARIO, RasterKind
from geoml.errors import InputError, format_option
from geoml.fitted.model import Model, load_model, read_table_values
from geoml.layers.loading.matching import match_predictors
from geoml.layers.stack import LayerInputs
from geoml.mapping.ensembles.product import add_ensemble
from geoml.mapping.ensembles.range_change import (
    RANGE_CHANGE_FILENAME,
    build_range_change_table,
    describe_scenarios,
)
from geoml.mapping.execution.engine import RasterWriteResult, write_maps
from geoml.mapping.products.areas import compute_class_areas
from geoml.mapping.products.extrapolation import describe_scenario_range
from geoml.mapping.products.prediction import UNKNOWN_CLASS_COUNT_KEY
from geoml.mapping.products.rounding import add_rounding
from geoml.mapping.products.single_target import (
    OUTPUTS,
    CellPredictions,
    ModelProduct,
    OutputKey,
    select_outputs,
)
from geoml.mapping.scenarios import add_scenario_layers
from geoml.utils.filesystem import PathLike, check_outputs_are_not_inputs, write_csv
from geoml.utils.messages import log_info, log_warning

if TYPE_CHECKING:
    import pandas as pd

_UNCERTAINTY_KINDS = (
    RasterKind.APPLICABILITY,
    RasterKind.OUT_OF_RANGE,
    RasterKind.INTERVAL,
    RasterKind.QUANTILES,
    RasterKind.EXCEEDANCE,
)


@expose_options(PredictOptions)
def predict(
    model: Model | PathLike,
    source: LayerInputs,
    output: PathLike | None = None,
    **options: Unpack[PredictKeywords],
) -> "RasterWriteResult | pd.DataFrame":
    """Apply a model to layers and write a GeoTIFF, or to a table and add a `prediction` column.

    Layers are matched to the model's predictors by name, and checked for kind, units and scale
    before anything is written. Further rasters are named after the output, as in
    ``map_applicability.tif``.

    Parameters
    ----------
    model : Model or path
        A model, or its file.
    source
        Anything that `geoml.stack` takes, or a table as a path or DataFrame.
    output : path, optional
        A ``.tif`` file for layers. For a table, a ``.csv`` or ``.gpkg`` file, or None.

    Returns
    -------
    RasterWriteResult or DataFrame
        The written rasters with their statistics, or the table with the added columns.
    """
    config = PredictOptions.from_mapping(options)
    fitted_model = model if isinstance(model, Model) else load_model(model)
    fitted_model = fitted_model.apply_krige_option(config.krige)
    output_keys = select_outputs(
        fitted_model,
        applicability=config.applicability,
        interval=config.interval,
        presence=config.presence,
        distribution=config,
        scenarios=[DEFAULT_SCENARIO] if config.scenario else [],
        has_ensemble=bool(config.scenarios),
    )
    if output is not None:
        check_outputs_are_not_inputs([output], [model, *config.list_input_files()])
        if Path(output).suffix.lower() in (".tif", ".tiff"):
            return _predict_map(fitted_model, source, Path(output), output_keys, config)
    return _predict_table(fitted_model, source, output, output_keys, config)


def _predict_map(
    model: Model,
    layers: LayerInputs,
    output: Path,
    output_keys: Sequence[OutputKey],
    options: PredictOptions,
) -> RasterWriteResult:
    stack = match_predictors(model.predictors, layers, options)
    stack, scenarios = add_scenario_layers(
        stack,
        model.predictors,
        options.scenario,
        options.trust,
        options.bias_correction,
        options.scenario_period,
    )
    filenames = {key: f"{output.stem}_{key.label}{output.suffix}" for key in output_keys}
    filenames[OutputKey(RasterKind.PREDICTION)] = output.name
    years = options.select_years(stack.years)
    product = ModelProduct(model, filenames, years, options.fill_unknown, scenarios)
    superseded = list_uncertainty_rasters(output.name)
    stack, full_product = add_ensemble(stack, product, options)
    full_product = add_rounding(full_product, {None: model}, stack.grid, options)
    result = write_maps(stack, full_product, output.parent, options, superseded=superseded)
    warn_missing_cells(result, options.fill_unknown)
    if sentence := describe_scenario_range(result.tallies):
        log_info(sentence)
    for sentence in describe_scenarios(result.rasters.values(), result.tallies):
        log_info(sentence)
    if (table := build_range_change_table(result.rasters.values(), result.tallies)) is not None:
        write_csv(table, output.parent / RANGE_CHANGE_FILENAME)
    for area in compute_class_areas(product, result.tallies):
        log_info(f"{area.band_name}, {area.label}: {area.area_km2:,.6g} km².")
    return result


def list_uncertainty_rasters(filename: str) -> list[str]:
    """Return the names of the rasters that users would take to describe the map `filename`."""
    path = Path(filename)
    names = [f"{path.stem}_{kind}{path.suffix}" for kind in _UNCERTAINTY_KINDS]
    if filename == "prediction.tif":
        names += [f"{kind}.tif" for kind in _UNCERTAINTY_KINDS]
    return names


def warn_missing_cells(result: RasterWriteResult, fill_unknown: bool) -> None:
    """Warn about cells with unknown classes, and about a map without any value."""
    if unknown_count := result.tallies.get(UNKNOWN_CLASS_COUNT_KEY):
        treatment = "They are filled."
        if not fill_unknown:
            treatment = f"They are nodata; {format_option('fill_unknown', True)} predicts them."
        log_warning(f"{unknown_count:,} cells hold a class that no sample had. {treatment}")
    if not any(band.count for band in next(iter(result.rasters.values())).statistics):
        log_warning("The map is empty: no cell has a usable value in every layer.")


def _predict_table(
    model: Model,
    source: Any,
    output: PathLike | None,
    output_keys: Sequence[OutputKey],
    options: PredictOptions,
) -> "pd.DataFrame":
    import pandas as pd

    from geoml.io.tables.reader import get_source_name, list_table_files, read_table
    from geoml.io.tables.writer import append_columns, check_table_suffix, write_table
    from geoml.samples.locations import locate_samples

    if isinstance(source, list | tuple) and len(source) == 1:
        source = source[0]
    is_raster = isinstance(source, str | Path) and str(source).lower().endswith((".tif", ".nc"))
    if is_raster or not isinstance(source, str | Path | pd.DataFrame):
        raise InputError(f"Layers give a map, so {format_option('output')} must end in .tif.")
    if options.scenario or options.scenarios:
        option = format_option("scenario" if options.scenario else "scenarios")
        raise InputError(f"{option} replaces layers. For a table, change its columns instead.")
    if output is not None:
        check_table_suffix(output)
        check_outputs_are_not_inputs([output], list_table_files(source))
    table = read_table(source)
    source_name = get_source_name(source)
    values = read_table_values(model, table, source_name, options)
    predictions = CellPredictions(model, values, options.fill_unknown)
    table = append_columns(table, _compute_columns(predictions, output_keys))
    if output is not None:
        is_spatial = Path(output).suffix.lower() == ".gpkg"
        locations = locate_samples(table, options, None, source_name) if is_spatial else None
        write_table(table, output, locations)
    return table


def _compute_columns(
    predictions: CellPredictions, output_keys: Sequence[OutputKey]
) -> Mapping[str, "pd.Series"]:
    """Return as columns what a map would hold as bands."""
    import pandas as pd

    columns = {}
    for key in output_keys:
        output_spec = OUTPUTS[key.kind]
        bands = output_spec.create_bands(predictions.model, *key.parameters)
        for index, values in enumerate(
            output_spec.compute_values(predictions, predictions, *key.parameters)
        ):
            band = bands[index]
            name = band.name if len(bands) > 1 or key.kind == RasterKind.QUANTILES else key.label
            if key.kind == RasterKind.PROBABILITY and index < len(bands) - 1:
                name = f"p:{name}"
            column = pd.Series(values, dtype=np.float64)
            if band.role == "inside":
                column = column.astype("Int64")
            columns[name] = column.map(band.classes) if band.classes else column
    return columns
