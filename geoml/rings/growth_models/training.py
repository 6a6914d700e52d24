"""Selection and training of a growth model, including those that contain VS-Lite."""

from collections.abc import Sequence
from dataclasses import replace

from geoml.config.commands import MapOptions
from geoml.config.values.modeling import ModelChoice
from geoml.errors import InputError, format_list, format_option, format_suggestion
from geoml.fitted.functions.vslite import VSLiteFunction
from geoml.layers.stack import Stack
from geoml.models.base.protocol import unwrap_estimator
from geoml.models.registry import get_model_name, list_models_for_task, make_estimator
from geoml.rings.climate.series import GriddedClimateVariable
from geoml.rings.growth_models.estimators import THRESHOLD_NAMES, HybridRegressor, VSLiteRegressor
from geoml.rings.growth_models.vslite_inputs import (
    VSLiteInputs,
    find_driving_grids,
    has_known_units,
)
from geoml.rings.options.growth import GrowthOptions
from geoml.samples.training_data import TrainingData
from geoml.utils.messages import log_info, log_warning
from geoml.workflows.steps.training import (
    TrainingResult,
    add_applicability,
    get_importance,
    train_model,
)

PROCESS_MODELS = {
    "vslite": "VS-Lite, a process model of monthly temperature and soil moisture",
    "hybrid": "a weighted mean of the process model VS-Lite and a random forest",
}
"""The description of each model that contains VS-Lite, by name."""

_MIN_USEFUL_WEIGHT = 0.2


def select_model(grids: Sequence[GriddedClimateVariable], options: GrowthOptions) -> ModelChoice:
    """Return ``options.model`` in its standard spelling, or the default for the climate `grids`.

    Raises
    ------
    InputError
        If there is no such model, or it does not suit `grids` or the other options.
    """
    driving_grids = find_driving_grids(grids)
    model = options.model
    if model is None:
        is_statistical = options.seasons or options.select or options.tune
        is_hybrid = driving_grids and not is_statistical and has_known_units(driving_grids)
        model = "hybrid" if is_hybrid or options.growing_season else "forest"
    if isinstance(model, str):
        model = get_model_name(model).replace("vs-lite", "vslite")
        if model not in (names := [*PROCESS_MODELS, *list_models_for_task("regression")]):
            raise InputError(
                f'There is no growth model "{model}". {format_suggestion(model, names)}'
            )
    if not is_process_model(model):
        if options.growing_season:
            raise InputError(
                f"{format_option('growing_season')} applies to the models vslite and hybrid. For "
                f"the others, use {format_option('seasons')}."
            )
    elif not driving_grids:
        raise InputError(
            f"The model {model} requires one mean temperature and one precipitation, but the "
            f"climate has {format_list(grid.name for grid in grids)}. Name them, as in "
            "tmp=FILE:VARIABLE and pre=FILE:VARIABLE."
        )
    elif options.select:
        raise InputError(
            f"The model {model} needs all of its predictors. Omit {format_option('select')}."
        )
    return model


def is_process_model(model: object) -> bool:
    """Return whether `model` is the name of a model that contains VS-Lite."""
    return isinstance(model, str) and model in PROCESS_MODELS


def append_process_inputs(data: TrainingData, inputs: VSLiteInputs) -> TrainingData:
    """Move the inputs of VS-Lite to the end of the predictors, and remove their training ranges.

    A process model is not limited to the range of its samples, so its inputs are never reported
    as out of range.
    """
    predictors = {predictor.name: predictor for predictor in data.predictors}
    process_inputs = [replace(predictors.pop(name), quantiles=()) for name in inputs.layers]
    return replace(
        data,
        X=data.X[[*predictors, *inputs.layers]],
        predictors=(*predictors.values(), *process_inputs),
    )


def train_process_model(
    data: TrainingData,
    stack: Stack | None,
    options: MapOptions,
    *,
    mapped_stack: Stack,
    months: Sequence[int],
    is_relative: bool,
) -> tuple[TrainingResult, VSLiteFunction | None]:
    """Cross-validate and fit a model that contains VS-Lite.

    Parameters
    ----------
    data : TrainingData
        The result of `append_process_inputs`.
    stack, options, mapped_stack
        As in `train_model`. ``options.model`` is a key of `PROCESS_MODELS`.
    months, is_relative
        As in `VSLiteRegressor`.

    Returns
    -------
    TrainingResult
        Its area of applicability is that of the seasonal predictors, as for any other model.
    VSLiteFunction or None
        The calibrated VS-Lite within the model, or None if it adds too little to a hybrid for its
        limiting factor to describe the trees.
    """
    name = str(options.model)
    params = {key.rpartition(".")[2]: value for key, value in (options.param or {}).items()}
    thresholds = {key: params.pop(key) for key in THRESHOLD_NAMES if key in params}
    vslite = VSLiteRegressor(months, is_relative=is_relative, **thresholds)
    vslite.resolve_bounds()
    estimator: VSLiteRegressor | HybridRegressor = vslite
    if name == "hybrid":
        assert data.years is not None
        forest = make_estimator("forest", "regression", params, seed=options.seed)
        estimator = HybridRegressor(vslite, forest, data.years)
    elif params:
        raise InputError(
            f'The model vslite has no parameter "{next(iter(params))}". Choose from: '
            f"{format_list(THRESHOLD_NAMES)}."
        )
    options = options.replace(models={name: estimator}, param=None)
    result = train_model(data, stack, options, mapped_stack=mapped_stack)

    fitted = unwrap_estimator(result.validation.fitted_estimator)
    weight = 1.0
    if isinstance(fitted, HybridRegressor):
        fitted, weight = fitted.vslite_, fitted.vslite_weight_
        log_info(f"The model is {weight:.0%} VS-Lite and {1 - weight:.0%} forest.")
    is_useful = name == "vslite" or (weight >= _MIN_USEFUL_WEIGHT and fitted.function_.slope > 0)
    if not is_useful:
        log_info("VS-Lite describes these rings poorly, so its limiting factor is not mapped.")
    elif not fitted.function_.slope:
        log_warning(
            "The rings do not increase with the growth that VS-Lite simulates, so the map is their "
            "mean, and the limiting factor is that of typical thresholds. Use another "
            f"{format_option('growing_season')} or {format_option('model')}."
        )

    seasonal_count = len(data.predictors) - vslite.input_count
    seasonal_data = replace(
        data, X=data.X.iloc[:, :seasonal_count], predictors=data.predictors[:seasonal_count]
    )
    model = add_applicability(
        result.model,
        replace(result.validation, data=seasonal_data),
        get_importance(result.validation),
    )
    model = replace(model, summary=model.summary | {"description": PROCESS_MODELS[name]})
    return replace(result, model=model), fitted.function_ if is_useful else None
