"""Moving the paths in layer sources between base directories.

A run file's paths are joined to its directory when it is read, and made relative to the output
directory when it is written. The process's working directory is never changed.
"""

import dataclasses
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from geoml.config.converters import (
    NotSerializableError,
    create_value_error,
    is_collection,
)
from geoml.config.source_syntax import (
    FileSource,
    FunctionCall,
    LayerSource,
    check_path_characters,
    is_existing_source,
    is_remote_path,
    list_file_sources,
    map_file_sources,
    parse_constant,
    parse_source,
    resolve_named_arithmetic,
    split_layer_name,
)


def join_path(path: str, base_directory: str) -> str:
    """Return `path` as seen from the working directory, with ``~`` expanded. A URL is unchanged."""
    if is_remote_path(path):
        return path
    check_path_characters(path)
    return os.path.join(base_directory, os.path.expanduser(path))  # noqa: PTH111, PTH118


def resolve_source(
    text: str, base_directory: str, layer_names: Collection[str] = ()
) -> LayerSource:
    """Parse a layer source whose paths start from `base_directory`.

    Parameters
    ----------
    text : str
    base_directory : str
    layer_names : collection of str
        The names of the other layers. In ``slope(dem)``, ``dem`` may be a name and not a path.
    """
    source = parse_source(text, base_directory=base_directory)
    source = resolve_named_arithmetic(source, layer_names, base_directory)

    def resolve_file(file: FileSource) -> FileSource:
        joined = dataclasses.replace(file, path=join_path(file.path, base_directory))
        if file.path in layer_names and not os.path.isfile(joined.path):  # noqa: PTH113
            return file
        # The name of a band or variable is unknown until its file is opened. It stays a name
        # unless the working directory holds a file that it would be mistaken for.
        may_be_name = isinstance(source, FunctionCall) and file.path == file.name
        if (
            may_be_name
            and not is_existing_source(joined.path)
            and not is_existing_source(file.path)
        ):
            return file
        return joined

    return map_file_sources(source, resolve_file) if base_directory else source


def resolve_layer(
    name: str | None, source: object, base_directory: str, layer_names: Collection[str] = ()
) -> object:
    """Parse a layer that is text: a source or, if it has a name, possibly a constant."""
    if not isinstance(source, str | os.PathLike) or not (text := os.fspath(source)).strip():
        return source
    constant = parse_constant(text, base_directory=base_directory) if name else None
    return resolve_source(text, base_directory, layer_names) if constant is None else constant


def resolve_layers(layers: object, base_directory: str) -> list[object]:
    """Parse the layers of a run file.

    Parameters
    ----------
    layers : str, list of str or dict
        Sources, each optionally as ``name=SOURCE``, or sources and constants by name.
    base_directory : str
        The directory that their paths start from.

    Returns
    -------
    list
        For each layer, its parsed source, or a mapping from its name to that.
    """
    entries: list[tuple[str | None, Any]]
    if isinstance(layers, Mapping):
        entries = list(layers.items())
    else:
        texts: Any = [layers] if isinstance(layers, str) else layers
        if not is_collection(texts) or not all(isinstance(text, str) for text in texts):
            raise create_value_error("layers", "a list of sources, or a table by name", layers)
        entries = [split_layer_name(text, base_directory=base_directory) for text in texts]
    layer_names = {name or FileSource(source).stem for name, source in entries}
    resolved: list[object] = []
    for name, source in entries:
        other_names = layer_names - {name or source}
        source = resolve_layer(name, source, base_directory, other_names)
        resolved.append({name: source} if name else source)
    return resolved


def rebase_file(file: FileSource, base_directory: str) -> FileSource:
    """Make a path relative to `base_directory`. A URL or a layer name is unchanged."""
    if is_remote_path(file.path) or not is_existing_source(file.path):
        return file
    path = Path(file.path)
    path = path.parent.resolve() / path.name
    base = Path(base_directory).resolve()
    if path.drive == base.drive:
        path = Path(os.path.relpath(path, base))
    return dataclasses.replace(file, path=path.as_posix())


def serialize_source(source: object, base_directory: str) -> object:
    """Return a source as text with paths from `base_directory`, and without credentials.

    Raises
    ------
    NotSerializableError
        If `source` is a Python object, such as a DataArray.
    """
    if isinstance(source, str | os.PathLike):
        source = parse_source(os.fspath(source))
    if isinstance(source, FileSource | FunctionCall):
        return str(map_file_sources(source, lambda file: rebase_file(file, base_directory)))
    if isinstance(source, int | float):
        return source
    raise NotSerializableError


def serialize_layers(layers: object, base_directory: str) -> object:
    """Apply `serialize_source` to layers in any form that `geoml.stack` takes."""
    if isinstance(layers, dict):
        return {name: serialize_source(item, base_directory) for name, item in layers.items()}
    if not isinstance(layers, list | tuple):
        name, source = split_layer_name(layers) if isinstance(layers, str) else (None, layers)
        text = serialize_source(source, base_directory)
        return f"{name}={text}" if name else text
    texts: list[object] = []
    for item in layers:
        serialized = serialize_layers(item, base_directory)
        if isinstance(serialized, dict):
            texts.extend(f"{name}={text}" for name, text in serialized.items())
        else:
            texts.extend(serialized if isinstance(serialized, list) else [serialized])
    return texts


def list_source_files(source: object) -> list[str]:
    """Return the paths in a source. A Python object has none."""
    if isinstance(source, str | os.PathLike):
        source = parse_source(os.fspath(source))
    if not isinstance(source, FileSource | FunctionCall):
        return []
    return [file.path for file in list_file_sources(source)]
