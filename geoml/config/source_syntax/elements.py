"""The elements of a parsed layer source, and the parsing of files, names and periods."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from geoml.config.ranges import parse_integer_range
from geoml.config.source_syntax.local_paths import check_path_characters, is_existing_path
from geoml.errors import InputError

_URL_PATTERN = re.compile(r"^(?:[a-z][a-z0-9+]+://|/vsi)", re.IGNORECASE)
_DRIVER_PREFIX_PATTERN = re.compile(r"^[A-Z][A-Z0-9_]+:")
_NAME_PATTERN = re.compile(r"^([^=/\\:(\[?*]+)(?<![<>!])=(?!=)(.+)$", re.DOTALL)
CALL_PATTERN = re.compile(r"^([A-Za-z_]+|(?i:bio)\d+)\((.*)\)$", re.DOTALL)
_FILTER_PATTERN = re.compile(r"^(.+)\[([^\[\]]*[=<>][^\[\]]*)\]$", re.DOTALL)
_CONDITION_PATTERN = re.compile(r"^([^=<>!]+)(!=|<=|>=|==|=|<|>)(.+)$", re.DOTALL)
_PARTS_PATTERN = re.compile(r"^((?:\\\\\?\\)?[^?]*?(?:\.\w+|\*)[/\\]?)((?::[^:/\\]+)+)$")
_TOKEN_PATTERN = re.compile(r""""[^"]*"|(?<!\w)'[^']*'|[][(),|]""")
NUMBER_PATTERN = re.compile(r"[-+]?(\d+(\.\d+)?|\.\d+)(e[-+]?\d+)?")

OPERATOR_PRECEDENCE = {
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), 0),
    **{"+": 1, "-": 1, "*": 2, "/": 2, "^": 3},
}
MATH_FUNCTIONS = ("where", "log", "sqrt", "abs", "clip")
"""The functions whose arguments are always arithmetic."""

BIOCLIM_FUNCTIONS = tuple(f"bio{number}" for number in range(1, 20))

# Functions whose arguments after the first are sources, unless they are periods or numbers.
_MULTI_SOURCE_FUNCTIONS = (
    *("anomaly", "bioclim", "pet", "spei", "degree_days", "soil_moisture", "mean_temperature"),
    *BIOCLIM_FUNCTIONS,
)


def redact_credentials(text: str) -> str:
    """Remove the user name, password and query string from every URL in a text.

    Parameters
    ----------
    text : str
        A path, a layer source or a message. GDAL connection strings are also redacted.

    Returns
    -------
    str
    """
    text = re.sub(r"(://)[^/\s]*@", r"\1", text)
    text = re.sub(r"(/vsi\w+)\?\S*", r"\1", text)
    text = re.sub(r"((?:://|/vsi)[^\s?]*)\?[^\s'\",)]*(?:,[^\s'\"&)]*&[^\s'\",)]*)*", r"\1", text)
    return re.sub(r"(?i)\b(password|pwd)=('[^']*'|[^\s;]+)", r"\1=", text)


def is_remote_path(path: str) -> bool:
    """Return whether a path is resolved by GDAL instead of the file system.

    Parameters
    ----------
    path : str

    Returns
    -------
    bool
        True for a URL, a ``/vsi`` path or a path with a driver prefix such as ``PG:``.
    """
    return bool(_URL_PATTERN.match(path) or _DRIVER_PREFIX_PATTERN.match(path))


@dataclass(frozen=True)
class Condition:
    """An attribute filter, a selection along a dimension, or metadata that a file lacks.

    Attributes
    ----------
    key : str
        The name of a field, a dimension or a metadata item.
    operator : {"=", "!=", "<", "<=", ">", ">="}
    values : tuple of str
        The alternatives, which are separated by ``|`` in the text.
    """

    key: str
    operator: str
    values: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.key}{self.operator}{'|'.join(map(_quote_if_needed, self.values))}"


@dataclass(frozen=True, repr=False)
class FileSource:
    """A path and a selection from its contents. ``str()`` omits credentials.

    Attributes
    ----------
    path : str
        A file, directory, glob or URL, or the name of another layer.
    parts : tuple of str
        The selected vector layer, band, variable or field.
    conditions : tuple of Condition
    """

    path: str
    parts: tuple[str, ...] = ()
    conditions: tuple[Condition, ...] = ()

    def __str__(self) -> str:
        conditions = f"[{','.join(map(str, self.conditions))}]" if self.conditions else ""
        return ":".join((_quote_if_needed(redact_credentials(self.path)), *self.parts)) + conditions

    @property
    def name(self) -> str:
        """The final component of the path."""
        return PurePosixPath(redact_credentials(self.path).replace("\\", "/")).name

    @property
    def stem(self) -> str:
        """The name without its extension. ``.shp.zip`` and ``.gpkg.zip`` count as one."""
        return PurePosixPath(re.sub(r"(?i)(\.shp|\.gpkg)\.zip$", r"\1", self.name)).stem

    @property
    def suffix(self) -> str:
        """The extension, in lower case."""
        return PurePosixPath(self.name).suffix.lower()

    def get_setting(self, key: str) -> str | None:
        """Return the value of ``[key=value]``, or None. `key` must be in lower case."""
        values = (
            condition.values[0]
            for condition in self.conditions
            if condition.key.lower() == key and condition.operator == "="
        )
        return next(values, None)

    def drop_conditions(self, *keys: str) -> "FileSource":
        """Return a copy without the conditions on `keys`, which must be in lower case."""
        conditions = tuple(
            condition for condition in self.conditions if condition.key.lower() not in keys
        )
        return replace(self, conditions=conditions)


class Number(FileSource):
    """A constant in arithmetic. `path` is its text."""


@dataclass(frozen=True, repr=False)
class FunctionCall:
    """The expression of a derived layer.

    Attributes
    ----------
    function : str
        The function name in lower case, or an operator.
    arguments : tuple of LayerSource
    """

    function: str
    arguments: tuple["LayerSource", ...]

    def __str__(self) -> str:
        if self.function in OPERATOR_PRECEDENCE:
            # With a leading parenthesis, the text is arithmetic whichever files exist.
            text = _format_operand(self)
            return text if text.startswith("(") else f"({text})"
        format_argument = _format_operand if self.function in MATH_FUNCTIONS else str
        return f"{self.function}({','.join(map(format_argument, self.arguments))})"


LayerSource = FileSource | FunctionCall


def _format_operand(source: LayerSource, min_precedence: int = 0) -> str:
    """Format a part of an arithmetic expression, with only the necessary quotes and parentheses."""
    if isinstance(source, Number):
        return source.path
    if isinstance(source, FileSource):
        words = [redact_credentials(source.path), *source.parts]
        for index, word in enumerate(words):
            if not re.fullmatch(r"[\w.]+", word) or (not index and NUMBER_PATTERN.fullmatch(word)):
                words[index] = f'"{word}"' if "'" in word else f"'{word}'"
        return ":".join(words) + str(FileSource("", conditions=source.conditions))
    if (precedence := OPERATOR_PRECEDENCE.get(source.function)) is None:
        return str(source)
    if len(source.arguments) == 1:
        precedence = OPERATOR_PRECEDENCE["*"]
        text = f"-{_format_operand(source.arguments[0], precedence + 1)}"
    else:
        is_left_associative = source.function in ("+", "-", "*", "/")
        left = _format_operand(source.arguments[0], precedence + (not is_left_associative))
        text = f"{left} {source.function} {_format_operand(source.arguments[1], precedence + 1)}"
    return f"({text})" if precedence < min_precedence else text


def split_layer_name(text: str, *, base_directory: str = "") -> tuple[str | None, str]:
    """Split ``name=SOURCE``.

    Parameters
    ----------
    text : str
        An existing path is never split.
    base_directory : str
        The directory in which a relative path is tested for existence.

    Returns
    -------
    name : str or None
    source : str
    """
    match = None if is_existing_path(text, base_directory) else _NAME_PATTERN.match(text)
    return (match[1].strip(), match[2].strip()) if match else (None, text)


def find_closing_parenthesis(text: str, start: int) -> int | None:
    """Return the index of the parenthesis that closes the one at index `start`, or None."""
    depth = 0
    for token in _TOKEN_PATTERN.finditer(text, start):
        depth += (token[0] == "(") - (token[0] == ")")
        if depth == 0:
            return token.start()
    return None


def parse_file_source(text: str, *, base_directory: str = "") -> FileSource:
    """Parse a path with its parts and conditions.

    Parameters
    ----------
    text : str
        An existing path is used literally. Otherwise a leading ``~`` is expanded.
    base_directory : str
        The directory in which a relative path is tested for existence.

    Returns
    -------
    FileSource

    Raises
    ------
    InputError
        If a condition is malformed, or `text` has a character that no path can contain.
    """
    if is_existing_path(text, base_directory):
        return FileSource(text)
    check_path_characters(text)
    text = text.strip()
    conditions = []
    if match := _FILTER_PATTERN.match(text):
        text = match[1]
        conditions = [_parse_condition(part) for part in split_top_level(match[2], ",")]
    path, parts = _split_parts(text, base_directory)
    return FileSource(os.path.expanduser(path), parts, tuple(conditions))  # noqa: PTH111


def parse_constant(text: str, *, base_directory: str = "") -> float | None:
    """Return the value of a constant layer, or None if `text` is not a number or is a file."""
    is_constant = NUMBER_PATTERN.fullmatch(text) and not is_existing_path(text, base_directory)
    return float(text) if is_constant else None


def parse_function_name(text: str) -> str | None:
    """Return the outermost function of an expression, without parsing its arguments.

    Parameters
    ----------
    text : str

    Returns
    -------
    str or None
        The name in lower case, or None if `text` is not a function call.
    """
    match = CALL_PATTERN.match(text.strip())
    return match[1].lower() if match else None


def parse_period(text: str) -> range | None:
    """Parse a range of years.

    Parameters
    ----------
    text : str
        A range such as ``1981-2010``, in either order, or a single year.

    Returns
    -------
    range or None
        The years, including both ends, or None if `text` is not a period.
    """
    years = parse_integer_range(text)
    # An integer below 100 is a month or a lag.
    if years is None or not all(100 <= year <= 9999 for year in years):
        return None
    return range(min(years), max(years) + 1)


def map_file_sources(
    source: LayerSource, transform: Callable[[FileSource], LayerSource]
) -> LayerSource:
    """Apply a function to every file of a source.

    Parameters
    ----------
    source : LayerSource
    transform : callable
        Returns the replacement for a file. It is not called for seasons, periods and numbers.

    Returns
    -------
    LayerSource
    """
    if isinstance(source, FileSource):
        return source if isinstance(source, Number) else transform(source)
    is_arithmetic = source.function in (*OPERATOR_PRECEDENCE, *MATH_FUNCTIONS)
    arguments = []
    for index, argument in enumerate(source.arguments):
        is_source = index == 0 or is_arithmetic
        if not is_source and source.function in _MULTI_SOURCE_FUNCTIONS:
            text = str(argument)
            is_source = not parse_period(text) and not NUMBER_PATTERN.fullmatch(text)
        arguments.append(map_file_sources(argument, transform) if is_source else argument)
    return FunctionCall(source.function, tuple(arguments))


def list_file_sources(source: LayerSource, *, keep_duplicates: bool = False) -> list[FileSource]:
    """List the files that a source reads.

    Parameters
    ----------
    source : LayerSource
    keep_duplicates : bool
        Whether to list a file once for each occurrence.

    Returns
    -------
    list of FileSource
        In order of first appearance.
    """
    files: list[FileSource] = []

    def collect_file(file: FileSource) -> FileSource:
        files.append(file)
        return file

    map_file_sources(source, collect_file)
    return files if keep_duplicates else list(dict.fromkeys(files))


def _split_parts(text: str, base_directory: str) -> tuple[str, tuple[str, ...]]:
    """Split ``path:part:part``, preserving the colons of drive letters, URLs and drivers."""
    if quoted_match := re.match(r"""^(["'])(.*)\1((?::[^:]+)*)$""", text):
        return quoted_match[2], tuple(quoted_match[3].split(":")[1:])
    if is_existing_path(text, base_directory) or _DRIVER_PREFIX_PATTERN.match(text):
        return text, ()
    if match := _PARTS_PATTERN.match(text):
        return match[1], tuple(match[2].split(":")[1:])
    directory, _, part = text.rpartition(":")
    return (
        (directory, (part,))
        if len(directory) > 1 and is_existing_path(directory, base_directory)
        else (text, ())
    )


def _parse_condition(text: str) -> Condition:
    """Parse one condition, and remove the quotes around its values."""
    match = _CONDITION_PATTERN.match(text)
    if not match:
        raise InputError(f'"{text}" is not a condition. Write it like [class=primary|secondary].')
    values = tuple(
        re.sub(r"""^(["'])(.*)\1$""", r"\2", value) for value in split_top_level(match[3], "|")
    )
    return Condition(key=match[1].strip(), operator=match[2].replace("==", "="), values=values)


def split_top_level(text: str, separator: str) -> Iterator[str]:
    """Split at the separators that are outside brackets and quotes."""
    depth = start = 0
    for token in _TOKEN_PATTERN.finditer(text):
        depth += (token[0] in "([") - (token[0] in ")]")
        if token[0] == separator and depth == 0:
            yield text[start : token.start()].strip()
            start = token.end()
    yield text[start:].strip()


def _quote_if_needed(text: str) -> str:
    """Quote a text that contains a character of the syntax."""
    return f'"{text}"' if re.search(r"[,|()=]", text) else text
