"""The validation and fitting of models in the calibration years, with any search for a season.

The protocol is that of Jevšenak, Džeroski and Levanič (2017), Acta Silvae et Ligni 114, 21-29.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geoml.config.commands import FitOptions
from geoml.config.converters import parse_params
from geoml.config.fold_spec import parse_fold_spec
from geoml.models.base.protocol import get_capabilities
from geoml.models.fitting import fit_estimator, predict_outputs
from geoml.models.registry import get_model_name
from geoml.rings.options.reconstruction import ReconstructOptions
from geoml.rings.reconstruction.sample_depth import compute_excess_noise
from geoml.rings.reconstruction.season_search import SeasonSearch, match_moments
from geoml.rings.reconstruction.site_inputs import SiteInputs
from geoml.rings.reconstruction.variance_scaling import VarianceScaled
from geoml.rings.reconstruction.verification import (
    check_has_splits,
    score_verification,
    split_in_halves,
)
from geoml.samples.prepare import prepare_training_data
from geoml.samples.training_data import TrainingData
from geoml.stats.time_series import SIGNIFICANCE_LEVEL
from geoml.utils.caching import cached_property
from geoml.validation.comparison import Comparison, compare_models
from geoml.validation.cross_validation import validate_estimator
from geoml.validation.result import Validation
from geoml.validation.score_table import HOLD_OUT, OUT_OF_FOLD, build_score_table
from geoml.validation.skill import has_skill
from geoml.validation.splitting.folds import Folds
from geoml.workflows.steps.map_conditions import resolve_limits
from geoml.workflows.steps.training import build_estimators, build_folds

DEFAULT_FOLDS = "oldest:10%+kfold:10x10"
PROTOCOL_PARAMS: dict[str, dict[str, object]] = {
    "linear": {"penalty": 0.0},
    "brnn": {},
    "m5": {},
    "bagged-m5": {"trees": 100, "sample_fraction": 0.8, "smoothed": True},
    "forest": {"trees": 200, "sample_fraction": 0.8, "max_depth": 2, "min_split": 2},
}
"""The five models of the paper by registry key, each with the parameters that are not tuned."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SearchValidation(Validation):
    """A validation in which each split predicts the season that its training years chose.

    ``data.y`` holds that season for each tested year, scaled to the mean and SD of the final one.

    Attributes
    ----------
    final_data : TrainingData
        The season that all years chose.
    seasons : ndarray of str, shape (n_samples,)
        The season of each element of ``data.y``.
    search_p_value : float
    """

    final_data: TrainingData
    seasons: NDArray
    search_p_value: float

    @cached_property
    def fitted_estimator(self) -> Any:
        """The estimator fitted to the final season."""
        return fit_estimator(self.estimator, self.final_data, threads=self.thread_count)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The held-out scores. Those of the training rows would not allow for the search."""
        table = build_score_table(self, self.scored_distribution)
        return table[table["rows"].isin([OUT_OF_FOLD, HOLD_OUT])]

    @cached_property
    def has_skill(self) -> bool:
        """Whether the search is significant too, since its folds vary more than the test allows."""
        return self.search_p_value < SIGNIFICANCE_LEVEL and has_skill(self, self.scores)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """One row per tested year, with its `season`."""
        table = super().predictions
        return table.assign(season=self.seasons[table["row"]])


class Calibration:
    """The calibration years of a reconstruction, and the folds that all its nests share.

    Attributes
    ----------
    search : SeasonSearch or None
    season : str or None
        The season that the search chose from all years.
    search_p_value : float or None
    observed : pandas.Series
        The target by ring year, under its name.
    data : TrainingData
        With all proxies.
    fit_options : FitOptions
    folds : Folds
    """

    def __init__(self, inputs: SiteInputs, options: ReconstructOptions) -> None:
        self.inputs = inputs
        self.options = options
        self._candidates = inputs.observed.loc[inputs.calibration_years].astype(float)
        self.search = self.season = self.search_p_value = None
        self.observed = inputs.observed.iloc[:, 0]
        if options.is_search:
            self.search = SeasonSearch(
                list(self._candidates),
                self._candidates.to_numpy().T[None],
                inputs.proxies.loc[inputs.calibration_years].to_numpy(float).T,
            )
            self.season = self.search.select_season()
            self.search_p_value = self.search.compute_p_value(options.seed)
            self.observed = inputs.observed[self.season].rename(f"{inputs.variable}_{self.season}")
        self.fit_options = _build_fit_options(inputs, options)
        labels = inputs.fold_labels.drop(columns=self.observed.name, errors="ignore")
        table = inputs.proxies.join(labels).join(self.observed).loc[inputs.calibration_years]
        self.data = prepare_training_data(
            table.rename_axis("year"), None, str(self.observed.name), self.fit_options
        )
        self.folds = build_folds(self.data, None, self.fit_options)
        check_has_splits(self.folds)
        if self.search and self.folds.splits[-1].repeat:
            self.folds = _select_first_repeat(self.folds)
        self._limits = resolve_limits(self.data, self.fit_options)

    @cached_property
    def excess_noise(self) -> pd.DataFrame:
        """The variance that each proxy gains in each year from having few trees."""
        inputs = self.inputs
        return pd.DataFrame(
            {
                name: compute_excess_noise(inputs.sites[site], column, inputs.calibration_years)
                for name, (site, column) in inputs.sources.items()
            }
        )

    def compare_models(self) -> Comparison:
        """Cross-validate every model on all proxies."""
        comparison = compare_models(
            self.data,
            self._build_estimators(self.data),
            self.folds,
            thread_count=self.options.thread_count,
            measure_importance=True,
            seed=self.options.seed,
            limits=self._limits,
        )
        validations = {
            name: self._repeat_search_in_folds(validation, measure_importance=True)
            for name, validation in comparison.validations.items()
        }
        return replace(comparison, data=validations[comparison.best].data, validations=validations)

    def validate_nest(self, model_label: str, proxy_names: list[str]) -> Validation:
        """Cross-validate one model on some of the proxies, in the first repeat of the folds."""
        predictors = tuple(p for p in self.data.predictors if p.name in proxy_names)
        data = replace(
            self.data, X=self.data.X[[p.name for p in predictors]], predictors=predictors
        )
        estimator = self._build_estimators(data)[model_label]
        validation = self._validate(estimator, data, _select_first_repeat(self.folds), model_label)
        return self._repeat_search_in_folds(validation)

    def verify_halves(self, validation: Validation) -> list[dict[str, object]]:
        """Fit the estimator of `validation` to each half of the years, and score the other."""
        data = validation.data
        years = self.inputs.calibration_years.to_numpy()
        rows = []
        for is_calibration in split_in_halves(len(years)):
            indices = np.flatnonzero(is_calibration)
            season = self.search.select_season(indices) if self.search else None
            y = self._candidates[season].to_numpy() if season else data.y
            half = replace(data, y=y).take(indices)
            fitted = fit_estimator(validation.estimator, half, threads=self.options.thread_count)
            predicted = predict_outputs(fitted, data.X, data.target)[0].clip(*self._limits)
            scores = score_verification(years, y, predicted, is_calibration)
            rows.append(({"season": season} if season else {}) | scores)
        return rows

    def _build_estimators(self, data: TrainingData) -> dict[str, Any]:
        estimators = build_estimators(data, self.fit_options)
        for label, estimator in estimators.items():
            if self.options.scale_variance and not get_capabilities(estimator).is_baseline:
                estimators[label] = VarianceScaled(estimator)
        return estimators

    def _validate(
        self,
        estimator: Any,
        data: TrainingData,
        folds: Folds,
        name: str,
        measure_importance: bool = False,
    ) -> Validation:
        return validate_estimator(
            estimator,
            data,
            folds,
            name=name,
            thread_count=self.options.thread_count,
            measure_importance=measure_importance,
            seed=self.options.seed,
            limits=self._limits,
        )

    def _repeat_search_in_folds(
        self, validation: Validation, measure_importance: bool = False
    ) -> Validation:
        """Run again each split of `validation` whose training years choose another season."""
        if self.search is None:
            return validation
        data, folds = validation.data, validation.folds
        splits = [*folds.splits, *filter(None, [folds.holdout])]
        results = [*validation.fold_results, *filter(None, [validation.holdout_result])]
        y, outputs = data.y.copy(), validation.outputs.copy()
        seasons = np.full(len(data), self.season, object)
        for index, split in enumerate(splits):
            season = self.search.select_season(split.train)
            if season == self.season:
                continue
            values = match_moments(self._candidates[season].to_numpy(), data.y)
            (results[index],) = self._validate(
                validation.estimator,
                replace(data, y=values),
                replace(folds, splits=(split,), holdout=None, kind="custom"),
                validation.name,
                measure_importance and not validation.is_baseline,
            ).fold_results
            y[split.test], seasons[split.test] = values[split.test], season
            if split is not folds.holdout:
                outputs[:, split.test] = results[index].test.outputs
        fields = {name: getattr(validation, name) for name in validation.__dataclass_fields__}
        fields |= {
            "data": replace(data, y=y),
            "folds": replace(folds, kind="custom") if folds.is_resampling else folds,
            "outputs": outputs,
            "fold_results": results[: len(folds.splits)],
            "holdout_result": results[-1] if folds.holdout else None,
        }
        return SearchValidation(
            **fields, final_data=data, seasons=seasons, search_p_value=self.search_p_value or 1.0
        )


def _select_first_repeat(folds: Folds) -> Folds:
    """Keep the splits of the first repeat, in which no year is tested twice."""
    splits = tuple(split for split in folds.splits if split.repeat == 0)
    if len(splits) == len(folds.splits):
        return folds
    return replace(
        folds,
        splits=splits,
        kind="custom" if folds.is_resampling else folds.kind,
        split_scheme=f"{folds.split_scheme} (first repeat)",
        description=f"{folds.description} Only the first repeat is used.",
    )


def _build_fit_options(inputs: SiteInputs, options: ReconstructOptions) -> FitOptions:
    """Combine `PROTOCOL_PARAMS` with the options of the user, which take precedence."""
    models = options.models or tuple(PROTOCOL_PARAMS)
    if not isinstance(models, Mapping):
        models = {get_model_name(model): model for model in models}
    user_params = options.param or {}
    # Chronologies are many and collinear, so the penalty of their linear model is tuned.
    tuned_keys = ["penalty"] if len(inputs.sites) > 1 else []
    protocol_params = {
        f"{label}.{key}": value
        for label, model in models.items()
        for key, value in PROTOCOL_PARAMS.get(get_model_name(model), {}).items()
        if key not in (*user_params, *tuned_keys)
    }
    return FitOptions(
        models=models,
        param=parse_params(protocol_params) | user_params,
        tune=options.tune,
        folds=options.folds or parse_fold_spec(DEFAULT_FOLDS),
        level=options.level,
        task="regression",
        columns=tuple(inputs.proxies),
        numeric=tuple(inputs.proxies),
        time="year",
        units=inputs.units,
        seed=options.seed,
        workers=options.workers,
    )
