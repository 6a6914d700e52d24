"""Sentences on the estimates for a map's whole area."""

import math
from typing import Any

from geoml.report.components.formatting import format_number, format_percent
from geoml.results import MapResult, TableKind, TargetsResult

_MAX_ROW_COUNT = 8


def describe_whole_area(result: MapResult | TargetsResult) -> list[str]:
    """Describe the first rows of the table of `TableKind.TOTALS`.

    Returns
    -------
    list of str
        One paragraph, or none if `result` lacks that table.
    """
    if (table := result.tables_by_kind.get(TableKind.TOTALS)) is None:
        return []
    rows = table.head(_MAX_ROW_COUNT).to_dict("records")
    first = rows[0]
    design = " They are model-assisted." if first["estimator"] == "model-assisted" else ""
    area = _format_rounded(first["area_ha"], first["area_ha"], 4)
    omitted = " The report has the rest." if len(table) > len(rows) else ""
    return [
        f"Estimates for the whole mapped area of {area} ha, with "
        f"{format_percent(first['level'])} intervals: {'; '.join(map(_format_row, rows))}."
        f"{design}{omitted}"
    ]


def _format_row(row: dict[Any, Any]) -> str:
    """Format a row as a clause, such as "mean zinc 412 mg/kg (380 to 444)"."""
    is_area = row["quantity"] == "area"
    name = f"{row['target']} {row['class']}" if is_area else f"{row['quantity']} {row['target']}"
    units = f" {row['units']}" if isinstance(row.get("units"), str) else ""
    width = row["upper"] - row["lower"]
    estimate, lower, upper = (
        _format_rounded(row[key], width, 2) for key in ("estimate", "lower", "upper")
    )
    return f"{name} {estimate}{units} ({lower} to {upper})"


def _format_rounded(value: float, reference: float, digits: int) -> str:
    """Format `value` with separators, rounded to the first `digits` digits of `reference`."""
    if not 1e-6 * max(abs(value), 1e-3) < reference < math.inf:
        return format_number(value, 4)
    decimals = digits - 1 - math.floor(math.log10(reference))
    return f"{round(value, decimals):z,.{max(decimals, 0)}f}"
