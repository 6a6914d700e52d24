"""Vectors of floats for Numba kernels, and elementwise formulas that are expanded in place.

A kernel that is written with these needs no automatic vectorization, and a formula does not pass
through Numba's type inference, so both compile several times faster than loops over cells. Every
lane has the same arithmetic, so a cell's result does not depend on its position.

Numba's cache of the kernels does not track this file. Delete that cache after a change here.
"""

import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from geoml.fitted.simd.words import (
    VectorType,
    emit_address,
    emit_bit_mask,
    emit_broadcast,
    intrinsic,
)

FLOAT32_LANE_COUNT = 32
FLOAT64_LANE_COUNT = 16

_VECTOR_TYPES = {
    types.float32: VectorType(types.float32, FLOAT32_LANE_COUNT),
    types.float64: VectorType(types.float64, FLOAT64_LANE_COUNT),
}
_FUSED = ("contract",)  # permits fused multiply-adds


class Lanes:
    """A float or a vector of floats in a `formula`. Each operation emits LLVM instructions."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self._builder = builder
        self.value = value
        self._lane_count = getattr(value.type, "count", 0)
        self._element = getattr(value.type, "element", value.type)
        self._bit_count = 32 if isinstance(self._element, ir.FloatType) else 64

    def _convert(self, other: "Lanes | float") -> ir.Value:
        return other.value if isinstance(other, Lanes) else self._fill(self._element, float(other))

    def _get_type(self, element: ir.Type) -> ir.Type:
        return ir.VectorType(element, self._lane_count) if self._lane_count else element

    def _fill(self, element: ir.Type, number: float) -> ir.Constant:
        return self._get_type(element)([number] * self._lane_count or number)

    def _apply(self, operation: str, left: "Lanes | float", right: "Lanes | float") -> "Lanes":
        emit = getattr(self._builder, operation)
        return Lanes(self._builder, emit(self._convert(left), self._convert(right), flags=_FUSED))

    def _call(self, name: str) -> "Lanes":
        suffix = f"{f'v{self._lane_count}' if self._lane_count else ''}f{self._bit_count}"
        function = cgutils.get_or_insert_function(
            self._builder.module,
            ir.FunctionType(self.value.type, [self.value.type]),
            f"llvm.{name}.{suffix}",
        )
        return Lanes(self._builder, self._builder.call(function, [self.value]))

    def __add__(self, other: "Lanes | float") -> "Lanes":
        return self._apply("fadd", self, other)

    def __mul__(self, other: "Lanes | float") -> "Lanes":
        return self._apply("fmul", self, other)

    __radd__, __rmul__ = __add__, __mul__
    __array_ufunc__ = None  # A NumPy scalar on the left then defers to these methods.

    def __sub__(self, other: "Lanes | float") -> "Lanes":
        return self._apply("fsub", self, other)

    def __rsub__(self, other: float) -> "Lanes":
        return self._apply("fsub", other, self)

    def __rtruediv__(self, other: float) -> "Lanes":
        return self._apply("fdiv", other, self)

    def select(
        self, comparison: str, other: "Lanes | float", if_true: "Lanes", if_false: "Lanes | float"
    ) -> "Lanes":
        """Return `if_true` where the `comparison` with `other` holds; it does not for NaN."""
        condition = self._builder.fcmp_ordered(comparison, self.value, self._convert(other))
        selected = self._builder.select(condition, if_true.value, self._convert(if_false))
        return Lanes(self._builder, selected)

    def minimum(self, other: "Lanes | float") -> "Lanes":
        """Return the smaller value, or `other` if either is NaN."""
        return self.select("<", other, self, other)

    def maximum(self, other: "Lanes | float") -> "Lanes":
        """Return the larger value, or `other` if either is NaN."""
        return self.select(">", other, self, other)

    def sqrt(self) -> "Lanes":
        """Return the square root."""
        return self._call("sqrt")

    def rint(self) -> "Lanes":
        """Return the nearest integer."""
        return self._call("rint")

    def exp2(self) -> "Lanes":
        """Return 2 to the power of these integers, which must be in the range of the exponent."""
        mantissa_bit_count, bias = (23, 127) if self._bit_count == 32 else (52, 1023)
        integer = ir.IntType(self._bit_count)
        # The low bits of this sum hold the biased exponent.
        biased = self + (2.0**mantissa_bit_count + bias)
        bits = self._builder.bitcast(biased.value, self._get_type(integer))
        shifted = self._builder.shl(bits, self._fill(integer, mantissa_bit_count))
        return Lanes(self._builder, self._builder.bitcast(shifted, self.value.type))


def formula(function: Callable[..., Lanes]) -> Any:
    """Convert an elementwise function of `Lanes` to one that kernels call.

    Its arguments are numbers or vectors. If any is a vector, all are converted to that type, and
    otherwise to the type of the first.
    """

    def resolve_types(_: Any, *argument_types: Any) -> Any:
        vector_types = [item for item in argument_types if isinstance(item, VectorType)]
        result_type = (vector_types or argument_types)[0]
        element_type = getattr(result_type, "element_type", result_type)

        def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            operands = []
            for value, value_type in zip(values, signature.args, strict=True):
                operand = value
                if not isinstance(value_type, VectorType):
                    operand = context.cast(builder, value, value_type, element_type)
                    if vector_types:
                        operand = emit_broadcast(builder, operand, result_type.lane_count)
                operands.append(Lanes(builder, operand))
            return function(*operands).value

        return result_type(*argument_types), emit_code

    context_parameter = inspect.Parameter("_", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = [context_parameter, *inspect.signature(function).parameters.values()]
    vars(resolve_types)["__signature__"] = inspect.Signature(parameters)
    resolve_types.__name__ = function.__name__
    return intrinsic(resolve_types)


def create_constructors(vector_types: dict[Any, VectorType]) -> tuple[Any, Any]:
    """Return the intrinsics that load and broadcast `vector_types`, which are keyed by element."""

    @intrinsic
    def load_vector(_: Any, array: Any, index: Any) -> Any:
        """Return the vector that starts at the flat `index`, without any check."""
        vector_type = vector_types[array.dtype]

        def emit_code(
            context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
        ) -> ir.Value:
            address = emit_address(context, builder, signature, arguments)
            pointer_type = context.get_value_type(vector_type).as_pointer()
            return builder.load(builder.bitcast(address, pointer_type), align=1)

        return vector_type(array, types.int64), emit_code

    @intrinsic
    def broadcast(_: Any, value: Any) -> Any:
        """Return a vector with the float `value` in every lane."""
        vector_type = vector_types[value]

        def emit_code(
            context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
        ) -> ir.Value:
            return emit_broadcast(builder, arguments[0], vector_type.lane_count)

        return vector_type(value), emit_code

    return load_vector, broadcast


load_vector, broadcast = create_constructors(_VECTOR_TYPES)


@intrinsic
def mask_lanes_below(_: Any, vector: Any, limit: Any) -> Any:
    """Return an int64 with a bit for each lane of `vector` that is less than the number `limit`."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        limits = emit_broadcast(builder, arguments[1], vector.lane_count)
        return emit_bit_mask(builder, builder.fcmp_ordered("<", arguments[0], limits))

    return types.int64(vector, vector.element_type), emit_code


def _define_reduction(combine: Callable[[Lanes, Lanes], Lanes]) -> Any:
    """Return an intrinsic that combines the two halves of a vector until one lane remains."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        vector = arguments[0]
        while half_count := vector.type.count // 2:
            index_type = ir.VectorType(ir.IntType(32), half_count)
            indices = (index_type(list(range(i, i + half_count))) for i in (0, half_count))
            halves = [Lanes(builder, builder.shuffle_vector(vector, vector, i)) for i in indices]
            vector = combine(*halves).value
        return builder.extract_element(vector, ir.IntType(32)(0))

    return intrinsic(lambda _, vector: (vector.element_type(vector), emit_code))


reduce_minimum = _define_reduction(Lanes.minimum)
"""Return the smallest lane of a vector without NaN."""
reduce_maximum = _define_reduction(Lanes.maximum)
"""Return the largest lane of a vector without NaN."""
minimum = formula(lambda a, b: a.minimum(b))
"""Return `a` where it is less than `b`, and else `b`."""
maximum = formula(lambda a, b: a.maximum(b))
"""Return `a` where it is greater than `b`, and else `b`."""
add = formula(lambda a, b: a + b)
"""Return ``a + b``."""
multiply = formula(lambda a, b: a * b)
"""Return ``a * b``."""
add_product = formula(lambda total, a, b: total + a * b)
"""Return ``total + a * b``."""
subtract_product = formula(lambda total, a, b: total - a * b)
"""Return ``total - a * b``."""
