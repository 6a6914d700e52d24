"""Fitted functions that are linear in a basis: regressions, splines and hinge features."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.functions.base import FittedFunction, check_predictor_indices, check_shape
from geoml.fitted.simd.compilation import jit_kernel
from geoml.fitted.simd.floats import maximum, minimum
from geoml.fitted.simd.words import min_index

_BLOCK_SIZE = 512


@dataclass(frozen=True, eq=False)
class LinearFunction(FittedFunction):
    """A sum of one curve or class table per predictor, and of products of numeric predictors.

    All basis functions of a predictor sum to one piecewise cubic, so a cell costs one lookup per
    predictor regardless of the size of the basis.

    Attributes
    ----------
    intercept : ndarray of shape (n_outputs,)
        The constant term.
    piece_starts : ndarray of shape (n_predictors + 1,)
        Predictor ``j`` has the pieces ``piece_starts[j]:piece_starts[j + 1]``.
    is_lookup : ndarray of bool, shape (n_predictors,)
        Whether the predictor is categorical. It then has one constant piece per class, and a last
        one for `UNKNOWN_CLASS`.
    bounds : ndarray of shape (n_predictors, 2)
        The minimum and maximum to which a numeric predictor is clipped.
    knots : ndarray of shape (n_pieces,)
        The start of each piece. A predictor's first piece also applies below its knot.
    cubics : ndarray of shape (n_outputs, n_pieces, 4)
        Coefficients of the powers 0 to 3 of the distance from the knot.
    pairs : ndarray of shape (n_pairs, 2)
        Indices of the predictors that are multiplied.
    products : ndarray of shape (n_outputs, n_pairs)
        Coefficients of those products.
    """

    type_tag: ClassVar[str] = "linear"

    intercept: NDArray
    piece_starts: NDArray = field(metadata={"stored_as": "starts"})
    is_lookup: NDArray = field(metadata={"stored_as": "looked_up"})
    bounds: NDArray
    knots: NDArray
    cubics: NDArray
    pairs: NDArray
    products: NDArray

    def __call__(self, values: NDArray) -> NDArray:
        values = np.ascontiguousarray(values)
        scores = np.repeat(self.intercept[:, None], values.shape[1], axis=1)
        _add_curves(
            values,
            self.piece_starts,
            self.is_lookup,
            self.bounds,
            self.knots,
            self.cubics,
            scores,
            np.empty(_BLOCK_SIZE),
            np.empty(_BLOCK_SIZE, np.uint64),
        )
        if len(self.pairs):
            _add_products(values, self.bounds, self.pairs, self.products, scores)
        return scores

    def validate(self, predictor_count: int) -> None:
        output_count = len(self.intercept)
        piece_count = len(self.knots)
        pair_count = len(self.pairs)
        check_shape("linear intercept", self.intercept, (output_count,))
        check_shape("linear piece_starts", self.piece_starts, (predictor_count + 1,))
        check_shape("linear is_lookup", self.is_lookup, (predictor_count,))
        check_shape("linear bounds", self.bounds, (predictor_count, 2))
        check_shape("linear knots", self.knots, (piece_count,))
        check_shape("linear cubics", self.cubics, (output_count, piece_count, 4))
        check_shape("linear pairs", self.pairs, (pair_count, 2))
        check_shape("linear products", self.products, (output_count, pair_count))
        starts = self.piece_starts
        if starts[0] != 0 or starts[-1] != piece_count or (np.diff(starts) < 1).any():
            raise ValueError(f"linear piece_starts must increase strictly from 0 to {piece_count}")
        check_predictor_indices("linear pairs", self.pairs, predictor_count)


@dataclass(frozen=True, eq=False)
class FunctionChain(FittedFunction):
    """The composition ``second(first(values))``.

    Attributes
    ----------
    first, second : FittedFunction
        The functions, in order of application.
    intermediate_count : int
        Number of outputs of `first`, which are the predictors of `second`.
    """

    type_tag: ClassVar[str] = "chain"

    first: FittedFunction
    second: FittedFunction
    intermediate_count: int = field(metadata={"stored_as": "width"})

    def __call__(self, values: NDArray) -> NDArray:
        intermediate = self.first(values)
        if len(intermediate) != self.intermediate_count:
            raise ValueError(
                f"the first function of a chain must have {self.intermediate_count} outputs, "
                f"got {len(intermediate)}"
            )
        return self.second(intermediate)

    def validate(self, predictor_count: int) -> None:
        self.first.validate(predictor_count)
        self.second.validate(self.intermediate_count)


@jit_kernel
def _add_curves(
    values: NDArray,
    piece_starts: NDArray,
    is_lookup: NDArray,
    bounds: NDArray,
    knots: NDArray,
    cubics: NDArray,
    scores: NDArray,
    offsets: NDArray,
    pieces: NDArray,
) -> None:
    """Add each predictor's piecewise cubic or class table to the (n_outputs, n_cells) `scores`.

    `offsets` and `pieces` are work arrays for one block.
    """
    for start in range(0, values.shape[1], _BLOCK_SIZE):
        cell_count = min_index(_BLOCK_SIZE, values.shape[1] - start)
        for predictor in range(len(is_lookup)):
            row = values[predictor, start : start + cell_count]
            first, last = piece_starts[predictor], piece_starts[predictor + 1] - 1
            if is_lookup[predictor]:
                for cell in range(cell_count):
                    is_valid_class = 0 <= row[cell] < last - first
                    pieces[cell] = first + np.int64(row[cell]) if is_valid_class else last
                    offsets[cell] = 0.0
            else:
                low, high = bounds[predictor, 0], bounds[predictor, 1]
                for cell in range(cell_count):
                    offsets[cell] = minimum(high, maximum(low, row[cell]))
                    pieces[cell] = first
                # Counting the knots at or below each value vectorizes; a binary search does not.
                for index in range(first + 1, last + 1):
                    knot = knots[index]
                    for cell in range(cell_count):
                        pieces[cell] += np.uint64(offsets[cell] >= knot)
                for cell in range(cell_count):
                    offsets[cell] -= knots[pieces[cell]]
            for output in range(len(scores)):
                totals = scores[output, start : start + cell_count]
                table = cubics[output]
                if first == last:
                    a, b, c, d = table[first, 0], table[first, 1], table[first, 2], table[first, 3]
                    for cell in range(cell_count):
                        t = offsets[cell]
                        totals[cell] += a + t * (b + t * (c + t * d))
                    continue
                for cell in range(cell_count):
                    t = offsets[cell]
                    piece = pieces[cell]
                    higher_terms = table[piece, 2] + t * table[piece, 3]
                    totals[cell] += table[piece, 0] + t * (table[piece, 1] + t * higher_terms)


@jit_kernel
def _add_products(
    values: NDArray, bounds: NDArray, pairs: NDArray, products: NDArray, scores: NDArray
) -> None:
    """Add the weighted products of clipped predictor pairs to the (n_outputs, n_cells) `scores`."""
    for pair in range(len(pairs)):
        i, j = pairs[pair, 0], pairs[pair, 1]
        first_low, first_high = bounds[i, 0], bounds[i, 1]
        second_low, second_high = bounds[j, 0], bounds[j, 1]
        for output in range(len(scores)):
            weight = products[output, pair]
            for cell in range(values.shape[1]):
                first = minimum(first_high, maximum(first_low, values[i, cell]))
                second = minimum(second_high, maximum(second_low, values[j, cell]))
                scores[output, cell] += weight * first * second
