"""The areas that a species loses, gains and keeps under each member of an ensemble."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from geoml.core.band import RasterKind, RasterSpec, WrittenRaster
from geoml.mapping.products.extrapolation import get_scenario_out_of_range_fraction
from geoml.mapping.products.similarity import get_novel_fraction
from geoml.mapping.tile import Tile

if TYPE_CHECKING:
    import pandas as pd

RANGE_CHANGE_FILENAME = "range_change.csv"


def count_range_change(
    tile: Tile,
    spec: RasterSpec,
    present: NDArray,
    future: NDArray,
    threshold: float,
    mess: NDArray | None,
    cell_areas: NDArray,
) -> None:
    """Add a member's areas to ``tile.counts``, for the cells that have both probabilities.

    The arrays have shape (n_cells,), and `cell_areas` is in square meters.
    """
    was_present = (present >= threshold) & np.isfinite(future)
    is_present = (future >= threshold) & np.isfinite(present)
    masks = {
        "loss": was_present & ~is_present,
        "gain": is_present & ~was_present,
        "stable": was_present & is_present,
    }
    if mess is not None:
        masks["novel"] = is_present & (mess < 0)
    for label, mask in masks.items():
        tile.add_count(_format_count_key(spec, label), round(float(cell_areas[mask].sum())))


def _format_count_key(spec: RasterSpec, label: str) -> str:
    return f"m² of {spec.filename}: {label}"


def build_range_change_table(
    rasters: Iterable[WrittenRaster], tallies: Mapping[str, int]
) -> "pd.DataFrame | None":
    """Tabulate the range change by species, group and member.

    Parameters
    ----------
    rasters : iterable of WrittenRaster
    tallies : mapping of str to int
        The rasters and the `RasterWriteResult.tallies` of a run.

    Returns
    -------
    DataFrame or None
        The rows of range_change.csv, or None if the run has no ensemble of a presence target.
    """
    rows = []
    for spec in (raster.spec for raster in rasters):
        if _format_count_key(spec, "stable") not in tallies:
            continue
        loss, gain, stable, novel = (
            tallies.get(_format_count_key(spec, label), math.nan) / 1e6
            for label in ("loss", "gain", "stable", "novel")
        )
        present = loss + stable
        rows.append(
            {
                "species": spec.target or spec.target_name,
                "group": spec.scenario,
                "member": spec.member,
                "present_km2": present,
                "loss_km2": loss,
                "gain_km2": gain,
                "stable_km2": stable,
                "no_dispersal_km2": stable,
                "full_dispersal_km2": stable + gain,
                "no_dispersal_change_percent": 100 * (stable - present) / (present or math.nan),
                "full_dispersal_change_percent": 100 * (gain - loss) / (present or math.nan),
                "novel_km2": novel,
            }
        )
    if not rows:
        return None
    import pandas as pd

    return pd.DataFrame(rows).sort_values("species", kind="stable", ignore_index=True)


def describe_scenarios(rasters: Iterable[WrittenRaster], tallies: Mapping[str, int]) -> list[str]:
    """State each scenario's range change, and how much of it lies in novel climate.

    Parameters
    ----------
    rasters : iterable of WrittenRaster
    tallies : mapping of str to int
        The rasters and the `RasterWriteResult.tallies` of a run.

    Returns
    -------
    list of str
        Sentences for a summary. Empty if the run has no scenario.
    """
    rasters = list(rasters)
    table = build_range_change_table(rasters, tallies)
    has_range = table is not None or any(raster.kind == RasterKind.GAIN_LOSS for raster in rasters)
    groups = {raster.scenario for raster in rasters if raster.spec.member}
    # Without a range, MESS below 0 is what `describe_scenario_range` already states.
    states_novel_area = not has_range and get_scenario_out_of_range_fraction(tallies) is not None
    sentences = []
    for scenario in dict.fromkeys(raster.scenario for raster in rasters if raster.scenario):
        subject = scenario if scenario in groups else "the scenario"
        if table is not None and scenario in groups:
            sentences += _describe_range_change(table[table["group"] == scenario], subject)
        if states_novel_area and scenario not in groups:
            continue
        if (fraction := get_novel_fraction(tallies, scenario)) is not None:
            percent = "under 0.1%" if 0 < fraction < 0.001 else f"{round(100 * fraction, 1):g}%"
            sentences.append(
                f"Under {subject}, {percent} of the {'future range' if has_range else 'area'} lies "
                "in novel climate (MESS below 0)."
            )
    return sentences


def _describe_range_change(rows: "pd.DataFrame", group: str) -> list[str]:
    """Return a sentence on one group, or none if the present range is empty."""
    totals = rows.groupby("member").sum(numeric_only=True)
    if not (totals["present_km2"] > 0).all():
        return []
    full, limited = (
        100 * (totals[column] / totals["present_km2"] - 1)
        for column in ("full_dispersal_km2", "no_dispersal_km2")
    )
    subject = "the range" if rows["species"].nunique() == 1 else "the sum of the ranges"
    spread = f" (members: {full.min():+z.0f}% to {full.max():+z.0f}%)" if len(full) > 1 else ""
    return [
        f"Under {group}, {subject} changes by {full.mean():+z.0f}% with full dispersal{spread}, "
        f"and by {limited.mean():+z.0f}% with none."
    ]
