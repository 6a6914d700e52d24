"""Parsing of the user's layer inputs, and expansion of directories and globs to files."""

import dataclasses
import difflib
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geoml.config.source_syntax import (
    BIOCLIM_FUNCTIONS,
    FileSource,
    FunctionCall,
    LayerSource,
    has_glob_characters,
    is_remote_path,
    iterate_glob_matches,
    parse_constant,
    parse_source,
    redact_credentials,
    split_layer_name,
)
from geoml.errors import InputError, format_suggestion
from geoml.io.vector import VECTOR_SUFFIXES

RASTER_SUFFIXES = (
    *(".tif", ".tiff", ".vrt", ".img", ".asc", ".jp2", ".grd", ".sdat", ".bil", ".bsq", ".rst"),
    *(".hgt", ".dem", ".flt", ".grib", ".grib2", ".grb", ".grb2"),
)
ARRAY_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf", ".zarr")
_SIDECAR_SUFFIXES = (
    *(".xml", ".ovr", ".msk", ".qml", ".prj", ".tfw", ".hdr", ".dbf", ".shx", ".cpg", ".gri"),
    ".private-samples",
)
_RADIUS_FUNCTIONS = (
    "focal",
    "focal_mean",
    "focal_sd",
    "focal_min",
    "focal_max",
    "cover",
    "density",
)
_DATASET_MARKER_FILES = (".zgroup", "zarr.json", "hdr.adf", "gdb")


@dataclass(frozen=True)
class LayerInput:
    """One input of a stack.

    Attributes
    ----------
    name : str or None
        The name that the user assigned.
    source : object
        A `LayerSource`, a number, or an object such as a layer, a Dataset or a GeoDataFrame.
    """

    name: str | None
    source: Any


def parse_layer_inputs(layers: Any) -> list[LayerInput]:
    """Flatten and parse the `layers` argument of a call, without opening any file.

    Parameters
    ----------
    layers : object
        A source, ``name=SOURCE``, a mapping from names to sources, a nested sequence or iterator of
        these, or None.

    Returns
    -------
    list of LayerInput
        In the original order. ``bioclim`` is expanded to its 19 variables, and calls that differ
        only in their radius are named after it.
    """
    inputs = [item for parsed in _flatten_inputs(layers) for item in _expand_bioclim(parsed)]
    stems = [_get_radius_stem(layer_input) for layer_input in inputs]
    stem_counts = Counter(stems)
    for index, (layer_input, stem) in enumerate(zip(inputs, stems, strict=True)):
        if stem and stem_counts[stem] > 1:
            name = "_".join([stem, *map(str, layer_input.source.arguments[1:])])
            inputs[index] = LayerInput(name, layer_input.source)
    return inputs


def _expand_bioclim(layer_input: LayerInput) -> list[LayerInput]:
    """Replace a call of ``bioclim`` by one input for each variable. Its name becomes a prefix."""
    source = layer_input.source
    if not isinstance(source, FunctionCall) or source.function != "bioclim":
        return [layer_input]
    prefix = f"{layer_input.name}_" if layer_input.name else ""
    return [
        LayerInput(prefix + function, FunctionCall(function, source.arguments))
        for function in BIOCLIM_FUNCTIONS
    ]


def _get_radius_stem(layer_input: LayerInput) -> str | None:
    """Return the name, without the radius, of an unnamed call that takes one. Otherwise None."""
    call = layer_input.source
    if layer_input.name or not isinstance(call, FunctionCall):
        return None
    if call.function not in _RADIUS_FUNCTIONS:
        return "tpi" if call.function == "tpi" else None
    source: LayerSource = call
    words = []
    while isinstance(source, FunctionCall):
        words.append(source.function)
        source = source.arguments[0]
    words += [source.stem, *source.parts]
    return re.sub(r"[\W_]+", "_", "_".join(words)).strip("_")


def _flatten_inputs(layers: Any) -> list[LayerInput]:
    """Return the parsed inputs of an argument of `parse_layer_inputs`."""
    if isinstance(layers, str):
        return [_parse_layer_input(*split_layer_name(layers))]
    # A Dataset is also a Mapping. The attribute test avoids importing xarray.
    if isinstance(layers, Mapping) and not hasattr(layers, "data_vars"):
        return [_parse_layer_input(str(name), source) for name, source in layers.items()]
    if isinstance(layers, list | tuple | set | frozenset) or hasattr(layers, "__next__"):
        return [layer_input for item in layers for layer_input in _flatten_inputs(item)]
    return [] if layers is None else [_parse_layer_input(None, layers)]


def _parse_layer_input(name: str | None, source: Any) -> LayerInput:
    """Parse a text or path. With a name, a number that is not an existing path is a constant."""
    if isinstance(source, str | os.PathLike):
        if not (text := os.fspath(source)).strip():
            raise InputError(
                "A layer must be a file, a glob, a directory or name=SOURCE, got empty text."
            )
        source = parse_source(text)
        if name and (constant := parse_constant(text)) is not None:
            source = constant
    return LayerInput(name, source)


def _is_dataset_directory(path: Path) -> bool:
    """Return whether a directory is one dataset: a Zarr store, a geodatabase or an Esri grid."""
    return any((path / name).exists() for name in _DATASET_MARKER_FILES)


def is_directory_or_glob(file: FileSource) -> bool:
    """Return whether a source may consist of several files.

    Parameters
    ----------
    file : FileSource

    Returns
    -------
    bool
        False for a URL, an existing file, and a directory that is one dataset, such as Zarr.
    """
    if is_remote_path(file.path) or "://" in file.path:
        return False
    if os.path.exists(file.path):  # noqa: PTH110
        return Path(file.path).is_dir() and not _is_dataset_directory(Path(file.path))
    return has_glob_characters(file.path)


def expand_file_source(file: FileSource) -> list[FileSource]:
    """List the layer files of a source.

    Parameters
    ----------
    file : FileSource
        A file, a directory or a glob.

    Returns
    -------
    list of FileSource
        Sorted by path, each with the parts and conditions of `file`. Hidden files and sidecar files
        are omitted.

    Raises
    ------
    InputError
        If no file matches.
    """
    if not is_directory_or_glob(file):
        if not is_remote_path(file.path) and not os.path.exists(file.path):  # noqa: PTH110
            raise InputError(
                f"{redact_credentials(file.path)}: there is no such file. {_suggest_remedy(file)}"
            )
        return [file]
    if Path(file.path).is_dir():
        suffixes = RASTER_SUFFIXES + ARRAY_SUFFIXES + VECTOR_SUFFIXES
        paths = [
            path
            for path in Path(file.path).iterdir()
            if path.suffix.lower() in suffixes or _is_dataset_directory(path)
        ]
    else:
        paths = [
            path
            for path in map(Path, iterate_glob_matches(file.path))
            if path.suffix.lower() not in _SIDECAR_SUFFIXES
            and not is_directory_or_glob(FileSource(str(path)))
        ]
    names = sorted(str(path) for path in paths if not path.name.startswith("."))
    if not names:
        raise InputError(
            f"{redact_credentials(file.path)}: no layer files were found there. Check the path."
        )
    return [dataclasses.replace(file, path=name) for name in names]


def _suggest_remedy(file: FileSource) -> str:
    """Return the sentence that follows the error about a missing file."""
    if file.path.count("(") != file.path.count(")"):
        return "Its brackets are unbalanced; put the entire layer in quotes."
    directory = os.path.dirname(file.path) or "."  # noqa: PTH120
    names = os.listdir(directory) if os.path.isdir(directory) else []  # noqa: PTH112, PTH208
    # Without a close match, `format_suggestion` would list the entire directory.
    if difflib.get_close_matches(file.name.casefold(), map(str.casefold, names), n=1):
        return format_suggestion(file.name, names)
    if re.search(r"\s[-+*/]\s|[+^<>]|\.[A-Za-z]+[-*/]", file.path):
        return "Check the path. If it is arithmetic, put it in parentheses."
    return "Check the path."
