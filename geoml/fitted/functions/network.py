"""Networks with one hidden layer: perceptrons and radial basis function networks."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from geoml.fitted.functions.base import FittedFunction, check_shape
from geoml.fitted.functions.encoding import Encoding
from geoml.fitted.simd.compilation import jit_kernel
from geoml.fitted.simd.floats import (
    FLOAT32_LANE_COUNT,
    Lanes,
    add_product,
    broadcast,
    formula,
    load_vector,
    maximum,
    minimum,
)
from geoml.fitted.simd.words import load, min_index, store

ACTIVATIONS = ("identity", "logistic", "tanh", "exponential")
"""Names of the activation functions. Kernels take an index into this tuple."""
IDENTITY, LOGISTIC, TANH, EXPONENTIAL = range(4)

_BLOCK_SIZE = 8 * FLOAT32_LANE_COUNT
_LOG2_E, _LOG_2 = 1 / np.log(2), np.log(2)
_MIN_EXPONENT, _MAX_EXPONENT = -40, 30
# Taylor coefficients of exp(), from 1/2! to 1/6!.
_C2, _C3, _C4, _C5, _C6 = (1 / np.cumprod(np.arange(2, 7))).tolist()


@dataclass(frozen=True, eq=False)
class NetworkFunction(FittedFunction):
    """``gain * output_activation(output @ activation(hidden @ inputs)) + offset``.

    The inputs are standardized in float64, and the layers are computed in float32.

    Attributes
    ----------
    encoding : Encoding
        Computes the input columns.
    scaling : ndarray of shape (n_columns, 4)
        Each column's center and scale, and the minimum and maximum to which it is clipped.
    hidden : ndarray of shape (n_neurons, n_columns + 2)
        Weights of the inputs, weight of their sum of squares, and bias. With the sum of squares,
        an exponential neuron is a Gaussian around a center.
    activation, output_activation : str
        Names from `ACTIVATIONS`, for the hidden and the output layer.
    output : ndarray of shape (n_outputs, n_neurons + 1)
        Weights of the neurons, and bias.
    gain, offset : float
        Affine transform to the scale of the target.
    """

    type_tag: ClassVar[str] = "network"

    encoding: Encoding
    scaling: NDArray
    hidden: NDArray
    activation: str
    output: NDArray
    output_activation: str = "identity"
    gain: float = 1.0
    offset: float = 0.0

    def __call__(self, values: NDArray) -> NDArray:
        encoding = self.encoding
        outputs = np.empty((len(self.output), values.shape[1]))
        input_count, neuron_count = self.hidden.shape[1] - 1, len(self.hidden)
        columns = (
            np.array(encoding.predictor_indices, np.int64),
            np.array(encoding.is_lookup, np.int64),
            np.array(encoding.tables, np.float64, order="C"),
            np.array(self.scaling, np.float64, order="C"),
        )
        _evaluate_network(
            np.ascontiguousarray(values),
            columns,
            (np.array(self.hidden, np.float32, order="C"), ACTIVATIONS.index(self.activation)),
            (
                np.array(self.output, np.float32, order="C"),
                ACTIVATIONS.index(self.output_activation),
            ),
            bool(self.hidden[:, -2].any()),
            outputs,
            np.zeros((input_count + neuron_count + len(outputs), _BLOCK_SIZE), np.float32),
            np.empty(max(input_count, neuron_count), np.int64),
            np.empty(_BLOCK_SIZE + encoding.tables.shape[1], np.int64),
        )
        outputs *= self.gain
        outputs += self.offset
        return outputs

    def validate(self, predictor_count: int) -> None:
        self.encoding.validate(predictor_count)
        self.encoding.validate_tables()
        column_count = len(self.encoding.predictor_indices)
        neuron_count = len(self.hidden)
        check_shape("network scaling", self.scaling, (column_count, 4))
        check_shape("network hidden layer", self.hidden, (neuron_count, column_count + 2))
        check_shape("network output layer", self.output, (len(self.output), neuron_count + 1))
        for activation in (self.activation, self.output_activation):
            if activation not in ACTIVATIONS:
                raise ValueError(f"activation must be one of {ACTIVATIONS}, got {activation!r}")


def _approximate_exp(x: Lanes) -> Lanes:
    """Return exp(x) to float32 precision. Unlike the C library's function, this vectorizes."""
    log2_result = x.maximum(_MIN_EXPONENT).minimum(_MAX_EXPONENT) * _LOG2_E
    exponent = log2_result.rint()
    r = (log2_result - exponent) * _LOG_2
    return (1 + r * (1 + r * (_C2 + r * (_C3 + r * (_C4 + r * (_C5 + r * _C6)))))) * exponent.exp2()


_apply_logistic = formula(lambda x: 1 / (1 + _approximate_exp(0 - x)))
_apply_tanh = formula(lambda x: 1 - 2 / (1 + _approximate_exp(2 * x)))
_apply_exponential = formula(_approximate_exp)


@jit_kernel
def apply_activation(values: NDArray, activation: int) -> None:
    """Apply an activation function in place.

    Parameters
    ----------
    values : ndarray of float32, shape (n_values,)
        Overwritten with the result.
    activation : int
        An index into `ACTIVATIONS`.
    """
    if activation == LOGISTIC:
        for i in range(len(values)):
            values[i] = _apply_logistic(values[i])
    elif activation == TANH:
        for i in range(len(values)):
            values[i] = _apply_tanh(values[i])
    elif activation == EXPONENTIAL:
        for i in range(len(values)):
            values[i] = _apply_exponential(values[i])


@jit_kernel
def _evaluate_network(
    values: NDArray,
    columns: tuple,
    hidden_layer: tuple,
    output_layer: tuple,
    is_radial: bool,
    outputs: NDArray,
    units: NDArray,
    active_rows: NDArray,
    classes: NDArray,
) -> None:
    """Write the network's (n_outputs, n_cells) `outputs`. A layer is (weights, activation).

    The other arguments are work arrays. `units` has a row for each input, for their sum of squares,
    for each neuron and for each output. `classes` has a block's classes, then a flag per class.
    """
    predictor_indices, is_lookup, tables, scaling = columns
    column_count, table_width = predictor_indices.shape[0], tables.shape[1]
    squares = column_count * _BLOCK_SIZE
    for start in range(0, values.shape[1], _BLOCK_SIZE):
        cell_count = min_index(_BLOCK_SIZE, values.shape[1] - start)
        for cell in range(0, _BLOCK_SIZE, FLOAT32_LANE_COUNT):
            store(units, squares + cell, broadcast(np.float32(0)))
        active_count, indexed_predictor = 0, -1
        for column in range(column_count):
            predictor = load(predictor_indices, column)
            source, target = predictor * values.shape[1] + start, column * _BLOCK_SIZE
            center, inverse_scale = load(scaling, 4 * column), 1 / load(scaling, 4 * column + 1)
            if not load(is_lookup, column):
                low, high = load(scaling, 4 * column + 2), load(scaling, 4 * column + 3)
                for cell in range(cell_count):
                    value = minimum(high, maximum(low, load(values, source + cell)))
                    store(units, target + cell, (value - center) * inverse_scale)
            else:
                if predictor != indexed_predictor:  # Consecutive lookups share the class indices.
                    indexed_predictor = predictor
                    for index in range(table_width):
                        store(classes, _BLOCK_SIZE + index, 0)
                    for cell in range(cell_count):
                        code = load(values, source + cell)
                        store(classes, cell, code if 0 <= code < table_width else table_width - 1)
                        store(classes, _BLOCK_SIZE + load(classes, cell), 1)
                # Adjacent cells have the same classes, so a block's dummies are usually all zeros.
                # Terms are added in order, so omitting those changes no bit.
                is_active = 0
                for index in range(table_width):
                    is_nonzero = load(tables, column * table_width + index) != center
                    is_active |= load(classes, _BLOCK_SIZE + index) & is_nonzero
                if not is_active:
                    continue
                for cell in range(cell_count):
                    value = load(tables, column * table_width + load(classes, cell))
                    store(units, target + cell, (value - center) * inverse_scale)
            for cell in range(_BLOCK_SIZE):
                value = load(units, target + cell)
                store(units, squares + cell, load(units, squares + cell) + value * value)
            store(active_rows, active_count, column)
            active_count += 1
        store(active_rows, active_count, column_count)
        active_count += is_radial
        source, target = 0, squares + _BLOCK_SIZE
        for layer in range(2):
            weights, activation = output_layer if layer else hidden_layer
            unit_count, weight_count = weights.shape
            for unit in range(unit_count):
                bias = broadcast(load(weights, (unit + 1) * weight_count - 1))
                # Two sums hide the latency of the additions.
                for cell in range(0, _BLOCK_SIZE, 2 * FLOAT32_LANE_COUNT):
                    first = second = bias
                    for index in range(active_count):
                        row = index if layer else load(active_rows, index)
                        weight = load(weights, unit * weight_count + row)
                        offset = source + row * _BLOCK_SIZE + cell
                        first = add_product(first, load_vector(units, offset), weight)
                        second = add_product(
                            second, load_vector(units, offset + FLOAT32_LANE_COUNT), weight
                        )
                    store(units, target + unit * _BLOCK_SIZE + cell, first)
                    store(units, target + unit * _BLOCK_SIZE + cell + FLOAT32_LANE_COUNT, second)
            end = target + unit_count * _BLOCK_SIZE
            for offset in range(target, end, FLOAT32_LANE_COUNT):
                lanes = load_vector(units, offset)
                if activation == LOGISTIC:
                    lanes = _apply_logistic(lanes)
                elif activation == TANH:
                    lanes = _apply_tanh(lanes)
                elif activation == EXPONENTIAL:
                    lanes = _apply_exponential(lanes)
                store(units, offset, lanes)
            source, target, active_count = target, end, unit_count
        for unit in range(outputs.shape[0]):
            for cell in range(cell_count):
                value = load(units, source + unit * _BLOCK_SIZE + cell)
                store(outputs, unit * outputs.shape[1] + start + cell, value)
