"""Compare models of stem volume, and predict a volume for every tree."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from geoml.errors import InputError, format_list, format_option, format_suggestion
from geoml.fitted.model import Model
from geoml.forestry.inventory import Inventory
from geoml.forestry.options import VolumeOptions
from geoml.forestry.stems import Stems
from geoml.forestry.taper.fang import MIN_TREE_COUNT, FangRegressor, create_tree_fitter
from geoml.forestry.volume.equation import ALL_SPECIES, EquationAssignments
from geoml.forestry.volume.given import convert_model
from geoml.models.allometry import ERROR_KEY, compute_size_weights, estimate_equation_error
from geoml.models.fitting import fit_estimator, fit_in_place
from geoml.models.registry import make_estimator
from geoml.samples.columns import sort_class_names
from geoml.samples.training_data import TrainingData
from geoml.utils.messages import log_info, log_warning
from geoml.validation.comparison import Comparison, compare_models
from geoml.validation.result import Validation
from geoml.validation.score_table import OUT_OF_FOLD, TRAINING, VERIFICATION
from geoml.validation.splitting.factory import make_folds
from geoml.validation.splitting.folds import Folds

# This module assigns the model labels. A user can select one, but cannot define one.
_SINGLE_ENTRY = "volume-single"
_SCHUMACHER = "volume-schumacher"
_NETWORK = "network"
_EQUATIONS = (_SINGLE_ENTRY, "volume-double", _SCHUMACHER)

_MIN_MEASURED_COUNT = 10
_MIN_SPECIES_TREE_COUNT = 30
_MIN_SPECIES_PLOT_COUNT = 3
_RECOMMENDED_TEST_COUNT = 20

# The metric and the sample set of each column of the comparison table.
_TABLE_COLUMNS = {
    "parameters": ("parameters", TRAINING),
    "sse": ("sse", TRAINING),
    "mse": ("mse", TRAINING),
    "rmse": ("rmse", TRAINING),
    "adj_r2": ("adj_r2", TRAINING),
    "aic": ("aic_sse", TRAINING),
    "sbc": ("sbc_sse", TRAINING),
    "verification_rmse": ("rmse", VERIFICATION),
    "test_rmse": ("rmse", OUT_OF_FOLD),
    "test_bias": ("bias", OUT_OF_FOLD),
    "t": ("t", OUT_OF_FOLD),
    "p": ("t_p", OUT_OF_FOLD),
}
HOLDOUT_COLUMNS = tuple(
    column for column, (_, sample_set) in _TABLE_COLUMNS.items() if sample_set != TRAINING
)
"""The columns of `SpeciesFit.table` that are measured on verification or test trees."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SpeciesFit:
    """The model comparison for one species, or for all species pooled.

    Attributes
    ----------
    comparison : Comparison
        The validation of every model on the same folds.
    selected_name : str
        The label of the model that predicts the volumes.
    models : dict of str to Model
        The equations and the selected model, each refitted to all measured trees.
    networks : pandas.DataFrame or None
        The ranking of the network search, if it ran on a single split.
    """

    comparison: Comparison
    selected_name: str
    models: dict[str, Model]
    networks: pd.DataFrame | None

    @property
    def model(self) -> Model:
        """The selected model."""
        return self.models[self.selected_name]

    @property
    def validation(self) -> Validation:
        """The validation of the selected model."""
        return self.comparison.validations[self.selected_name]

    @property
    def table(self) -> pd.DataFrame:
        """A row of fit and holdout statistics for each model but the baseline."""
        rows = [
            {"model": name, "chosen": name == self.selected_name}
            | {column: validation.score(*key) for column, key in _TABLE_COLUMNS.items()}
            for name, validation in self.comparison.validations.items()
            if not validation.is_baseline
        ]
        return pd.DataFrame(rows)


def fit_species(
    trees: Inventory, stems: Stems | None, species: pd.Series | None, options: VolumeOptions
) -> tuple[dict[str, SpeciesFit], NDArray]:
    """Compare the models for each species. Return the fits, and the key of each tree's fit.

    A species with too few measured trees or plots uses the fit to all species.
    """
    is_complete = trees.is_complete
    if is_complete.sum() < _MIN_MEASURED_COUNT:
        raise InputError(
            f"{trees.source}: to fit an equation, at least {_MIN_MEASURED_COUNT} trees must have "
            f"their sizes and a measured volume, got {is_complete.sum()}. Name the column of "
            f"volumes with {format_option('volume')}, or apply an existing equation with "
            f"{format_option('model', 'FILE.geoml')} or {format_option('equation')}."
        )
    if incomplete_count := int(((trees.volume > 0) & ~is_complete).sum()):
        log_warning(
            f"{trees.source}: {incomplete_count:,} trees with a volume lack a size, and are not "
            "fitted."
        )
    fit_keys = np.full(len(is_complete), ALL_SPECIES, object)
    training_rows = {}
    if species is not None:
        # Trees that are labeled like the pooled fit have no known species, and take that fit.
        species = species.mask(species.str.casefold() == ALL_SPECIES)
        for name in sort_class_names(species):
            is_species = (species == name).to_numpy()
            rows = np.flatnonzero(is_species & is_complete)
            plot_count = len(np.unique(trees.plot_labels[rows]))
            if len(rows) >= _MIN_SPECIES_TREE_COUNT and plot_count >= _MIN_SPECIES_PLOT_COUNT:
                fit_keys[is_species] = name
                training_rows[name] = rows
        if (is_pooled := fit_keys == ALL_SPECIES).any():
            pooled_species = format_list(species[is_pooled].fillna("no species").unique())
            log_info(
                f"With under {_MIN_SPECIES_TREE_COUNT} measured trees or {_MIN_SPECIES_PLOT_COUNT} "
                f"plots, these take the model of all species: {pooled_species}."
            )
    if (fit_keys == ALL_SPECIES).any():
        training_rows[ALL_SPECIES] = np.flatnonzero(is_complete)
    fits = {
        name: _compare_volume_models(trees, stems, rows, name, options)
        for name, rows in training_rows.items()
    }
    return fits, fit_keys


def _compare_volume_models(
    trees: Inventory, stems: Stems | None, rows: NDArray, species: str, options: VolumeOptions
) -> SpeciesFit:
    """Validate the models on the trees at the indices `rows`, select one, and refit."""
    data = trees.to_training_data(rows)
    folds = make_folds(data, options.folds, seed=options.seed)
    log_info(folds.description)
    estimators = _build_estimators(data, stems, rows, species, options)
    compared = dict(estimators)
    ranking = None
    if options.networks and len(folds.splits) == 1 and folds.holdout is None:
        log_info(
            f"Training 340 networks on {len(data):,} trees of {species}. "
            f"{format_option('networks', False)} skips it."
        )
        search = _search_networks(estimators[_NETWORK], data, folds)
        compared[_NETWORK] = _FrozenSearch(search)
        ranking = pd.DataFrame(search.ranking_)
    comparison = compare_models(
        data, compared, folds, thread_count=options.thread_count, seed=options.seed
    )
    if (test_count := int((folds.labels >= 0).sum())) < _RECOMMENDED_TEST_COUNT:
        log_warning(
            f"Only {test_count} trees of {species} are tested. "
            f"{format_option('folds', 'kfold:5')} tests them all."
        )
    selected_name = options.model or _select_model(comparison)
    if selected_name in comparison.failures:
        raise InputError(
            f"{selected_name} could not be fitted. {comparison.failures[selected_name]}"
        )
    fitted = {
        name: validation.fitted_estimator
        for name, validation in _get_equation_validations(comparison).items()
    }
    if selected_name == _NETWORK:
        fitted[_NETWORK] = fit_estimator(estimators[_NETWORK], data, groups=folds.groups)
    models = {
        name: _add_error(comparison.validations[name].to_model(estimator), data, options.weighting)
        for name, estimator in fitted.items()
    }
    return SpeciesFit(
        comparison=comparison, selected_name=selected_name, models=models, networks=ranking
    )


def _add_error(model: Model, data: TrainingData, weighting: float) -> Model:
    """Store the model's error in its summary, with the trees of a plot as one cluster."""
    sizes = data.X.to_numpy().T
    predicted = model.evaluate(sizes)[0]
    if model.name == _SINGLE_ENTRY:
        sizes = sizes[:1]
    weights = compute_size_weights(sizes, weighting if model.name in _EQUATIONS else 0)
    assert data.groups is not None
    error = estimate_equation_error(sizes, data.y, predicted, weights, data.groups)
    return replace(model, summary=model.summary | {ERROR_KEY: error})


def _build_estimators(
    data: TrainingData, stems: Stems | None, rows: NDArray, species: str, options: VolumeOptions
) -> dict[str, BaseEstimator]:
    """Create the estimators that the measurements support, by label."""
    estimators = {
        name: make_estimator(name, "regression", {"weighting": options.weighting})
        for name in (_EQUATIONS if len(data.predictors) == 2 else [_SINGLE_ENTRY])
    }
    if stems is not None and np.isin(rows, stems.tree_indices).sum() >= MIN_TREE_COUNT:
        estimators["fang"] = FangRegressor(create_tree_fitter(stems), rows)
    elif stems is not None:
        log_info(
            f"Fang's system is left out for {species}, as under {MIN_TREE_COUNT} trees have "
            "sections."
        )
    if options.networks:
        params = {"search": True, "n_jobs": options.thread_count}
        estimators[_NETWORK] = make_estimator("mlp", "regression", params, seed=options.seed)
    if options.model is not None and options.model not in estimators:
        raise InputError(
            f'{format_option("model")} must be one of the compared models, got "{options.model}". '
            + format_suggestion(options.model, estimators)
        )
    return estimators


class _FrozenSearch(FrozenEstimator):
    """A completed network search, which validation scores without refitting."""

    def set_params(self, **params: Any) -> Self:
        return self


def _search_networks(network: BaseEstimator, data: TrainingData, folds: Folds) -> BaseEstimator:
    """Run the search on the non-test trees, outside validation so that its ranking is retained."""
    (split,) = folds.splits
    verification_rows = np.arange(0) if split.verification is None else split.verification
    rows = np.concatenate([split.train, verification_rows])
    return fit_in_place(
        network,
        data.X.iloc[rows],
        data.y[rows],
        groups=folds.groups[rows],
        verification=np.isin(rows, verification_rows) if len(verification_rows) else None,
    )


def _get_equation_validations(comparison: Comparison) -> dict[str, Validation]:
    """Return the validations of all models but the baseline and the network."""
    return {
        name: validation
        for name, validation in comparison.validations.items()
        if not validation.is_baseline and name != _NETWORK
    }


def _select_model(comparison: Comparison) -> str:
    """Select the equation with the lowest holdout error, unless the network is better at p < 0.05.

    Equations are not fitted to the verification trees, so those count as held out too. The network
    must be significantly better because it is unreliable outside the size range of its training
    trees.
    """
    errors = {
        name: validation.score("sse", OUT_OF_FOLD)
        + np.nan_to_num(validation.score("sse", VERIFICATION))
        for name, validation in _get_equation_validations(comparison).items()
    }
    if not errors:
        raise InputError(f"No equation could be fitted. {comparison.failures[_SINGLE_ENTRY]}")
    best_equation = min(errors, key=errors.__getitem__)
    pairs = comparison.differences
    is_network_win = (pairs["model"] == _NETWORK) & (pairs["other"] == best_equation)
    return _NETWORK if (is_network_win & (pairs["p"] < 0.05)).any() else best_equation


def assign_fitted_equations(
    trees: Inventory, fits: dict[str, SpeciesFit], fit_keys: NDArray
) -> EquationAssignments:
    """Assign the selected model of its species to each tree that has a diameter.

    A tree that the selected model cannot predict falls back to Schumacher and Hall's equation,
    and then to the single-entry equation.
    """
    assignments = []
    is_pending = trees.dbh > 0
    sizes = trees.sizes
    for key, fit in fits.items():
        quantiles = np.array([predictor.quantiles for predictor in fit.model.predictors])
        is_out_of_range = ((sizes < quantiles[:, :1]) | (sizes > quantiles[:, -1:])).any(axis=0)
        uses_fit = fit_keys == key
        fallback_name = _SCHUMACHER if _SCHUMACHER in fit.models else _SINGLE_ENTRY
        for name in (fit.selected_name, fallback_name, _SINGLE_ENTRY):
            equation = convert_model(fit.models[name], name)
            volumes = equation.predict_trees(trees.dbh, trees.height)
            is_usable = uses_fit & is_pending & (volumes >= 0)
            if name == _NETWORK:
                is_usable &= ~is_out_of_range
            assignments.append((equation, np.flatnonzero(is_usable)))
            is_pending &= ~is_usable
    return assignments
