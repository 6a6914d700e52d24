"""Basis functions of single predictors, design matrices, and conversion to `LinearFunction`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, starmap

import numpy as np
from numpy.typing import NDArray

from geoml.errors import InputError
from geoml.fitted.functions.linear import LinearFunction
from geoml.stats.partition import factorize_with_levels

MAX_COLUMN_COUNT = 3000
_UNBOUNDED = (-np.inf, np.inf)


@dataclass(frozen=True, eq=False)
class Basis:
    """Piecewise cubic functions of one predictor, in the layout of `LinearFunction`.

    Attributes
    ----------
    knots : ndarray of shape (n_pieces,)
        The left end of each piece.
    cubics : ndarray of shape (n_pieces, 4, n_functions)
        The coefficients of the powers 0 to 3 of the distance from the knot.
    bounds : tuple of float
        The predictor is clipped to this range.
    is_lookup : bool
        The predictor is categorical, and its class index is the piece. The last piece is for an
        unknown class.
    """

    knots: NDArray
    cubics: NDArray
    bounds: tuple[float, float] = _UNBOUNDED
    is_lookup: bool = False

    @property
    def function_count(self) -> int:
        """The number of basis functions."""
        return self.cubics.shape[2]

    def locate_pieces(self, x: NDArray) -> tuple[NDArray, NDArray]:
        """Return each value's piece, and the (n_rows, 4) powers of its distance from the knot."""
        if self.is_lookup:
            return x.astype(np.intp), np.vander(np.zeros(len(x)), 4, increasing=True)
        clipped = np.clip(x, *self.bounds)
        pieces = np.searchsorted(self.knots[1:], clipped, side="right")
        offsets = clipped - self.knots[pieces]
        squares = offsets * offsets
        return pieces, np.array([np.ones(len(x)), offsets, squares, squares * offsets]).T

    def __call__(self, x: NDArray) -> NDArray:
        """Evaluate the functions at `x`, as an array of shape (n_rows, n_functions)."""
        if self.is_lookup:
            return self.cubics[x.astype(np.intp), 0]
        pieces, powers = self.locate_pieces(x)
        terms = np.zeros((len(x), len(self.knots), 4))
        terms[np.arange(len(x)), pieces] = powers
        return np.tensordot(terms, self.cubics)

    def combine_functions(self, matrix: NDArray) -> "Basis":
        """Return the linear combinations that the (n_functions, n_combinations) matrix defines."""
        return replace(self, cubics=self.cubics @ matrix)

    def center_functions(self, x: NDArray, weights: NDArray) -> "Basis":
        """Shift each function to a weighted mean of zero. A class absent from `x` has no effect."""
        cubics = self.cubics.copy()
        cubics[:, 0] -= weights @ self(x) / weights.sum()
        if self.is_lookup:
            cubics[np.bincount(x.astype(np.intp), minlength=len(cubics)) == 0] = 0
        return replace(self, cubics=cubics)


def build_power_basis(origin: float, degrees: Sequence[int]) -> Basis:
    """Build the functions ``(x - origin) ** degree``, for `degrees` from 0 to 3."""
    return Basis(np.array([origin], float), np.eye(4)[None][:, :, list(degrees)])


def build_dummy_basis(x: NDArray, class_count: int) -> Basis:
    """Build an indicator for each class index that occurs in `x`, in order of first appearance."""
    classes = factorize_with_levels(x)[0].astype(np.intp)
    cubics = np.zeros((class_count + 1, 4, len(classes)))
    cubics[classes, 0, np.arange(len(classes))] = 1
    return Basis(np.zeros(class_count + 1), cubics, is_lookup=True)


def build_linear_bases(
    values: NDArray, class_counts: Sequence[int], weights: NDArray
) -> list[Basis]:
    """Build a centered line per numeric predictor, and centered dummies per categorical one."""
    bases = []
    for x, class_count in zip(values, class_counts, strict=True):
        basis = build_dummy_basis(x, class_count) if class_count else build_power_basis(x[0], [1])
        bases.append(basis.center_functions(x, weights))
    return bases


def build_design_matrix(bases: Sequence[Basis], values: NDArray) -> NDArray:
    """Evaluate the bases at (n_predictors, n_rows) `values`.

    Returns
    -------
    ndarray of shape (n_rows, n_columns)
        A column of ones, then every basis function.
    """
    columns = [basis(x) for basis, x in zip(bases, values, strict=True)]
    return np.column_stack([np.ones(values.shape[1]), *columns])


def check_design_size(
    names: Sequence[str], class_counts: Sequence[int], columns_per_numeric: int
) -> None:
    """Reject a design matrix with so many columns that the fit would take very long.

    Parameters
    ----------
    names : sequence of str
        The names of the predictors.
    class_counts : sequence of int
        The number of classes of each predictor, or 0 for a numeric one.
    columns_per_numeric : int
        The number of basis functions of a numeric predictor.

    Raises
    ------
    InputError
        If there would be more than `MAX_COLUMN_COUNT` columns.
    """
    column_count = sum(class_count or columns_per_numeric for class_count in class_counts)
    if column_count > MAX_COLUMN_COUNT:
        class_count, name = max(zip(class_counts, names, strict=True))
        cause = f": {name} has {class_count:,} classes" if 2 * class_count > column_count else ""
        raise InputError(
            f"The model would have {column_count:,} terms, and its limit is {MAX_COLUMN_COUNT:,}"
            f"{cause}. Merge classes, drop predictors, or use the model forest or auto."
        )


def get_column_slices(bases: Sequence[Basis]) -> list[slice]:
    """Return the columns of each basis in the design matrix."""
    offsets = np.cumsum([1] + [basis.function_count for basis in bases])
    return list(starmap(slice, pairwise(offsets)))


def compute_whitening_matrix(columns: NDArray, weights: NDArray) -> NDArray:
    """Compute the matrix that maps centered `columns` to uncorrelated ones of variance 1.

    Returns
    -------
    ndarray of shape (n_columns, rank)
        One column per independent direction, so constant and collinear inputs are harmless.
    """
    weighted = columns * np.sqrt(weights / weights.sum())[:, None]
    scale = np.linalg.norm(weighted, axis=0)
    inverse_scale = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
    triangular = np.linalg.qr(weighted * inverse_scale, mode="r")
    _, singular_values, directions = np.linalg.svd(triangular, full_matrices=False)
    # Layers are float32, so a sum of other layers is collinear to about six digits only.
    keep_mask = singular_values > 2e-6
    return inverse_scale[:, None] * directions[keep_mask].T / singular_values[keep_mask]


def build_linear_function(bases: Sequence[Basis], coefficients: NDArray) -> LinearFunction:
    """Combine the bases and the (n_columns, n_outputs) coefficients of their design matrix."""
    cubics = [
        basis.cubics @ coefficients[columns]
        for basis, columns in zip(bases, get_column_slices(bases), strict=True)
    ]
    return LinearFunction(
        intercept=coefficients[0].copy(),
        piece_starts=np.cumsum([0] + [len(basis.knots) for basis in bases]),
        is_lookup=np.array([basis.is_lookup for basis in bases]),
        bounds=np.array([basis.bounds for basis in bases], float),
        knots=np.concatenate([basis.knots for basis in bases]),
        cubics=np.ascontiguousarray(np.concatenate(cubics).transpose(2, 0, 1)),
        pairs=np.zeros((0, 2), np.int64),
        products=np.zeros((coefficients.shape[1], 0)),
    )
