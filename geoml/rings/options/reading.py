"""Options for reading ring files."""

from dataclasses import dataclass

from geoml.config.base import option, reuse_option
from geoml.config.converters import (
    Number,
    create_value_error,
)
from geoml.config.groups.encoding import EncodingOptions
from geoml.config.groups.inputs import LocationOptions

_PRECISIONS = (1, 0.1, 0.01, 0.001)


@dataclass(frozen=True, kw_only=True)
class ReadOptions(EncodingOptions):
    """How ring files are read."""

    precision: float | None = option(
        None, Number(), "Unit in mm of a table's widths, or of series whose file does not state it."
    )
    time: str | None = reuse_option(
        LocationOptions, "time", help="Column of years. The usual names are detected."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.precision not in (None, *_PRECISIONS):
            raise create_value_error("precision", "1, 0.1, 0.01 or 0.001", self.precision)
