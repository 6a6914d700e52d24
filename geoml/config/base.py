"""Option groups. Each option is declared once, for Python, the command line, run files and QGIS.

A group is a frozen dataclass whose fields are made by `option`. A field's annotation is the parsed
type: constructing a group converts and validates the raw values. The options of a command are a
class that inherits several groups, and a function takes only the group that it needs.
"""

import dataclasses
import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from geoml.config.converters import Converter, Integer
from geoml.errors import InputError, format_suggestion


@dataclass(frozen=True, kw_only=True)
class OptionSpec:
    """The declaration of an option.

    Attributes
    ----------
    default : object
        The raw default. If it is None, None is a valid value and means "not set".
    metavar : str or None
        The placeholder for the value in command-line help.
    is_persisted : bool
        Whether a run file records it. Options that describe the machine change no result.
    """

    default: Any
    converter: Converter
    help: str
    metavar: str | None = None
    is_persisted: bool = True

    def parse(self, value: object, name: str, base_directory: str = "") -> Any:
        """Convert a raw value, as `Converter.parse` does."""
        if value is None and self.default is None:
            return None
        return self.converter.parse(value, name, base_directory)


def option(
    default: Any,
    converter: Converter,
    help: str,
    *,
    metavar: str | None = None,
    is_persisted: bool = True,
) -> Any:
    """Declare an option as a dataclass field. The parameters are those of `OptionSpec`."""
    spec = OptionSpec(
        default=default, converter=converter, help=help, metavar=metavar, is_persisted=is_persisted
    )
    return dataclasses.field(default=default, metadata={"spec": spec})


def reuse_option(group: "type[Options]", name: str, **changes: Any) -> Any:
    """Declare the option `name` of another group again, with `changes` to its default or help."""
    spec = dataclasses.replace(get_option_specs(group)[name], **changes)
    return dataclasses.field(default=spec.default, metadata={"spec": spec})


def get_option_specs(group: "type[Options]") -> Mapping[str, OptionSpec]:
    """Return the declarations of a group's options, by keyword."""
    return {field.name: field.metadata["spec"] for field in dataclasses.fields(group)}


def get_group_title(group: "type[Options]", name: str) -> str:
    """Return the heading that help lists an option under: its declaring group's summary."""
    owner = next(base for base in group.__mro__ if name in inspect.get_annotations(base))
    return (owner.__doc__ or "Options").splitlines()[0].rstrip(".")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Base class of the option groups. A subclass extends `__post_init__` to check combinations."""

    def __post_init__(self) -> None:
        for name, spec in get_option_specs(type(self)).items():
            object.__setattr__(self, name, spec.parse(getattr(self, name), name))

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any], base_directory: str = "") -> Self:
        """Parse a caller's keywords.

        Parameters
        ----------
        values : mapping
            Raw values by keyword.
        base_directory : str
            The directory that relative paths start from. Empty for the working directory.

        Raises
        ------
        InputError
            If a keyword is unknown or a value is invalid.
        """
        specs = get_option_specs(cls)
        for name in values:
            if name not in specs:
                raise InputError(f'There is no option "{name}". {format_suggestion(name, specs)}')
        return cls(
            **{name: specs[name].parse(raw, name, base_directory) for name, raw in values.items()}
        )

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some options changed."""
        return dataclasses.replace(self, **changes)

    def list_input_files(self) -> list[str]:
        """Return the paths of the files that the options make a run read."""
        return [
            path
            for name, spec in get_option_specs(type(self)).items()
            if (value := getattr(self, name)) is not None
            for path in spec.converter.list_input_files(value)
        ]

    def serialize(self, base_directory: str) -> dict[str, object]:
        """Return the persisted options as TOML values, with paths relative to `base_directory`.

        Raises
        ------
        NotSerializableError
            If an option holds a Python object.
        """
        return {
            name: spec.converter.serialize(value, base_directory)
            for name, spec in get_option_specs(type(self)).items()
            if spec.is_persisted and (value := getattr(self, name)) is not None
        }


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    """Options of any computation."""

    seed: int = option(0, Integer(0, 2**31 - 1), "Seed of everything random.")
    workers: int | None = option(
        None, Integer(1), "Threads to use. Default: every core.", is_persisted=False
    )

    @property
    def thread_count(self) -> int:
        """`workers`, or by default the number of cores that this process may use."""
        if self.workers:
            return self.workers
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
