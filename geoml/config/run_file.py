"""Run files: the arguments and options of a command in TOML, with paths relative to the file."""

import os
import pkgutil
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from geoml.config.base import get_option_specs
from geoml.config.converters import NAMES, Choice, Integer, NotSerializableError
from geoml.config.source_syntax import FileSource
from geoml.config.values.files import TABLE, OutputFileConverter
from geoml.config.values.paths import resolve_layers, resolve_source, serialize_layers
from geoml.errors import InputError, format_suggestion, use_front_end
from geoml.utils.filesystem import PathLike
from geoml.utils.messages import log_info, log_warning

FORMAT_VERSION = 2
"""Version 2 adds the key ``command``. A file of ``geoml map`` lacks it, and stays version 1."""

_HEADER = "# Written by geoml. Repeat the run with: geoml run {filename}\n"
_FILENAME = "run.toml"
_ALTERNATE_FILENAME = "repeat.toml"
_VERSION_KEY = "geoml_version"
_COMMON_KEYS = ("format", _VERSION_KEY, "command", "layers", "target", "output")
_DEFAULT_COMMAND = "map"


class RunCommand(NamedTuple):
    """A command that a run file can describe. Higher packages are referred to by import path.

    Attributes
    ----------
    options_path, pipeline_path : str
        Its class of options, and the function that runs a `RunConfig`, as ``module:name``.
    samples_key : str
        The key of its first argument.
    manifest_name : str
        The name under which it owns its outputs.
    """

    options_path: str
    pipeline_path: str
    samples_key: str
    manifest_name: str


RUN_COMMANDS = {
    _DEFAULT_COMMAND: RunCommand(
        "geoml.config.commands:MapOptions", "geoml.workflows.api:_run_pipeline", "samples", "map"
    ),
    "rings growth": RunCommand(
        "geoml.rings.options.growth:GrowthOptions",
        "geoml.rings.workflows.growth:run_growth",
        "chronologies",
        "growth",
    ),
}


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The arguments of a command of `RUN_COMMANDS`, with `options` of that command's class.

    `file` is the run file that holds them, if any, and `geoml_version` the version that wrote it.
    """

    samples: Any
    layers: Any
    output: Path
    options: Any
    target: Any = None
    command: str = _DEFAULT_COMMAND
    file: Path | None = None
    geoml_version: str | None = None


def read_run_file(path: PathLike) -> RunConfig:
    """Read a run file, and join its relative paths to its directory.

    Raises
    ------
    InputError
        If the file is unreadable, has a newer format, or has an unknown key or invalid value.
    """
    file = Path(path).resolve()
    try:
        text = file.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Pass a run file, such as run.toml.") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Save it as UTF-8, put text in quotes, and write "
            "paths with / or in single quotes."
        ) from None
    values = {key.lower().replace("-", "_"): value for key, value in document.items()}
    if text.startswith(_HEADER.partition("{")[0]):
        values.setdefault(_VERSION_KEY, "of an earlier version")
    # The directory as typed keeps the paths in messages short.
    base_directory = os.path.dirname(file if Path(path).is_symlink() else path)  # noqa: PTH120
    try:
        with use_front_end("toml"):
            return _parse_document(values, file, base_directory)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse_document(values: dict[str, Any], file: Path, base_directory: str) -> RunConfig:
    version = Integer(1).parse(values.pop("format", FORMAT_VERSION), "format")
    if version > FORMAT_VERSION:
        raise InputError(f"format {version} is newer than this geoml reads. Upgrade geoml.")
    name = str(Choice(*RUN_COMMANDS).parse(values.pop("command", _DEFAULT_COMMAND), "command"))
    samples_key = RUN_COMMANDS[name].samples_key
    options_class = pkgutil.resolve_name(RUN_COMMANDS[name].options_path)
    option_specs = get_option_specs(options_class)
    valid_keys = list(dict.fromkeys([*option_specs, samples_key, *_COMMON_KEYS]))
    for key in values:
        if key not in valid_keys:
            raise InputError(f'there is no key "{key}". {format_suggestion(key, valid_keys)}')
    for key in (samples_key, "layers"):
        if not values.get(key) and not (key == "layers" and key in values):
            raise InputError(f'the file lacks "{key}". Add it, as in {key} = "FILE".')
    geoml_version = values.pop(_VERSION_KEY, None)
    target = None if "target" in option_specs else values.pop("target", None)
    NAMES.parse(target, "target")
    output = OutputFileConverter().parse(values.pop("output", file.stem), "output")
    parse_samples = TABLE.parse if name == _DEFAULT_COMMAND else _parse_file_collection
    return RunConfig(
        command=name,
        samples=parse_samples(values.pop(samples_key), samples_key, base_directory),
        layers=resolve_layers(values.pop("layers"), base_directory),
        output=(file.parent / output).resolve(),
        target=target,
        options=options_class.from_mapping(values, base_directory),
        file=file,
        geoml_version=None if geoml_version is None else str(geoml_version),
    )


def _parse_file_collection(value: object, key: str, base_directory: str) -> object:
    """Parse a file, directory or glob, or a list or table of them."""
    if isinstance(value, dict):
        return {name: _parse_file_collection(v, key, base_directory) for name, v in value.items()}
    if isinstance(value, list):
        return [_parse_file_collection(item, key, base_directory) for item in value]
    path = TABLE.parse(value, key, base_directory)
    source = resolve_source(str(value), base_directory)  # escapes the directory before a glob
    return source.path if isinstance(source, FileSource) and not source.parts else path


def _serialize_file_collection(value: object, base_directory: str) -> object:
    """Serialize a file, directory or glob, or a list or dict of them."""
    if isinstance(value, dict):
        return {str(key): _serialize_file_collection(v, base_directory) for key, v in value.items()}
    if isinstance(value, list | tuple):
        return [_serialize_file_collection(item, base_directory) for item in value]
    return TABLE.serialize(value, base_directory)


def _get_geoml_version() -> str:
    from importlib.metadata import version

    return version("geoml")


def warn_version_change(config: RunConfig) -> None:
    """Warn if another version of geoml wrote the run file of `config`."""
    if config.file and config.geoml_version not in (None, _get_geoml_version()):
        log_warning(
            f"{config.file.name} was written by geoml {config.geoml_version}, and this is version "
            f"{_get_geoml_version()}, so the map may differ."
        )


def write_run_file(config: RunConfig, staging_directory: Path) -> None:
    """Write the run file that repeats a run from its output directory, with every option.

    It is ``repeat.toml`` if the output directory has a ``run.toml`` that geoml did not write.
    Nothing is written for a run on Python objects, or for a run that repeats such a file.
    """
    directory = config.output.resolve()
    if config.file in (directory / _FILENAME, directory / _ALTERNATE_FILENAME):
        return
    is_default_command = config.command == _DEFAULT_COMMAND
    samples_key = RUN_COMMANDS[config.command].samples_key
    try:
        document = {
            "format": 1 if is_default_command else FORMAT_VERSION,
            "command": None if is_default_command else config.command,
            _VERSION_KEY: _get_geoml_version(),
            samples_key: _serialize_file_collection(config.samples, str(directory)),
            "layers": serialize_layers(config.layers, str(directory)),
            "target": config.target,
            "output": ".",
            **config.options.serialize(str(directory)),
        }
        text = tomli_w.dumps({key: value for key, value in document.items() if value is not None})
    except (NotSerializableError, TypeError, ValueError):  # tomli_w raises the last two
        log_info("There is no run.toml, because this run was given Python objects and not files.")
        return
    existing = directory / _FILENAME
    header = _HEADER.format(filename=_FILENAME).encode()
    is_user_file = existing.exists() and not existing.read_bytes().startswith(header)
    filename = _ALTERNATE_FILENAME if is_user_file else _FILENAME
    content = _HEADER.format(filename=filename) + text
    (staging_directory / filename).write_text(content, "utf-8", newline="\n")
