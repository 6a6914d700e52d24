"""Classification and parsing of single lines of Tucson files."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from geoml.errors import InputError

UNITS_PER_MM = {999: 100, -9999: 1000}
"""The number of stored units per millimeter that each stop marker specifies."""

HEADER_RECORD = re.compile(r".{6} [123]( |$)")

FIELD_WIDTH = 6
_ID_END = 8
YEAR_END = 12  # the offset at which the year field ends in the standard layout
_BLANK_VALUE = -1  # any negative width denotes a missing ring
_INTEGER = re.compile(r" *-?[0-9]{1,5}")
# A right-aligned `_INTEGER` of `FIELD_WIDTH` characters, or a blank field.
_ALIGNED_FIELD = re.compile(
    r" {3}[0-9-][0-9]{2}| {4}[0-9-][0-9]| {2}[0-9-][0-9]{3}| {5}[0-9]| [0-9-][0-9]{4}|-[0-9]{5}"
    r"|\s{6}"
)
_TRAILING_WIDTHS = re.compile(r"(?: [ 0-9-]{4}[0-9]){3}$")
UNALIGNED_MARKER = re.compile(r"(?<! ) +(999|-9999)$")
_FULL_FIELD = re.compile(r" *-?[0-9]+")
_SHIFTED_FIELD = re.compile(r" +-?[0-9]{1,5}|-9999$")
_WORD = re.compile(r"[^\W\d_]{3}")
_RECORD_NUMBER = re.compile(r".{1,12}? ([123])(?: |$)")


class NumberedLine(NamedTuple):
    """A line of a file and its line number, counted from 1."""

    number: int
    text: str


class DataRow(NamedTuple):
    """A series ID, the year of the first value, and the stored integers of one line."""

    name: str
    year: int
    values: list[int]


def split_numbered_lines(text: str) -> list[NumberedLine]:
    """Split `text` into numbered lines, omitting empty lines and comments."""
    lines = (
        NumberedLine(number, line.rstrip(" \t\x1a"))
        for number, line in enumerate(re.split(r"\r\n?|\n", text), 1)
    )
    return [line for line in lines if line.text and not _is_comment(line.text)]


def _is_comment(text: str) -> bool:
    return text.lstrip().startswith("#") and not parse_fixed_width(text)


def create_parse_error(source: str, line: NumberedLine, cause: str) -> InputError:
    """Create the error for an invalid or ambiguous `line` of the file named `source`."""
    return InputError(
        f"{source}, line {line.number}: {cause}. Correct or remove the line:\n{line.text[:100]!r}"
    )


def is_title(text: str) -> bool:
    """Test whether a line is free text rather than data, even corrupted data."""
    remainder = "".join(text.split()[1:])
    return 2 * _count_digits(remainder) <= len(remainder)


def has_widths(lines: Sequence[NumberedLine]) -> bool:
    """Test whether any line is a Tucson data line that ends in a stop marker."""
    rows = (parse_fixed_width(line.text) or parse_delimited(line.text) for line in lines)
    return any(row and row.values[-1] in UNITS_PER_MM and row.year != 999 for row in rows)


def is_header(text: str) -> bool:
    """Test whether a line is a header record or a remark, in any columns.

    Such a line has no digit after its ID, or has a word where a data line has its year and widths.
    """
    return _has_header_syntax(text) and not (parse_fixed_width(text) or ends_with_widths(text))


def _has_header_syntax(text: str) -> bool:
    id_end = len(text) - len(text.lstrip()) + len("".join(text.split(maxsplit=1)[:1]))
    if HEADER_RECORD.match(text) or not any(map(str.isdigit, text[min(id_end, _ID_END) :])):
        return True
    remainder = text[max(id_end, _ID_END) :]
    word = _WORD.search(remainder)
    # One digit before the first word is the record number.
    return word is not None and _count_digits(remainder[: word.start()]) <= 1


def _count_digits(text: str) -> int:
    return sum(map(str.isdigit, text))


def get_record_number(text: str) -> int | None:
    """Return the number, from 1 to 3, that follows the site ID in a header record."""
    match = _RECORD_NUMBER.match(text)
    return int(match[1]) if match else None


def ends_with_widths(text: str) -> bool:
    """Test whether a line ends in fields of widths, as opposed to the years of header record 2."""
    return get_record_number(text) != 2 and bool(_TRAILING_WIDTHS.search(text))


def parse_fixed_width(
    text: str, year_end: int = YEAR_END, has_signed_year: bool = False
) -> DataRow | None:
    """Parse a fixed-width line. With `has_signed_year`, a minus before four digits is a sign."""
    name_end = year_end - (5 if has_signed_year and text[year_end - 5 : year_end - 4] == "-" else 4)
    name = text[:name_end].strip()
    year = text[name_end:year_end]
    has_split_name = name.endswith(" -") or (year_end > YEAR_END and " " in name)
    if not name or has_split_name or "\t" in text or not _INTEGER.fullmatch(year):
        return None
    body_end = year_end + 10 * FIELD_WIDTH
    body, trailer = text[year_end:body_end], text[body_end:]
    if trailer and not trailer.startswith(" ") and trailer != "-9999":
        return None
    values = _parse_fields(body.rstrip())
    if values is None and (marker_match := UNALIGNED_MARKER.search(body)):
        widths = _parse_fields(body[: marker_match.start()])
        values = None if widths is None else [*widths, int(marker_match[1])]
    if not values:
        return None
    if trailer.strip() in ("999", "-9999"):
        values.append(int(trailer))
    elif trailer.split() and UNALIGNED_MARKER.search(trailer):
        return None
    return DataRow(name, int(year), values)


def _parse_fields(body: str) -> list[int] | None:
    fields = _ALIGNED_FIELD.findall(body)
    if len(fields) * FIELD_WIDTH != len(body):
        return None
    return [_BLANK_VALUE if field.isspace() else int(field) for field in fields]


def parse_delimited(text: str) -> DataRow | None:
    """Parse a line whose fields are separated by any whitespace."""
    name, *tokens = text.split() or [""]
    if not 2 <= len(tokens) <= 12 or not all(map(_INTEGER.fullmatch, tokens)):
        return None
    year, *values = map(int, tokens)
    if len(values) > 10 and values[-1] not in UNITS_PER_MM:
        return None
    return DataRow(name, year, values)


def parse_shifted(text: str) -> DataRow | None:
    """Parse a line with a standard ID and year, whose widths may be out of their columns.

    Each field must have 5 to 7 characters, so that a space inside a number or a blank field cannot
    change the year of a width. A width of six digits, which fills its field, is also accepted.
    """
    if row := parse_fixed_width(text):
        return row
    name, year = text[:_ID_END].strip(), text[_ID_END:YEAR_END]
    body = text[YEAR_END:].removesuffix("\\")
    if not name or name.endswith(" -") or not _INTEGER.fullmatch(year):
        return None
    fields = [body[start : start + FIELD_WIDTH] for start in range(0, len(body), FIELD_WIDTH)]
    if len(body) % FIELD_WIDTH or not all(map(_FULL_FIELD.fullmatch, fields)):
        fields = _SHIFTED_FIELD.findall(body) if len(body) <= 12 * FIELD_WIDTH else []
        has_marker = bool(fields) and int(fields[-1]) in UNITS_PER_MM
        if "".join(fields) != body or any(
            abs(len(field) - FIELD_WIDTH) > 1 for field in fields[: -1 if has_marker else None]
        ):
            return None
    values = [int(field) for field in fields]
    # A stop marker before six digits is followed by the numeric ID of a joined line.
    if any(value in UNITS_PER_MM and after >= 100_000 for value, after in pairwise(values)):
        return None
    if not values or -9999 in values[:-1] or len(values) > 10 + (values[-1] in UNITS_PER_MM):
        return None
    return DataRow(name, int(year), values)
