"""Regression kriging: a trend model plus the simple kriging of its residuals."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geoml.core.geodesy import to_metric_coordinates
from geoml.errors import InputError, format_option
from geoml.fitted.functions.base import ConstantFunction, FittedFunction, PredictorSubset
from geoml.fitted.functions.covariance import Covariance
from geoml.fitted.functions.local_kriging import LocalKriging
from geoml.fitted.functions.spatial import SpatialFunction
from geoml.models.base.protocol import (
    get_base_estimator,
    get_out_of_fold_outputs,
    unwrap_estimator,
)
from geoml.models.meta.base import MetaEstimator, add_summary_note
from geoml.models.meta.training_subset import TrainingSubset
from geoml.models.spatial.base import SpatialEstimator
from geoml.models.spatial.sites import Sites
from geoml.models.spatial.summary import merge_summaries, summarize_variogram
from geoml.stats.partition import label_unique_locations, pad_to_3d
from geoml.stats.variogram import fit_variogram

_MIN_GAIN = 0.01


class Kriged(MetaEstimator):
    """Add to a model the simple kriging of its residuals from the nearest samples.

    The residuals of a flexible model are out-of-bag or out-of-fold, because its training
    residuals are too small. A `SpatialEstimator` fits its own spatial term, which is used instead.
    `fit` and `predict` require ``coordinates``.

    Parameters
    ----------
    estimator : estimator
        The regressor for the trend, or any `SpatialEstimator`.
    crs : str, optional
        The CRS of the coordinates. If None, they are planar and in meters.
    always : bool
        If False, residuals are kriged only if that reduces the squared error on inner folds by
        more than 1% and by more than its standard error.
    random_state : int, optional
        Seed of the inner folds.

    Attributes
    ----------
    spatial_function_ : SpatialFunction or None
        The spatial term, or None if there is none. `function_` supplies its trend.
    gain_ : float or None
        The fraction of the squared error that kriging removed on the inner folds. None if the
        estimator fits its own spatial term.
    out_of_fold_ : ndarray of shape (n_outputs, n_samples) or None
        Out-of-sample predictions of the training rows.
    """

    def __init__(
        self,
        estimator: Any,
        crs: str | None = None,
        *,
        always: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.crs = crs
        self.always = always
        self.random_state = random_state

    def _get_metric_points(self, subset: TrainingSubset) -> NDArray:
        """Return the (n_rows, 3) locations of `subset` in meters."""
        if subset.coordinates is None:
            raise InputError("Kriging needs the positions of the rows. Pass coordinates.")
        return pad_to_3d(to_metric_coordinates(subset.coordinates, self.crs))

    def _fit_inner(self, subset: TrainingSubset, use_feature_names: bool) -> list[str]:
        points = self._get_metric_points(subset)
        is_spatial = isinstance(get_base_estimator(self.estimator), SpatialEstimator)
        inner = replace(subset, coordinates=points) if is_spatial else subset
        self.estimator_ = inner.fit(self.estimator, use_feature_names=use_feature_names)
        self.spatial_function_: SpatialFunction | None = None
        self.gain_: float | None = None
        self.out_of_fold_ = get_out_of_fold_outputs(self.estimator_)
        # Selection of no predictor, or a single class, replaces the estimator by the naive one.
        if isinstance(base := unwrap_estimator(self.estimator_), SpatialEstimator):
            self.spatial_function_ = self._select_drift_predictors(base.spatial_function_)
        elif not subset.class_count:
            self._krige_residuals(subset, points)
        return ["krige residuals" if self.spatial_function_ else "do not krige residuals"]

    def _select_drift_predictors(self, function: SpatialFunction | None) -> SpatialFunction | None:
        """Make the drift of `function` take all predictors, if it was fitted to a selection."""
        columns = getattr(self.estimator_, "columns_", None)
        if function is None or function.drift is None or columns is None:
            return function
        return replace(function, drift=PredictorSubset(function.drift, columns))

    def _krige_residuals(self, subset: TrainingSubset, points: NDArray) -> None:
        """Fit a variogram to the trend's residuals, and set the fitted attributes."""
        weights = subset.frequencies
        grouped_by_location = replace(subset, groups=label_unique_locations(points))
        trend = grouped_by_location.predict_out_of_sample(self.estimator_, self.random_state)
        residuals = subset.y - trend[0]
        variogram = fit_variogram(points, residuals)
        covariance = Covariance(
            shapes=("exponential",),
            sills=np.array([variogram.sill]),
            transforms=np.eye(3)[None] / variogram.scale,
            nugget=max(variogram.nugget, 1e-4 * variogram.sill, 1e-100),
        )

        def build_kriging(rows: NDArray) -> LocalKriging:
            rows = rows[weights[rows] > 0]
            sites = Sites.from_rows(points[rows], weights[rows])
            return sites.build_kriging(residuals[rows, None], covariance)

        all_rows = np.arange(len(subset))
        kriged = np.zeros(len(subset))
        for test, _, _ in subset.make_inner_folds(self.random_state):
            kriged[test] = build_kriging(np.setdiff1d(all_rows, test))(points[test].T)[0]
        gains = weights * (residuals**2 - (residuals - kriged) ** 2)
        self.gain_ = float(gains.sum() / (weights @ residuals**2 or 1))
        is_better = self.gain_ > _MIN_GAIN and gains.mean() > gains.std() / np.sqrt(len(gains))
        self.out_of_fold_ = trend
        if self.always or is_better:
            zero = ConstantFunction(np.zeros(1))
            self.spatial_function_ = SpatialFunction(zero, build_kriging(all_rows), covariance)
            self.out_of_fold_ = trend + kriged

    def predict_subset(self, subset: TrainingSubset) -> NDArray:
        """Return the (n_outputs, n_rows) trend of `subset`, plus the spatial term if it is used."""
        outputs = subset.predict(self.estimator_)
        if self.spatial_function_:
            # The term has no output for a class that the training rows lack.
            rows = self.classes_ if subset.class_count else slice(None)
            points = self._get_metric_points(subset).T
            outputs[rows] = self.spatial_function_.add_term(outputs[rows], points)
        return outputs

    def _wrap_function(self, inner: FittedFunction) -> FittedFunction:
        if self.spatial_function_ and self.crs is None:
            raise InputError(
                f"A map with kriged residuals needs the samples' CRS. Pass {format_option('crs')}."
            )
        return replace(self.spatial_function_, trend=inner) if self.spatial_function_ else inner

    @property
    def coordinate_crs_(self) -> str | None:
        """`crs` if there is a spatial term, otherwise None."""
        return self.crs if self.spatial_function_ else None

    @property
    def n_parameters_(self) -> int | None:
        """None if there is a spatial term, otherwise the trend model's parameter count."""
        return None if self.spatial_function_ else super().n_parameters_

    def _extend_summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        if self.gain_ is None:
            return summary
        change = f"changed the squared error on inner folds by {-self.gain_:+.1%}"
        if not self.spatial_function_:
            return add_summary_note(summary, f"Residuals are not kriged: it {change}.")
        summary.pop("expression", None)
        covariance = self.spatial_function_.covariance
        description = (
            f"nugget {covariance.nugget:.3g}, partial sill {covariance.sill:.3g}, "
            f"scale {covariance.ranges[0, 0]:,.0f} m"
        )
        summary = merge_summaries(summary, summarize_variogram(self.spatial_function_.kriging))
        return add_summary_note(
            summary, f"Kriged residuals are added (exponential; {description}). This {change}."
        )
