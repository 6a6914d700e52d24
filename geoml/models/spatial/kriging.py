"""Ordinary and universal kriging."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import solve_triangular

from geoml.errors import InputError, format_option
from geoml.fitted.functions.base import ConstantFunction, FittedFunction
from geoml.fitted.functions.covariance import Covariance
from geoml.fitted.functions.local_kriging import MAX_NEIGHBOR_COUNT
from geoml.fitted.functions.spatial import SpatialFunction
from geoml.models.base import parameters
from geoml.models.base.estimator import BuiltinRegressor
from geoml.models.base.inner_folds import check_row_array
from geoml.models.linear.basis import (
    Basis,
    build_design_matrix,
    build_linear_bases,
    build_linear_function,
    check_design_size,
    compute_whitening_matrix,
)
from geoml.models.spatial.base import SpatialEstimator
from geoml.models.spatial.covariance_fit import SpatialLikelihood, measure_sample_spacing
from geoml.models.spatial.decorrelation import NEIGHBOR_COUNT, Decorrelation, decorrelate_exactly
from geoml.models.spatial.sites import Sites
from geoml.models.spatial.summary import summarize_variogram
from geoml.models.spatial.vecchia import ConditioningSets

_VARIOGRAMS = ("exponential", "spherical", "matern")
_SHAPE_BY_SMOOTHNESS = {0.5: "exponential", 1.5: "matern 3/2", 2.5: "matern 5/2"}
_MIN_SITE_COUNT = 3
_MAX_GLOBAL_SITE_COUNT = 500
_LOCAL_NEIGHBOR_COUNT = 64
_PRIOR_SCALE = 2.0  # of the logarithm of each fitted parameter


class KrigingRegressor(BuiltinRegressor, SpatialEstimator):
    """Ordinary kriging or, with predictors, universal kriging with a linear trend.

    Variogram parameters that are not given are fitted by restricted maximum likelihood, under
    priors that only keep them finite. The nugget is treated as noise, so a prediction at a sample
    is smoothed. Rows at one location are averaged.

    Parameters
    ----------
    variogram : {"exponential", "spherical", "matern"}
    nugget, sill : float, optional
        The nugget and the partial sill, in squared units of the target.
    range : float, optional
        The distance parameter in meters, as in gstat. The exponential correlation is
        ``exp(-distance / range)``.
    smoothness : {0.5, 1.5, 2.5}
        Of the Matérn variogram.
    neighbours : int, optional
        Number of samples that a cell is kriged from. Default: all if there are at most 500, and
        otherwise 64.

    Attributes
    ----------
    covariance_ : Covariance
    """

    _requires_predictors = False

    def __init__(
        self,
        variogram: str = "exponential",
        *,
        nugget: float | None = None,
        sill: float | None = None,
        range: float | None = None,
        smoothness: float = 1.5,
        neighbours: int | None = None,
    ) -> None:
        self.variogram = variogram
        self.nugget = nugget
        self.sill = sill
        self.range = range
        self.smoothness = smoothness
        self.neighbours = neighbours

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        coordinates: ArrayLike | None = None,
    ) -> Self:
        """Fit the variogram and the trend.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_predictors)
            The terms of the trend. It has no columns for ordinary kriging.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Weights of the rows at one location in their mean.
        coordinates : array-like of shape (n_samples, 2) or (n_samples, 3)
            In meters.

        Returns
        -------
        self
        """
        values, target, weights = self._validate_fit_inputs(X, y, sample_weight)
        points = check_row_array("coordinates", coordinates, len(target))
        if points is None:
            raise InputError("Kriging needs the positions of the rows. Pass coordinates.")
        weights = np.ones(len(target)) if weights is None else weights
        values, target, points = values[:, weights > 0], target[weights > 0], points[weights > 0]
        weights = weights[weights > 0]
        sites = Sites.from_rows(points, weights)
        class_counts = self._class_counts
        check_design_size(self._feature_names, class_counts, 1)
        bases = build_linear_bases(values, class_counts, weights)
        design = build_design_matrix(bases, values)
        # The terms are made uncorrelated, so that constant and collinear predictors are harmless.
        whitening = compute_whitening_matrix(design, weights)
        design = design @ whitening
        if len(sites) < design.shape[1] + _MIN_SITE_COUNT - 1:
            raise InputError(
                f"Kriging with {design.shape[1]:,} trend terms needs samples at "
                f"{design.shape[1] + _MIN_SITE_COUNT - 1:,} or more locations, got {len(sites):,}. "
                f"Add samples, omit predictors, or use {format_option('model', 'auto')}."
            )
        is_global = len(sites) <= _MAX_GLOBAL_SITE_COUNT
        neighbor_count = parameters.check_integer(
            self,
            "neighbours",
            1,
            MAX_NEIGHBOR_COUNT,
            default=len(sites) if is_global else _LOCAL_NEIGHBOR_COUNT,
        )
        self.covariance_ = self._fit_covariance(sites, design, target)
        table = np.column_stack([design, target])
        if len(sites) <= max(neighbor_count, _MAX_GLOBAL_SITE_COUNT):
            whitened = decorrelate_exactly(table, sites, self.covariance_)
        else:
            sets = ConditioningSets.from_points(sites.points, NEIGHBOR_COUNT, seed=0)
            whitened = Decorrelation.from_table(table, sites, sets, self.covariance_).compute_rows()
        orthogonal, triangular = np.linalg.qr(whitened[:, :-1])
        error_factor = solve_triangular(triangular, np.eye(len(triangular)))
        coefficients = error_factor @ (orthogonal.T @ whitened[:, -1:])
        residuals = target[:, None] - design @ coefficients
        kriging = sites.build_kriging(residuals, self.covariance_, neighbor_count)
        self.function_ = _build_trend(bases, whitening @ coefficients)
        self.spatial_function_ = SpatialFunction(
            trend=self.function_,
            kriging=kriging,
            covariance=self.covariance_,
            drift=_build_trend(bases, whitening @ error_factor),
            drift_kriging=replace(kriging, residuals=sites.average_rows(design) @ error_factor),
        )
        return self

    def _get_shape(self) -> str:
        """Return the validated correlation function, as a name in `SHAPES`."""
        variogram = parameters.check_choice(self, "variogram", _VARIOGRAMS)
        if self.smoothness not in _SHAPE_BY_SMOOTHNESS:
            raise parameters.create_parameter_error(
                "smoothness", self.smoothness, "0.5, 1.5 or 2.5"
            )
        return _SHAPE_BY_SMOOTHNESS[self.smoothness] if variogram == "matern" else variogram

    def _fit_covariance(self, sites: Sites, design: NDArray, y: NDArray) -> Covariance:
        """Return the given variogram, with its missing parameters fitted."""
        shape = self._get_shape()
        design, y = sites.average_rows(design), sites.average_rows(y)
        residuals = y - design @ np.linalg.lstsq(design, y)[0]
        variance = float(residuals.var()) or 1.0
        spread = measure_sample_spacing(sites.points)[1]
        centers = np.array([variance / 4, variance, spread / (1 if shape == "spherical" else 4)])
        free_indices = []
        for index, name in enumerate(("nugget", "sill", "range")):
            if getattr(self, name) is None:
                free_indices.append(index)
            else:
                centers[index] = parameters.check_float(self, name, 0, include_minimum=index == 0)

        def build_covariance(deviations: NDArray) -> Covariance:
            scaled = centers.copy()
            scaled[free_indices] *= np.exp(_PRIOR_SCALE * deviations)
            return Covariance((shape,), scaled[1:2], np.eye(3)[None] / scaled[2], float(scaled[0]))

        deviations = np.zeros(len(free_indices))
        if free_indices:
            likelihood = SpatialLikelihood(
                sets=ConditioningSets.from_points(sites.points, 30, seed=0, max_set_count=2000),
                values=residuals[:, None],
                design=design * 100 * np.sqrt(variance),
            )
            deviations = likelihood.maximize_posterior(build_covariance, deviations)[0]
        return build_covariance(deviations)

    def predict(self, X: ArrayLike, coordinates: ArrayLike | None = None) -> NDArray:
        """Predict the target.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_predictors)
        coordinates : array-like of shape (n_samples, 2) or (n_samples, 3), optional
            In meters. Without them, the result is the trend.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._predict_located(X, coordinates)[0]

    def summary(self) -> dict[str, Any]:
        """Return the fitted and the empirical variogram of the trend's residuals."""
        assert self.spatial_function_ is not None
        return summarize_variogram(self.spatial_function_.kriging)


def _build_trend(bases: list[Basis], coefficients: NDArray) -> FittedFunction:
    """Build the function of (n_columns, n_outputs) coefficients, also without any predictor."""
    return (
        build_linear_function(bases, coefficients) if bases else ConstantFunction(coefficients[0])
    )
