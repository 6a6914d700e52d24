"""Options of the outputs: maps and zonal statistics."""

from collections.abc import Sequence
from dataclasses import dataclass

from geoml.config.base import Options, RunOptions, option, reuse_option
from geoml.config.converters import Boolean, Choice, Names, Number, Text
from geoml.config.groups.distribution import DistributionOptions
from geoml.config.groups.inputs import LayerOptions, SourceValue
from geoml.config.ranges import YearsConverter
from geoml.config.values.files import SourceConverter
from geoml.config.values.modeling import SchedulerConverter
from geoml.config.values.sample_design import SampleDesignConverter
from geoml.config.values.sizes import ByteSizeConverter
from geoml.errors import InputError, format_list, format_option


@dataclass(frozen=True, kw_only=True)
class OutputOptions(RunOptions):
    """How maps are computed and stored."""

    years: tuple[int, ...] | None = option(
        None, YearsConverter(), "Years to map: 1990-2000,2010. Default: all.", metavar="YEARS"
    )
    fill_unknown: bool = option(
        False, Boolean(), "Also predict cells of a class that no sample had."
    )
    preview: bool = option(False, Boolean(), "Make a quick, coarse map.")
    int16: bool = option(
        False, Boolean(), "Store numbers as scaled 16-bit integers, for smaller files."
    )
    full_precision: bool = option(
        False, Boolean(), "Do not round intervals, dissimilarity and overviews for smaller files."
    )
    memory: int | None = option(
        None,
        ByteSizeConverter(),
        "Memory to stay within while mapping: 800MB, 2GB.",
        metavar="SIZE",
        is_persisted=False,
    )
    scheduler: object = option(
        None,
        SchedulerConverter(),
        "Map, and fit many targets, on this Dask cluster. `local` starts one.",
        metavar="ADDRESS",
        is_persisted=False,
    )
    scheduler_timeout: float = option(
        60,
        Number(0),
        "Seconds to wait after the cluster has lost all its workers.",
        metavar="SECONDS",
        is_persisted=False,
    )

    def select_years(self, available: Sequence[int] | None) -> tuple[int, ...] | None:
        """Return the years to map.

        Parameters
        ----------
        available : sequence of int or None
            The years of the stack, or None if no layer has years.

        Returns
        -------
        tuple of int or None
            None for a map without years.
        """
        if self.years is None:
            return None if available is None else tuple(available)
        if available is None:
            raise InputError(
                f"{format_option('years')} is set, but no layer changes by year. Omit it."
            )
        if missing_years := [year for year in self.years if year not in available]:
            raise InputError(
                f"{format_option('years')} includes {format_list(missing_years, 5)}, which the "
                f"layers do not have. They run from {min(available)} to {max(available)}."
            )
        return self.years


@dataclass(frozen=True, kw_only=True)
class SampleDesignOptions(Options):
    """Totals from a probability sample."""

    design: str | None = option(
        None,
        SampleDesignConverter(),
        "How the samples were drawn: random, strata:COL or weights:COL. Means and totals are then "
        "model-assisted, with design-based errors.",
        metavar="DESIGN",
    )


@dataclass(frozen=True, kw_only=True)
class ZonalOptions(SampleDesignOptions):
    """How a map is summed up."""

    level: float | None = option(
        None,
        Number(0.5, 1, closed="left"),
        "The coverage of the intervals of totals. Default: that of the map's run.",
    )
    exceed: tuple[float, ...] = reuse_option(
        DistributionOptions, "exceed", help="Also the expected area above this value."
    )
    by: str | None = option(
        None,
        Text("the name of a field"),
        "Merge the polygons that share this field.",
        metavar="FIELD",
    )
    per: str | None = option(
        None,
        Choice("ha", "m2", "km2", "acre", "cell"),
        "The area that a value is per: ha, m2, km2, acre or cell. Default: from the units, or ha.",
        metavar="AREA",
    )
    applicability: SourceValue = option(
        None,
        SourceConverter(),
        "The map's applicability raster. Default: the one beside it.",
        metavar="FILE",
    )
    categorical: Names = reuse_option(LayerOptions, "categorical", help="Bands that hold classes.")
    numeric: Names = reuse_option(LayerOptions, "numeric", help="Integer bands that hold numbers.")
