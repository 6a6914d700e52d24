"""Sentences on the records, background, features and threshold of presence models."""

from collections.abc import Iterable

from geoml.errors import format_list
from geoml.fitted.model import Model
from geoml.report.components.formatting import format_count, format_number
from geoml.samples.training_data import TrainingData

REFERENCES_BY_CITATION = {
    "Hirzel et al. 2006": "Hirzel, A. H., Le Lay, G., Helfer, V., Randin, C. and Guisan, A. "
    "(2006). Evaluating the ability of habitat suitability models to predict species presences. "
    "Ecological Modelling 199, 142-152.",
    "Liu et al. 2013": "Liu, C., White, M. and Newell, G. (2013). Selecting thresholds for the "
    "prediction of species occurrence with presence-only data. Journal of Biogeography 40, "
    "778-789.",
    "Pearson et al. 2007": "Pearson, R. G., Raxworthy, C. J., Nakamura, M. and Peterson, A. T. "
    "(2007). Predicting species distributions from small numbers of occurrence records: a test "
    "case using cryptic geckos in Madagascar. Journal of Biogeography 34, 102-117.",
    "Phillips et al. 2009": "Phillips, S. J., Dudík, M., Elith, J., Graham, C. H., Lehmann, A., "
    "Leathwick, J. and Ferrier, S. (2009). Sample selection bias and presence-only distribution "
    "models: implications for background and pseudo-absence data. Ecological Applications 19, "
    "181-197.",
    "Phillips et al. 2017": "Phillips, S. J., Anderson, R. P., Dudík, M., Schapire, R. E. and "
    "Blair, M. E. (2017). Opening the black box: an open-source release of Maxent. Ecography 40, "
    "887-893.",
    "Zurell et al. 2020": "Zurell, D., Franklin, J., König, C. and others (2020). A standard "
    "protocol for reporting species distribution models. Ecography 43, 1261-1277.",
}
ODMAP_SENTENCE = "The file odmap.csv follows the ODMAP protocol (Zurell et al. 2020)."

_THRESHOLD_DESCRIPTIONS = {
    "maxtss": "maximised the true skill statistic (Liu et al. 2013)",
    "p10": "omitted 10% of the presences (Pearson et al. 2007)",
    "mtp": "omitted no presence (minimum training presence; Pearson et al. 2007)",
}


def join_sentences(sentences: Iterable[str]) -> str:
    """Join the distinct, non-empty items of `sentences` in order."""
    return " ".join(dict.fromkeys(filter(None, sentences)))


def describe_record_checks(data: TrainingData) -> str:
    """Describe the checks of presence-only records, or return "" for other data."""
    from geoml.samples.targets.cleaning import MAX_UNCERTAINTY_CELLS  # imports GeoPandas

    settings = data.presence_settings
    if settings.background is None or settings.background.method == "zeros":
        return ""
    checks = [
        "coordinates 0,0",
        f"fossils and a coordinate uncertainty above {MAX_UNCERTAINTY_CELLS} cells (where stated)",
    ]
    if settings.is_cleaned:
        checks += ["lost coordinate signs", "geographic outliers"]
    if settings.has_country_check:
        checks.append("coordinates outside the stated country")
    return f"Records were screened for {', '.join(checks)}."


def describe_removed_records(data: TrainingData) -> str:
    """Count the dropped records by reason, or return "" if there are none."""
    from geoml.samples.filters import format_reason_counts  # imports GeoPandas

    if data.drop_reasons.empty:
        return ""
    removed = format_count(len(data.drop_reasons), "record")
    return f"We removed {removed}: {format_reason_counts(data.drop_reasons)}."


def describe_thinning(data: TrainingData) -> str:
    """Describe the thinning of presence-only records, or return "" for other data."""
    settings = data.presence_settings
    if settings.background is None:
        return ""
    if settings.thinning == "none":
        return "Presences were not thinned."
    spacing = f"a minimum distance of {settings.thinning}"
    if settings.thinning == "cell":
        spacing = "one per cell"
    return f"Presences were thinned to {spacing}{'' if data.years is None else ' in each year'}."


def describe_background(data: TrainingData) -> str:
    """Describe the source of the background points, or return "" if there are none."""
    if (spec := data.presence_settings.background) is None:
        return ""
    uniform = "drawn at random, in proportion to area, from the cells"
    group = "a target-group file" if spec.file else "the other species"
    origin = {
        "uniform": f"{uniform} with a value in every layer",
        "buffer": f"{uniform} within {spec.radius} of a presence",
        "group": f"the cells with a record of {group} (Phillips et al. 2009)",
        "zeros": "supplied with the records",
    }[spec.method]
    return f"Background points were {origin}."


def describe_features(model: Model) -> str:
    """Describe the features that a Maxent model retained, or return "" for other models."""
    if not (rows := model.summary.get("tables", {}).get("Features kept")):
        return ""
    types = [name for name in rows[0] if name != "predictor" and any(row[name] for row in rows)]
    return (
        "Maxent (Phillips et al. 2017) was fitted with lasso regularisation and cloglog output, "
        f"and retained features of these classes: {format_list(types) or 'none'}."
    )


def describe_selection(model: Model) -> str:
    """Describe the predictor selection, or return "" if there was none."""
    notes = [note for note in model.summary.get("notes", ()) if note.startswith("Selection (")]
    return f"Predictors were selected anew in each training fold. {notes[0]}" if notes else ""


def describe_threshold(data: TrainingData, threshold: float | None = None) -> str:
    """Describe the threshold rule of `data`, with the value of `threshold` if it is set."""
    rule = data.presence_settings.threshold_rule
    if not isinstance(rule, str):
        return f"Presence was predicted at or above a fixed threshold of {rule:g}."
    value = "" if threshold is None else f" ({format_number(threshold)})"
    return (
        f"Presence was predicted at or above the threshold{value} that, on out-of-sample "
        f"predictions, {_THRESHOLD_DESCRIPTIONS[rule]}."
    )


def describe_boyce_index(data: TrainingData) -> str:
    """Cite the Boyce index if `data` has background points, or else return ""."""
    if not data.has_background:
        return ""
    return (
        "Without absences, the Boyce index (Hirzel et al. 2006) and the omission rate replace "
        "accuracy."
    )


def describe_presence_targets(datasets: Iterable[TrainingData]) -> str:
    """Describe the preparation and threshold rule of the presence targets among `datasets`."""
    describers = (
        *(describe_record_checks, describe_thinning, describe_background),
        *(describe_boyce_index, describe_threshold),
    )
    presence_data = [data for data in datasets if data.target.task == "presence"]
    return join_sentences(describe(data) for describe in describers for data in presence_data)
