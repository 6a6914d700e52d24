"""Options of `geoml rings response`."""

from dataclasses import dataclass

from geoml.config.base import RunOptions, option
from geoml.config.converters import (
    Boolean,
    Integer,
    ListOf,
    Names,
    Text,
    create_value_error,
)
from geoml.config.ranges import IntegerRange, RangeConverter
from geoml.rings.options.sites import SEASON, NetworkOptions

_MIN_MOVING_WINDOW = 10


@dataclass(frozen=True, kw_only=True)
class ResponseOptions(NetworkOptions, RunOptions):
    """Which windows of climate are tried."""

    span: str | None = option(
        None,
        SEASON,
        "Months to search, such as pmay-sep. Default: this year and the last.",
        metavar="A-B",
    )
    lengths: IntegerRange | None = option(
        None,
        RangeConverter(),
        "Lengths of windows. Default: 1-12 months or 21-270 days.",
        metavar="A-B",
    )
    monthly: bool = option(False, Boolean(), "Turn daily climate into months first.")
    partial: str | None = option(
        None,
        Text("the name of a climate variable"),
        "Hold this variable constant, in the same window, in the others' correlations.",
        metavar="VARIABLE",
    )
    response_function: str | None = option(
        None,
        SEASON,
        "Also regress on these months of all variables together, such as pjun-sep.",
        metavar="A-B",
    )
    moving: int = option(30, Integer(0), "Years in each moving correlation, or 0 for none.")
    resamples: int = option(
        999, Integer(99, 20_000), "Bootstrap samples, and random series for the significance test."
    )
    field: Names = option(
        (),
        ListOf(SEASON),
        "Seasons to map, or none. Default: each grid's strongest window.",
        metavar="A-B,C-D",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.moving < _MIN_MOVING_WINDOW:
            raise create_value_error("moving", f"0, or at least {_MIN_MOVING_WINDOW}", self.moving)
