"""Options for detrending ring widths and building chronologies."""

from dataclasses import dataclass

from geoml.config.base import option
from geoml.config.converters import (
    NAMES,
    Boolean,
    Choice,
    Integer,
    ListOf,
    Names,
    Number,
    create_value_error,
)
from geoml.config.groups.inputs import TableValue
from geoml.config.values.files import TABLE, OutputFileConverter
from geoml.errors import InputError, format_option
from geoml.rings.options.reading import ReadOptions


@dataclass(frozen=True, kw_only=True)
class DetrendOptions(ReadOptions):
    """How ring widths become a chronology."""

    detrend: str = option(
        "spline",
        Choice("spline", "age-spline", "negexp", "mean", "rcs", "none"),
        "spline, age-spline, negexp, mean, rcs or none.",
        metavar="HOW",
    )
    wavelength: float | None = option(
        None,
        Number(0.001, 10_000),
        "Of the spline: years, or a fraction of the length. Default: 0.67; 50 at the first ring "
        "for age-spline; 0.1 for rcs.",
    )
    pith: TableValue = option(
        None, TABLE, "For rcs: a table of each series and its first ring's age.", metavar="FILE"
    )
    signal_free: bool = option(
        False, Boolean(), "Fit the curves without the common signal, to keep more slow change."
    )
    power_transform: bool = option(
        False, Boolean(), "Subtract the curves from power-transformed widths, instead of dividing."
    )
    stabilize_variance: bool = option(
        False, Boolean(), "Correct the chronology's variance for sample depth and rbar."
    )
    average: str = option(
        "biweight", Choice("biweight", "mean"), "biweight or mean.", metavar="HOW"
    )
    min_length: int = option(1, Integer(0), "Leave out series with fewer rings.")
    tree_id: int | None = option(
        None, Integer(1), "How many characters of a series' ID name its tree."
    )
    correlation: str = option(
        "spearman", Choice("spearman", "pearson"), "For rbar: spearman or pearson.", metavar="HOW"
    )
    eps_window: int = option(
        50, Integer(10, 1000), "Years in the window of the running rbar and EPS."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pith is not None and self.detrend != "rcs":
            raise InputError(
                f"{format_option('pith')} is used only by {format_option('detrend', 'rcs')}. "
                "Add that, or omit it."
            )
        if self.wavelength is not None and self.detrend not in ("spline", "age-spline", "rcs"):
            raise InputError(
                f"{format_option('detrend', self.detrend)} has no {format_option('wavelength')}. "
                "Omit it."
            )
        if self.detrend == "age-spline" and self.wavelength is not None and self.wavelength < 2:
            raise create_value_error(
                "wavelength", "2 years or more for age-spline", self.wavelength
            )
        for name, methods in (("signal_free", ("none", "mean")), ("power_transform", ("none",))):
            if getattr(self, name) and self.detrend in methods:
                raise InputError(
                    f"{format_option(name)} requires a growth curve, but got "
                    f"{format_option('detrend', self.detrend)}. Omit one of them."
                )


@dataclass(frozen=True, kw_only=True)
class ChronologyOptions(DetrendOptions):
    """Other proxies and outputs."""

    join: tuple[TableValue, ...] = option(
        (), ListOf(TABLE), "Tables of other proxies, joined by year.", metavar="FILE,FILE"
    )
    zscore: Names = option((), NAMES, "Columns to scale to mean 0 and SD 1, or all.", metavar="A,B")
    indices: str | None = option(
        None,
        OutputFileConverter(),
        "Also write the detrended series: .csv or .rwl.",
        metavar="FILE",
    )
    residual: bool = option(False, Boolean(), "Write res to a .crn file, instead of std.")
