"""The result of a reconstruction at one location."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from geoml.fitted.model import Model
from geoml.report.components.formatting import format_count, format_label_with_units, format_table
from geoml.report.text.summary import describe_ranking, summarize_performance
from geoml.rings.reconstruction.season_search import describe_search
from geoml.rings.reconstruction.verification import describe_verification
from geoml.rings.workflows.results import render_result_html
from geoml.validation.comparison import Comparison
from geoml.validation.score_table import HOLD_OUT, OUT_OF_FOLD

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METRICS = ["r", "re", "ce", "rmse", "rrse"]
_FLAG_DESCRIPTIONS = {"weak_eps": "The EPS is weak", "outside_range": "Proxies are out of range"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reconstruction:
    """A reconstruction at one location, as returned by `reconstruct`.

    Attributes
    ----------
    table : pandas.DataFrame
        Indexed by ring year, in the units of the target: `prediction`, its interval from `lower` to
        `upper`, and `observed`. `weak_eps` is 1 where the running EPS is too low, and
        `outside_range` is 1 where a proxy is outside its range in the calibration years. `error` is
        the standard error, `depth` the number of series, and `nest` the row of `nests`.
    model : Model
        The best model, fitted to all proxies and calibration years.
    comparison : Comparison
        The cross-validation of all models.
    nests : pandas.DataFrame
        Each set of proxies that covers some years, with its out-of-fold scores.
    verification : pandas.DataFrame
        Two rows per nest: the scores of a fit to each half of the years, on the other half.
    season : str or None
        The season that a search chose.
    search_p_value : float or None
        Its p-value, adjusted for the search.
    misdated_series : dict
        The diagnosis of each series that fails the crossdating check, by site.
    """

    table: pd.DataFrame
    model: Model
    comparison: Comparison
    nests: pd.DataFrame
    verification: pd.DataFrame
    season: str | None
    search_p_value: float | None
    misdated_series: dict[str, dict[str, str]]

    @property
    def methods(self) -> pd.DataFrame:
        """The r, RE, CE, RMSE and RRSE of each model, out of fold and on the hold-out."""
        scores = self.comparison.scores
        scores = scores[scores["rows"].isin([OUT_OF_FOLD, HOLD_OUT])]
        table = scores.pivot(index=["rows", "model"], columns="metric", values="value")
        names = self.comparison.candidates
        order = [(rows, name) for rows in scores["rows"].unique() for name in names]
        return table.loc[order, _METRICS].rename_axis(columns=None).reset_index()

    @property
    def summary_lines(self) -> list[str]:
        """Sentences that describe the skill and the time span of the reconstruction."""
        best = self.comparison.validations[self.comparison.best]
        headline, scores, scheme = summarize_performance(best, subject="reconstruction")
        re, ce = (best.score(metric, HOLD_OUT) for metric in ("re", "ce"))
        if re <= 0 or ce <= 0:
            headline += f" It fails on the held-out years, with RE {re:.2f} and CE {ce:.2f}."
        if len(self.comparison.candidates) > 1:
            scores += f" {describe_ranking(self.comparison)}"
        predicted = self.table.dropna(subset="prediction")
        years = predicted.index
        coverage = f"It covers {format_count(len(years), 'year')}, {years[0]} to {years[-1]}."
        for column, description in _FLAG_DESCRIPTIONS.items():
            if year_count := int(predicted[column].sum()):
                coverage += f" {description} in {format_count(year_count, 'year')}."
        if len(self.nests) > 1:
            coverage += f" It joins {len(self.nests)} nests of proxies."
            if year_count := int(self.nests["years"][~self.nests["has_skill"]].sum()):
                coverage += f" Those without proven skill cover {format_count(year_count, 'year')}."
        scores += f" {describe_verification(self.verification.iloc[:2])}"
        if self.season and self.search_p_value:
            scheme += f" {describe_search(self.season, self.search_p_value)}"
        return [headline, scores, scheme, coverage]

    @property
    def json_payload(self) -> dict[str, object]:
        """The keys and values of the ``--json`` output."""
        years = self.table["prediction"].dropna().index
        return {
            "best": self.comparison.best,
            "has_skill": self.comparison.validations[self.comparison.best].has_skill,
            "first_year": years[0],
            "last_year": years[-1],
            "methods": self.methods,
            "nests": self.nests,
            "verification": self.verification,
            "season": self.season,
            "search_p": self.search_p_value,
            "misdated_series": self.misdated_series,
        }

    def plot(self) -> "Figure":
        """Plot the reconstruction with its interval and the observations."""
        from geoml.rings.reconstruction.figures import plot_reconstruction

        target = self.model.target
        label = format_label_with_units(target.name, target.units)
        return plot_reconstruction(self.table, label, self.table["depth"], "Series")

    def _repr_html_(self) -> str:
        return render_result_html(self.summary_lines, self.methods, self.plot())

    def __repr__(self) -> str:
        return "\n".join([format_table(self.methods), "", *self.summary_lines])
