"""The table of scores.csv: which scores a validation has, and on which rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from geoml.models.base.protocol import get_capabilities, get_parameter_count
from geoml.models.meta.transformed import Transformed
from geoml.validation.calibration import HeldOutDistribution
from geoml.validation.record import ValidationRecord, is_constant_model
from geoml.validation.scoring.scorer import ScoreEntry, Scorer

# The values of the column "rows".
OUT_OF_FOLD = "out of fold"
HOLD_OUT = "hold-out"
VERIFICATION = "verification"
TRAINING = "training"

_COLUMNS = [
    *("target", "model", "scheme", "metric", "value", "lower", "upper"),
    *("fold_mean", "fold_sd", "n", "rows", "note"),
]
# Pooled over folds, these metrics would rank a constant model's predictions by the training means,
# which always scores below chance.
_CONSTANT_MODEL_SCORES = {"r": np.nan, "auc": 0.5, "boyce": np.nan}


def build_score_table(
    validation: ValidationRecord, distribution: HeldOutDistribution | None
) -> pd.DataFrame:
    """Return every score of a validation, with the out-of-fold scores first."""
    folds = validation.folds
    scorers = [validation.scorer]
    if isinstance(validation.estimator, Transformed):
        scorers.append(replace(validation.scorer, transform=validation.estimator.kind))
    entries = []
    for scorer in scorers:
        for row_set, set_entries in _iter_entries(validation, scorer, distribution):
            scheme = folds.holdout_scheme if row_set == HOLD_OUT else folds.split_scheme
            entries += [entry | {"rows": row_set, "scheme": scheme} for entry in set_entries]
    if is_constant_model(validation.estimator):
        overrides = {
            scorer.format_metric_name(name): value
            for scorer in scorers
            for name, value in _CONSTANT_MODEL_SCORES.items()
        }
        for entry in entries:
            if entry["metric"] in overrides:
                entry |= dict.fromkeys(("value", "lower", "upper"), overrides[entry["metric"]])
                entry["note"] = "the model predicts one value for all"
    entries.sort(key=lambda entry: entry["rows"] != OUT_OF_FOLD)
    table = pd.DataFrame(entries, columns=_COLUMNS)
    return table.assign(target=validation.data.target.name, model=validation.name)


def _iter_entries(
    validation: ValidationRecord, scorer: Scorer, distribution: HeldOutDistribution | None
) -> Iterator[tuple[str, list[ScoreEntry]]]:
    """Yield each set of rows that can be scored, with its entries."""
    results, holdout = validation.fold_results, validation.holdout_result
    predictions = validation.test_predictions
    if predictions:
        test_scorer = scorer
        if not scorer.transform and distribution:
            crps = np.full(len(validation.data), np.nan)
            crps[distribution.rows] = distribution.compute_crps()
            test_scorer = replace(scorer, crps=crps)
        fold_scores = test_scorer.score_folds(predictions) if validation.has_scorable_folds else []
        yield OUT_OF_FOLD, test_scorer.build_metric_entries(predictions, fold_scores)
        yield OUT_OF_FOLD, scorer.build_residual_entries(predictions)
    if validation.folds.kind == "bootstrap" and not (scorer.transform or scorer.map_slice):
        yield OUT_OF_FOLD, scorer.build_632plus_entries(predictions, validation.predict_in_sample())
    if holdout and holdout.scored:
        yield HOLD_OUT, scorer.build_metric_entries([holdout.scored])
        yield HOLD_OUT, scorer.build_residual_entries([holdout.scored])
    scorer = replace(scorer, map_slice=None)  # the remaining entries describe the fit, not the map
    single_fit = results[0] if len(results) == 1 else holdout
    if single_fit and single_fit.verification and single_fit.training:
        yield VERIFICATION, scorer.build_metric_entries([single_fit.verification])
        yield TRAINING, scorer.build_metric_entries([single_fit.training])
    if single_fit:
        training, parameter_count = single_fit.training, single_fit.parameter_count
    elif results and all(result.parameter_count is None for result in results):
        # The criteria would be undefined, so the fit to all samples is not needed.
        training, parameter_count = None, None
    else:
        parameter_count = get_parameter_count(validation.fitted_estimator)
        training = None if parameter_count is None else validation.predict_in_sample()
    is_relative = get_capabilities(validation.estimator).has_relative_output
    entries = scorer.build_fit_entries(training, parameter_count, has_relative_output=is_relative)
    yield TRAINING, entries
