"""The rasters of an assessment: the map, its interval, and the files of the run that made it."""

from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

from geoml.config.groups.inputs import LayerOptions, SourceValue
from geoml.core.band import KIND_TAG, LEVEL_TAG, RUN_TAG, SCENARIO_TAG, TARGET_TAG, RasterKind
from geoml.core.geodesy import to_metric_coordinates
from geoml.core.units import get_conversion
from geoml.errors import InputError, format_list, format_option
from geoml.io.vector import read_vector
from geoml.layers.base import ConvertedLayer, Layer
from geoml.layers.loading.stack_builder import is_name_listed, open_stack
from geoml.layers.stack import LayerInputs, Stack
from geoml.mapping.applicability_masks import read_dataset_tag
from geoml.survey.options import AssessOptions
from geoml.utils.messages import log_info, quiet

_MAX_COINCIDENT_DISTANCE = 1.0  # in meters


def open_map(source: LayerInputs, target: str, options: AssessOptions) -> Stack:
    """Open the one layer of a map. Of several, it is the one named `target`.

    Raises
    ------
    InputError
        If the layer is ambiguous.
    """
    layer_options = LayerOptions(
        categorical=options.categorical, numeric=options.numeric, mask=options.mask
    )
    if options.task:
        with quiet():
            names = tuple(open_stack(source, layer_options).layers)
        is_categorical = options.task == "classification"
        layer_options = replace(
            layer_options,
            categorical=names if is_categorical else (),
            numeric=() if is_categorical else names,
        )
    stack = open_stack(source, layer_options)
    if len(stack.layers) == 1:
        return stack
    if matches := [name for name in stack.layers if is_name_listed(name, [target])]:
        return stack.select(matches)
    raise InputError(
        f"The map has {len(stack.layers):,} layers: {format_list(stack.layers)}. "
        "Select one, as in map.tif:1 or map.tif:NAME."
    )


def get_map_layer(stack: Stack) -> Layer:
    """Return the layer of the result of `open_map`."""
    return next(iter(stack.layers.values()))


def open_interval(stack: Stack, source: SourceValue) -> tuple[Stack | None, float | None]:
    """Open the bounds of a numeric map.

    Parameters
    ----------
    stack : Stack
        The map.
    source : layer source or None
        By default, the interval raster that geoml wrote with the map.

    Returns
    -------
    bounds : Stack or None
        Two layers on the map's grid, in the map's units.
    level : float or None
        The nominal coverage, if the file states it.

    Raises
    ------
    InputError
        If the raster does not have two layers.
    """
    if source is None:
        if (source := _find_interval_file(stack)) is None:
            return None, None
        log_info(f"Assessing the interval in {source} too.")
    with quiet():
        bounds = open_stack([source])
    if len(bounds.layers) != 2:
        raise InputError(
            f"{format_option('interval')} must have two bands, the lower and the upper bound, got "
            f"{format_list(bounds.layers)}."
        )
    units = get_map_layer(stack).variable.units
    layers = [_convert_units(layer.to_numeric(), units) for layer in bounds.layers.values()]
    level = read_dataset_tag(Path(bounds.files[0]), LEVEL_TAG) if bounds.files else None
    return Stack(stack.grid, layers), None if level is None else float(level)


def open_strata(stack: Stack, source: SourceValue) -> Layer:
    """Open the layer whose classes are the strata.

    Raises
    ------
    InputError
        If `source` is not one layer of classes.
    """
    like = LayerOptions(like=stack.grid)
    with quiet():
        names = tuple(open_stack([source], like).layers)
        if len(names) != 1:
            raise InputError(
                f"{format_option('strata')} must be one layer, got {format_list(names)}. Select a "
                "band or a field, as in strata.gpkg:FIELD."
            )
        return get_map_layer(open_stack([source], replace(like, categorical=names)))


def count_training_samples(stack: Stack, locations: gpd.GeoSeries) -> int:
    """Count the `locations` that coincide with a sample in the directory of geoml's map."""
    path = _get_prediction_file(stack)
    if path is None or not (samples_path := path.with_name("samples.gpkg")).is_file():
        return 0
    from scipy.spatial import KDTree

    crs = stack.grid.crs
    samples = read_vector(samples_path).geometry.to_crs(crs.wkt)
    training, reference = (
        to_metric_coordinates(shapely.get_coordinates(shapely.centroid(shapes.array)), crs)
        for shapes in (samples, locations)
    )
    distances = KDTree(training[np.isfinite(training).all(axis=1)]).query(reference)[0]
    return int((distances < _MAX_COINCIDENT_DISTANCE).sum())


def _convert_units(layer: Layer, units: str | None) -> Layer:
    conversion = get_conversion(layer.variable.units, units)
    if conversion is None:
        raise InputError(
            f"{format_option('interval')} is in {layer.variable.units}, but the map is in {units}. "
            "Pass the interval of this map."
        )
    factor, offset = conversion
    return ConvertedLayer(layer, lambda values: values * factor + offset)


def _get_prediction_file(stack: Stack) -> Path | None:
    """Return the file of the map, if it is a prediction that geoml wrote."""
    layer = get_map_layer(stack)
    if len(layer.files) != 1 or layer.variable.recipe:
        return None
    path = Path(layer.files[0])
    return path if read_dataset_tag(path, KIND_TAG) == RasterKind.PREDICTION else None


def _find_interval_file(stack: Stack) -> Path | None:
    """Return the interval raster with the run, the target and the scenario of the map."""
    if (path := _get_prediction_file(stack)) is None:
        return None
    tags = {key: read_dataset_tag(path, key) for key in (RUN_TAG, TARGET_TAG, SCENARIO_TAG)}
    tags[KIND_TAG] = RasterKind.INTERVAL
    for candidate in sorted(path.parent.glob(f"*{RasterKind.INTERVAL}*")):
        if all(read_dataset_tag(candidate, key) == value for key, value in tags.items()):
            return candidate
    return None
