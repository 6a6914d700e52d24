"""Site means of basal area increment, adjusted to one stem diameter.

A wider stem lays down more area at the same vigor, so a map of raw increments would show where
trees are large. The effect of size is estimated within series: comparing different trees would
attribute to size the fast growth that made a tree large.
"""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.errors import InputError, format_option, format_suggestion
from geoml.io.tables.reader import get_source_name, split_table_source
from geoml.rings.chronologies.misdating import FAULTS_KEY, warn_misdated_series
from geoml.rings.chronologies.proxies import ChronologySource, list_chronology_sources
from geoml.rings.dating.check import find_misdated_series
from geoml.rings.growth_indices.basal_area import compute_basal_area_increments
from geoml.rings.io.reader import read_series
from geoml.rings.options.growth import GrowthOptions
from geoml.utils.messages import log_info, log_warning, quiet

BAI_UNITS = "cm2/year"

_MIN_DIAMETER = 2.0  # cm; the adjustment of the rings next to the pith would be extreme
_KNOT_LEVELS = (0.0, 0.05, 0.25, 0.5, 0.75, 1.0)


def read_adjusted_increments(
    source: ChronologySource, years: Collection[int], options: GrowthOptions
) -> tuple[dict[str, pd.DataFrame], float]:
    """Read ring widths, and average each site's increments at the reference diameter.

    Parameters
    ----------
    source : ChronologySource
        A file of ring widths for each site, or a dict of files or tables by site.
    years : collection of int
        The years of the climate. The default diameter is the median of their rings.
    options : GrowthOptions

    Returns
    -------
    tables : dict of str to pandas.DataFrame
        By site and year, the mean increment ``std`` in cm², and the number of series ``depth``.
    reference_diameter : float
        In cm.

    Raises
    ------
    InputError
        If a source is not ring widths, or no tree has reached the reference diameter.
    """
    if options.diameters is None and options.pith_distances is None:
        log_warning(
            f"Without {format_option('diameters')} or {format_option('pith_distances')}, every "
            "series is taken to start at the pith. A core that missed it has too small an area."
        )
    sites = _list_site_sources(source, options)
    widths = {site: _read_widths(item, options) for site, item in sites.items()}
    faults = {site: find_misdated_series(table) for site, table in widths.items()}
    warn_misdated_series({site: diagnoses for site, diagnoses in faults.items() if diagnoses})
    rings = pd.concat(
        {site: _measure_rings(table, site, options) for site, table in widths.items()}
    )
    rings = rings.rename_axis(["site", "series", "year"]).reset_index()
    rings = rings[rings["diameter"] >= _MIN_DIAMETER]
    diameters = rings.loc[rings["year"].isin(years), "diameter"]
    if diameters.empty:
        raise InputError(
            f"No ring of a stem above {_MIN_DIAMETER:g} cm is in the years of the climate. Check "
            "the years, and that the widths are in mm."
        )
    reference = options.reference_diameter or float(f"{diameters.median():.2g}")
    if options.reference_diameter and not _MIN_DIAMETER <= reference <= rings["diameter"].max():
        raise InputError(
            f"{format_option('reference_diameter', f'{reference:g}')} is outside the diameters of "
            f"the trees, {_MIN_DIAMETER:g} to {rings['diameter'].max():.1f} cm. Give it in cm."
        )
    knots, effects = _fit_size_effect(rings[rings["area"] > 0])
    log_ratios = np.interp(np.log(reference), knots, effects) - np.interp(
        np.log(rings["diameter"]), knots, effects
    )
    log_info(f"Basal area increments are adjusted to a stem diameter of {reference:g} cm.")
    groups = (rings["area"] * np.exp(log_ratios)).groupby([rings["site"], rings["year"]])
    means = pd.DataFrame({"std": groups.mean(), "depth": groups.count()})
    tables = {site: means.loc[site] for site in means.index.unique("site")}
    for site, table in tables.items():
        table.attrs[FAULTS_KEY] = faults[site]
    return tables, reference


def _list_site_sources(source: ChronologySource, options: GrowthOptions) -> dict[str, object]:
    """Return the widths of each site, or of ``options.site``. A file's name is that of its site."""
    sites: dict[str, object] = {}
    if isinstance(source, dict):
        sites = {str(site): item for site, item in source.items()}
    else:
        for item in list_chronology_sources(source):
            site = split_table_source(item)[0].stem if isinstance(item, str | Path) else "site"
            if sites.setdefault(site, item) is not item:
                raise InputError(f'Two sets of widths are named "{site}". Keep one of them.')
    if options.site is None or len(sites) == 1:
        return sites
    selected = {site: item for site, item in sites.items() if site.lower() == options.site.lower()}
    if not selected:
        raise InputError(
            f'There is no site "{options.site}". {format_suggestion(options.site, sites)}'
        )
    return selected


def _read_widths(source: object, options: GrowthOptions) -> pd.DataFrame:
    """Return the widths in mm of the series that are long enough, by year."""
    if not isinstance(source, str | Path | pd.DataFrame):
        raise InputError(
            f"{format_option('target', 'bai')} requires ring widths, as files or tables, got "
            f"{type(source).__name__}."
        )
    name = get_source_name(source)
    widths = read_series(source, options)
    if widths.attrs.get("kind") == "crn" or "std" in widths.columns:
        raise InputError(f"{name} is a chronology, which has no basal area. Pass ring widths.")
    return widths.loc[:, widths.count() >= options.min_length]


def _measure_rings(widths: pd.DataFrame, name: str, options: GrowthOptions) -> pd.DataFrame:
    """Return each ring's `area` in cm² and its inner `diameter` in cm, by series and year."""
    with quiet():
        areas = compute_basal_area_increments(
            widths, name, diameters=options.diameters, pith_distances=options.pith_distances
        )
    # area = π·width·(diameter + width). An absent ring has the inner diameter of the next one.
    diameters = (areas / (np.pi * widths.where(widths > 0)) - widths).bfill().ffill()
    return pd.DataFrame(
        {"area": areas.unstack() / 100, "diameter": diameters.unstack() / 10}
    ).dropna()


def _fit_size_effect(rings: pd.DataFrame) -> tuple[NDArray, NDArray]:
    """Fit log area as a level per series plus a piecewise linear function of log diameter.

    Returns the knots, and the function's values at them up to a constant.
    """
    log_diameters = np.log(rings["diameter"].to_numpy())
    knots = np.unique(np.quantile(log_diameters, _KNOT_LEVELS))
    basis = [np.interp(log_diameters, knots, row) for row in np.eye(len(knots))[1:]]
    table = pd.DataFrame(np.column_stack([*basis, np.log(rings["area"])]), rings.index)
    centered = (
        table - table.groupby([rings["site"], rings["series"]]).transform("mean")
    ).to_numpy()
    return knots, np.append(0, np.linalg.lstsq(centered[:, :-1], centered[:, -1], rcond=None)[0])
