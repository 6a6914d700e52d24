"""Fit any scikit-learn estimator to training data, and convert the result to a `Model`."""

import inspect
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone

from geoml.core.variables import Target
from geoml.errors import InputError, format_option
from geoml.fitted.model import Model
from geoml.models.base.protocol import (
    get_coordinate_crs,
    get_summary,
    get_target_transform,
    is_pipeline,
)
from geoml.models.linear.raster_expression import build_raster_expression
from geoml.samples.training_data import TrainingData
from geoml.utils.messages import log_info

_HIDDEN_PARAM_SUFFIXES = ("n_jobs", "random_state", "crs", "always")


def fit_estimator(
    estimator: Any, data: TrainingData, *, groups: NDArray | None = None, threads: int = 1
) -> Any:
    """Fit a clone of an estimator to training data.

    Parameters
    ----------
    estimator : estimator
        Left unchanged.
    data : TrainingData
        The samples, with their weights and coordinates.
    groups : ndarray of shape (n_samples,), optional
        Labels of the rows that the estimator's inner validation must keep together. Default:
        ``data.groups``, the rows of one cell, plot or polygon.
    threads : int
        If above 1, the value of every ``n_jobs`` parameter.

    Returns
    -------
    estimator
        The fitted clone.
    """
    unfitted = clone(estimator)
    if threads > 1:
        keys = [key for key in unfitted.get_params() if key.endswith("n_jobs")]
        unfitted.set_params(**dict.fromkeys(keys, threads))
    return fit_in_place(
        unfitted,
        data.X,
        data.y,
        sample_weight=data.weights,
        groups=data.groups if groups is None else groups,
        coordinates=data.xy,
    )


def fit_in_place(estimator: Any, X: Any, y: NDArray, **fit_params: NDArray | None) -> Any:
    """Call ``estimator.fit`` with those of `fit_params` that its signature accepts.

    Parameters
    ----------
    estimator : estimator
        For a pipeline, `fit_params` go to the final step.
    X : DataFrame or ndarray of shape (n_samples, n_predictors)
        The predictors.
    y : ndarray of shape (n_samples,)
        The target.
    **fit_params : ndarray or None
        Arrays with an entry per sample, such as ``sample_weight``. None is omitted.

    Returns
    -------
    estimator
        The same object, fitted.

    Raises
    ------
    InputError
        If there is a ``sample_weight`` and the estimator does not accept it.
    """
    final_step = estimator
    prefix = ""
    while is_pipeline(final_step):
        step_name, final_step = final_step.steps[-1]
        prefix += f"{step_name}__"
    accepted = inspect.signature(final_step.fit).parameters
    if fit_params.get("sample_weight") is not None and "sample_weight" not in accepted:
        raise InputError(
            f"{type(final_step).__name__} takes no weights. "
            f"Choose another model or omit {format_option('weights')}."
        )
    routed_params = {
        prefix + key: value
        for key, value in fit_params.items()
        if value is not None and key in accepted
    }
    return estimator.fit(X, y, **routed_params)


def predict_outputs(fitted: Any, X: pd.DataFrame, target: Target, **predict_params: Any) -> NDArray:
    """Predict with any estimator, in the output layout of a fitted function.

    Parameters
    ----------
    fitted : estimator
        A classifier must have been fitted to class indices.
    X : DataFrame of shape (n_samples, n_predictors)
        The predictors.
    target : Target
        Defines the task and the classes.
    **predict_params
        Passed to ``predict`` or ``predict_proba``.

    Returns
    -------
    ndarray of shape (n_outputs, n_samples)
        The predicted value, or a probability for every class of `target`. A class that was absent
        from the training rows has probability 0.
    """
    if target.task == "regression":
        return np.asarray(fitted.predict(X, **predict_params), np.float64).reshape(1, -1)
    outputs = np.zeros((len(target.classes) if target.task == "classification" else 2, len(X)))
    if hasattr(fitted, "predict_proba"):
        outputs[np.asarray(fitted.classes_, int)] = fitted.predict_proba(X, **predict_params).T
    else:
        outputs[np.asarray(fitted.predict(X, **predict_params), int), np.arange(len(X))] = 1
    return outputs


def build_model(fitted: Any, data: TrainingData, *, name: str, seed: int = 0) -> Model:
    """Convert a fitted estimator to a `Model`, and log the notes in its summary.

    Parameters
    ----------
    fitted : estimator
        Fitted to all of `data`.
    data : TrainingData
        Supplies the metadata of the target and the predictors.
    name : str
        The label of the model.
    seed : int
        The seed of the run, recorded in the model.

    Returns
    -------
    Model
        Without validation scores.
    """
    from geoml.models.external.adapters import get_fitted_function

    function = get_fitted_function(fitted, data.predictors)
    json_scalar = str | int | float | bool | None
    params = {
        key.rpartition("__")[2]: value
        for key, value in fitted.get_params().items()
        if isinstance(value, json_scalar) and not key.endswith(_HIDDEN_PARAM_SUFFIXES)
    }
    summary = get_summary(fitted)
    if expression := build_raster_expression(function, data.predictors):
        summary["expression"] = expression
    for message in summary.get("notes", ()):
        log_info(message)
    return Model(
        name=name,
        target=data.target,
        predictors=data.predictors,
        function=function,
        params=params,
        seed=seed,
        sample_count=len(data),
        transform=get_target_transform(fitted),
        summary=summary,
        coordinate_crs=get_coordinate_crs(fitted),
    )
