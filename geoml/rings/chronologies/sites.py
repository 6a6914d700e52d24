"""Site locations, and their matching to chronologies."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from geoml.config.groups.inputs import LocationOptions
from geoml.errors import InputError, format_list, format_option, format_suggestion
from geoml.io.tables.reader import (
    find_conventional_column,
    format_row_location,
    get_source_name,
    parse_labels,
    read_table,
)
from geoml.layers.stack import Stack
from geoml.rings.chronologies import proxies
from geoml.rings.options.sites import NetworkOptions, SiteOptions
from geoml.rings.series import join_by_year
from geoml.utils.messages import log_info, log_warning

if TYPE_CHECKING:
    import geopandas as gpd


@dataclass(frozen=True, eq=False)
class SiteNetwork:
    """The chronologies and locations of several sites.

    Attributes
    ----------
    series : pandas.DataFrame of shape (n_years, n_sites)
        Indexed by ring year.
    sites : geopandas.GeoDataFrame
        One point per site, in the order of the columns of `series`.
    is_southern : bool
        Whether the growth year runs from July to June.
    """

    series: pd.DataFrame
    sites: "gpd.GeoDataFrame"
    is_southern: bool


def locate_sites(names: list[str], options: SiteOptions, stack: Stack | None) -> "gpd.GeoDataFrame":
    """Look up the locations of sites in ``options.sites`` or ``options.at``.

    Parameters
    ----------
    names : list of str
        The site name of each chronology.
    options : SiteOptions
    stack : Stack or None
        Supplies the default CRS, and the extent that the locations are checked against.

    Returns
    -------
    geopandas.GeoDataFrame
        The point and attributes of each site that has coordinates, indexed by `names`.
    """
    import geopandas as gpd

    from geoml.samples.locations import locate_samples

    table, source = _read_site_table(options)
    id_column = find_conventional_column(table, proxies.SITE_ID_NAMES)
    if len(table) == len(names) == 1 and not (id_column and options.site):
        table = table.assign(site=names)
    elif id_column is None:
        raise InputError(
            f"{source} does not specify which location belongs to which chronology. Pass "
            f'{format_option("sites")} with a column "site", or select one chronology with '
            f"{format_option('site')}."
        )
    else:
        table = _match_site_rows(table, id_column, names, options, source)
    location_options = LocationOptions(crs=options.crs, x=options.x, y=options.y)
    geometries = locate_samples(table, location_options, stack, source)
    if geometries is None:
        raise InputError(
            f"{source} has no columns lon and lat. Specify its coordinates with "
            f"{format_option('x')}, {format_option('y')} and {format_option('crs')}."
        )
    points = gpd.GeoSeries(geometries.representative_point(), crs=geometries.crs)
    attributes = pd.DataFrame(table).select_dtypes(exclude="geometry")
    sites = gpd.GeoDataFrame(attributes, geometry=points).set_index("site")
    return sites[sites.geometry.notna()]


def _read_site_table(options: SiteOptions) -> tuple[pd.DataFrame, str]:
    """Return the table of site coordinates, and its name for messages."""
    if options.sites is not None:
        return read_table(options.sites), get_source_name(options.sites)
    if options.at is None:
        raise InputError(
            "A climate grid requires the location of the trees. "
            f"Pass {format_option('at', 'LON,LAT')}, or a table with {format_option('sites')}."
        )
    columns = ["x", "y"] if options.crs else ["lon", "lat"]
    return pd.DataFrame([options.at], columns=columns), format_option("at")


def _match_site_rows(
    table: pd.DataFrame, id_column: str, names: list[str], options: SiteOptions, source: str
) -> pd.DataFrame:
    """Return the rows whose ID matches one of `names` in any case, with that name as "site"."""
    labels = parse_labels(table, id_column, source)
    expected_labels = [options.site] if options.site and len(names) == 1 else names
    matched_names = labels.str.casefold().map(
        {label.casefold(): name for label, name in zip(expected_labels, names, strict=True)}
    )
    if matched_names.isna().all():
        raise InputError(
            f"{source} has no row for {format_list(expected_labels, 5)}. Use the names of the "
            f"chronologies as site names, or select a site with {format_option('site')}. "
            f"{format_suggestion(expected_labels[0], labels.dropna())}"
        )
    is_duplicate = matched_names.duplicated() & matched_names.notna()
    if is_duplicate.any():
        location = format_row_location(table, int(is_duplicate.argmax()), source)
        raise InputError(
            f'{location}: the site "{labels[is_duplicate].iloc[0]}" is duplicated. Keep one row.'
        )
    return table.assign(site=matched_names)[matched_names.notna()]


def is_southern_hemisphere(sites: "gpd.GeoDataFrame | None", options: SiteOptions) -> bool:
    """Test whether the growth year runs from July to June, by `options` or else by latitude."""
    is_southern = options.hemisphere == "south"
    if options.hemisphere is None and sites is not None:
        is_south_of_equator = sites.geometry.to_crs(4326).y < 0
        if is_south_of_equator.any() and not is_south_of_equator.all():
            raise InputError(
                "The sites lie on both sides of the equator, where growth years differ. Run each "
                f"hemisphere separately, or pass {format_option('hemisphere', 'north')} or "
                f"{format_option('hemisphere', 'south')} for all sites."
            )
        is_southern = bool(is_south_of_equator.any())
    if is_southern:
        log_info(
            "Growth years run from July to June, and a ring is dated by the year it began in. If "
            "yours are dated by the year they ended in, pass "
            f"{format_option('hemisphere', 'north')}."
        )
    return is_southern


def build_site_network(
    tables_by_site: dict[str, pd.DataFrame], options: NetworkOptions, stack: Stack | None
) -> SiteNetwork:
    """Join one proxy per site to the site locations.

    Parameters
    ----------
    tables_by_site : dict of str to pandas.DataFrame
        Chronologies indexed by year.
    options : NetworkOptions
        Years with a sample depth below ``options.min_depth`` become NaN.
    stack : Stack or None
        As in `locate_sites`.

    Returns
    -------
    SiteNetwork
        The sites that have coordinates and values, sorted by name.
    """
    sites = locate_sites(list(tables_by_site), options, stack)
    if missing_sites := [site for site in tables_by_site if site not in sites.index]:
        log_warning(
            f"There are no coordinates for {format_list(missing_sites, 8)}, so these are left out."
        )
    joined = join_site_proxies({site: tables_by_site[site] for site in sites.index}, options)
    sites = sites.loc[list(joined)]
    return SiteNetwork(joined, sites, is_southern_hemisphere(sites, options))


def join_site_proxies(
    tables_by_site: dict[str, pd.DataFrame], options: NetworkOptions
) -> pd.DataFrame:
    """Return `SiteNetwork.series` for the sites in `tables_by_site`, which need no locations."""
    series = {}
    masked_count = 0
    for site in sorted(tables_by_site):
        table = tables_by_site[site]
        proxy = proxies.select_single_proxy(table, options.proxy, site)
        series[site] = table[proxy]
        if (depth := proxies.get_sample_depth(table, proxy)) is not None:
            series[site] = table[proxy].mask(depth < options.min_depth)
            masked_count += table[proxy].count() - series[site].count()
    if masked_count:
        log_info(
            f"{masked_count:,} site-years rest on under {options.min_depth} series and are left "
            "out."
        )
    joined = join_by_year(series, "The chronologies").dropna(axis=1, how="all")
    if joined.empty:
        raise InputError(
            f"No site has a year with at least {options.min_depth} series. "
            f"Lower {format_option('min_depth')}."
        )
    return joined
