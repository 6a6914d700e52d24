"""Comparison of models on the same folds."""

import itertools
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from geoml.errors import GeomlError, InputError, format_option
from geoml.fitted.uncertainty.limits import NO_LIMITS, Limits
from geoml.models.base.protocol import get_capabilities
from geoml.models.registry import BASELINE_MODEL, make_estimator
from geoml.samples.training_data import TrainingData
from geoml.stats.hypothesis_tests import adjust_p_values_holm
from geoml.utils.caching import cached_property
from geoml.utils.display import DisplayMixin
from geoml.utils.messages import log_warning
from geoml.validation.cross_validation import check_target, run_folds
from geoml.validation.map_slice import MapSlice
from geoml.validation.result import Validation
from geoml.validation.scoring.background import get_headline_metrics
from geoml.validation.scoring.metrics import HEADLINE_METRICS, METRICS
from geoml.validation.significance import compute_difference_p_value
from geoml.validation.splitting.folds import Folds


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(DisplayMixin):
    """Models that were validated on the same folds.

    Attributes
    ----------
    data : TrainingData
    folds : Folds
    validations : dict of Validation
        The models that could be fitted, including the baseline, by label.
    failures : dict of str
        The error message of each other model, by label.
    baseline : str
        The label of the model that ignores the predictors, against which ``p_naive`` is tested.
    """

    data: TrainingData
    folds: Folds
    validations: dict[str, Validation]
    failures: dict[str, str]
    baseline: str

    @property
    def metric(self) -> str:
        """The metric by which the models are ranked."""
        return HEADLINE_METRICS[self.data.target.task][0]

    @cached_property
    def ranking(self) -> list[str]:
        """The labels of all models, best first."""
        direction = METRICS[self.metric].direction
        signed_scores = {
            name: np.nan_to_num(direction * validation.score(self.metric), nan=-np.inf)
            for name, validation in self.validations.items()
        }
        return sorted(signed_scores, key=lambda name: -signed_scores[name])

    @property
    def candidates(self) -> list[str]:
        """The labels of the models that are not baselines, best first."""
        return [name for name in self.ranking if not self.validations[name].is_baseline]

    @property
    def best(self) -> str:
        """The label of the best candidate, or of the baseline if there is no candidate.

        It may perform worse than the baseline: check `has_skill` of its validation.
        """
        return next(iter(self.candidates), self.baseline)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The table of scores.csv."""
        tables = [validation.scores for validation in self.validations.values()]
        return pd.concat(tables, ignore_index=True)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The table of predictions.csv."""
        tables = [validation.predictions for validation in self.validations.values()]
        return pd.concat(tables, ignore_index=True)

    @cached_property
    def differences(self) -> pd.DataFrame:
        """For each pair, the better model's score minus the other's, with p-values."""
        rows = []
        for names in itertools.combinations(self.ranking, 2):
            first, second = (self.validations[name] for name in names)
            difference = first.score(self.metric) - second.score(self.metric)
            p_value = compute_difference_p_value(first, second)
            rows.append((*names, self.metric, difference, p_value))
        table = pd.DataFrame(rows, columns=["model", "other", "metric", "difference", "p"])
        return table.assign(p_holm=adjust_p_values_holm(table["p"].to_numpy(float)))

    def _compute_p_values(self, reference: str) -> dict[str, float]:
        """Return Holm-adjusted p-values of the other models' differences from `reference`."""
        pairs = self.differences
        pairs = pairs[(pairs["model"] == reference) | (pairs["other"] == reference)]
        names = pairs["model"].where(pairs["model"] != reference, pairs["other"])
        return dict(zip(names, adjust_p_values_holm(pairs["p"].to_numpy(float)), strict=True))

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row per model, best first.

        ``p_best`` and ``p_naive`` test the model's difference from the best model and from the
        baseline, adjusted for the number of models. A small ``p_naive`` for a model that ranks
        below the baseline means that it is significantly worse.
        """
        best_p_values = self._compute_p_values(self.best)
        baseline_p_values = self._compute_p_values(self.baseline)
        other_metrics = get_headline_metrics(self.data)[1:]
        rows = []
        for name in self.ranking:
            validation = self.validations[name]
            entry = validation.scores[validation.scores["metric"] == self.metric].iloc[0]
            rows.append(
                {
                    "model": name,
                    self.metric: entry["value"],
                    "lower": entry["lower"],
                    "upper": entry["upper"],
                    **{metric: validation.score(metric) for metric in other_metrics},
                    "p_best": best_p_values.get(name, np.nan),
                    "p_naive": baseline_p_values.get(name, np.nan),
                    "seconds": validation.seconds,
                }
            )
        table = pd.DataFrame(rows)
        signed_scores = METRICS[self.metric].direction * table[self.metric]
        ranks = signed_scores.rank(method="min", ascending=False, na_option="bottom")
        table.insert(0, "rank", ranks.astype(int))
        return table

    def __repr__(self) -> str:
        return f"{self.folds.description}\n{self.table.to_string(index=False, float_format='%.4g')}"


def compare_models(
    data: TrainingData,
    estimators: Mapping[str, Any],
    folds: Folds,
    *,
    thread_count: int = 1,
    measure_importance: bool = False,
    seed: int = 0,
    limits: Limits = NO_LIMITS,
    map_slice: MapSlice | None = None,
    is_final: bool = False,
) -> Comparison:
    """Validate estimators and a baseline on the same folds.

    An estimator that fails is logged as a warning and omitted.

    Parameters
    ----------
    data : TrainingData
    estimators : mapping of str to estimator
        Unfitted estimators by label. If none is a baseline, the naive model is added as "naive",
        or as "baseline" if that label is in use.
    folds : Folds
        Splits of `data`.
    thread_count, measure_importance, seed, limits
        As for `validate_estimator`. Importance is not measured for a baseline.
    map_slice : MapSlice, optional
        The samples that are scored, if the map holds predictors constant.
    is_final : bool
        Whether the best model will be fitted to all samples. A single candidate is then fitted
        beside its folds. It does not affect the results.

    Returns
    -------
    Comparison

    Raises
    ------
    InputError
        If `folds` has no splits, the target is constant, or every candidate fails.
    """
    if not folds.splits:
        raise InputError(
            f"Models cannot be compared with {format_option('folds', 'none')}. "
            "Choose another scheme."
        )
    check_target(data, folds)
    estimators = dict(estimators)
    baselines = [name for name in estimators if get_capabilities(estimators[name]).is_baseline]
    if not baselines:
        baselines = [_choose_baseline_label(estimators)]
        estimators[baselines[0]] = make_estimator(BASELINE_MODEL, data.target.task)
    validations = {}
    failures = {}
    for name, estimator in estimators.items():
        try:
            validation = run_folds(
                estimator,
                data,
                folds,
                name=name,
                thread_count=thread_count,
                measure_importance=measure_importance and name not in baselines,
                seed=seed,
                limits=limits,
                map_slice=map_slice,
                is_final=is_final and estimators.keys() - set(baselines) == {name},
            )
            validation.scores  # noqa: B018  (scoring may fit once more, and so may also fail)
        except GeomlError as error:
            failures[name] = str(error)
        except Exception as error:
            failures[name] = f"{type(error).__name__}: {error}"
        else:
            validations[name] = validation
    if failures and all(name in baselines for name in validations):
        causes = "".join(f"\n{name}: {message}" for name, message in failures.items())
        raise InputError(f"No model could be fitted to {data.source}.{causes}")
    for name, message in failures.items():
        log_warning(f"The model {name} failed and is left out. {message}")
    return Comparison(
        data=data, folds=folds, validations=validations, failures=failures, baseline=baselines[0]
    )


def _choose_baseline_label(used_labels: Container[str]) -> str:
    """Return the first of "naive", "baseline", "baseline 2", ... that is not in `used_labels`."""
    numbered_labels = (f"baseline {number}" for number in itertools.count(2))
    labels = itertools.chain((BASELINE_MODEL, "baseline"), numbered_labels)
    return next(label for label in labels if label not in used_labels)
