"""Construction of a stack from the user's layer inputs and options."""

from collections.abc import Iterable, Sequence
from typing import Any

from geoml.config import limits
from geoml.config.groups.inputs import LayerOptions, SourceValue
from geoml.config.source_syntax import (
    FileSource,
    FunctionCall,
    is_existing_source,
    is_remote_path,
    list_file_sources,
)
from geoml.core.geodesy import format_grid
from geoml.core.grid import Grid
from geoml.core.variables import VariableKind
from geoml.errors import InputError, format_list, format_option, format_suggestion
from geoml.io.discovery import LayerInput, parse_layer_inputs
from geoml.layers.base import Layer, LayerBase, RasterMaskLayer
from geoml.layers.cube import Cube, convert_to_layer
from geoml.layers.derived.expressions import format_expression
from geoml.layers.loading.grid_selection import check_overlap, select_grid
from geoml.layers.loading.kind_inference import resolve_layer_kind
from geoml.layers.loading.resolver import SourceResolver
from geoml.layers.stack import LayerInputs, Stack
from geoml.utils.messages import log_info


def open_stack(layers: LayerInputs, options: LayerOptions | None = None) -> Stack:
    """Open layers, resolve their kinds and select their grid.

    Parameters
    ----------
    layers : LayerInputs
    options : LayerOptions, optional
        Names in `categorical` and `numeric` that match no layer are ignored, because they may be
        columns of a sample table.

    Returns
    -------
    Stack

    Raises
    ------
    InputError
        If there are no layers, or they cannot be opened or aligned.
    """
    options = options or LayerOptions()
    source_stack = layers if isinstance(layers, Stack) else None
    inputs = parse_layer_inputs(list(source_stack.layers.values()) if source_stack else layers)
    if not inputs:
        raise InputError("No layers were specified. Pass files, globs, directories or name=SOURCE.")
    opened_layers = []
    for item in _open_layer_inputs(inputs):
        layer = convert_to_layer(item)
        requested_kind = _get_requested_kind(layer.variable.name, options)
        opened_layers.append(resolve_layer_kind(layer, requested_kind))
    return build_stack(opened_layers, options, source_stack)


def open_standalone_stack(layers: LayerInputs, options: LayerOptions) -> Stack:
    """Open a stack that is used without a sample table.

    Parameters
    ----------
    layers : LayerInputs
    options : LayerOptions

    Returns
    -------
    Stack

    Raises
    ------
    InputError
        As `open_stack`, and if a name in `categorical` or `numeric` matches no layer.
    """
    stack = open_stack(layers, options)
    for name in (*options.categorical, *options.numeric):
        if not is_name_listed(name, stack.layers):
            raise InputError(f'There is no layer "{name}". {format_suggestion(name, stack.layers)}')
    return stack


def build_stack(
    layers: list[Layer], options: LayerOptions, source_stack: Stack | None = None
) -> Stack:
    """Combine opened layers with the grid and mask that the options specify.

    Parameters
    ----------
    layers : list of Layer
    options : LayerOptions
    source_stack : Stack, optional
        The stack that the layers came from. It supplies the default grid and mask.

    Returns
    -------
    Stack
    """
    mask = source_stack.mask if source_stack else None
    if options.mask is not None:
        mask = _open_mask(options.mask)
    template = source_stack.grid if source_stack else None
    if options.like is not None:
        template = _read_template_grid(options.like)
    if (
        source_stack
        and template is source_stack.grid
        and options.resolution is None
        and options.bounds is None
    ):
        grid = source_stack.grid
    else:
        grid = select_grid(layers, template, options.resolution, options.bounds)
        log_info(f"Grid: {format_grid(grid)}.")
    if mask:
        check_overlap(mask, grid)
    return Stack(grid, layers, mask)


def is_name_listed(name: str, names: Iterable[str]) -> bool:
    """Test for membership, ignoring case.

    Parameters
    ----------
    name : str
    names : iterable of str

    Returns
    -------
    bool
    """
    return name.casefold() in map(str.casefold, names)


def check_unique_names(items: Sequence[LayerBase]) -> None:
    """Check that layers and cubes have distinct names, ignoring case.

    Parameters
    ----------
    items : sequence of LayerBase

    Raises
    ------
    InputError
        If two items have the same name.
    """
    items_by_name: dict[str, LayerBase] = {}
    for item in items:
        if duplicate := items_by_name.get(item.variable.name.casefold()):
            files = " and ".join(dict.fromkeys((*duplicate.files[:1], *item.files[:1])))
            raise InputError(
                f'Two layers are called "{item.variable.name}" ({files or "in memory"}). Name '
                "them, as in name=SOURCE. Pass the tiles of one layer as a quoted glob: "
                '"dem=*.tif".'
            )
        items_by_name[item.variable.name.casefold()] = item


def _get_requested_kind(name: str, options: LayerOptions) -> VariableKind | None:
    """Return the kind that the options assign to a layer, or None."""
    is_categorical = is_name_listed(name, options.categorical)
    is_numeric = is_name_listed(name, options.numeric)
    if is_categorical and is_numeric:
        raise InputError(
            f'"{name}" is in both {format_option("categorical")} and {format_option("numeric")}. '
            "Remove it from one."
        )
    if is_categorical:
        return "class"
    return "number" if is_numeric else None


def _open_layer_inputs(inputs: list[LayerInput]) -> list[LayerBase]:
    """Return the items of all inputs, in order. A derived layer may refer to any other by name."""
    _check_layer_count(len(inputs))
    named_sources: dict[str, Any] = {
        layer_input.name: layer_input.source
        for layer_input in inputs
        if layer_input.name and isinstance(layer_input.source, FunctionCall)
    }
    resolver = SourceResolver(named_sources)
    items_by_index: dict[int, list[LayerBase]] = {}
    layer_names: dict[FileSource, str] = {}
    referenced_names: set[str] = set()
    # Function calls are opened last, when the names that they refer to are defined.
    for index, layer_input in sorted(enumerate(inputs), key=lambda pair: _get_rank(pair[1].source)):
        source = layer_input.source
        if isinstance(source, FileSource | FunctionCall):
            source = resolver.complete_source(source)
        items = resolver.open_items(source, layer_input.name)
        _check_layer_count(len(items) + sum(map(len, items_by_index.values())))
        if isinstance(source, FunctionCall):
            items = [items[0].with_variable(recipe=format_expression(source, layer_names))]
            referenced_names.update(file.path for file in list_file_sources(source))
            # A name that is defined here also serves the calls that follow.
            if layer_input.name:
                named_sources[layer_input.name] = source
        else:
            named_sources.update({item.variable.name: item for item in items})
            if isinstance(source, FileSource) and len(items) == 1 and not items[0].variable.recipe:
                layer_names[source] = items[0].variable.name
        items_by_index[index] = items
    items = [item for index in sorted(items_by_index) for item in items_by_index[index]]
    # A monthly or daily series is not a layer, but may be passed as the argument of a function.
    if any(isinstance(item, Cube) and item.variable.name in referenced_names for item in items):
        items = [
            item for item in items if not isinstance(item, Cube) or item.dates.has_one_step_per_year
        ]
    check_unique_names(items)
    return items


def _get_rank(source: object) -> int:
    """Return 2 for a call, 1 for a path that may be arithmetic between names, and otherwise 0."""
    if isinstance(source, FileSource):
        return int(not is_remote_path(source.path) and not is_existing_source(source.path))
    return 2 if isinstance(source, FunctionCall) else 0


def _check_layer_count(layer_count: int) -> None:
    """Raise `InputError` if `layer_count` exceeds the limit."""
    if layer_count > limits.MAX_LAYER_COUNT:
        raise InputError(
            f"There are more than {limits.MAX_LAYER_COUNT:,} layers. Use fewer. Pass the tiles or "
            'dates of one layer as a quoted glob, as in "dem=tiles/*.tif".'
        )


def _read_template_grid(source: SourceValue) -> Grid:
    """Return the grid of a raster source, a `Stack` or a `Grid`."""
    if isinstance(source, Grid | Stack):
        return source if isinstance(source, Grid) else source.grid
    resolver = SourceResolver()
    grid = None if resolver.is_vector(source) else resolver.open_items(source)[0].grid
    if grid is None:
        raise InputError(
            f"{format_option('like')} must be a raster. For an outline, use "
            f"{format_option('mask')} with {format_option('resolution')}."
        )
    return grid


def _open_mask(source: SourceValue) -> Layer:
    """Open a raster or polygons as a layer that is 1 inside the area to map."""
    resolver = SourceResolver()
    if not resolver.is_vector(source):
        layer = resolver.open_layer(source)
        if layer.years:
            raise InputError(
                f"{format_option('mask')} must be a single raster or polygons, got a layer with "
                "years."
            )
        return RasterMaskLayer(layer).with_variable(name="mask")
    import pandas as pd

    from geoml.layers.backends.vector import AttributeLayer

    frame, _, files = resolver.open_features(source)
    if not frame.geom_type.str.contains("Polygon|Collection").any():
        raise InputError(
            f"{format_option('mask', format_list(files))} has no polygons. A mask must be "
            "polygons or a raster."
        )
    ones = pd.Series(1.0, frame.index, name="mask")
    polygon_layer = AttributeLayer(frame, format_list(files), ones, use_nearest=False)
    polygon_layer.files = files
    return polygon_layer
