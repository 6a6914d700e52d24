"""Reporting of the series that fail the crossdating check, for one site or a network."""

from collections.abc import Mapping

import pandas as pd

from geoml.errors import format_list
from geoml.report.components.formatting import format_count
from geoml.utils.messages import log_warning

FAULTS_KEY = "dating_faults"
"""The key of `Chronology.dating_faults` in the ``attrs`` of a site's table."""

_MAX_LISTED_SERIES = 20
_MAX_LINE_COUNT = 20
_MAX_LISTED_SERIES_PER_SITE = 8


def get_dating_faults(tables_by_site: Mapping[str, pd.DataFrame]) -> dict[str, dict[str, str]]:
    """Return the diagnosis of each failed series by site, for the result of `read_sites`."""
    faults = {site: table.attrs.get(FAULTS_KEY) for site, table in tables_by_site.items()}
    return {site: diagnoses for site, diagnoses in faults.items() if diagnoses}


def warn_misdated_series(faults_by_site: Mapping[str, Mapping[str, str]]) -> None:
    """Log one warning that names the failed series, with their diagnoses if there is one site."""
    count = sum(map(len, faults_by_site.values()))
    if not count:
        return
    if len(faults_by_site) == 1:
        ((location, faults),) = faults_by_site.items()
        names_by_diagnosis: dict[str, list[str]] = {}
        for name, diagnosis in faults.items():
            names_by_diagnosis.setdefault(diagnosis, []).append(name)
        items = [
            f"{format_list(names, _MAX_LISTED_SERIES)} ({diagnosis})"
            for diagnosis, names in names_by_diagnosis.items()
        ]
    else:
        location = format_count(len(faults_by_site), "site")
        items = [
            f"{site}: {format_list(list(faults), _MAX_LISTED_SERIES_PER_SITE)}"
            for site, faults in faults_by_site.items()
        ]
    if len(items) > _MAX_LINE_COUNT:
        items[_MAX_LINE_COUNT:] = ["and others"]
    log_warning(
        f"The crossdating check fails for {count:,} series of {location}:\n  "
        + "\n  ".join(items)
        + "\nThey are used as dated, which weakens the signal. Examine them with geoml rings "
        "crossdate."
    )
