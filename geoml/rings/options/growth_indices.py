"""Options of `geoml rings bai`, `geoml rings pointer` and `geoml rings resilience`."""

from dataclasses import dataclass

from geoml.config.base import option
from geoml.config.converters import Boolean, Integer, Number
from geoml.config.groups.inputs import TableValue
from geoml.config.ranges import YearsConverter
from geoml.config.values.files import TABLE
from geoml.errors import InputError, format_option
from geoml.rings.options.reading import ReadOptions


@dataclass(frozen=True, kw_only=True)
class BasalAreaOptions(ReadOptions):
    """How ring widths become basal area increments."""

    diameters: TableValue = option(
        None,
        TABLE,
        "For basal area: a table of each series and its diameter under bark, in cm.",
        metavar="FILE",
    )
    pith_distances: TableValue = option(
        None,
        TABLE,
        "For basal area: a table of each series and the mm from the pith to its first ring.",
        metavar="FILE",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.diameters is not None and self.pith_distances is not None:
            raise InputError(
                f"{format_option('diameters')} and {format_option('pith_distances')} both set the "
                "radius of each ring. Pass only one of them."
            )


@dataclass(frozen=True, kw_only=True)
class PointerOptions(BasalAreaOptions):
    """Which years are pointer years."""

    bai: bool = option(False, Boolean(), "Analyze basal area increments instead of widths.")
    before: int = option(4, Integer(1, 100), "Preceding years that a ring is compared with.")
    decrease: float = option(
        40, Number(0, 100, "right"), "Smallest percent decrease that is a negative event."
    )
    increase: float = option(
        60,
        Number(0, closed="neither"),
        "Smallest percent increase that is a positive event.",
    )
    agreement: float = option(
        75, Number(50, 100), "Percent of the series that must have the event in a pointer year."
    )
    min_depth: int = option(1, Integer(1), "Series that a pointer year needs.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("diameters", "pith_distances"):
            if getattr(self, name) is not None and not self.bai:
                raise InputError(
                    f"{format_option(name)} is used only with {format_option('bai', True)}. "
                    "Add that, or omit it."
                )


@dataclass(frozen=True, kw_only=True)
class ResilienceOptions(PointerOptions):
    """Which disturbances are analyzed."""

    years: tuple[int, ...] | None = option(
        None,
        YearsConverter(),
        "Years of disturbance, such as 1976,2003. Default: the negative pointer years.",
        metavar="YEARS",
    )
    after: int = option(4, Integer(1, 100), "Years after the disturbance that measure recovery.")
