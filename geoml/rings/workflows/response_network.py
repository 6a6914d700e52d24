"""The climate response of every site of a network: its result, site map and report."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from geoml.core.band import WrittenRaster
from geoml.errors import InputError, format_list, format_option
from geoml.report.components.formatting import format_table
from geoml.rings.chronologies.sites import (
    build_site_network,
    is_southern_hemisphere,
    join_site_proxies,
)
from geoml.rings.climate.series import ClimateInputs
from geoml.rings.options.response import ResponseOptions
from geoml.rings.workflows.response_site import (
    Response,
    compute_site_response,
    describe_methods,
    write_response_tables,
)
from geoml.rings.workflows.results import render_result_html
from geoml.stats.hypothesis_tests import adjust_p_values_fdr
from geoml.stats.time_series import SIGNIFICANCE_LEVEL
from geoml.utils.filesystem import write_csv
from geoml.utils.messages import log_warning, track_progress

if TYPE_CHECKING:
    import geopandas as gpd
    from matplotlib.figure import Figure

    from geoml.report.components.blocks import Section

_MARKER_SIZE_MM = 3.0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NetworkResponse:
    """The climate response of several sites, as returned by `response`.

    Attributes
    ----------
    table, best, moving, response_function : pandas.DataFrame
        Those of each site's `Response`, with the column `site`. The last two may be None.
    sites : pandas.DataFrame
        Indexed by site: its strongest window of any variable; `p_fdr`, which adjusts `p_adjusted`
        for the number of sites; and ``r_VARIABLE``, its r in each row of `common_windows`.
    common_windows : pandas.DataFrame
        For each variable, the window with the strongest `mean_r` over the sites, strongest first.
    points : geopandas.GeoSeries or None
        The location of each site.
    rasters : dict
        Empty, since a network has no field correlations.
    misdated_series : dict
        The diagnosis of each series that fails the crossdating check, by site and series.
    """

    table: pd.DataFrame
    best: pd.DataFrame
    moving: pd.DataFrame | None
    response_function: pd.DataFrame | None
    sites: pd.DataFrame
    common_windows: pd.DataFrame
    points: "gpd.GeoSeries | None"
    rasters: dict[str, WrittenRaster] = field(default_factory=dict)
    misdated_series: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def summary_lines(self) -> list[str]:
        """Sentences on the number of significant sites, and on the strongest common window."""
        site_count, fdr_count = (self.sites[["p_adjusted", "p_fdr"]] <= SIGNIFICANCE_LEVEL).sum()
        common = self.common_windows.iloc[0]
        return [
            f"{site_count} of {len(self.sites)} sites have a significant window, allowing for "
            f"autocorrelation and for the windows tried; {fdr_count} after allowing for the number "
            "of sites too.",
            f"The strongest common window is {common['variable']} in {common['window']}, with a "
            f"mean r of {common['mean_r']:.2f}. It was chosen for being the strongest, which "
            "overstates that r.",
        ]

    def plot(self, variable: str | None = None) -> "Figure":
        """Map r in the common window of `variable`, by default the one with the strongest window.

        Sites without locations are plotted by month instead.
        """
        from geoml.io.styles.colors import create_ramp_from_values
        from geoml.report.components.plot_style import FULL_WIDTH
        from geoml.report.figures.maps import plot_points

        windows = self.common_windows.set_index("variable")["window"]
        variable = variable or windows.index[0]
        if self.points is None:
            return _plot_months(self, variable)
        from rasterio.crs import CRS

        r = self.sites[f"r_{variable}"].to_numpy()
        figure = plot_points(
            self.points.get_coordinates().to_numpy(),
            CRS.from_user_input(self.points.crs),
            r,
            create_ramp_from_values(r, "correlation"),
            f"r with {variable} in {windows[variable]}",
            FULL_WIDTH,
        )
        figure.axes[0].collections[0].set(sizes=[np.clip(9000 / len(r), 10, 90)])
        return figure

    def _repr_html_(self) -> str:
        return render_result_html(self.summary_lines, self.common_windows, self.plot())

    def __repr__(self) -> str:
        return "\n".join([*self.summary_lines, "", format_table(self.common_windows)])


def compute_network_response(
    tables_by_site: dict[str, pd.DataFrame], climate: ClimateInputs, options: ResponseOptions
) -> NetworkResponse:
    """Compute the response of each site to the stations and to its own cell of each grid.

    A site without climate, or with too few years, is left out with a warning.
    """
    if [season.lower() for season in options.field] not in ([], ["none"]):
        raise InputError(
            f"{format_option('field')} maps one chronology, got {len(tables_by_site)}. Select one "
            f"with {format_option('site')}."
        )
    points = None
    if climate.grids or options.sites is not None or options.at is not None:
        stack = climate.grids[0].to_stack() if climate.grids else None
        network = build_site_network(tables_by_site, options, stack)
        series, points, is_southern = network.series, network.sites.geometry, network.is_southern
    else:
        series = join_site_proxies(tables_by_site, options)
        is_southern = is_southern_hemisphere(None, options)
    responses = dict(_iter_site_responses(series, points, climate, is_southern, options))
    table, best = (_concatenate(responses, name) for name in ("table", "best"))
    assert table is not None and best is not None
    sites = best.drop_duplicates("site").set_index("site")
    sites["p_fdr"] = adjust_p_values_fdr(sites["p_adjusted"].to_numpy(float))
    common_windows = _find_common_windows(table)
    common_rows = table.merge(common_windows[["variable", "window"]])
    common_r = common_rows.pivot(index="site", columns="variable", values="r")
    return NetworkResponse(
        table=table,
        best=best,
        moving=_concatenate(responses, "moving"),
        response_function=_concatenate(responses, "response_function"),
        sites=sites.join(common_r[common_windows["variable"]].add_prefix("r_")),
        common_windows=common_windows,
        points=None if points is None else points.loc[sites.index],
    )


def _iter_site_responses(
    series: pd.DataFrame,
    points: "gpd.GeoSeries | None",
    climate: ClimateInputs,
    is_southern: bool,
    options: ResponseOptions,
) -> Iterator[tuple[str, Response]]:
    """Yield the response of each usable site. If there is none, raise the first site's error."""
    if points is not None:
        cell_values = climate.read_points(points.x.to_numpy(), points.y.to_numpy(), points.crs)
    errors = {}
    with track_progress("Correlating sites", series.shape[1]) as advance:
        for index, site in enumerate(series):
            try:
                variables = climate.stations
                if points is not None:
                    point = points.iloc[index]
                    variables = climate.create_point_series(cell_values[index], point.x, point.y)
                result = compute_site_response(series[site], variables, is_southern, options)
            except InputError as error:
                errors[site] = error
            else:
                yield site, replace(result, searches=[])  # their arrays are no longer needed
            advance()
    for site, first_error in list(errors.items())[:1]:
        if len(errors) == series.shape[1]:
            raise first_error
        log_warning(f"These sites are left out: {format_list(errors)}. For {site}: {first_error}")


def _concatenate(responses: dict[str, Response], attribute: str) -> pd.DataFrame | None:
    """Concatenate one table of all `responses`, with a first column `site`."""
    tables = {site: getattr(result, attribute) for site, result in responses.items()}
    if all(table is None for table in tables.values()):
        return None
    return pd.concat(tables, names=["site"]).reset_index("site").reset_index(drop=True)


def _find_common_windows(table: pd.DataFrame) -> pd.DataFrame:
    """Select each variable's window with the strongest mean r, counting an undefined r as 0."""
    r = table["r"]
    is_significant = table["p_adjusted"] <= SIGNIFICANCE_LEVEL
    summary = (
        table.assign(positive=r > 0, negative=r < 0, significant=is_significant)
        .groupby(["variable", "window"], sort=False)
        .agg(
            mean_r=("r", "mean"),
            total=("r", "sum"),
            positive_sites=("positive", "sum"),
            negative_sites=("negative", "sum"),
            significant_sites=("significant", "sum"),
        )
        .sort_values("total", key=np.abs, ascending=False, kind="stable")
    )
    return (
        summary.reset_index().drop_duplicates("variable", ignore_index=True).drop(columns="total")
    )


def write_network_outputs(
    result: NetworkResponse, directory: Path, options: ResponseOptions, notes: list[str]
) -> None:
    """Write the tables and the report, and the site map if the sites have locations."""
    from geoml.report.components.html import write_report

    write_response_tables(result, result.best["site"], directory)
    write_csv(result.sites.reset_index(), directory / "site_responses.csv")
    if result.points is not None:
        _write_site_map(result, result.points, directory)
    write_report(
        directory / "report.html",
        f"Climate response of {len(result.sites)} sites",
        result.summary_lines,
        _create_report_sections(result, options, notes),
    )


def _write_site_map(result: NetworkResponse, points: "gpd.GeoSeries", directory: Path) -> None:
    """Write the sites with a style for each common window, and a QGIS project of them."""
    import geopandas as gpd

    from geoml.qgis.point_styles import create_graduated_renderer
    from geoml.qgis.project import write_project
    from geoml.qgis.samples_layer import write_styled_points

    titles_by_field = {
        f"r_{variable}": f"r with {variable} in {window}"
        for variable, window in result.common_windows[["variable", "window"]].to_numpy()
    }
    titles_by_field["r"] = "r in each site's strongest window"
    styles = {
        title: create_graduated_renderer(name, result.sites[name], "correlation", _MARKER_SIZE_MM)
        for name, title in titles_by_field.items()
    }
    layer = gpd.GeoDataFrame(result.sites, geometry=points).reset_index()
    write_styled_points(directory / "sites.gpkg", layer, styles, layer_name="sites")
    write_project(directory / "map.qgz", [], samples=directory / "sites.gpkg")


def _plot_months(result: NetworkResponse, variable: str) -> "Figure":
    """Plot r by site, for the shortest windows and for the common window of `variable`."""
    from geoml.rings.workflows.figures import plot_site_correlations

    table = result.table[result.table["variable"] == variable]
    lengths = table.filter(["months", "days"]).dropna(axis=1).iloc[:, 0]
    is_shown = lengths == lengths.min()
    if "start_day" in table:
        is_shown &= table["start_day"].fillna(1) == 1
    common_window = result.common_windows.set_index("variable")["window"][variable]
    is_common = table["window"] == common_window
    rows = pd.concat([table[is_shown], table[is_common & ~is_shown]])
    return plot_site_correlations(rows, variable)


def _create_report_sections(
    result: NetworkResponse, options: ResponseOptions, notes: list[str]
) -> list["Section"]:
    from geoml.report.components.blocks import FigureBlock, Section, TableBlock
    from geoml.report.text.methods import create_methods_section

    variables = result.common_windows["variable"]
    common_table = TableBlock(
        result.common_windows, "Each variable's window with the strongest mean r over the sites."
    )
    maps = [FigureBlock(result.plot(name)) for name in variables if result.points is not None]
    caption = (
        "r in the shortest windows and in the common window. "
        f"Black marks those with an adjusted p of {SIGNIFICANCE_LEVEL} or less."
    )
    month_figures = [FigureBlock(_plot_months(result, name), caption) for name in variables]
    site_table = TableBlock(result.sites.loc[:, :"p_fdr"], "Each site's strongest window.")
    methods = (
        f"{describe_methods('Each chronology', options)} p_fdr controls the false discovery rate "
        "over the sites (Benjamini and Hochberg 1995)."
    )
    return [
        Section("Common windows", [common_table, *maps]),
        Section("Sites", [*month_figures, site_table]),
        create_methods_section(methods, seed=options.seed, notes=notes),
    ]
