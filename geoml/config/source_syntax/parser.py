"""Parsing of function calls, and of arithmetic between layers.

    comparison = sum (("<" | "<=" | ">" | ">=" | "==" | "!=") sum)?
    sum        = product (("+" | "-") product)*
    product    = factor (("*" | "/") factor)*
    factor     = "-" factor | operand ("^" factor)?
    operand    = number | "(" comparison ")" | function call | file

Paths contain "-", "/" and "*" too. An operand is therefore the longest path that exists, and
otherwise ends at the first operator.
"""

import os
import re
from collections.abc import Collection

from geoml.config import limits
from geoml.config.source_syntax.elements import (
    CALL_PATTERN,
    MATH_FUNCTIONS,
    NUMBER_PATTERN,
    OPERATOR_PRECEDENCE,
    FileSource,
    FunctionCall,
    LayerSource,
    Number,
    find_closing_parenthesis,
    is_remote_path,
    list_file_sources,
    map_file_sources,
    parse_file_source,
    redact_credentials,
    split_top_level,
)
from geoml.config.source_syntax.local_paths import (
    check_path_characters,
    is_existing_path,
    is_existing_source,
)
from geoml.errors import InputError

_MAX_OPERATOR_COUNT = 100
_MAX_PATH_LENGTH = 1024
_MAX_FILE_NAME_LENGTH = 255
_OPERATOR_PATTERN = re.compile(r"\*\*|[<>=!]=|[-+*/^<>]")
_DELIMITERS = r"-+*/^<>=!(),:\[\]"
_WORD_PATTERN = re.compile(rf"""(["'])(.*?)\1|[^{_DELIMITERS}"]+""")
_CALL_START_PATTERN = re.compile(r"([A-Za-z_]+|(?i:bio)\d+)\(")
_CONDITIONS_PATTERN = re.compile(r"""\[(?:"[^"]*"|[^]"])*\]""")
_URL_PATTERN = re.compile(r"(?i)(?:[a-z][a-z0-9+]+://|/vsi)[^\s()\[,]+")
_PATH_WITH_SUFFIX_PATTERN = re.compile(r"[^\s()+,]*?\.[A-Za-z]\w*(?![\w./])")
_DRIVE_PATTERN = re.compile(r"[A-Za-z]:[/\\]")
# On Windows, "//host/share" is a directory but "//host" is not.
_UNC_HOST_PATTERN = re.compile(r"[/\\]([/\\][^/\\]*)?")
# A parenthesis or a call where an operand starts.
_ARITHMETIC_PATTERN = re.compile(r"^(?:[^:\[]*[-+*/^]\s*)?[A-Za-z_]*\(|^bio\d+\(")


def parse_source(text: str, depth: int = 0, *, base_directory: str = "") -> LayerSource:
    """Parse a layer source.

    Parameters
    ----------
    text : str
        An existing path is used literally, whatever characters it contains.
    depth : int
        The number of enclosing function calls.
    base_directory : str
        The directory in which a relative path is tested for existence.

    Returns
    -------
    FileSource or FunctionCall

    Raises
    ------
    InputError
        If a condition or an expression is malformed, or calls are nested too deeply.
    """
    if is_existing_path(text, base_directory):
        return FileSource(text)
    check_path_characters(text)
    match = CALL_PATTERN.match(text.strip())
    if match and not is_existing_path(match[2], base_directory):
        # "slope(a) - slope(b)" also starts with a name and ends with a parenthesis.
        end = find_closing_parenthesis(match[0], len(match[1]))
        match = match if end in (None, match.end(2)) else None
    if not match:
        arithmetic = detect_arithmetic(text, depth, base_directory=base_directory)
        return arithmetic or parse_file_source(text, base_directory=base_directory)
    if depth >= limits.MAX_NESTING_DEPTH:
        raise InputError(
            f"A layer source nests more than {limits.MAX_NESTING_DEPTH} functions. Simplify it."
        )
    arguments = split_top_level(match[2], ",")
    parse_argument = parse_arithmetic if match[1].lower() in MATH_FUNCTIONS else parse_source
    return FunctionCall(
        match[1].lower(),
        tuple(
            parse_argument(argument, depth + 1, base_directory=base_directory)
            for argument in arguments
        ),
    )


def parse_arithmetic(text: str, depth: int = 0, *, base_directory: str = "") -> LayerSource:
    """Parse a text that is known to be arithmetic, or a single operand.

    Parameters
    ----------
    text, depth, base_directory
        As in `parse_source`.

    Returns
    -------
    LayerSource

    Raises
    ------
    InputError
        With the position of the first syntax error.
    """
    parser = _Parser(text.strip(), depth, base_directory)
    source = parser.parse_operations()
    if parser.position < len(parser.text):
        raise parser.create_error("an operator")
    return source


def detect_arithmetic(
    text: str, depth: int = 0, *, base_directory: str = "", layer_names: Collection[str] = ()
) -> LayerSource | None:
    """Parse a text as arithmetic, unless it is, or may be, a single file or layer.

    Parameters
    ----------
    text, depth, base_directory
        As in `parse_source`.
    layer_names : collection of str
        The names that the text or its operands may refer to.

    Returns
    -------
    LayerSource or None
        Arithmetic if the text has parentheses, or if all its operands exist.
    """
    text = text.strip()
    if not re.search(r"[-+*/^<>=(]", text) or is_remote_path(text) or text in layer_names:
        return None
    try:
        file = parse_file_source(text, base_directory=base_directory)
    except InputError:
        file = FileSource(text)
    is_file = is_existing_source(file.path, base_directory)
    if (is_file and not file.parts) or re.fullmatch(r"""(["'])[^"']*\1(:.*|\[.*)?""", text):
        return None
    is_path = re.fullmatch(r"[^(].*\.[A-Za-z]\w*", text) and not re.search(
        r"[<>=]|\)\s*[-+*/^]", text
    )
    if not is_file and not is_path and _ARITHMETIC_PATTERN.match(text):
        return parse_arithmetic(text, depth, base_directory=base_directory)
    try:
        source = parse_arithmetic(text, depth, base_directory=base_directory)
    except InputError:
        return None
    operands = list_file_sources(source, keep_duplicates=True)
    are_operands_known = all(
        operand.path in layer_names
        or (operand.suffix and is_existing_source(operand.path, base_directory))
        for operand in operands
    )
    # In "image.tif:B4-665" the operator may belong to the name of the band.
    has_operands = len(operands) > is_file and are_operands_known
    return source if isinstance(source, FunctionCall) and has_operands else None


def resolve_named_arithmetic(
    source: LayerSource, layer_names: Collection[str], base_directory: str = ""
) -> LayerSource:
    """Reinterpret paths such as ``nir-red`` that are neither files nor layers as arithmetic.

    Parameters
    ----------
    source : LayerSource
    layer_names : collection of str
        The names of the other layers.
    base_directory : str
        The directory in which a relative path is tested for existence.

    Returns
    -------
    LayerSource
    """

    def reinterpret_file(file: FileSource) -> LayerSource:
        if file.parts or file.conditions or "(" in file.path:
            return file
        arithmetic = detect_arithmetic(
            file.path, base_directory=base_directory, layer_names=layer_names
        )
        return arithmetic or file

    return map_file_sources(source, reinterpret_file)


class _Parser:
    """A precedence-climbing parser. `position` is the index of the next character of `text`."""

    def __init__(self, text: str, depth: int, base_directory: str) -> None:
        self.text = text
        self.position = 0
        self._depth = depth
        self._base_directory = base_directory
        self._operator_count = 0
        self._open_parenthesis_count = 0

    def create_error(self, expected: str) -> InputError:
        """Return the error for a text that lacks `expected` at the current position."""
        found = self.text[self.position : self.position + 1]
        position = len(redact_credentials(self.text[: self.position])) + 1
        return InputError(
            f'The expression "{redact_credentials(self.text)}" needs {expected} at position '
            f"{position}, but "
            + (f'has "{found}".' if found else "ends there.")
            + " Quote a path or name that contains an operator, as in \"('a-b.tif' + 1)\"."
        )

    def parse_operations(self, min_precedence: int = 0) -> LayerSource:
        """Parse operands that are joined by operators of at least `min_precedence`."""
        if self._consume("-"):
            self._count_operator()
            operand = self.parse_operations(OPERATOR_PRECEDENCE["^"])
            left: LayerSource = FunctionCall("-", (operand,))
        else:
            left = self._parse_operand()
        has_comparison = False
        self._consume("")
        while match := _OPERATOR_PATTERN.match(self.text, self.position):
            operator = match[0].replace("**", "^")
            if (precedence := OPERATOR_PRECEDENCE[operator]) < min_precedence:
                break
            if has_comparison:
                raise self.create_error("parentheses around each comparison")
            has_comparison = precedence == OPERATOR_PRECEDENCE["=="]
            self._count_operator()
            self.position = match.end()
            right = self.parse_operations(precedence if operator == "^" else precedence + 1)
            left = FunctionCall(operator, (left, right))
        return left

    def _count_operator(self) -> None:
        self._operator_count += 1
        if self._operator_count > _MAX_OPERATOR_COUNT:
            raise InputError(
                f"An expression has more than {_MAX_OPERATOR_COUNT} operators. Simplify it."
            )

    def _consume(self, token: str) -> bool:
        """Skip white space, and then `token` if it is next. Return whether it was."""
        self.position = len(self.text) - len(self.text[self.position :].lstrip())
        if is_next := self.text.startswith(token, self.position):
            self.position += len(token)
        return is_next

    def _parse_operand(self) -> LayerSource:
        if self._consume("("):
            self._open_parenthesis_count += 1
            if self._open_parenthesis_count > 2 * limits.MAX_NESTING_DEPTH:
                raise self.create_error("fewer nested parentheses")
            source = self.parse_operations()
            if not self._consume(")"):
                raise self.create_error('an operator or ")"')
            self._open_parenthesis_count -= 1
            return source
        start = self.position
        if match := _CALL_START_PATTERN.match(self.text, start):
            end = find_closing_parenthesis(self.text, match.end() - 1)
            if end is None:
                self.position = len(self.text)
                raise self.create_error('")"')
            self.position = end + 1
            call = self.text[start : self.position]
            return parse_source(call, self._depth, base_directory=self._base_directory)
        if path := self._find_path():
            self.position += len(path)
        elif (match := NUMBER_PATTERN.match(self.text, start)) and re.match(
            rf"\s*([{_DELIMITERS}]|$)", self.text[match.end() :]
        ):
            self.position = match.end()
            return Number(match[0])
        else:
            path = self._parse_word("a layer or a number")
        parts = []
        while self._consume(":"):
            parts.append(self._parse_word("a band, variable or field"))
        conditions = ""
        if match := _CONDITIONS_PATTERN.match(self.text, self.position):
            conditions, self.position = match[0], match.end()
        return FileSource(
            os.path.expanduser(path),  # noqa: PTH111
            tuple(parts),
            parse_file_source(f"file{conditions}").conditions,
        )

    def _parse_word(self, expected: str) -> str:
        """Parse a quoted text, or the text up to the next delimiter."""
        if not (match := _WORD_PATTERN.match(self.text, self.position)):
            raise self.create_error(expected)
        self.position = match.end()
        return match[2] if match[1] else match[0].strip()

    def _find_path(self) -> str | None:
        """Return the URL or the longest existing path that starts at the current position."""
        text = self.text[self.position :][:_MAX_PATH_LENGTH]
        if match := _URL_PATTERN.match(text):
            return match[0]
        for path in reversed(self._list_path_candidates(text)):
            # In "2*dem.tif" the asterisk is a product, even if a file matches it as a glob.
            is_product = re.search(r"[^_/\\.-]\*+[^_/\\.*-]|\*$", path)
            if not is_product and FileSource(path).suffix and self._is_existing(path):
                return path
        # A missing file in an existing directory is reported as such, and is not a quotient.
        directory, separator, _ = text.partition("/")
        directory = os.path.join(self._base_directory, os.path.expanduser(directory) or "/")  # noqa: PTH111, PTH118
        has_directory = _DRIVE_PATTERN.match(text) or (separator and os.path.isdir(directory))  # noqa: PTH112
        match = _PATH_WITH_SUFFIX_PATTERN.match(text)
        return match[0] if match and has_directory else None

    def _list_path_candidates(self, text: str) -> list[str]:
        """Return the prefixes of `text` that end at a delimiter and whose directory exists."""
        candidates = []
        for match in re.finditer(rf"[{_DELIMITERS}]|$", text):
            path = text[: match.start()]
            if len(os.path.basename(path)) > _MAX_FILE_NAME_LENGTH:  # noqa: PTH119
                break
            candidates.append(path.rstrip())
            is_directory_end = match[0] == "/" and not _UNC_HOST_PATTERN.fullmatch(path)
            if is_directory_end and not self._is_existing(f"{path}/"):
                break
        return candidates

    def _is_existing(self, path: str) -> bool:
        return is_existing_source(os.path.expanduser(path), self._base_directory)  # noqa: PTH111
