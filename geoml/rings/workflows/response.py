"""The climate response workflow: for one site or a network."""

from dataclasses import replace
from typing import Unpack

from geoml.config.signatures import expose_options
from geoml.errors import InputError, format_option
from geoml.rings.chronologies import proxies
from geoml.rings.chronologies.misdating import get_dating_faults
from geoml.rings.climate.series import ClimateSource, read_climate
from geoml.rings.keywords import ResponseKeywords
from geoml.rings.options.response import ResponseOptions
from geoml.rings.workflows.inputs import (
    check_monthly_or_daily,
    extract_site_climate,
    list_input_files,
)
from geoml.rings.workflows.response_network import (
    NetworkResponse,
    compute_network_response,
    write_network_outputs,
)
from geoml.rings.workflows.response_site import Response, compute_site_response, write_site_outputs
from geoml.rings.workflows.results import rebase_rasters
from geoml.utils.filesystem import PathLike, stage_directory
from geoml.utils.messages import capture_messages, log_info


@expose_options(ResponseOptions)
def response(
    chronology: proxies.ChronologySource,
    climate: ClimateSource,
    output: PathLike | None = None,
    **options: Unpack[ResponseKeywords],
) -> Response | NetworkResponse:
    """Correlate one or many chronologies with every window of monthly or daily climate.

    Parameters
    ----------
    chronology : path, pandas.DataFrame, pandas.Series or Chronology
        Ring widths (``.rwl``), a ``.crn`` file, a table by year or the result of `chronology`.
        For a network: a directory, a glob, a list or dict of those, or one table of all sites.
    climate : path, pandas or xarray object, or a list or dict of them
        Station tables or grids. A grid is read at ``at=(lon, lat)`` or at a row of ``sites=``.
    output : path, optional
        A directory for the tables, the report and the field correlations or site map.
    **options
        The options of ``geoml rings response``, such as `span` (the months to search, as in
        "pmay-sep"), `lengths` (the range of window lengths, in months or days), `partial` (a
        variable to hold constant) and `response_function` (the months to regress on together).

    Returns
    -------
    Response or NetworkResponse
        Pearson's r of every window, with p-values that are adjusted for the search.

    Raises
    ------
    InputError
        If the climate is not monthly or daily, or has under 10 years in common with the chronology.

    Examples
    --------
    >>> geoml.rings.response("rings/cove.rwl", "station.csv").best  # doctest: +SKIP
    """
    config = ResponseOptions.from_mapping(options)
    with capture_messages() as notes:
        tables_by_site = proxies.read_network_tables(chronology, config)
        climate_inputs = read_climate(climate)
        check_monthly_or_daily(climate_inputs)
        if config.field and not climate_inputs.grids:
            raise InputError(
                f"{format_option('field')} requires a climate grid, but the climate has only "
                "station tables. Omit it."
            )
        result: Response | NetworkResponse
        if len(tables_by_site) > 1:
            result = compute_network_response(tables_by_site, climate_inputs, config)
        else:
            table = proxies.get_single_site(tables_by_site)
            site = table.attrs["site"]
            proxy = proxies.select_single_proxy(table, config.proxy, site)
            variables, is_southern = extract_site_climate(table, climate_inputs, config)
            series = table[proxy].rename(f"{site} {proxy}")
            result = compute_site_response(series, variables, is_southern, config)
        result = replace(result, misdated_series=get_dating_faults(tables_by_site))
        if config.moving and result.moving is None:
            log_info(
                f"{result.best['n'].max()} years are too few for moving correlations over "
                f"{config.moving}."
            )
        if output is None:
            return result
        inputs = list_input_files(chronology, climate_inputs, config)
        with stage_directory(output, inputs) as directory:
            if isinstance(result, NetworkResponse):
                write_network_outputs(result, directory, config, notes)
                return result
            rasters = write_site_outputs(result, directory, config, notes)
    return replace(result, rasters=rebase_rasters(rasters, output))
