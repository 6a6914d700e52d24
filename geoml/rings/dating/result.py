"""The result of `geoml.rings.crossdate`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from geoml.report.components.formatting import format_count, format_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_PRINTED_ROW_COUNT = 30


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Crossdating:
    """The dating of a collection of series, as returned by `crossdate`.

    Attributes
    ----------
    series : pandas.DataFrame
        One row per series. `correlation` and its `p` are for the stated dates. `best_shift` is the
        number of years to add to them, and is missing for a series that matches nowhere.
        `best_correlation`, its `t` and the years of `overlap` are for the corrected series.
        `status` is "dated", "shifted", "ring error", "unmatched" or "inconclusive".
    segments : pandas.DataFrame
        One row per segment, with its `correlation`, `p`, `best_shift` and `best_correlation`.
        `flag` is "shift" if another shift is significantly better, "low" if the correlation is not
        significant, and otherwise empty. With a master, the series have been shifted first.
    ring_errors : pandas.DataFrame
        One row per position with missing or false rings: the `series`, `kind`, `ring_count`, the
        most probable calendar `year`, and its 95% limits `earliest` and `latest`.
    failed_series : list of str
        The series that are shifted, have a ring error or are unmatched.
    dated_widths : pandas.DataFrame or None
        With a master, the widths by calendar year of the series that are dated or shifted.
    master_name : str or None
        None if each series was compared with the others.
    """

    series: pd.DataFrame
    segments: pd.DataFrame
    ring_errors: pd.DataFrame
    failed_series: list[str]
    dated_widths: pd.DataFrame | None
    master_name: str | None

    @property
    def summary_lines(self) -> list[str]:
        """Sentences that count the series of each status, and the flagged segments."""
        counts = self.series["status"].value_counts()
        descriptions = {
            "dated": "Without a detected error",
            "shifted": "Dated by a shift" if self.master_name else "Misdated by a shift",
            "ring error": "With a missing or false ring",
            "unmatched": "Without a match",
            "inconclusive": "Inconclusive",
        }
        statuses = " ".join(
            f"{text}: {counts[status]:,}."
            for status, text in descriptions.items()
            if status in counts
        )
        lines = [
            f"{len(self.series):,} series against {self.master_name or 'each other'}. {statuses}"
        ]
        if len(self.segments):
            is_matched = self.series["best_shift"].notna()
            correlations = self.series["correlation"]
            if self.master_name:
                correlations = self.series.loc[is_matched, "best_correlation"]
            mean = (
                f"The mean correlation is {correlations.mean():.3f}. "
                if correlations.count()
                else ""
            )
            lines.append(
                f"{mean}Flagged: {self.series['flagged_segments'].sum():,} of "
                f"{format_count(len(self.segments), 'segment')}."
            )
        return lines

    @property
    def findings(self) -> pd.DataFrame:
        """The main columns of the series that are not "dated", or that have a flagged segment."""
        has_finding = (self.series["status"] != "dated") | (self.series["flagged_segments"] > 0)
        columns = ["series", "correlation", "flagged_segments", "best_correlation", "diagnosis"]
        table = self.series.loc[has_finding, columns].round(2)
        if self.master_name:
            last_years = self.series["last_year"] + self.series["best_shift"]
            table["correlation"] = last_years.astype("string").fillna("")[has_finding]
            table = table.rename(columns={"correlation": "ends_in"})
        is_failed = table["series"].isin(self.failed_series)
        return pd.concat([table[is_failed], table[~is_failed]], ignore_index=True)

    def plot(self) -> "Figure":
        """Plot the correlation of each segment, with its flag and the ring errors."""
        from geoml.rings.dating.figures import plot_segments

        return plot_segments(self.series, self.segments, self.ring_errors)

    def _repr_html_(self) -> str:
        from geoml.report.components.blocks import FigureBlock, TableBlock, TextBlock
        from geoml.report.components.html import render_fragment

        tables = [TableBlock(self.findings)] if len(self.findings) else []
        summary = TextBlock(" ".join(self.summary_lines))
        return render_fragment([summary, *tables, FigureBlock(self.plot())])

    def __repr__(self) -> str:
        lines, findings = self.summary_lines, self.findings
        if len(findings):
            lines += [
                "",
                format_table(findings.head(_MAX_PRINTED_ROW_COUNT), 2, has_uniform_decimals=True),
            ]
        if len(findings) > _MAX_PRINTED_ROW_COUNT:
            lines.append(f"... and {len(findings) - _MAX_PRINTED_ROW_COUNT:,} more series.")
        return "\n".join(lines)
