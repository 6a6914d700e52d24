"""The time axis of an xarray variable, from its CF coordinates."""

import dataclasses
import datetime
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from geoml.core.dates import SECONDS_PER_DAY, Dates
from geoml.core.units import get_difference_units
from geoml.errors import InputError
from geoml.utils.messages import log_warning

if TYPE_CHECKING:
    import xarray as xr

_CALENDAR_ALIASES = {
    "gregorian": "standard",
    "365_day": "noleap",
    "366_day": "all_leap",
    "360": "360_day",
}
_CDO_OPERATOR_PATTERN = re.compile(
    r"[ -](tim|year|y?seas|y?mon|day)(mean|avg|sum|min|max)(?![\w.])"
)
_SECOND = datetime.timedelta(seconds=1)
_MAX_MONTH_DAYS = 32
_MIN_YEAR_DAYS = 359
_MAX_YEAR_DAYS = 367


def read_dates(
    array: "xr.DataArray", dimension: str, dataset: "xr.Dataset", source_name: str
) -> Dates | None:
    """Read the dates along a dimension.

    Parameters
    ----------
    array : xarray.DataArray
    dimension : str
        Its coordinate has encoded or decoded times, years, or the months 1 to 12.
    dataset : xarray.Dataset
        If it has the time bounds, they replace the timestamps. Bounds that a DataArray has lost
        are read from its file.
    source_name : str
        The file to name in an error.

    Returns
    -------
    Dates or None
        In the stored order. None if the dimension is not time.

    Raises
    ------
    InputError
        If the times, their units or the calendar are invalid, or absent bounds leave the months
        ambiguous.
    """
    coordinate = array[dimension]
    values = coordinate.to_numpy()
    name = dimension.lower()
    attributes = _get_attributes(coordinate)
    is_numeric = values.dtype.kind in "iuf"
    if is_numeric and " since " not in str(attributes.get("units")):
        if name in ("month", "time") and sorted(values) == list(range(1, 13)):
            return Dates.from_months(values)
        return Dates.from_years(values) if name in ("year", "years") else None
    if not is_numeric and values.dtype.kind != "M" and not hasattr(values.flat[0], "year"):
        return None
    calendar = _get_calendar(coordinate)
    history = str(dataset.attrs.get("history", ""))
    cdo_period, _ = _find_cdo_statistic(dataset)
    is_climatology = "climatology" in attributes or (cdo_period == "ymon" and len(values) <= 12)
    try:
        bounds = _read_bounds(coordinate, dataset)
        if bounds is None and attributes.get("bounds"):
            bounds = _recover_bounds(coordinate)
        if bounds is None:
            times = _decode_times(values, coordinate, calendar)
        elif is_climatology and (cdo_period == "ymon" or len(values) > 4):
            times = bounds[:, 0]
        else:
            return _convert_bounds(bounds, calendar, history)
        dates = _convert_timestamps(times, calendar)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f'{source_name}: its time axis ("{attributes.get("units", "")}", {calendar}) cannot be '
            f"read: {error}. Correct the times, units or calendar in the file."
        ) from None
    if len(set(dates.month)) == len(dates):
        # CDO may write a climatology without bounds, dated by the last month of each step.
        if cdo_period == "yseas" and (dates.month % 3 == 2).all():
            return Dates.from_months(dates.month, np.full(len(dates), 3))
        if is_climatology:
            return Dates.from_months(dates.month)
    if attributes.get("bounds"):
        _check_unbounded_months(dates, attributes["bounds"], source_name)
    is_monthly = str(array.attrs.get("GRIB_stepType")).startswith("avg") or (
        dataset.attrs.get("frequency") == "mon"
    )
    # Aggregation to years keeps those attributes, but dates its steps at the year's boundary.
    if is_monthly and dates.has_unknown_step_length and not dates.is_at_year_boundary:
        return dataclasses.replace(dates, step_days=30)
    return dates


def read_step_attributes(array: "xr.DataArray", dataset: "xr.Dataset") -> dict[Any, Any]:
    """Read the attributes that state how a variable's values relate to their time steps.

    Parameters
    ----------
    array : xarray.DataArray
    dataset : xarray.Dataset

    Returns
    -------
    dict
        The attributes and encoding of `array`. ``cell_methods`` includes CDO's last seasonal
        statistic, which CDO records only in the history.
    """
    attributes = _get_attributes(array)
    period, statistic = _find_cdo_statistic(dataset)
    if period == "seas":
        attributes["cell_methods"] = f"{attributes.get('cell_methods', '')} time: {statistic}"
    return attributes


def _find_cdo_statistic(dataset: "xr.Dataset") -> tuple[str | None, str | None]:
    """Return the period and statistic of the latest CDO operator over time, as ("ymon", "mean")."""
    match = _CDO_OPERATOR_PATTERN.search(str(dataset.attrs.get("history", "")))
    return (match[1], match[2]) if match else (None, None)


def _get_attributes(array: "xr.DataArray") -> dict[Any, Any]:
    """Return a variable's attributes, including those that xarray moves to the encoding."""
    return array.encoding | array.attrs


def _get_calendar(coordinate: "xr.DataArray") -> str:
    """Return the canonical name of a time coordinate's calendar."""
    declared_calendar = _get_attributes(coordinate).get("calendar", "standard")
    calendar = str(getattr(coordinate.to_numpy().flat[0], "calendar", declared_calendar)).lower()
    return _CALENDAR_ALIASES.get(calendar, calendar)


def _decode_times(values: NDArray, reference: "xr.DataArray", calendar: str) -> NDArray:
    """Convert times in the units of `reference` to datetime or cftime objects."""
    import cftime

    if values.dtype.kind == "O":
        return values
    if np.isnan(values).any():
        raise ValueError("a time is missing")
    if values.dtype.kind == "M":
        return values.astype("datetime64[s]").astype(object)
    units = str(_get_attributes(reference).get("units"))
    unit, _, origin = units.partition(" since ")
    if months_per_unit := {"month": 1, "year": 12}.get(unit.lower().rstrip("s")):
        # These units have no fixed length, but files that use them mean calendar months.
        return cftime.num2date(values * months_per_unit, f"months since {origin}", "360_day")
    return cftime.num2date(values.astype(float), units, calendar)


def _read_bounds(coordinate: "xr.DataArray", dataset: "xr.Dataset") -> NDArray | None:
    """Return the start and end of each step, of shape (n_steps, 2), or None if they are absent."""
    attributes = _get_attributes(coordinate)
    # A monthly climatology is dated by its timestamps, so only seasons need climatology bounds.
    is_seasonal = "climatology" in attributes and coordinate.size <= 4
    name = attributes.get("climatology" if is_seasonal else "bounds")
    if name not in dataset.variables or coordinate.name not in dataset[name].dims:
        return None
    bounds = dataset[name].transpose(coordinate.name, ...)
    # Bounds inherit their units, but xarray gives climatology bounds units of their own.
    reference = bounds if " since " in str(bounds.attrs.get("units")) else coordinate
    if bounds.dtype.kind in "iuf" and " since " not in str(_get_attributes(reference).get("units")):
        return None
    times = _decode_times(bounds.to_numpy(), reference, _get_calendar(coordinate))
    return np.sort(times.reshape(coordinate.size, -1))[:, [0, -1]]


def _recover_bounds(coordinate: "xr.DataArray") -> NDArray | None:
    """Read the bounds from the file that a coordinate was opened from, if it has every step."""
    from geoml.io.netcdf.files import open_netcdf_dataset

    path = Path(coordinate.encoding.get("source", ""))
    if not path.is_file():
        return None
    try:
        with open_netcdf_dataset(path) as dataset:
            stored = dataset[coordinate.name]
            bounds = _read_bounds(stored, dataset)
            if bounds is None:
                return None
            stored_keys, keys = (
                [t.timetuple()[:5] for t in _decode_times(axis.values, axis, _get_calendar(axis))]
                for axis in (stored, coordinate)
            )
            indices = {key: index for index, key in enumerate(stored_keys)}
            return bounds[[indices[key] for key in keys]]
    except (OSError, KeyError):
        return None


def _check_unbounded_months(dates: Dates, bounds_name: str, source_name: str) -> None:
    """Report monthly timestamps that may be either the start or the end of their absent bounds."""
    if dates.step != "month" or (dates.day != 1).any() or np.any(dates.second):
        return
    cause = f'{source_name} lacks its time bounds "{bounds_name}"'
    remedy = "Pass the file, or a Dataset that includes the bounds"
    first, last = dates.date_keys.argmin(), dates.date_keys.argmax()
    if (dates.month[first], dates.month[last]) == (2, 1):
        raise InputError(
            f"{cause}, and runs from 1 February to 1 January, so each timestamp may be the end of "
            f'the previous month. {remedy}, or delete the "bounds" attribute if it is the start.'
        )
    log_warning(f"{cause}, so each timestamp is taken as the start of its month. {remedy}.")


def _convert_timestamps(times: NDArray, calendar: str, step_days: float | None = None) -> Dates:
    """Convert datetime or cftime objects of shape (n_steps,) to dates."""
    year, month, day, second = np.array(
        [(t.year, t.month, t.day, t.hour * 3600 + t.minute * 60 + t.second) for t in times]
    ).T
    return Dates(year, month, day, calendar=calendar, step_days=step_days, second=second)


def _get_month_indices(times: NDArray) -> NDArray:
    """Return ``12 * year + month - 1`` for each datetime or cftime object."""
    return np.array([time.year * 12 + time.month - 1 for time in times])


def _convert_bounds(bounds: NDArray, calendar: str, history: str) -> Dates:
    """Convert bounds of shape (n_steps, 2) to dates. Days, months and years get their midpoints."""
    starts, ends = bounds.T
    durations = ends - starts
    step_days = float(np.median([step.total_seconds() for step in durations])) / SECONDS_PER_DAY
    if step_days > _MAX_MONTH_DAYS and not _MIN_YEAR_DAYS <= step_days <= _MAX_YEAR_DAYS:
        first, last = _get_month_indices(starts), _get_month_indices(ends - _SECOND)
        if _is_end_month_included(first, end := _get_month_indices(ends), history):
            last = end
        if step_days < _MIN_YEAR_DAYS:
            return _convert_seasons(first, last, calendar)
        if first.max() < last.min() and (dates := _convert_climatology(first, last)):
            return dates
    return _convert_timestamps(starts + durations / 2, calendar, step_days or None)


def _is_end_month_included(first: NDArray, end: NDArray, history: str) -> bool:
    """Return whether the month of each upper bound belongs to its step, even on its first day.

    If its input has no bounds, CDO writes the first and last timestamp as bounds. They then stop
    one month short of a calendar year or of a season that the history names.
    """
    if "cdo" not in history:
        return False
    is_year = (first % 12 == 0).all() and (end % 12 == 11).all()
    # Seasons end in February, May, August and November. The last step may be incomplete.
    return bool(is_year or ("seas" in history and np.mean(end % 3 == 1) > 0.5))


def _convert_seasons(first: NDArray, last: NDArray, calendar: str) -> Dates:
    """Convert the indices of each step's first and last month to dates."""
    month_count = np.maximum(last - first + 1, 1)
    if (month_count == 12).all() and (last % 12 == 11).all():
        return dataclasses.replace(Dates.from_years(last // 12), calendar=calendar)
    return Dates(
        year=last // 12,
        month=last % 12 + 1,
        day=np.ones_like(last),
        calendar=calendar,
        step_days=30 * float(np.median(month_count)),
        month_count=month_count,
    )


def _convert_climatology(first: NDArray, last: NDArray) -> Dates | None:
    """Convert the first and last month indices of steps that span the same years (CF 7.4)."""
    month_count = (last - first) % 12 + 1
    if len(first) == 4 and len(set(first // 3 % 4)) > 2 and month_count.sum() != 12:
        # CDO's bounds are those of its input, in which December to February may be incomplete.
        phase = np.bincount(first % 3).argmax()
        last, month_count = first - (first - phase) % 3 + 2, np.full(4, 3)
    elif len(first) > 4 or (len(first) > 1 and np.isin(month_count, (1, 12)).all()):
        return Dates.from_months(first % 12 + 1) if len(set(first % 12)) == len(first) else None
    return Dates.from_months(last % 12 + 1, month_count if month_count.max() > 1 else None)


def read_units(array: "xr.DataArray", dataset: "xr.Dataset", dates: Dates | None) -> str | None:
    """Read the units of a variable.

    Parameters
    ----------
    array : xarray.DataArray
    dataset : xarray.Dataset
    dates : Dates or None
        None if the variable has no time axis.

    Returns
    -------
    str or None
        Not normalized. The units of a temperature difference (CF 3.1.2) are marked as such.
    """
    units = array.attrs.get("units")
    is_difference = "temperature: difference" in str(array.attrs.get("units_metadata"))
    return get_difference_units(units) if is_difference else units
