"""The smooth member of `auto`: additive splines plus a Gaussian process for their interactions."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.functions.base import FittedFunction, WeightedSum
from geoml.models.base.arrays import TrainingArrays
from geoml.models.base.center_pooling import pool_small_clusters
from geoml.models.base.clustering import compute_squared_distances, fit_kmeans
from geoml.models.ensemble.penalized_member import PenalizedMember, build_likelihood
from geoml.models.linear.basis import (
    Basis,
    build_design_matrix,
    build_linear_function,
    get_column_slices,
)
from geoml.models.linear.gam import SplineBases, get_default_piece_count
from geoml.models.linear.likelihood import fit_penalized
from geoml.models.neural.inputs import InputScaler

_CENTER_COUNT = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class SmoothSurface(PenalizedMember):
    """A joint penalized fit of splines and Gaussian radial basis functions.

    The Gaussians are a low-rank Gaussian process (Williams and Seeger 2001). Its distance weights
    each predictor by the size of its additive effect, so irrelevant predictors contribute little.

    Attributes
    ----------
    bases : list of Basis
        The spline basis of each predictor.
    scaler : InputScaler
        Maps the predictors to the space of the Gaussian process.
    centers : ndarray of shape (n_centers, n_inputs)
    whitening : ndarray of shape (n_centers, n_centers)
    means : ndarray of shape (n_centers,)
        The last columns of the design are ``(gaussians - means) @ whitening``, on which the
        Gaussian process prior is a ridge penalty.
    """

    bases: list[Basis]
    scaler: InputScaler
    centers: NDArray
    whitening: NDArray
    means: NDArray

    @classmethod
    def from_arrays(cls, arrays: TrainingArrays, seed: int) -> Self:
        """Build the basis, select the penalties and fit all records."""
        values, weights = arrays.values, arrays.weights
        class_counts = arrays.class_counts.tolist()
        piece_count = get_default_piece_count(len(values))
        splines = SplineBases.from_values(values, class_counts, weights, piece_count)
        additive = build_likelihood(arrays, build_design_matrix(splines.bases, values))
        additive_fit = fit_penalized(
            additive, splines.groups, splines.variances, is_preliminary=True
        )
        effects = np.array(
            [
                (additive.design[:, columns] @ additive_fit.coefficients[columns]).var(axis=0).sum()
                for columns in get_column_slices(splines.bases)
            ]
        )
        relevance = np.sqrt(effects / (effects.sum() or 1) + 0.02 / len(effects))
        scaler = InputScaler.from_values(values, class_counts, weights).clip_to_range(values)
        predictor_scales = np.sqrt(relevance / relevance.sum())
        scaler.scaling[:, 1] /= predictor_scales[scaler.encoding.predictor_indices]
        points = scaler(values).T
        centers, _ = fit_kmeans(points, _CENTER_COUNT, seed)
        centers = pool_small_clusters(points, centers)
        kernel = np.exp(-compute_squared_distances(centers, centers) / 2)
        eigenvalues, eigenvectors = np.linalg.eigh(kernel)
        whitening = eigenvectors / np.sqrt(eigenvalues + 1e-4)
        gaussians = np.exp(-compute_squared_distances(points, centers) / 2)
        means = np.average(gaussians, 0, weights)
        design = np.hstack([additive.design, (gaussians - means) @ whitening])
        likelihood = replace(additive, design=design)
        groups = np.append(splines.groups, np.full(len(centers), len(splines.variances)))
        variances = np.append(splines.variances, 0.3)
        return cls(
            arrays=arrays,
            bases=splines.bases,
            scaler=scaler,
            centers=centers,
            whitening=whitening,
            means=means,
            likelihood=likelihood,
            groups=groups,
            variances=variances,
            fit=fit_penalized(likelihood, groups, variances, start=additive_fit),
        )

    def _build_scores(self, coefficients: NDArray) -> FittedFunction:
        weights = self.whitening @ coefficients[-len(self.centers) :]
        gain = float(np.abs(weights).max()) or 1.0
        output = np.column_stack([weights.T, -self.means @ weights]) / gain
        components = (
            build_linear_function(self.bases, coefficients[: -len(self.centers)]),
            self.scaler.build_rbf_network(self.centers, 0.5, output, gain=gain),
        )
        return WeightedSum(components, np.ones(2))
