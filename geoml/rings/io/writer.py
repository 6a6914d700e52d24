"""Output of ring widths and chronologies as CSV, or in the Tucson formats of the ITRDB."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.errors import InputError, format_list
from geoml.io.tables.reader import get_source_name, match_columns
from geoml.io.text import decode_text
from geoml.rings.io.tucson_lines import HEADER_RECORD, split_numbered_lines
from geoml.utils.filesystem import (
    PathLike,
    check_outputs_are_not_inputs,
    write_atomically,
    write_csv,
)
from geoml.utils.messages import log_info, log_warning

_MISSING_WIDTH = -999
_MISSING_INDEX = 9990
_MAX_DEPTH = 999
_MIN_STANDARD_YEAR = -999  # an earlier year takes the last column of the ID
_MAX_YEAR = 9999
_MIN_YEAR = -9990
_TUCSON_SUFFIXES = (".rwl", ".crn", ".tuc", ".dec")
_HEADER_CODES = {"res": "R", "ars": "A"}


@dataclass(frozen=True, eq=False)
class FormattedFile:
    """The validated content of an output file.

    Attributes
    ----------
    path : pathlib.Path
    content : pandas.DataFrame or list of str
        A table by year, or the lines of a Tucson file.
    ids : pandas.DataFrame or None
        The `series` and `id` of every series, if any had to be renamed.
    """

    path: Path
    content: pd.DataFrame | list[str]
    ids: pd.DataFrame | None = None


def check_series_output(
    output: PathLike | None,
    inputs: Iterable[object],
    suffixes: Sequence[str] = (".csv", ".rwl", ".crn"),
) -> None:
    """Raise `InputError` if `output` is one of `inputs` or has none of `suffixes`."""
    if output is not None:
        check_outputs_are_not_inputs([output], inputs)
        if Path(output).suffix.lower() not in suffixes:
            raise InputError(f"{output}: the name must end in {' or '.join(suffixes)}.")


def write_series(series: pd.DataFrame, output: PathLike, source: object = None) -> None:
    """Write the result of `geoml.rings.read` in the format that the suffix of `output` selects.

    Parameters
    ----------
    series : pandas.DataFrame of shape (n_years, n_series)
        Widths in mm, or chronologies with their sample depths, indexed by consecutive years.
    output : path
        A ``.csv``, ``.rwl`` or ``.crn`` file.
    source : path or pandas.DataFrame, optional
        The input. If it is a Tucson file, its header is copied to a Tucson output.

    Raises
    ------
    InputError
        If the format cannot hold the series.
    """
    suffix = Path(output).suffix.lower()
    is_chronology = series.attrs.get("kind") == "crn"
    if suffix == ".crn":
        columns = match_columns(series, "std") or list(series.columns[: int(is_chronology)])
        if not columns:
            raise InputError(
                f"{output}: a .crn file holds a chronology, but {get_source_name(source)} has no "
                'column "std". Write ring widths to .rwl, or use geoml rings chronology.'
            )
        if others := [name for name in series if name != columns[0] and "depth" not in name]:
            log_warning(f"{output} holds only {columns[0]}, without {format_list(others, 8)}.")
        write_formatted(format_chronology(series, output, source, columns[0]))
    elif suffix == ".rwl" and is_chronology:
        raise InputError(f"{output}: an .rwl file cannot hold a chronology. Write .crn or .csv.")
    else:
        write_formatted(format_series(series, output, source))


def write_formatted(file: FormattedFile) -> None:
    """Write `file` atomically, and any table of its IDs as ``NAME.ids.csv`` beside it."""
    if isinstance(file.content, pd.DataFrame):
        write_csv(file.content.reset_index(allow_duplicates=True), file.path)
        return
    with write_atomically(file.path) as path:
        path.write_text("\n".join([*file.content, ""]), encoding="utf-8", newline="\r\n")
    if file.ids is not None:
        ids_path = file.path.with_suffix(".ids.csv")
        write_csv(file.ids, ids_path)
        log_warning(
            f"{file.path}: IDs that the Tucson format cannot hold are replaced. {ids_path.name} "
            "lists the old and the new ones."
        )


def format_series(series: pd.DataFrame, output: PathLike, source: object) -> FormattedFile:
    """Format widths or indices for a ``.csv`` or ``.rwl`` file. See `write_series`."""
    path = Path(output)
    if path.suffix.lower() == ".csv":
        return FormattedFile(path, series)
    series = _trim_years(series.dropna(axis=1, how="all"), path)
    _check_range(series, 0, 99.999, path)
    thousandths = np.rint(series.to_numpy(float) * 1000)
    if (np.abs(thousandths - series.to_numpy(float) * 1000) > 1e-3).any():
        log_info(f"{path}: values are rounded to 0.001.")
    # In units of 0.01 mm, a width of 9.99 mm would be the stop marker.
    is_fine = (thousandths % 10 > 0).any() or (thousandths == 9990).any()
    values, marker = (thousandths, -9999) if is_fine else (thousandths / 10, 999)
    first_year = int(series.index[0])
    names = [str(name) for name in series.columns]
    ids = _create_series_ids(names, 7 if first_year < _MIN_STANDARD_YEAR else 8)
    lines = _format_header(path, source, series.index)
    for series_id, column in zip(ids, values.T, strict=True):
        start, last = np.flatnonzero(~np.isnan(column))[[0, -1]]
        widths = [*_fill_missing(column[start : last + 1], _MISSING_WIDTH), marker]
        fields = [f"{width:6}" for width in widths]
        lines += _format_decades(series_id, 12, first_year + start, fields)
    renamed = None if ids == names else pd.DataFrame({"series": names, "id": ids})
    return FormattedFile(path, lines, renamed)


def format_chronology(
    table: pd.DataFrame, output: PathLike, source: object, column: str
) -> FormattedFile:
    """Format `table` for a ``.csv`` file, or its `column` and depth for a ``.crn`` file."""
    path = Path(output)
    if path.suffix.lower() == ".csv":
        return FormattedFile(path, table)
    depth_columns = match_columns(table, f"{column}_depth") or match_columns(table, "depth")
    if not depth_columns:
        raise InputError(f'{path}: a .crn file requires the sample depth. Add a column "depth".')
    indices = _trim_years(table[[column]], path)
    _check_range(indices, -0.998, 9.989, path)
    years = indices.index
    depths = table[depth_columns[0]].where(indices[column].notna().reindex(table.index)).loc[years]
    if depths.max() > _MAX_DEPTH:
        log_warning(f"{path}: sample depths above {_MAX_DEPTH} are written as {_MAX_DEPTH}.")
    if years[0] < _MIN_STANDARD_YEAR:
        log_warning(f"{path}: dplR misreads the years of a .crn file before {_MIN_STANDARD_YEAR}.")
    pairs = zip(
        _fill_missing(indices[column].to_numpy(float) * 1000, _MISSING_INDEX),
        _fill_missing(depths.clip(0, _MAX_DEPTH).to_numpy(float), 0),
        strict=True,
    )
    padding = [f"{_MISSING_INDEX}  0"]
    fields = padding * (years[0] % 10) + [f"{index:4}{depth:3}" for index, depth in pairs]
    fields += padding * (-len(fields) % 10)
    header = _format_header(path, source, years, _HEADER_CODES.get(column, ""))
    site_id = header[0][: 5 if years[0] < _MIN_STANDARD_YEAR else 6].strip()
    first_line, *lines = _format_decades(site_id, 10, years[0] - years[0] % 10, fields)
    # The first line is padded from the start of its decade, but has the year of the first index.
    first_line = _format_label(site_id, 10, years[0]) + first_line[-70:]
    return FormattedFile(path, [*header, first_line, *lines])


def _trim_years(series: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Drop the empty years at both ends, and check that the others fit the year field."""
    first, last = series.first_valid_index(), series.last_valid_index()
    if first is None or first < _MIN_YEAR or last >= _MAX_YEAR:
        raise InputError(
            f"{path}: a Tucson file requires values in years from {_MIN_YEAR} to {_MAX_YEAR - 1}, "
            f"got {first} to {last}. Write a .csv file."
        )
    return series.loc[first:last]


def _check_range(series: pd.DataFrame, minimum: float, maximum: float, path: Path) -> None:
    values = series.to_numpy(float).round(3)
    for row, column in np.argwhere((values < minimum) | (values > maximum))[:1]:
        raise InputError(
            f"{path}: {series.columns[column]} is {values[row, column]:g} in {series.index[row]}, "
            f"but this format holds only {minimum:g} to {maximum:g}. Write a .csv file."
        )


def _fill_missing(values: NDArray, code: int) -> list[int]:
    return np.nan_to_num(np.rint(values), nan=code).astype(int).tolist()


def _format_label(name: str, width: int, year: int) -> str:
    return f"{name}{year:>{width - len(name)}}"


def _format_decades(name: str, label_width: int, first_year: int, fields: list[str]) -> list[str]:
    """Format the `fields` of consecutive years, with a line per decade."""
    starts = [0, *range(10 - first_year % 10, len(fields), 10)]
    return [
        _format_label(name, label_width, first_year + start) + "".join(fields[start:stop])
        for start, stop in itertools.pairwise([*starts, len(fields)])
    ]


def _to_alphanumeric(text: str) -> str:
    return re.sub("[^A-Za-z0-9]", "", unicodedata.normalize("NFKD", text))


def _create_series_ids(names: list[str], max_length: int) -> list[str]:
    """Keep each valid name. Shorten the others to their end, which identifies the tree and core."""
    # A final minus would be read as the sign of the year.
    pattern = re.compile(rf"[\w.-]{{0,{max_length - 1}}}\w", re.ASCII)
    used_ids = {name for name in names if pattern.fullmatch(name)}
    counter = itertools.count(1)
    ids = []
    for name in names:
        series_id = name
        if not pattern.fullmatch(name):
            series_id = stem = _to_alphanumeric(name)[-max_length:]
            while not series_id or series_id in used_ids:
                suffix = f"_{next(counter)}"
                series_id = stem[: max_length - len(suffix)] + suffix
            used_ids.add(series_id)
        ids.append(series_id)
    return ids


def _format_header(path: Path, source: object, years: pd.Index, code: str = "") -> list[str]:
    """Format the three header records, with the description in those of `source` if it has any."""
    site_id = _to_alphanumeric(path.stem)[:6].upper() or "SITE"
    descriptions = [f"Site {site_id}", "Unknown", "Unknown"]
    if isinstance(source, str | Path) and Path(source).suffix.lower() in _TUCSON_SUFFIXES:
        text = decode_text(Path(source).read_bytes(), Path(source).name)
        records = [line.text for line in split_numbered_lines(text)[:3]]
        if [record[7] for record in records if HEADER_RECORD.match(record)] == ["1", "2", "3"]:
            site_id = _to_alphanumeric(records[0][:6]) or site_id
            # dplR drops any line with a "#" as a comment.
            descriptions = [
                record[9:80].replace("#", " ") or default
                for record, default in zip(records, descriptions, strict=True)
            ]
    # Column 63 is the chronology type, and columns 68-76 are the first and last year.
    descriptions[1] = f"{descriptions[1][:53]:53}{code:4}{years[0]:5}{years[-1]:5}"
    return [f"{site_id:6} {number} {text}" for number, text in enumerate(descriptions, 1)]
