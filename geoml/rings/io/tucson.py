"""Parser of Tucson decadal files of ring widths (.rwl).

A line holds a series ID, a year and up to ten widths. A stop marker ends the series and specifies
its unit. Archived files deviate from the standard columns in several ways, so each series is parsed
with every supported layout, and a layout is accepted only if the years of its lines are consistent.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from geoml.errors import InputError, format_list, format_option
from geoml.rings.io.tucson_lines import (
    FIELD_WIDTH,
    HEADER_RECORD,
    UNALIGNED_MARKER,
    UNITS_PER_MM,
    YEAR_END,
    DataRow,
    NumberedLine,
    create_parse_error,
    ends_with_widths,
    get_record_number,
    is_header,
    is_title,
    parse_delimited,
    parse_fixed_width,
    parse_shifted,
)
from geoml.rings.series import build_year_table, resolve_series_name
from geoml.utils.messages import log_info, log_warning

_RowParser = Callable[[str], DataRow | None]

_MAX_GAP_YEARS = 100


@dataclass(frozen=True, kw_only=True)
class _SeriesBlock:
    """The consecutive lines of one series, up to a stop marker.

    Attributes
    ----------
    values
        Stored integers by year.
    stop_index
        Index of the first line after the block.
    jump_years
        The first year of each line that does not follow on from the line before, by line index.
    shifted_indices
        Indices of the lines whose widths are out of their columns.
    """

    name: str
    values: dict[int, int]
    marker: int | None
    stop_index: int
    jump_years: dict[int, int]
    shifted_indices: tuple[int, ...] = ()


class _LineParseError(Exception):
    def __init__(self, index: int, cause: str) -> None:
        self.index = index
        self.cause = cause


def parse_widths(
    lines: Sequence[NumberedLine], source: str, precision: float | None = None
) -> pd.DataFrame:
    """Parse the ring widths of a Tucson file.

    Parameters
    ----------
    lines : sequence of NumberedLine
    source : str
        Name of the file, for messages.
    precision : float, optional
        Unit, in mm, of any series without a stop marker. By default such a series is an error.

    Returns
    -------
    pandas.DataFrame of shape (n_years, n_series)
        Widths in mm, indexed by year.

    Raises
    ------
    InputError
        If a line is invalid or ambiguous, or the file has no widths.
    """
    series: dict[str, dict[int, float]] = {}
    scales: dict[str, int] = {}
    lines = _drop_headers(lines, source)
    blocks = list(_iter_blocks(lines, source, requires_marker=precision is None))
    _warn_irregular_lines(blocks, lines, source)
    for block in blocks:
        scale = UNITS_PER_MM[block.marker] if block.marker else round(1 / (precision or 1))
        missing_codes = (999,) if scale == 100 else ()
        widths = {
            year: value / scale
            for year, value in block.values.items()
            if value >= 0 and value not in missing_codes
        }
        if missing_years := [y for y, value in block.values.items() if value in missing_codes]:
            log_warning(
                f"{source}: {block.name} has 999 in {format_list(missing_years, 8)}. In a series "
                "of 0.01 mm that is the code for a missing ring. Write 998 if the ring is 9.99 mm "
                "wide."
            )
        name = resolve_series_name(block.name, widths, series, source)
        if scales.setdefault(name, scale) != scale:
            log_warning(f"{source}: the parts of series {name} end in markers of different units.")
        series.setdefault(name, {}).update(widths)
    series = {name: widths for name, widths in series.items() if widths}
    if not series:
        raise InputError(
            f"{source} contains no ring widths. "
            "A Tucson line must have an ID, a year and up to ten widths."
        )
    names_with_gaps = [
        name for name, widths in series.items() if len(widths) <= max(widths) - min(widths)
    ]
    if names_with_gaps:
        log_info(
            f"{source}: years are missing inside {format_list(names_with_gaps, 8)}. "
            "They are left empty."
        )
    return build_year_table(series, source)


def _drop_headers(lines: Sequence[NumberedLine], source: str) -> list[NumberedLine]:
    """Remove header records and remarks, and name the remarks that follow the first widths."""
    data_lines: list[NumberedLine] = []
    remark_numbers = []
    has_data = False
    for line in lines:
        if not is_header(line.text):
            data_lines.append(line)
            has_data = has_data or not is_title(line.text)
        elif has_data and get_record_number(line.text) is None:
            remark_numbers.append(line.number)
    if remark_numbers:
        log_warning(
            f"{source}, line {format_list(remark_numbers, 8)}: text without widths is skipped."
        )
    return data_lines


def _warn_irregular_lines(
    blocks: Sequence[_SeriesBlock], lines: Sequence[NumberedLine], source: str
) -> None:
    """Name the lines that skip years, are out of order or are out of their columns."""
    years_by_name: dict[str, set[int]] = {}
    for block in blocks:
        years_by_name.setdefault(block.name, set()).update(block.values)
    for block in blocks:
        for index, year in block.jump_years.items():
            finding = "skips years without a stop marker. They are left empty"
            if year - 1 in years_by_name[block.name] or year == min(block.values, default=year):
                finding = "has lines out of order. They are sorted by year"
            log_warning(
                f"{source}, line {lines[index].number}: {block.name} {finding}. "
                "Check that the line's year is right."
            )
    if numbers := [lines[index].number for block in blocks for index in block.shifted_indices]:
        log_warning(
            f"{source}, line {format_list(numbers, 8)}: widths are out of their columns, and are "
            "split at the spaces. Check that no digit is lost or added."
        )


def _iter_blocks(
    lines: Sequence[NumberedLine], source: str, *, requires_marker: bool
) -> Iterator[_SeriesBlock]:
    """Yield the blocks of a file without header records, skipping leading titles."""
    is_fixed_width = any(len(line.text) >= 72 and parse_fixed_width(line.text) for line in lines)
    previous_blocks: dict[str, _SeriesBlock] = {}
    parse_block = partial(
        _parse_block, lines, requires_marker=requires_marker, previous_blocks=previous_blocks
    )
    index = 0
    while index < len(lines):
        text = lines[index].text
        try:
            if HEADER_RECORD.match(text) and not parse_fixed_width(text):
                raise _LineParseError(index, "widths follow the header on the same line")
            block = _parse_unambiguous_block(lines, index, parse_block, is_fixed_width)
        except _LineParseError as error:
            is_leading = not previous_blocks and error.index == index
            if (
                is_leading
                and is_title(text)
                and not (parse_delimited(text) or ends_with_widths(text))
            ):
                index += 1
                continue
            raise create_parse_error(source, lines[error.index], error.cause) from None
        yield block
        index = block.stop_index
        previous_blocks.setdefault(block.name, block)


def _parse_unambiguous_block(
    lines: Sequence[NumberedLine],
    start: int,
    parse_block: Callable[[int, _RowParser], _SeriesBlock],
    is_fixed_width: bool,
) -> _SeriesBlock:
    """Parse the block at index `start` with the layout that consumes the most lines.

    The standard layout takes precedence, and shifted widths are tried last. If layouts tie with
    different results, that is an error.
    """
    text = lines[start].text
    token_ends = [token.end() for token in re.finditer(r"\S+", text)][:2]
    long_id_year_ends = [end for end in token_ends if end > YEAR_END]
    standard_parsers = _create_fixed_width_parsers(text, [YEAR_END])
    lenient_parsers = [*_create_fixed_width_parsers(text, long_id_year_ends), parse_delimited]
    errors: list[_LineParseError] = []
    for parsers in (standard_parsers, lenient_parsers, [parse_shifted]):
        blocks = []
        for parse_row in parsers:
            try:
                block = parse_block(start, parse_row)
                if parsers is lenient_parsers:
                    _check_last_line(lines, start, block, is_fixed_width)
                blocks.append(block)
            except _LineParseError as error:
                errors.append(error)
        if not blocks:
            continue
        longest = max(blocks, key=lambda block: block.stop_index)
        # In a single shifted line, the year may be the end of a long ID that a year follows.
        is_single_line = parse_row is parse_shifted and longest.stop_index == start + 1
        if (is_single_line and re.match(r"\S{12} [0-9]{4} ", text)) or any(
            block.stop_index == longest.stop_index and block != longest for block in blocks
        ):
            raise _LineParseError(start, "the boundary between the ID and the year is ambiguous")
        if parsers is standard_parsers:
            return longest
        indices = range(start, longest.stop_index)
        shifted_indices = tuple(i for i in indices if _is_shifted(lines[i].text, longest.name))
        return replace(longest, shifted_indices=shifted_indices)
    raise max(errors, key=lambda error: error.index)


def _is_shifted(text: str, name: str) -> bool:
    row = parse_shifted(text)
    return row is not None and row.name == name and not parse_fixed_width(text)


def _create_fixed_width_parsers(text: str, year_ends: list[int]) -> list[_RowParser]:
    """Create a parser per year offset, and a second where a minus may belong to the year."""
    return [
        partial(parse_fixed_width, year_end=end, has_signed_year=has_signed_year)
        for end in year_ends
        for has_signed_year in (False, True)
        if not has_signed_year or text[end - 5 : end - 4] == "-"
    ]


def _check_last_line(
    lines: Sequence[NumberedLine], start: int, block: _SeriesBlock, is_fixed_width: bool
) -> None:
    """Raise if the last line is misaligned, since no later year can confirm its value count."""
    text = lines[block.stop_index - 1].text
    tokens = re.finditer(r"\S+", UNALIGNED_MARKER.sub("", text))
    field_ends = [token.end() for token in tokens][1:]
    is_misaligned = len({end % FIELD_WIDTH for end in field_ends}) > 1
    previous_lines = lines[start : block.stop_index - 1]
    if previous_lines:
        is_fixed_width = all(
            parse_fixed_width(line.text, has_signed_year=True) for line in previous_lines
        )
    has_year_in_id = not previous_lines and re.match(r"\S{8}[0-9]{4}\s", text)
    if has_year_in_id or (is_fixed_width and (is_misaligned or len(block.name) <= 8)):
        raise _LineParseError(
            block.stop_index - 1, "the numbers are not aligned in fields of six characters"
        )


def _parse_block(
    lines: Sequence[NumberedLine],
    start: int,
    parse_row: _RowParser,
    *,
    requires_marker: bool,
    previous_blocks: dict[str, _SeriesBlock],
) -> _SeriesBlock:
    """Parse the block at index `start` with one layout.

    A block without a stop marker that fills a gap in one of `previous_blocks` takes its marker.
    """
    row = parse_row(lines[start].text)
    if row is None:
        raise _LineParseError(start, "expected an ID, a year and up to ten integers")
    index = start
    values: dict[int, int] = {}
    jump_years: dict[int, int] = {}
    while True:
        index += 1
        next_row = parse_row(lines[index].text) if index < len(lines) else None
        is_same_series = next_row is not None and next_row.name == row.name
        years_to_decade = 10 - row.year % 10
        starts_next_decade = next_row is not None and next_row.year == row.year + years_to_decade
        is_zero_padded = len(row.values) == 10 and not any(row.values[years_to_decade:])
        if is_same_series and starts_next_decade and is_zero_padded:
            del row.values[years_to_decade:]  # the padding of a short first line
        row_values = dict(enumerate(row.values, row.year))
        if any(values[year] != row_values[year] for year in row_values.keys() & values.keys()):
            raise _LineParseError(
                index - 1, f"series {row.name} has other widths for {row.year} in an earlier line"
            )
        values.update(row_values)
        expected_year = row.year + len(row.values)
        if next_row is None or not is_same_series or next_row.year != expected_year:
            if marker := _pop_marker(row, values):
                break
            if next_row is None and index < len(lines) and not is_title(lines[index].text):
                raise _LineParseError(index, "expected an ID, a year and up to ten aligned widths")
            if next_row is None or not is_same_series:
                marker = _find_gap_marker(values, previous_blocks.get(row.name))
                if requires_marker and not marker:
                    raise _LineParseError(index - 1, _format_missing_marker(row.name))
                break
            if _is_padded_from(expected_year, next_row):
                row = next_row._replace(year=expected_year)
                continue
            # Only a first line may end early. In a later line, the year of the lost width is
            # unknown.
            is_short_first_line = index == start + 1 and starts_next_decade
            if not (
                (is_short_first_line and expected_year < next_row.year)
                or _is_displaced_line(expected_year, next_row, values)
            ):
                raise _LineParseError(
                    index,
                    f"series {row.name} continues at {next_row.year}, but the previous line "
                    f"ends in {expected_year - 1} without a stop marker",
                )
            jump_years[index] = next_row.year
        elif row.values[-1] == -9999:  # unlike 999, this cannot be a value inside a series
            marker = _pop_marker(row, values)
            break
        row = next_row
    return _SeriesBlock(
        name=row.name, values=values, marker=marker, stop_index=index, jump_years=jump_years
    )


def _format_missing_marker(name: str) -> str:
    return (
        f"series {name} ends without 999 or -9999, so its unit is unknown and the file may be "
        f"truncated (if it is complete, pass {format_option('precision', 0.01)} or 0.001)"
    )


def _is_padded_from(year: int, row: DataRow) -> bool:
    """Test whether `row` has the year of its first ring, after missing values from `year` on."""
    padding_count = row.year % 10
    return (
        row.year - padding_count == year
        and padding_count + len(row.values) > 10
        and all(value < 0 for value in row.values[:padding_count])
    )


def _is_displaced_line(expected_year: int, row: DataRow, values: dict[int, int]) -> bool:
    """Test whether `row` follows absent lines or is out of order, as opposed to a mistyped year."""
    stop_year = row.year + len(row.values)
    if expected_year % 10 or row.year % 10 + len(row.values) > 10:
        return False
    if row.year > expected_year:
        return row.year < expected_year + _MAX_GAP_YEARS
    is_adjacent = row.year - 1 in values or stop_year in values or row.year in values
    return is_adjacent and stop_year % 10 == 0 and row.values[-1] not in UNITS_PER_MM


def _find_gap_marker(values: dict[int, int], block: _SeriesBlock | None) -> int | None:
    """Return the stop marker of `block` if all years of `values` are absent inside its span."""
    if block is None or not block.jump_years or not block.values.keys().isdisjoint(values):
        return None
    is_inside = min(block.values) < min(values) and max(values) < max(block.values)
    return block.marker if is_inside else None


def _pop_marker(last_row: DataRow, values: dict[int, int]) -> int | None:
    """Remove the stop marker and any padding after it from `values`, and return the marker."""
    fields = last_row.values
    width_count = len(fields)
    while width_count and fields[width_count - 1] in (0, 9990):
        width_count -= 1
    if not width_count or fields[width_count - 1] not in UNITS_PER_MM:
        return None
    marker = fields[width_count - 1]
    while width_count and fields[width_count - 1] == marker:
        width_count -= 1
    for offset in range(width_count, len(fields)):
        del values[last_row.year + offset]
    return marker
