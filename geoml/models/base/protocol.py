"""What geoml reads from an estimator, in addition to scikit-learn's protocol.

Other modules use the accessors here and do not probe attributes. Each accessor accepts any
scikit-learn estimator, and returns a default if the estimator lacks the attribute.

An estimator may define:

``n_parameters_`` : int or None
    The number of fitted coefficients.
``out_of_fold_`` : ndarray of shape (n_outputs, n_samples) or None
    Predictions of the training rows from the estimator's inner validation.
``oob_prediction_`` : ndarray of shape (n_samples,) or (n_samples, n_classes)
    Out-of-bag predictions of the training rows.
``choices_`` : sequence of str
    Descriptions of what tuning, selection and kriging decided.
``transform_`` : str or None
    The name of the transform of the target.
``coordinate_crs_`` : str or None
    The CRS of the coordinates that the fitted function takes after the predictors.
``get_search_space(X, y)``
    Returns the candidate parameters for tuning, as a list of dicts.
``fit_subset(subset, *, use_feature_names=False)``
    Fits to a `TrainingSubset` and returns the estimator. It replaces ``fit`` in cross-validation,
    for an estimator that needs more than arrays, such as the positions of the rows in the table.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, MetaEstimatorMixin

from geoml.fitted.functions.base import FittedFunction


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """Properties of an estimator class that affect how its results are used.

    Attributes
    ----------
    is_baseline : bool
        It ignores the predictors, and is the reference in a comparison.
    has_relative_output : bool
        Its output is a relative suitability and not a probability.
    is_model_tree : bool
        It is a single tree with linear models in its leaves.
    """

    is_baseline: bool = False
    has_relative_output: bool = False
    is_model_tree: bool = False


class GeomlEstimator(BaseEstimator):
    """Base class of geoml's estimators and meta-estimators.

    Attributes
    ----------
    capabilities : Capabilities
        Declared by the class. Read it with `get_capabilities`, which unwraps meta-estimators.
    function_ : FittedFunction
        The result of `fit`, which predicts both tables and map tiles.
    """

    capabilities: ClassVar[Capabilities] = Capabilities()
    function_: FittedFunction

    def summary(self) -> dict[str, Any]:
        """Describe the fitted model in JSON values. See `Model.summary` for the keys."""
        return {}


def is_meta_estimator(estimator: Any) -> bool:
    """Return whether `estimator` is a geoml `MetaEstimator`.

    It then has ``estimator``, ``fit_subset`` and ``predict_subset`` and, once fitted,
    ``estimator_``.
    """
    return isinstance(estimator, GeomlEstimator) and isinstance(estimator, MetaEstimatorMixin)


def is_pipeline(estimator: Any) -> bool:
    """Return whether `estimator` is a scikit-learn pipeline."""
    if isinstance(estimator, GeomlEstimator):
        return False
    from sklearn.pipeline import Pipeline  # slow to import

    return isinstance(estimator, Pipeline)


def get_base_estimator(estimator: Any) -> Any:
    """Return the estimator that nested meta-estimators and pipelines were configured with.

    Unlike `unwrap_estimator`, the result does not depend on the data: a meta-estimator may fit
    the naive model instead of the configured one, for example if it selects no predictor.
    """
    while True:
        if is_meta_estimator(estimator):
            estimator = estimator.estimator
        elif is_pipeline(estimator):
            estimator = estimator.steps[-1][1]
        else:
            return estimator


def unwrap_estimator(fitted: Any) -> Any:
    """Return the fitted estimator inside all meta-estimators. A pipeline is returned as it is."""
    while is_meta_estimator(fitted):
        fitted = fitted.estimator_
    return fitted


def get_capabilities(estimator: Any) -> Capabilities:
    """Return the capabilities of an estimator.

    Parameters
    ----------
    estimator : estimator
        Fitted or unfitted. Meta-estimators and pipelines are unwrapped.

    Returns
    -------
    Capabilities
        All False for an estimator of another library.
    """
    base_estimator = get_base_estimator(estimator)
    if isinstance(base_estimator, GeomlEstimator):
        return base_estimator.capabilities
    return Capabilities()


def has_search_space(estimator: Any) -> bool:
    """Return whether `estimator` defines candidate parameters for tuning."""
    return hasattr(estimator, "get_search_space")


def has_subset_fit(estimator: Any) -> bool:
    """Return whether `estimator` defines ``fit_subset``."""
    return hasattr(estimator, "fit_subset")


def get_summary(fitted: Any) -> dict[str, Any]:
    """Return a shallow copy of the summary, which is empty for an estimator of another library."""
    return dict(fitted.summary()) if isinstance(fitted, GeomlEstimator) else {}


def get_parameter_count(fitted: Any) -> int | None:
    """Return the number of fitted coefficients, or None if the model has no such count."""
    return getattr(fitted, "n_parameters_", None)


def get_out_of_fold_outputs(fitted: Any) -> NDArray | None:
    """Return the (n_outputs, n_samples) predictions of the inner validation, or None."""
    return getattr(fitted, "out_of_fold_", None)


def get_out_of_bag_outputs(fitted: Any) -> NDArray | None:
    """Return the (n_outputs, n_samples) out-of-bag predictions, or None."""
    predictions = getattr(fitted, "oob_prediction_", None)
    return None if predictions is None else np.atleast_2d(predictions.T)


def get_choices(fitted: Any) -> Sequence[str]:
    """Return descriptions of what the meta-estimators decided, outermost first."""
    return getattr(fitted, "choices_", ())


def get_target_transform(fitted: Any) -> str | None:
    """Return the name of the transform of the target ("log" or "sqrt"), or None."""
    return getattr(fitted, "transform_", None)


def get_coordinate_crs(fitted: Any) -> str | None:
    """Return the CRS of the coordinates that the fitted function takes, or None if it has none."""
    return getattr(fitted, "coordinate_crs_", None)
