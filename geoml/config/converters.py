"""Converters from raw option values to typed values.

A converter holds all that a front end needs to know about a type of option. Converters import only
the standard library, because the command line builds its help from them.
"""

import math
import numbers
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from geoml.errors import InputError, format_option, format_suggestion

ParameterKind = Literal["boolean", "integer", "number", "choice", "file", "text"]

Names = tuple[str, ...]
"""The value of a list option."""


class NotSerializableError(TypeError):
    """An option holds a Python object, which a run file cannot store."""


class Converter(ABC):
    """Parses and serializes the values of one type of option.

    Attributes
    ----------
    kind : str
        The widget, or command-line type, that enters a value.
    is_repeatable : bool
        Whether the flag may occur several times on the command line.
    """

    kind: ClassVar[ParameterKind] = "text"
    is_repeatable: ClassVar[bool] = False

    @property
    @abstractmethod
    def input_type(self) -> str:
        """The annotation that Python callers see."""

    @abstractmethod
    def parse(self, value: object, name: str, base_directory: str = "") -> Any:
        """Convert a raw value. A value that is already converted is returned unchanged.

        Parameters
        ----------
        value : object
            The value from Python, the command line or a run file.
        name : str
            The option's keyword, for error messages.
        base_directory : str
            The directory that relative paths start from. Empty for the working directory.

        Raises
        ------
        InputError
            If `value` has the wrong type or is out of range.
        """

    def serialize(self, value: Any, base_directory: str) -> object:
        """Return a TOML value that parses back to `value`, with paths from `base_directory`."""
        return value

    def list_input_files(self, value: Any) -> list[str]:
        """Return the paths of the files that `value` makes a run read."""
        return []


def create_value_error(name: str, expected: str, value: object, remedy: str = "") -> InputError:
    """Return the error for an option whose `value` is not what `expected` describes."""
    if isinstance(value, str):
        actual = f'"{value[:200]}"'
    elif isinstance(value, numbers.Number | list | tuple | dict | range | None):
        actual = reprlib.repr(value)
    else:
        actual = f"an object of type {type(value).__name__}"
    return InputError(f"{format_option(name)} must be {expected}, got {actual}. {remedy}".rstrip())


def is_collection(value: object) -> bool:
    """Return whether `value` is an iterable of items, as opposed to text, a mapping or a scalar."""
    return (
        isinstance(value, Iterable)
        and not isinstance(value, str | bytes | Mapping)
        and getattr(value, "ndim", 1) == 1
    )


def split_items(value: Any) -> tuple[Any, ...]:
    """Return the items of a collection or of comma-separated text, or a scalar as one item."""
    if isinstance(value, str):
        return tuple(part.strip() for part in value.split(",") if part.strip())
    if value is None:
        return ()
    return tuple(value) if is_collection(value) else (value,)


class Boolean(Converter):
    """True or false. Text such as "no" is an error, since it would be truthy."""

    kind = "boolean"
    input_type = "bool"

    def parse(self, value: object, name: str, base_directory: str = "") -> bool:
        is_numpy_boolean = getattr(value, "shape", None) == () and str(value) in ("True", "False")
        if not isinstance(value, bool) and not is_numpy_boolean:
            raise create_value_error(name, "a Boolean (true or false)", value)
        return bool(value)


@dataclass(frozen=True)
class Number(Converter):
    """A finite number in a range. `closed` names the bounds that are valid values."""

    minimum: float | None = None
    maximum: float | None = None
    closed: Literal["both", "left", "right", "neither"] = "both"

    kind: ClassVar[ParameterKind] = "number"
    input_type = "float"

    def parse(self, value: object, name: str, base_directory: str = "") -> Any:
        is_integer = self.kind == "integer"
        value_type = numbers.Integral if is_integer else numbers.Real
        if isinstance(value, value_type) and not isinstance(value, bool):
            number: Any = value
            if -math.inf < number < math.inf and self._contains(number):
                return int(number) if is_integer else float(number)
        noun = "an integer" if is_integer else "a number"
        raise create_value_error(name, noun + self._describe_range(), value)

    def _contains(self, number: float) -> bool:
        if number == self.minimum:
            return self.closed in ("both", "left")
        if number == self.maximum:
            return self.closed in ("both", "right")
        is_above_minimum = self.minimum is None or number > self.minimum
        return is_above_minimum and (self.maximum is None or number < self.maximum)

    def _describe_range(self) -> str:
        if self.closed == "both" and self.minimum is not None and self.maximum is not None:
            return f" from {self.minimum:,} to {self.maximum:,}"
        bounds = []
        if self.minimum is not None:
            relation = "at least" if self.closed in ("both", "left") else "greater than"
            bounds.append(f"{relation} {self.minimum:,}")
        if self.maximum is not None:
            relation = "at most" if self.closed in ("both", "right") else "less than"
            bounds.append(f"{relation} {self.maximum:,}")
        return f" that is {' and '.join(bounds)}" if bounds else ""


class Integer(Number):
    """An integer in a range."""

    kind = "integer"
    input_type = "int"


@dataclass(frozen=True)
class Text(Converter):
    """Free text. `expected` describes it in an error."""

    expected: str = "text"

    input_type = "str"

    def parse(self, value: object, name: str, base_directory: str = "") -> str:
        if not isinstance(value, str):
            raise create_value_error(name, self.expected, value)
        return value


COLUMN = Text("the name of a column")


class Choice(Converter):
    """One of some words, in any letter case."""

    kind = "choice"
    input_type = "str"

    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def parse(self, value: object, name: str, base_directory: str = "") -> str | None:
        word = value.strip().lower() if isinstance(value, str) else None
        if word not in self.choices:
            suggestion = format_suggestion(word or "", self.choices)
            remedy = suggestion if suggestion.endswith("?") else ""
            raise create_value_error(name, f"one of {', '.join(self.choices)}", value, remedy)
        return word


class OptionalChoice(Choice):
    """A choice that "no", "none" or False turns off, which gives None. True stands for "yes"."""

    input_type = "str | bool"

    def parse(self, value: object, name: str, base_directory: str = "") -> str | None:
        if value is True and "yes" in self.choices:
            return "yes"
        if isinstance(value, str | bool) and str(value).strip().lower() in ("no", "none", "false"):
            return None
        return super().parse(value, name)


@dataclass(frozen=True)
class ListOf(Converter):
    """A collection of items, or one text that separates them with commas."""

    item_converter: Converter

    @property
    def input_type(self) -> str:
        item_type = self.item_converter.input_type
        return f"{item_type} | Iterable[{item_type}] | None"

    def parse(self, value: object, name: str, base_directory: str = "") -> tuple[Any, ...]:
        parse_item = self.item_converter.parse
        return tuple(parse_item(item, name, base_directory) for item in split_items(value))

    def serialize(self, value: Any, base_directory: str) -> object:
        return [self.item_converter.serialize(item, base_directory) for item in value]

    def list_input_files(self, value: Any) -> list[str]:
        return [path for item in value for path in self.item_converter.list_input_files(item)]


NAMES = ListOf(Text("a list of names"))


def parse_params(params: Mapping[str, Any] | Iterable[str] | None) -> dict[str, Any]:
    """Parse estimator parameters.

    Parameters
    ----------
    params : mapping, str, iterable of str or None
        Values by name, or ``key=value`` texts, whose numbers, Booleans and ``none`` are converted.

    Returns
    -------
    dict
        Values by parameter name.
    """
    if isinstance(params, Mapping) and all(isinstance(key, str) for key in params):
        return dict(params)
    values = {}
    for text in [params] if isinstance(params, str) else split_items(params):
        if not isinstance(text, str) or "=" not in text:
            raise create_value_error("param", "KEY=VALUE, such as trees=200", text)
        key, _, value = text.partition("=")
        values[key.strip().replace("-", "_")] = _parse_literal(value.strip())
    return values


def _parse_literal(text: str) -> Any:
    constants = {"true": True, "yes": True, "false": False, "no": False, "none": None}
    for number_type in (int, float):
        try:
            return number_type(text)
        except ValueError:
            continue
    return constants.get(text.lower(), text)
