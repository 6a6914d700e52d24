"""Options that select chronologies and locate their sites."""

import numbers
from dataclasses import dataclass
from typing import Any

from geoml.config.base import option, reuse_option
from geoml.config.converters import (
    NAMES,
    Choice,
    Converter,
    Integer,
    Names,
    Text,
    create_value_error,
    split_items,
)
from geoml.config.groups.inputs import LocationOptions, TableValue
from geoml.config.ranges import IntegerRange, RangeConverter
from geoml.config.values.files import TABLE
from geoml.errors import InputError, format_option
from geoml.rings.options.chronology import DetrendOptions

SEASON = Text("a season such as jun-aug")


class _PointConverter(Converter):
    """Two coordinates. Text stays text, so that it is read like a table's coordinates."""

    input_type = "str | Iterable[float | str]"

    def parse(self, value: object, name: str, base_directory: str = "") -> tuple[Any, ...]:
        items = split_items(value)
        if len(items) != 2 or not all(isinstance(item, str | numbers.Real) for item in items):
            raise create_value_error(name, "LON,LAT with decimal points, as in 14.5,46.05", value)
        return items


@dataclass(frozen=True, kw_only=True)
class SiteOptions(DetrendOptions):
    """Which series are used, and where the trees grew."""

    proxy: Names = option((), NAMES, "Columns of the chronology. Default: std.", metavar="A,B")
    sites: TableValue = option(None, TABLE, "Table of sites and their coordinates.", metavar="FILE")
    site: str | None = option(
        None, Text("the name of a site"), "Use only this site.", metavar="NAME"
    )
    at: tuple[str | float, str | float] | None = option(
        None, _PointConverter(), "Coordinates of a single site.", metavar="LON,LAT"
    )
    crs: object = reuse_option(
        LocationOptions, "crs", help="CRS of the sites, if not longitude and latitude."
    )
    x: str | None = reuse_option(LocationOptions, "x", help="The sites' column of x or longitude.")
    y: str | None = reuse_option(LocationOptions, "y", help="The sites' column of y or latitude.")
    hemisphere: str | None = option(
        None,
        Choice("north", "south"),
        "north, or south for rings that end in the next year. Default: by latitude.",
        metavar="WHICH",
    )
    period: IntegerRange | None = option(
        None, RangeConverter(), "Compare rings and climate in these years only.", metavar="A-B"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.at is not None and self.sites is not None:
            raise InputError(
                f"{format_option('at')} and {format_option('sites')} both set the location of the "
                "trees. Pass only one of them."
            )


@dataclass(frozen=True, kw_only=True)
class NetworkOptions(SiteOptions):
    """A network of chronologies."""

    min_depth: int = option(5, Integer(0), "Leave out a site's years that rest on fewer series.")
