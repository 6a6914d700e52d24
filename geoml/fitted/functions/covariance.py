"""Stationary spatial covariance functions."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.functions.base import FittedFunction, check_shape
from geoml.fitted.simd.compilation import jit_kernel
from geoml.fitted.simd.floats import Lanes, formula
from geoml.fitted.simd.words import load

SHAPES = ("exponential", "matern 3/2", "matern 5/2", "spherical")
"""Names of the correlation functions of a scaled distance h.

They are ``exp(-h)``, ``(1 + h) exp(-h)``, ``(1 + h + h²/3) exp(-h)``, and ``1 - 1.5 h + 0.5 h³`` up
to h = 1. Kernels take an index into this tuple.
"""

SPHERICAL = SHAPES.index("spherical")
# The scaled distance at which each correlation has fallen to 5%, or to 0 if it is spherical.
_EFFECTIVE_RANGES = dict(zip(SHAPES, (2.996, 4.744, 5.918, 1.0), strict=True))
_LOG_2 = float(np.log(2))
# Taylor coefficients of exp(), from 1/0! to 1/9!.
_EXP_COEFFICIENTS = tuple(1 / np.cumprod([1.0, *range(1, 10)]))


@dataclass(frozen=True, eq=False)
class Covariance(FittedFunction):
    """A sum of covariance structures, as a function of (3, n) offsets in meters.

    Attributes
    ----------
    shapes : tuple of str
        The name in `SHAPES` of each structure's correlation function.
    sills : ndarray of shape (n_structures,)
        The variance of each structure.
    transforms : ndarray of shape (n_structures, 3, 3)
        The scaled distance of an offset is ``norm(transform @ offset)``.
    nugget : float
        The variance of the uncorrelated part of an observation. A call does not include it.
    """

    type_tag: ClassVar[str] = "covariance"

    shapes: tuple[str, ...]
    sills: NDArray
    transforms: NDArray
    nugget: float

    @property
    def sill(self) -> float:
        """The variance of the spatially correlated part."""
        return float(self.sills.sum())

    @property
    def ranges(self) -> NDArray:
        """The (n_structures, 2) longest and shortest distance parameter, in meters."""
        return 1 / np.linalg.svd(self.transforms, compute_uv=False)[:, [2, 0]]

    @property
    def effective_range(self) -> float:
        """The distance in meters beyond which every structure's correlation is under 5%."""
        return float((self.ranges[:, 0] * [_EFFECTIVE_RANGES[name] for name in self.shapes]).max())

    def pack_structures(self) -> NDArray:
        """Return the (n_structures, 11) shape index, sill and transform that kernels take."""
        indices = [SHAPES.index(name) for name in self.shapes]
        return np.column_stack([indices, self.sills, self.transforms.reshape(-1, 9)]).astype(float)

    def __call__(self, values: NDArray) -> NDArray:
        offsets = np.ascontiguousarray(values, np.float64)
        covariances, scratch = np.empty(offsets.shape[1]), np.empty(offsets.shape[1])
        fill_covariances(self.pack_structures(), 0.0, 0.0, 0.0, offsets, covariances, scratch)
        return covariances[None]

    def compute_matrix(self, first: NDArray, second: NDArray) -> NDArray:
        """Compute the covariance of every pair of points, without the nugget.

        Parameters
        ----------
        first, second : ndarray of shape (n_first, 3) and (n_second, 3)
            Coordinates in meters.

        Returns
        -------
        ndarray of shape (n_first, n_second)
        """
        structures = self.pack_structures()
        points = np.ascontiguousarray(second.T, np.float64)
        matrix = np.empty((len(first), len(second)))
        scratch = np.empty(len(second))
        for (x, y, z), row in zip(first.astype(float).tolist(), matrix, strict=True):
            fill_covariances(structures, x, y, z, points, row, scratch)
        return matrix

    def validate(self, predictor_count: int) -> None:
        if not self.shapes or not set(self.shapes) <= set(SHAPES):
            raise ValueError(f"covariance shapes must be from {SHAPES}, got {self.shapes}")
        check_shape("covariance sills", self.sills, (len(self.shapes),))
        check_shape("covariance transforms", self.transforms, (len(self.shapes), 3, 3))


def _compute_negative_exp(distance: Lanes) -> Lanes:
    """Return exp(-distance) to 11 digits. Unlike the C library's function, this vectorizes."""
    clipped = distance.minimum(100)
    exponent = (clipped * (-1 / _LOG_2)).rint()
    remainder = exponent * -_LOG_2 - clipped
    # Estrin's scheme has a shorter chain of dependent operations than Horner's.
    c, square = _EXP_COEFFICIENTS, remainder * remainder
    low = (c[0] + c[1] * remainder) + square * (c[2] + c[3] * remainder)
    middle = (c[4] + c[5] * remainder) + square * (c[6] + c[7] * remainder)
    series = low + square * square * (middle + square * square * (c[8] + c[9] * remainder))
    return series * exponent.exp2()


@formula
def transform_offset(x: Lanes, y: Lanes, z: Lanes, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Multiply the offset (x, y, z) by the row (a, b, c) of a transform."""
    return a * x + b * y + c * z


@formula
def compute_distance(x: Lanes, y: Lanes, z: Lanes, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Return the distance between (x, y, z) and (a, b, c)."""
    u, v, w = x - a, y - b, z - c
    return (u * u + v * v + w * w).sqrt()


@formula
def add_spherical_covariance(total: Lanes, distance: Lanes, sill: Lanes) -> Lanes:
    """Add the spherical covariance at a scaled `distance` to `total`."""
    clipped = distance.minimum(1)
    return total + sill * (1 - clipped * (1.5 - 0.5 * clipped * clipped))


@formula
def add_matern_covariance(total: Lanes, distance: Lanes, sill: Lanes, shape: Lanes) -> Lanes:
    """Add the covariance at a scaled `distance` to `total`. `shape` is 0, 1 or 2; see `SHAPES`."""
    linear, quadratic = sill * shape.minimum(1), sill * (shape - 1).maximum(0) * (1 / 3)
    polynomial = sill + distance * (linear + quadratic * distance)
    return total + polynomial * _compute_negative_exp(distance)


@jit_kernel
def fill_covariances(
    structures: NDArray,
    x: float,
    y: float,
    z: float,
    points: NDArray,
    covariances: NDArray,
    distances: NDArray,
) -> None:
    """Compute the covariances between one location and many, without the nugget.

    Parameters
    ----------
    structures : ndarray of shape (n_structures, 11)
        The result of `Covariance.pack_structures`.
    x, y, z : float
        The location, in meters.
    points : ndarray of shape (3, n_points)
        The other locations.
    covariances : ndarray of shape (n_used,)
        Overwritten with the covariances of the first ``n_used <= n_points`` points.
    distances : ndarray of shape (n_points,)
        Scratch space.
    """
    count = len(covariances)
    for index in range(count):
        covariances[index] = 0.0
    for row in range(0, structures.size, 11):
        shape, sill = load(structures, row), load(structures, row + 1)
        a, b, c = load(structures, row + 2), load(structures, row + 3), load(structures, row + 4)
        d, e, f = load(structures, row + 5), load(structures, row + 6), load(structures, row + 7)
        g, h, i = load(structures, row + 8), load(structures, row + 9), load(structures, row + 10)
        # Separate loops are faster than one, whose chain of dependent operations is too long.
        for index in range(count):
            dx, dy, dz = points[0, index] - x, points[1, index] - y, points[2, index] - z
            u, v = transform_offset(dx, dy, dz, a, b, c), transform_offset(dx, dy, dz, d, e, f)
            w = transform_offset(dx, dy, dz, g, h, i)
            distances[index] = compute_distance(u, v, w, 0, 0, 0)
        if shape == SPHERICAL:
            for index in range(count):
                covariances[index] = add_spherical_covariance(
                    covariances[index], distances[index], sill
                )
        else:
            for index in range(count):
                covariances[index] = add_matern_covariance(
                    covariances[index], distances[index], sill, shape
                )
