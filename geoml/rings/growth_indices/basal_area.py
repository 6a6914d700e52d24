"""Basal area increment: the cross-sectional area of each ring of a circular stem."""

from typing import Unpack

import numpy as np
import pandas as pd

from geoml.config.signatures import expose_options
from geoml.errors import InputError, format_list, format_option
from geoml.io.tables.reader import (
    TableSource,
    format_row_location,
    get_source_name,
    parse_labels,
    read_table,
)
from geoml.rings.io.reader import read_series
from geoml.rings.io.writer import check_series_output
from geoml.rings.keywords import BasalAreaKeywords
from geoml.rings.options.growth_indices import BasalAreaOptions
from geoml.rings.series import check_nonnegative_widths
from geoml.samples.columns import parse_numeric_column
from geoml.utils.filesystem import PathLike, write_csv
from geoml.utils.messages import log_info, log_warning

_MAX_PLAUSIBLE_MEDIAN_DIAMETER = 200  # cm
_MIN_PLAUSIBLE_RADIUS_RATIO = 0.25  # of the stated radius to the sum of the widths


@expose_options(BasalAreaOptions)
def bai(
    source: TableSource, output: PathLike | None = None, **options: Unpack[BasalAreaKeywords]
) -> pd.DataFrame:
    """Convert ring widths to basal area increments.

    Parameters
    ----------
    source : path or pandas.DataFrame
        Ring widths, in any form that `read` accepts or returns.
    output : path, optional
        A CSV file to write the result to.
    **options
        The options of ``geoml rings bai``: `diameters`, a table of each series and its diameter
        under bark in cm, or `pith_distances`, a table of each series and the distance in mm from
        the pith to its first ring. Without either, every series starts at the pith.

    Returns
    -------
    pandas.DataFrame of shape (n_years, n_series)
        In mm² per year, indexed by year.

    Raises
    ------
    InputError
        If `source` is a chronology or has a negative width, or if a table lacks a series.

    Examples
    --------
    >>> geoml.rings.bai("rings/cove.rwl").mean(axis=1).plot()  # doctest: +SKIP
    """
    config = BasalAreaOptions.from_mapping(options)
    check_series_output(output, [source, *config.list_input_files()], [".csv"])
    increments = compute_basal_area_increments(
        read_series(source, config),
        get_source_name(source),
        diameters=config.diameters,
        pith_distances=config.pith_distances,
    )
    if output is not None:
        write_csv(increments.reset_index(allow_duplicates=True), output)
    return increments


def compute_basal_area_increments(
    widths: pd.DataFrame,
    source: str,
    *,
    diameters: TableSource | None = None,
    pith_distances: TableSource | None = None,
) -> pd.DataFrame:
    """Compute the area of each ring.

    Parameters
    ----------
    widths : pandas.DataFrame of shape (n_years, n_series)
        In mm, indexed by consecutive years.
    source : str
        Name of the widths, for messages.
    diameters : path or pandas.DataFrame, optional
        Two columns: the series, and its diameter under bark at its last ring, in cm.
    pith_distances : path or pandas.DataFrame, optional
        Two columns: the series, and the distance from the pith to its first ring, in mm. Without
        either table, every series starts at the pith.

    Returns
    -------
    pandas.DataFrame of shape (n_years, n_series)
        In mm². NaN where `widths` is NaN.
    """
    if widths.attrs.get("kind") == "crn" or {"std", "depth"} <= set(widths.columns):
        raise InputError(f"{source} is a chronology, which has no basal area. Pass ring widths.")
    check_nonnegative_widths(widths, source)
    filled_widths = widths.interpolate(limit_area="inside")
    if len(names := widths.columns[filled_widths.count() > widths.count()]):
        log_info(
            f"{source}: to compute radii, the missing widths inside {format_list(names, 8)} were "
            "interpolated."
        )
    if diameters is not None:
        inner_radii = _compute_inner_radii(filled_widths.sum(), diameters)
    elif pith_distances is not None:
        inner_radii = _read_series_values(pith_distances, widths.columns, "distance to the pith")
    else:
        inner_radii = pd.Series(0.0, widths.columns)
        log_info(
            f"{source}: without {format_option('diameters')} or {format_option('pith_distances')}, "
            "every series is taken to start at the pith."
        )
    outer_radii = filled_widths.cumsum() + inner_radii
    increments = np.pi * widths * (2 * outer_radii - widths)
    increments.attrs = {}
    return increments


def _compute_inner_radii(core_lengths: pd.Series, source: TableSource) -> pd.Series:
    """Return the radius in mm at which each series starts, from the diameters in `source`."""
    table_name = get_source_name(source)
    diameters = _read_series_values(source, core_lengths.index, "diameter")
    radii = 5 * diameters
    if (is_implausible := radii < _MIN_PLAUSIBLE_RADIUS_RATIO * core_lengths).any():
        name = is_implausible.idxmax()
        raise InputError(
            f"{table_name}: {name} has a diameter of {diameters[name]:g} cm, but its rings sum to "
            f"a radius of {core_lengths[name] / 10:.1f} cm. Give diameters in cm."
        )
    if diameters.median() > _MAX_PLAUSIBLE_MEDIAN_DIAMETER:
        log_warning(
            f"{table_name}: the median diameter is {diameters.median():g} cm. If the diameters are "
            "in mm, divide them by 10."
        )
    if len(names := radii.index[radii < core_lengths * (1 - 1e-6)]):
        log_warning(
            f"{table_name}: the rings of {format_list(names, 8)} sum to more than half the "
            "diameter, as in an eccentric stem. These series are taken to start at the pith."
        )
    return (radii - core_lengths).clip(lower=0)


def _read_series_values(source: TableSource, names: pd.Index, quantity: str) -> pd.Series:
    """Read the non-negative `quantity` of each series in `names` from a table of two columns."""
    table = read_table(source)
    table_name = get_source_name(source)
    if table.shape[1] != 2:
        raise InputError(
            f"{table_name} must have two columns, the series and its {quantity}, "
            f"got {table.shape[1]}."
        )
    labels = parse_labels(table, table.columns[0], table_name).str.casefold()
    values = np.asarray(parse_numeric_column(table, table.columns[1], table_name), float)
    is_invalid = (values < 0) | np.isinf(values) | labels.duplicated().to_numpy()
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise InputError(
            f"{format_row_location(table, row, table_name)}: each series must occur once, with a "
            f"{quantity} of 0 or more, got {table.iloc[row, 0]} with {values[row]:g}."
        )
    selected = pd.Series(values, labels.to_numpy()).reindex(names.str.casefold()).set_axis(names)
    if selected.isna().any():
        raise InputError(
            f"{table_name} has no {quantity} for {format_list(names[selected.isna()], 8)}. "
            "Add their rows."
        )
    return selected
