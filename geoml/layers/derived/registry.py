"""The functions of the layer source syntax. A new function is one row of `LAYER_FUNCTIONS`."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from geoml.config.source_syntax import (
    BIOCLIM_FUNCTIONS,
    OPERATOR_PRECEDENCE,
    FileSource,
    FunctionCall,
    LayerSource,
    parse_function_name,
    parse_period,
    parse_source,
)
from geoml.core.seasons import FULL_YEAR, parse_season
from geoml.errors import InputError, format_suggestion
from geoml.layers.base import ConvertedLayer, Layer, LayerBase, Resampling
from geoml.layers.derived.arguments import (
    Resolver,
    open_numeric_layer,
    parse_period_argument,
    parse_radius,
)
from geoml.layers.derived.arithmetic import OPERATIONS, build_arithmetic
from geoml.layers.derived.climate import functions as climate
from geoml.layers.derived.expressions import format_expression
from geoml.layers.derived.hydrology import CatchmentLayer, WetnessIndexLayer
from geoml.layers.derived.seasonal import (
    SEASONAL_STATISTICS,
    AnomalyLayer,
    ClimateNormalLayer,
    LaggedLayer,
    SeasonalLayer,
)
from geoml.layers.derived.solar import LatitudeLayer, SolarRadiationLayer
from geoml.layers.derived.terrain import TERRAIN_MEASURES, AspectLayer, FocalLayer, TerrainLayer

if TYPE_CHECKING:
    from geoml.layers.backends.vector import VectorLayer


@dataclass(frozen=True, kw_only=True)
class LayerFunctionSpec:
    """The declaration of a layer function.

    Attributes
    ----------
    build : callable
        Takes a `Resolver` and the parsed arguments, and returns the layer or cube.
    example : str
        Example arguments, for error messages.
    min_argument_count, max_argument_count : int
    resampling : Resampling or None
        How a numeric result is resampled and aggregated, also after it is saved and reopened.
        With None, the result is circular if the first argument is.
    is_anomaly : bool
        Whether the result is a difference from a baseline, so that its mean may drift from zero.
    has_source_in_name : bool
        Whether the layer's default name is ``function_source`` instead of ``function``.
    has_own_name : bool
        Whether `build` chooses the default name.
    """

    build: Callable[..., LayerBase]
    example: str
    min_argument_count: int = 1
    max_argument_count: int = 1
    resampling: Resampling | None = "bilinear"
    is_anomaly: bool = False
    has_source_in_name: bool = True
    has_own_name: bool = False


def build_derived_layer(call: FunctionCall, resolver: Resolver) -> LayerBase:
    """Build the layer or cube of a call, with its default name, recipe and resampling method."""
    name = _ALIASES.get(call.function, call.function)
    if name not in LAYER_FUNCTIONS:
        names = [known for known in LAYER_FUNCTIONS if known not in OPERATOR_PRECEDENCE]
        raise InputError(f'{call}: there is no function "{name}". {format_suggestion(name, names)}')
    spec = LAYER_FUNCTIONS[name]
    if (
        not spec.min_argument_count <= len(call.arguments) <= spec.max_argument_count
        or FileSource("") in call.arguments
    ):
        raise InputError(f'{call} has the wrong arguments. Write it like "{name}({spec.example})".')
    layer = spec.build(resolver, *call.arguments)
    if spec.resampling:
        layer = layer.with_resampling(spec.resampling)
    layer_name = f"{name}_{layer.variable.name}" if spec.has_source_in_name else name
    if spec.has_own_name:
        layer_name = layer.variable.name
    return layer.with_variable(name=layer_name, recipe=format_expression(call))


def find_layer_function(recipe: str | None) -> LayerFunctionSpec | None:
    """Return the declaration of a stored recipe's outermost function, or None if it has none."""
    name = parse_function_name(recipe) if recipe else None
    return LAYER_FUNCTIONS.get(_ALIASES.get(name, name)) if name else None


def is_circular_recipe(recipe: str | None, recipes_by_name: Mapping[str, str | None]) -> bool:
    """Return whether a stored recipe gives directions. It may refer to other layers by name."""
    remaining_recipes = dict(recipes_by_name)
    while recipe and (spec := find_layer_function(recipe)):
        if spec.resampling:
            return spec.resampling == "circular"
        call = parse_source(recipe)
        if not isinstance(call, FunctionCall) or not call.arguments:
            break
        argument = str(call.arguments[0])
        recipe = remaining_recipes.pop(argument, argument)
    return False


def _build_terrain(
    measure: str, resolver: Resolver, source: LayerSource, radius: LayerSource | None = None
) -> Layer:
    """Build a terrain measure. Only the topographic position index accepts a radius."""
    elevation = open_numeric_layer(resolver, source)
    if radius:
        return FocalLayer(elevation, parse_radius(radius), is_relative=True)
    return TerrainLayer(elevation, measure)


def _build_aspect(resolver: Resolver, source: LayerSource) -> Layer:
    """Build the aspect of an elevation raster."""
    return AspectLayer(open_numeric_layer(resolver, source))


def _build_catchment(resolver: Resolver, source: LayerSource) -> Layer:
    """Build the catchment area of an elevation raster. Its flow is routed once for all layers."""
    return resolver.get_or_create(
        ("catchment", source), lambda: CatchmentLayer(open_numeric_layer(resolver, source))
    )


def _build_wetness_index(resolver: Resolver, source: LayerSource) -> Layer:
    """Build the topographic wetness index of an elevation raster."""
    slope = TerrainLayer(open_numeric_layer(resolver, source), "slope")
    return WetnessIndexLayer(_build_catchment(resolver, source), slope)


def _build_solar(
    resolver: Resolver, source: LayerSource, season: LayerSource | None = None
) -> Layer:
    """Build the potential solar radiation in a season, by default the year."""
    elevation = open_numeric_layer(resolver, source)
    return SolarRadiationLayer(elevation, parse_season(str(season)) if season else FULL_YEAR)


def _build_latitude(resolver: Resolver, source: LayerSource) -> Layer:
    """Build the latitude of the cells of a raster or a series."""
    return LatitudeLayer(resolver.open_item(source))


def _build_focal(
    statistic: str, resolver: Resolver, source: LayerSource, radius: LayerSource
) -> Layer:
    """Build a statistic of a raster within a radius."""
    layer = open_numeric_layer(resolver, source)
    return FocalLayer(layer, parse_radius(radius), statistic).with_resampling(layer.resampling)


def _build_nearest(resolver: Resolver, source: LayerSource) -> Layer:
    """Build the attribute of the nearest feature."""
    return resolver.open_attribute(source, use_nearest=True)


def _build_distance_or_density(
    resolver: Resolver, source: LayerSource, radius: LayerSource | None = None
) -> "VectorLayer":
    """Build the distance to features or, with a radius, their density."""
    from geoml.layers.backends.vector import DensityLayer, DistanceLayer

    frame, remaining_parts, files = resolver.open_features(source)
    assert isinstance(source, FileSource)
    if remaining_parts:
        raise InputError(
            f'{source}: there is no layer "{remaining_parts[0]}". To filter features by a field, '
            f'write "{source.name}[{remaining_parts[0]}=VALUE]".'
        )
    source_name = files[0] if files else source.path
    layer: VectorLayer
    if radius:
        layer = DensityLayer(frame, source_name, parse_radius(radius))
    else:
        layer = DistanceLayer(frame, source_name)
    layer.files = files
    return layer.with_variable(name=source.parts[0] if source.parts else source.stem)


def _build_cover(resolver: Resolver, source: LayerSource, radius: LayerSource) -> Layer:
    """Build the fraction of a circle that polygons or selected raster classes cover."""
    if (
        isinstance(source, FileSource)
        and source.get_setting("class")
        and not resolver.is_vector(source)
    ):
        return _build_class_cover(resolver, source, radius)
    from geoml.layers.backends.vector import POLYGON_DIMENSION

    layer = _build_distance_or_density(resolver, source, radius)
    if layer.dimension != POLYGON_DIMENSION:
        raise InputError(f'{source} has no polygons. Use "density({source},{radius})".')
    return layer


def _build_class_cover(resolver: Resolver, source: FileSource, radius: LayerSource) -> Layer:
    """Build the fraction of cells within a radius that have a class listed in ``[class=...]``."""
    class_layer = resolver.open_layer(source.drop_conditions("class"))
    codes = {label.casefold(): code for code, label in class_layer.variable.labels.items()}
    labels = next(
        condition.values for condition in source.conditions if condition.key.lower() == "class"
    )
    selected_codes = []
    for label in labels:
        if label.casefold() in codes:
            selected_codes.append(codes[label.casefold()])
        elif label.lstrip("-").isdecimal():
            selected_codes.append(int(label))
        else:
            suggestion = "Its classes have no labels, so specify an integer code."
            if codes:
                suggestion = format_suggestion(label, codes)
            raise InputError(f'{source.name} has no class "{label}". {suggestion}')
    indicator = ConvertedLayer(class_layer, functools.partial(_compute_indicator, selected_codes))
    return FocalLayer(indicator, parse_radius(radius)).with_variable(units="fraction")


def _compute_indicator(codes: list[int], values: NDArray) -> NDArray:
    """Return 1 where a value is in `codes`, 0 where it is not, and NaN where it is missing."""
    return np.where(np.isnan(values), values, np.isin(values, codes))


def _build_seasonal(
    statistic: str, resolver: Resolver, source: LayerSource, *arguments: LayerSource
) -> Layer:
    """Build a seasonal statistic. `arguments` are an optional season and an optional period."""
    texts = [str(argument) for argument in arguments]
    period = None
    if len(texts) == 2 or (texts and parse_period(texts[0])):
        period = parse_period_argument(arguments[-1])
        texts.pop()
    season = parse_season(texts[0]) if texts else FULL_YEAR
    cube = resolver.open_cube(source)
    if cube.variable.kind == "class":
        raise InputError(
            f"{source} is categorical, so it has no {statistic}. Use it without a function."
        )
    layer = SeasonalLayer(cube, statistic, season).with_resampling(cube.resampling)
    return ClimateNormalLayer(layer, period) if period else layer


def _build_normal(
    resolver: Resolver, source: LayerSource, period: LayerSource | None = None
) -> Layer:
    """Build the mean of a yearly layer over a period, by default over all its years."""
    layer = open_numeric_layer(resolver, source)
    return ClimateNormalLayer(layer, parse_period_argument(period) if period else None)


def _build_anomaly(resolver: Resolver, source: LayerSource, baseline: LayerSource) -> Layer:
    """Build the difference from a baseline, which is a period or another layer."""
    layer = open_numeric_layer(resolver, source)
    if period := parse_period(str(baseline)):
        return AnomalyLayer(layer, ClimateNormalLayer(layer, period))
    return AnomalyLayer(layer, open_numeric_layer(resolver, baseline))


def _build_lagged(resolver: Resolver, source: LayerSource, lag: LayerSource | None = None) -> Layer:
    """Build a yearly layer that is lagged by some years, by default one."""
    if not (text := str(lag or 1)).isdecimal():
        raise InputError(f'The lag must be an integer number of years, such as 2, got "{text}".')
    return LaggedLayer(resolver.open_layer(source), int(text))


# The name, builder, example and minimum argument count. Each has one optional argument.
_CLIMATE_FUNCTIONS: list[tuple[str, Callable[..., LayerBase], str, int]] = [
    ("pet", climate.build_pet, "cru.nc:tmn,cru.nc:tmx", 1),
    ("mean_temperature", climate.build_mean_temperature, "cru.nc:tmn,cru.nc:tmx", 1),
    ("soil_moisture", climate.build_soil_moisture, "cru.nc:tmp,cru.nc:pre", 2),
    ("spi", climate.build_spi, "cru.nc:pre,3,1961-1990", 2),
    ("spei", climate.build_spei, "cru.nc:pre,pet(cru.nc:tmp),3,1961-1990", 3),
    ("degree_days", climate.build_degree_days, "eobs.nc:tg,5", 2),
    *(
        (name, functools.partial(climate.build_bioclim, name), "TMIN,TMAX,PREC", 3)
        for name in ("bioclim", *BIOCLIM_FUNCTIONS)
    ),
]

LAYER_FUNCTIONS: dict[str, LayerFunctionSpec] = {
    **{
        measure: LayerFunctionSpec(
            build=functools.partial(_build_terrain, measure),
            example="dem.tif",
            max_argument_count=2 if measure == "tpi" else 1,
            has_source_in_name=False,
        )
        for measure in TERRAIN_MEASURES
    },
    "aspect": LayerFunctionSpec(
        build=_build_aspect, example="dem.tif", resampling="circular", has_source_in_name=False
    ),
    "catchment": LayerFunctionSpec(
        build=_build_catchment, example="dem.tif", has_source_in_name=False
    ),
    "twi": LayerFunctionSpec(
        build=_build_wetness_index, example="dem.tif", has_source_in_name=False
    ),
    "latitude": LayerFunctionSpec(
        build=_build_latitude, example="dem.tif", has_source_in_name=False
    ),
    "solar": LayerFunctionSpec(
        build=_build_solar,
        example="dem.tif,jun-aug",
        max_argument_count=2,
        has_source_in_name=False,
    ),
    **{
        f"focal_{statistic}".removesuffix("_mean"): LayerFunctionSpec(
            build=functools.partial(_build_focal, statistic),
            example="dem.tif,500",
            min_argument_count=2,
            max_argument_count=2,
            resampling=None,
        )
        for statistic in ("mean", "sd", "min", "max")
    },
    **{
        name: LayerFunctionSpec(
            build=functools.partial(build_arithmetic, name),
            example=operation.example,
            min_argument_count=1 if name == "-" else operation.argument_count,
            max_argument_count=operation.argument_count,
            has_own_name=True,
        )
        for name, operation in OPERATIONS.items()
    },
    **{
        name: LayerFunctionSpec(
            build=build,
            example=example,
            min_argument_count=min_count,
            max_argument_count=min_count + 1,
            has_own_name=True,
        )
        for name, build, example, min_count in _CLIMATE_FUNCTIONS
    },
    "distance": LayerFunctionSpec(build=_build_distance_or_density, example="roads.gpkg"),
    "nearest": LayerFunctionSpec(build=_build_nearest, example="roads.gpkg:class"),
    "density": LayerFunctionSpec(
        build=_build_distance_or_density,
        example="roads.gpkg,1km",
        min_argument_count=2,
        max_argument_count=2,
    ),
    "cover": LayerFunctionSpec(
        build=_build_cover, example="towns.gpkg,500", min_argument_count=2, max_argument_count=2
    ),
    **{
        statistic: LayerFunctionSpec(
            build=functools.partial(_build_seasonal, statistic),
            example="cru.nc:tmp,jun-aug",
            max_argument_count=3,
            resampling=None,
        )
        for statistic in SEASONAL_STATISTICS
    },
    "normal": LayerFunctionSpec(
        build=_build_normal,
        example="mean(cru.nc:tmp,jun-aug),1981-2010",
        max_argument_count=2,
        resampling=None,
    ),
    "anomaly": LayerFunctionSpec(
        build=_build_anomaly,
        example="mean(cru.nc:tmp,jun-aug),1981-2010",
        min_argument_count=2,
        max_argument_count=2,
        is_anomaly=True,
    ),
    "previous": LayerFunctionSpec(
        build=_build_lagged,
        example="mean(cru.nc:tmp,jun-aug)",
        max_argument_count=2,
        resampling=None,
    ),
}
_ALIASES = {"tri": "ruggedness", "minimum": "min", "maximum": "max", "focal_mean": "focal"}
