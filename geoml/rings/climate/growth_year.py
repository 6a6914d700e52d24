"""Seasons relative to the growth year of a ring and to the previous growth year.

In the northern hemisphere the growth year is the calendar year. In the southern hemisphere it runs
from July to June, and a ring is dated by the year in which it starts (Schulman's convention).
"""

import functools
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.core.dates import MONTH_NAMES
from geoml.core.seasons import parse_season
from geoml.errors import InputError
from geoml.rings.io.stations import MONTH_STARTS


@dataclass(frozen=True)
class GrowthYear:
    """The steps (months or days) of two growth years, indexed from the start of the earlier one.

    A window is a range of these steps, specified as (start, length).

    Attributes
    ----------
    is_southern : bool
        Whether a growth year starts in July.
    is_daily : bool
        Whether the steps are days instead of months.
    """

    is_southern: bool = False
    is_daily: bool = False

    @property
    def step_count(self) -> int:
        """The number of steps in one year."""
        return 365 if self.is_daily else 12

    @property
    def _offset(self) -> int:
        """The step of the calendar year at which a growth year starts."""
        return self._get_first_step(6) if self.is_southern else 0

    def _get_first_step(self, month_index: int) -> int:
        return int(MONTH_STARTS[month_index]) if self.is_daily else month_index

    def align_to_growth_year(self, climate: pd.DataFrame, years: NDArray) -> NDArray:
        """Select the climate of both growth years for each ring year.

        Parameters
        ----------
        climate : pandas.DataFrame of shape (n_calendar_years, step_count)
            Indexed by calendar year.
        years : ndarray of shape (n_years,)
            Ring years.

        Returns
        -------
        ndarray of shape (n_years, 2 * step_count)
            NaN outside the record.
        """
        steps = np.hstack([climate.reindex(years + shift).to_numpy() for shift in (-1, 0, 1)])
        return steps[:, self._offset : self._offset + 2 * self.step_count]

    @property
    @functools.cache  # noqa: B019  there are four distinct instances
    def dates(self) -> pd.DataFrame:
        """The `year` (relative to the ring year), `month`, `day` and names of each step.

        `calendar_name` is like "jun" or "jun15", and `name` has the prefix "p" in the earlier year.
        """
        year, step = np.divmod(np.arange(2 * self.step_count) + self._offset, self.step_count)
        month = np.searchsorted(MONTH_STARTS, step, side="right") if self.is_daily else step + 1
        day = step - MONTH_STARTS[month - 1] + 1 if self.is_daily else np.ones_like(step)
        table = pd.DataFrame({"year": year - 1, "month": month, "day": day})
        calendar_names = [
            f"{MONTH_NAMES[m - 1][:3]}{d if self.is_daily else ''}"
            for m, d in zip(month, day, strict=True)
        ]
        previous_names = [f"p{name}" for name in calendar_names[: self.step_count]]
        names = previous_names + calendar_names[self.step_count :]
        return table.assign(calendar_name=calendar_names, name=names)

    def format_windows(self, starts: NDArray, lengths: NDArray) -> pd.Series:
        """Format windows in the syntax of `parse_window`, such as "jun-aug" or "psep-feb"."""
        first, last = (
            self.dates["name"].take(steps).reset_index(drop=True)
            for steps in (starts, starts + lengths - 1)
        )
        return (first + "-" + last).where(lengths > 1, first)

    def parse_window(self, season: str) -> tuple[int, int]:
        """Parse `season` to (start, length). The prefix "p" selects the earlier growth year."""
        parse_season(season)  # raises if the syntax is invalid
        tokens = re.split(r"\s*[-–]\s*", season.strip().lower())
        first = self._parse_step(tokens[0], is_end=False)
        last = self._parse_step(tokens[-1], is_end=True)
        if first > last >= self.step_count:
            first -= self.step_count
        if first > last:
            raise InputError(
                f'The season "{season}" starts before the previous growth year. Shorten it.'
            )
        return first, last - first + 1

    def _parse_step(self, token: str, *, is_end: bool) -> int:
        """Return the first step of the month or day `token`, or with `is_end` its last step."""
        _, month, day = parse_season(token).end if is_end else parse_season(token).start
        if day and not self.is_daily:
            raise InputError(
                f'"{token}" specifies a day, but the climate is monthly. Use whole months.'
            )
        start = self._get_first_step(month - 1)
        stop = self._get_first_step(month)
        step = min(start + day, stop) - 1 if day else stop - 1 if is_end else start
        year_start = 0 if token.startswith("p") else self.step_count
        return (step - self._offset) % self.step_count + year_start

    def to_calendar_season(self, window: tuple[int, int]) -> tuple[str, int]:
        """Convert a window to a season of the calendar year.

        Parameters
        ----------
        window : tuple of int
            Start and length, in steps.

        Returns
        -------
        season : str
            In the syntax of `geoml.core.seasons.parse_season`.
        year_offset : int
            The calendar year in which the season ends, minus the ring year.
        """
        start, length = window
        first = self.dates.iloc[start]
        last = self.dates.iloc[start + length - 1]
        if last["year"] - first["year"] > 1:
            raise InputError(
                "A season on a grid must lie within two calendar years, "
                f'got "{first["name"]}-{last["name"]}". Shorten it.'
            )
        prefix = "p" if first["year"] < last["year"] and length > self.step_count else ""
        return f"{prefix}{first['calendar_name']}-{last['calendar_name']}", int(last["year"])
