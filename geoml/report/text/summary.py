"""The summary that opens a report: performance, how it was measured, and caveats."""

import math
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple, cast

from geoml.core.band import RasterKind
from geoml.errors import format_list, format_option
from geoml.mapping.ensembles.range_change import describe_scenarios
from geoml.mapping.products.extrapolation import describe_scenario_range, get_negative_cell_count
from geoml.mapping.products.prediction import UNKNOWN_CLASS_COUNT_KEY
from geoml.report.components.formatting import (
    format_count,
    format_number,
    format_percent,
    format_quantity,
)
from geoml.report.text.out_of_fold import (
    describe_dropped_samples,
    describe_fold_scheme,
    has_test_samples,
)
from geoml.report.text.totals import describe_whole_area
from geoml.validation.scoring.metrics import METRICS

if TYPE_CHECKING:
    import pandas as pd

    from geoml.results import MapResult, TargetsResult
    from geoml.validation.comparison import Comparison
    from geoml.validation.result import Validation


class GradingScale(NamedTuple):
    """A dimensionless metric, and its minimum values for the grades "moderate" and "strong"."""

    metric: str
    moderate: float
    strong: float


GRADING_SCALES = {
    "regression": GradingScale("r2", 0.3, 0.7),
    "classification": GradingScale("kappa", 0.4, 0.7),
    "presence": GradingScale("auc", 0.7, 0.9),
}
UNPROVEN = "unproven"
"""The grade of a model that is not significantly better than the baseline."""

_MIN_R2 = 0.02
_MIN_RELIABLE_SAMPLE_COUNT = 50
_SIGNIFICANCE_LEVEL = 0.05
_SELECTION_BIAS_NOTE = "The best of several scores is a little optimistic."


def grade_performance(validation: "Validation") -> str:
    """Return "strong", "moderate" or "weak", or `UNPROVEN` without evidence of skill."""
    if not validation.has_skill or validation.score("r2") < _MIN_R2:
        return UNPROVEN
    scale = GRADING_SCALES[validation.data.target.task]
    score = validation.score(scale.metric)
    return "strong" if score >= scale.strong else "moderate" if score >= scale.moderate else "weak"


def grade_targets(result: "TargetsResult") -> dict[str, str]:
    """Return the grade of each target's best model."""
    return {
        target: grade_performance(comparison.validations[comparison.best])
        for target, comparison in result.comparisons.items()
    }


def summarize_performance(validation: "Validation | None", *, subject: str = "model") -> list[str]:
    """Summarize a model's out-of-fold performance.

    Parameters
    ----------
    validation : Validation or None
        The validation of one model, or None if it was not validated.
    subject : str, default "model"
        The noun for what was validated, such as "map".

    Returns
    -------
    list of str
        Three paragraphs: a self-contained headline, the scores, and how they were measured. Only
        the headline if no sample was held out.
    """
    if validation is None or not has_test_samples(validation):
        return [f"This {subject} was not validated, so nothing is known about how good it is."]
    target = validation.data.target
    describe_scores = {
        "regression": _describe_regression_scores,
        "classification": _describe_classification_scores,
        "presence": _describe_presence_scores,
    }[target.task]
    headline_clause, *details = describe_scores(validation)
    if (grade := grade_performance(validation)) != UNPROVEN:
        headline = f"This is a {grade} {subject}: {headline_clause}."
    else:
        baseline = "its mean" if target.task == "regression" else "chance"
        headline = (
            f"Do not rely on this {subject}: it could not be shown to predict {target.name} "
            f"better than {baseline} does."
        )
    method = f"It was tested on samples that it had not seen{describe_fold_scheme(validation)}"
    if len(validation.data) < _MIN_RELIABLE_SAMPLE_COUNT:
        method += f" With only {len(validation.data)} samples, the scores are uncertain."
    return [headline, " ".join(details), method]


def format_score(validation: "Validation", metric: str, units: str | None = None) -> str:
    """Format a score as a clause, such as "AUC is 0.84 (95% interval 0.80 to 0.88)".

    Parameters
    ----------
    validation : Validation
        The validation of one model.
    metric : str
        A key of `METRICS` that `validation.scores` contains.
    units : str, optional
        The units of the score.

    Returns
    -------
    str
        The clause. It omits the interval if a bound is missing.
    """
    scores = validation.scores
    row = scores[scores["metric"] == metric].iloc[0]
    title = METRICS[metric].title
    if math.isnan(row["value"]):
        return f"{title} could not be computed"
    format_value = format_number if metric in ("rmse", "mae", "bias") else "{:z.2f}".format
    value = format_quantity(row["value"], units) if units else format_value(row["value"])
    text = f"{title} is {value}"
    if math.isfinite(row["lower"] + row["upper"]):
        text += f" (95% interval {format_value(row['lower'])} to {format_value(row['upper'])})"
    return text


def _describe_regression_scores(validation: "Validation") -> list[str]:
    """Return the headline clause, followed by sentences on R², RMSE and a large bias."""
    target = validation.data.target
    r2, rmse, bias = (validation.score(metric) for metric in ("r2", "rmse", "bias"))
    explained = format_percent(r2) if r2 > 0 else "none"
    sentences = [
        f"it explains {explained} of the variation in {target.name}, with a typical error of "
        f"{format_quantity(rmse, target.units)}",
        f"{format_score(validation, 'r2')} and {format_score(validation, 'rmse', target.units)}.",
    ]
    for transform in ("log", "sqrt"):
        if (validation.scores["metric"] == f"r2_{transform}").any():
            transformed_r2 = validation.score(f"r2_{transform}")
            sentences.append(f"On the {transform} scale of the fit, R² is {transformed_r2:z.2f}.")
    if abs(bias) > rmse / 4:
        direction = "high" if bias > 0 else "low"
        sentences.append(
            f"Predictions average {format_quantity(abs(bias), target.units)} too {direction}."
        )
    return sentences


def _describe_classification_scores(validation: "Validation") -> list[str]:
    """Return the headline clause, followed by sentences on kappa and classes with low recall."""
    class_scores = cast("pd.DataFrame", validation.class_scores)
    majority_fraction = class_scores["n"].max() / class_scores["n"].sum()
    sentences = [
        f"it gives the right {validation.data.target.name} for "
        f"{format_percent(validation.score('accuracy'))} of the samples",
        f"{format_score(validation, 'kappa')}. Always naming the most frequent class would be "
        f"right for {format_percent(majority_fraction)}.",
    ]
    low_recall = class_scores[class_scores["accuracy"] < 0.5].sort_values("accuracy")
    if len(low_recall):
        sentences.append(f"Missed more often than found: {format_list(low_recall['class'], 5)}.")
    return sentences


def _describe_presence_scores(validation: "Validation") -> list[str]:
    """Return the headline clause, followed by sentences on AUC, sensitivity and specificity."""
    data = validation.data
    negative_singular = "background point" if data.has_background else "site without it"
    negative_plural = "background" if data.has_background else "absences"
    sentences = [
        f"it ranks a site with {data.target.name} above a {negative_singular} "
        f"{format_percent(validation.score('auc'))} of the time, where chance gives 50%",
        f"{format_score(validation, 'auc')}.",
    ]
    sensitivity = validation.score("sensitivity")
    specificity = validation.score("specificity")
    if validation.threshold is not None and math.isfinite(sensitivity + specificity):
        sentences.append(
            f"With a threshold of about {validation.threshold:.2g}, it finds "
            f"{format_percent(sensitivity)} of the presences and rules out "
            f"{format_percent(specificity)} of the {negative_plural}."
        )
    if data.has_background:
        sentences.append("With no absences, its values are relative suitability, not probability.")
    return sentences


def summarize_map(result: "MapResult") -> list[str]:
    """Summarize a single-target map.

    Parameters
    ----------
    result : MapResult
        The run.

    Returns
    -------
    list of str
        The paragraphs of `summarize_performance`, then one of caveats if there are any.
    """
    paragraphs = summarize_performance(result.validation, subject="map")
    if result.interval_coverage is not None and result.model.interval_level is not None:
        paragraphs[-1] += (
            f" The {format_percent(result.model.interval_level)} prediction intervals held "
            f"{format_percent(result.interval_coverage)} of the held-out values."
        )
    if result.comparison and (candidate_count := len(result.comparison.candidates)) > 1:
        paragraphs[1] += (
            f" The model, {result.model.name}, was the best of {candidate_count}. "
            f"{_SELECTION_BIAS_NOTE}"
        )
    paragraphs += describe_whole_area(result)
    caveats = _describe_applicability(result)
    if negative_count := count_negative_cells(result):
        caveats.append(
            f"The prediction is negative in {format_count(negative_count, 'cell')}, though no "
            f"sample is. {_format_range_remedy()}"
        )
    if cell_count := result.tallies.get(UNKNOWN_CLASS_COUNT_KEY):
        caveats.append(
            f"In {format_count(cell_count, 'cell')}, a predictor has a class that no sample had."
        )
    if len(result.data.dropped):
        caveats.append(describe_dropped_samples(result.data))
    return [*paragraphs, " ".join(caveats)] if caveats else paragraphs


def count_negative_cells(result: "MapResult") -> int:
    """Count the negative cells in the prediction of a target that has no negative sample.

    Parameters
    ----------
    result : MapResult
        The run.

    Returns
    -------
    int
        The count over all mapped years, or 0 if a sample is negative.
    """
    return get_negative_cell_count(result.tallies) if result.data.y.min() >= 0 else 0


def _list_negative_targets(result: "TargetsResult") -> list[str]:
    """Return the targets that have a negative cell in their prediction, and no negative sample."""
    return [
        target
        for target, comparison in result.comparisons.items()
        if comparison.data.y.min() >= 0 and get_negative_cell_count(result.tallies, target)
    ]


def _format_range_remedy() -> str:
    """Return the sentence that says how to prevent negative predictions."""
    return f"To limit it to 0, pass {format_option('range', '0,inf')}."


def _describe_applicability(result: "MapResult | TargetsResult") -> list[str]:
    """Return sentences on the cells outside the area of applicability, if it was mapped."""
    if (inside_fraction := result.applicable_share) is None:
        return []
    if inside_fraction < 1:
        sentences = [
            "Do not trust the map outside the area of applicability "
            f"({format_percent(1 - inside_fraction)} of its cells): those cells are unlike the "
            "samples, so the scores say nothing about them."
        ]
    else:
        sentences = ["Every mapped cell is like the samples, so the scores apply throughout."]
    for scenario in result.scenarios:
        if raster := result.get_raster(RasterKind.APPLICABILITY, scenario=scenario):
            # The last band is the last year's 0/1 "inside" mask.
            outside = format_percent(1 - raster.statistics[-1].mean)
            subject = "the scenario" if len(result.scenarios) == 1 else f"the scenario {scenario}"
            sentences.append(f"Under {subject}, {outside} of the cells are outside.")
    if sentence := describe_scenario_range(result.tallies):
        sentences.append(sentence)
    return sentences + describe_scenarios(result.rasters.values(), result.tallies)


def summarize_targets(result: "TargetsResult") -> list[str]:
    """Summarize a multi-target run.

    Parameters
    ----------
    result : TargetsResult
        The run, with or without rasters.

    Returns
    -------
    list of str
        Paragraphs: the number of targets per grade, the best models if several were compared, the
        fold scheme, and caveats if there are any.
    """
    comparisons = result.comparisons.values()
    best_validations = [comparison.validations[comparison.best] for comparison in comparisons]
    grades = grade_targets(result)
    grade_counts = Counter(grades.values())
    items = [
        f"{grade_counts[grade]} {grade}"
        for grade in ("strong", "moderate", "weak")
        if grade_counts[grade]
    ]
    if grade_counts[UNPROVEN]:
        items.append(f"{grade_counts[UNPROVEN]} not shown to beat a guess")
    paragraphs = [f"Of the models for {format_count(len(grades), 'target')}: {', '.join(items)}."]

    if any(len(comparison.candidates) > 1 for comparison in comparisons):
        best_counts = Counter(validation.name for validation in best_validations).most_common()
        best_models = format_list(f"{label} for {count}" for label, count in best_counts)
        paragraphs.append(f"The best model was {best_models}. {_SELECTION_BIAS_NOTE}")

    method = "Each was tested on samples that it had not seen"
    fold_descriptions = {describe_fold_scheme(validation) for validation in best_validations}
    if len(fold_descriptions) == 1:
        method += fold_descriptions.pop()
    else:
        schemes = dict.fromkeys(validation.folds.scheme for validation in best_validations)
        method += f", in the folds {format_list(schemes, 3)}."
    paragraphs += [method, *describe_whole_area(result)]

    caveats = _describe_applicability(result)
    if unproven_targets := [target for target, grade in grades.items() if grade == UNPROVEN]:
        caveats.append(f"Do not rely on the results for {format_list(unproven_targets, 8)}.")
    if negative_targets := _list_negative_targets(result):
        caveats.append(
            f"For {format_list(negative_targets, 8)}, the prediction is negative in some cells, "
            f"though no sample is. {_format_range_remedy()}"
        )
    if result.skipped:
        caveats.append(f"Skipped: {format_list(result.skipped, 8)}.")
    return [*paragraphs, " ".join(caveats)] if caveats else paragraphs


def summarize_comparison(comparison: "Comparison") -> list[str]:
    """Summarize a comparison of models.

    Parameters
    ----------
    comparison : Comparison
        The validated models.

    Returns
    -------
    list of str
        Three paragraphs on the best model's performance. With several candidates, the first also
        names it and states whether it is significantly better than the others.
    """
    best_validation = comparison.validations[comparison.best]
    paragraphs = summarize_performance(best_validation)
    if len(comparison.candidates) <= 1:
        return paragraphs
    ranking = describe_ranking(comparison)
    if grade_performance(best_validation) == UNPROVEN:
        return [f"{ranking} {paragraphs[0]}", *paragraphs[1:]]
    headline, scores, method = paragraphs
    return [ranking, f"{headline} {scores}", f"{method} {_SELECTION_BIAS_NOTE}"]


def describe_ranking(comparison: "Comparison") -> str:
    """Name the best model, and state whether it is significantly better than the others.

    Parameters
    ----------
    comparison : Comparison
        A comparison with at least two candidates.

    Returns
    -------
    str
        One sentence.
    """
    table = comparison.table
    other_candidates = table[table["model"].isin(comparison.candidates[1:])]
    # The negation also counts a NaN p-value as not significant.
    ties = other_candidates[~(other_candidates["p_best"] < _SIGNIFICANCE_LEVEL)]
    clause = f"Of {len(comparison.candidates)} models, {comparison.best} scored best"
    if len(ties):
        return f"{clause}, but its lead over {format_list(ties['model'], 8)} may be chance."
    return f"{clause}, by more than chance would explain."
