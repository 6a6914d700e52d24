"""Descriptions of output rasters: their kind, their bands and their statistics."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Literal

from geoml.core.grid import Grid

Role = Literal["value", "probability", "diverging", "change", "correlation", "class", "inside"]
"""How a band is encoded and rendered.

"diverging", "change" (gain and loss) and "correlation" (from -1 to 1) are centered on 0.
"inside" is 1 inside the area of applicability and 0 outside it.
"""

DEFAULT_SCENARIO = "scenario"
"""The name of the scenario that the `scenario` option defines."""

LIMIT_TAG = "applicable_up_to"
"""The band tag that stores the largest dissimilarity inside the area of applicability."""

THRESHOLD_TAG = "THRESHOLD"
"""The band tag that stores the value whose exceedance probability a band holds."""

YEAR_TAG = "YEAR"
"""The band tag that stores `Band.year`."""

# The dataset tags that store the identity of a raster; see `RasterSpec.create_tags`.
KIND_TAG = "GEOML_KIND"
TARGET_TAG = "GEOML_TARGET"
SCENARIO_TAG = "GEOML_SCENARIO"
LEVEL_TAG = "GEOML_INTERVAL_LEVEL"
RUN_TAG = "GEOML_RUN"
CELL_TOLERANCE_TAG = "GEOML_CELL_TOLERANCE"
OVERVIEW_TOLERANCE_TAG = "GEOML_OVERVIEW_TOLERANCE"


class RasterKind(StrEnum):
    """The kinds of raster that are derived from a model."""

    PREDICTION = "prediction"
    PROBABILITY = "probability"
    PRESENCE = "presence"
    INTERVAL = "interval"
    QUANTILES = "quantiles"
    EXCEEDANCE = "exceedance"
    APPLICABILITY = "applicability"
    OUT_OF_RANGE = "out_of_range"
    CHANGE = "change"
    GAIN_LOSS = "gain_loss"
    MESS = "mess"
    MOST_DISSIMILAR = "most_dissimilar"


@dataclass(frozen=True)
class Band:
    """The description of one band of an output raster.

    Attributes
    ----------
    name : str
        The band description. It is display text, not an identifier.
    role : Role
        How the band is encoded and rendered.
    units : str or None
        The units of the values.
    classes : dict of int to str
        The label of each code of a "class" band.
    year : int or None
        The year that the band represents.
    tags : dict of str to str
        Metadata that is stored with the band.
    series : str or None
        Bands with equal `series`, `role` and `units`, in rasters of one kind and target, share a
        color ramp. The default is `name` without the year.
    colors : dict of int to str
        Fixed ``#rrggbb`` colors by class code. Other codes take colors from the class palette.
    has_area_counts : bool
        Whether the area of each class is summed while the band is computed.
    """

    name: str
    role: Role = "value"
    units: str | None = None
    classes: dict[int, str] = field(default_factory=dict)
    year: int | None = None
    tags: dict[str, str] = field(default_factory=dict)
    series: str | None = None
    colors: dict[int, str] = field(default_factory=dict)
    has_area_counts: bool = False

    @property
    def is_categorical(self) -> bool:
        """Whether the values are class codes, which must never be averaged."""
        return self.role in ("class", "inside")


@dataclass(frozen=True)
class RasterSpec:
    """The identity and the bands of an output raster.

    Select a raster by `kind`, `target` and `scenario`, never by `filename`.

    Attributes
    ----------
    kind : str
        A `RasterKind`, or an identifier that a workflow defines.
    filename : str
        The POSIX path relative to the output directory.
    bands : tuple of Band
        The bands, in file order.
    target : str or None
        The target's name, for a per-target raster of a multi-target run only.
    scenario : str or None
        The scenario's name, or None for the baseline.
    target_name : str or None
        The name of the predicted column, for any raster that is derived from a model.
    interval_level : float or None
        The nominal coverage of an interval raster, as a fraction.
    member : str or None
        The member of an ensemble, for its own prediction only. `scenario` is then its group.
    cell_tolerance : float or None
        If cells are rounded, the largest change as a fraction of the value and, for an interval,
        also of its width.
    overview_tolerance : float or None
        If overviews are rounded, the largest change as a fraction of the band's range.
    """

    kind: str
    filename: str
    bands: tuple[Band, ...]
    target: str | None = None
    scenario: str | None = None
    target_name: str | None = None
    interval_level: float | None = None
    member: str | None = None
    cell_tolerance: float | None = None
    overview_tolerance: float | None = None

    @property
    def has_numeric_band(self) -> bool:
        """Whether any band holds quantities."""
        return not all(band.is_categorical for band in self.bands)

    def create_tags(self, run_id: str | None) -> dict[str, str]:
        """Return the GeoTIFF's dataset tags. Rasters that are written together share `run_id`."""
        tags = {
            KIND_TAG: self.kind,
            TARGET_TAG: self.target_name or self.target,
            SCENARIO_TAG: self.scenario,
            LEVEL_TAG: self.interval_level,
            RUN_TAG: run_id,
            CELL_TOLERANCE_TAG: self.cell_tolerance,
            OVERVIEW_TOLERANCE_TAG: self.overview_tolerance,
        }
        return {key: str(value) for key, value in tags.items() if value is not None}


@dataclass(frozen=True)
class Statistics:
    """Exact statistics of the valid cells of a band, in the band's units.

    The field names are keys of ``--json`` output.

    Attributes
    ----------
    count : int
        The number of valid cells.
    minimum, maximum, mean, deviation : float
        NaN if `count` is 0. `deviation` is the population standard deviation.
    """

    count: int
    minimum: float
    maximum: float
    mean: float
    deviation: float


@dataclass(frozen=True)
class WrittenRaster:
    """A complete GeoTIFF.

    Attributes
    ----------
    path : Path
        The file.
    grid : Grid
        Its grid.
    spec : RasterSpec
        Its identity and bands.
    statistics : tuple of Statistics
        The statistics of each band.
    run_id : str or None
        The identifier that it shares with the rasters that were written with it.
    """

    path: Path
    grid: Grid
    spec: RasterSpec
    statistics: tuple[Statistics, ...]
    run_id: str | None = None

    @property
    def bands(self) -> tuple[Band, ...]:
        """The bands, in file order."""
        return self.spec.bands

    @property
    def kind(self) -> str:
        """The `RasterSpec.kind`."""
        return self.spec.kind

    @property
    def target(self) -> str | None:
        """The `RasterSpec.target`."""
        return self.spec.target

    @property
    def scenario(self) -> str | None:
        """The `RasterSpec.scenario`."""
        return self.spec.scenario


def find_raster(
    rasters: Iterable[WrittenRaster],
    kind: str,
    *,
    target: str | None = None,
    scenario: str | None = None,
) -> WrittenRaster | None:
    """Find a raster by its identity.

    Parameters
    ----------
    rasters : iterable of WrittenRaster
        The rasters to search.
    kind, target, scenario : str
        The fields of the `RasterSpec`. None matches only None.

    Returns
    -------
    WrittenRaster or None
        The first match, or None if there is none.
    """
    identity = kind, target, scenario
    return next((r for r in rasters if (r.kind, r.target, r.scenario) == identity), None)
