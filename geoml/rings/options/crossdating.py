"""Options of `geoml rings crossdate`."""

from dataclasses import dataclass

from geoml.config.base import option
from geoml.config.converters import COLUMN, Integer, Number
from geoml.config.groups.inputs import TableValue
from geoml.config.values.files import TABLE
from geoml.errors import InputError, format_option
from geoml.rings.options.reading import ReadOptions


@dataclass(frozen=True, kw_only=True)
class CrossdateOptions(ReadOptions):
    """What the series are compared with, and in which segments."""

    master: TableValue = option(
        None,
        TABLE,
        "Dated widths or a chronology, to date the series against. Default: the other series.",
        metavar="FILE",
    )
    master_column: str | None = option(
        None, COLUMN, "The column of the master to use. Default: std, or else all.", metavar="COL"
    )
    segment: int = option(50, Integer(20, 500), "Years in a segment. Segments overlap by half.")
    max_shift: int | None = option(
        None,
        Integer(1, 30_000),
        "Largest shift to try, in years. Default: 10, or every position in a master.",
    )
    alpha: float = option(
        0.05, Number(0, 0.5, "right"), "A segment is flagged if its p exceeds this."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.master_column is not None and self.master is None:
            raise InputError(
                f"{format_option('master_column')} is used only with {format_option('master')}. "
                "Add that, or omit it."
            )
