"""Teaches Numba a value that holds sixteen floats, so that a kernel can work on that many pixels at once.

Numba vectorises only simple loops, and flow's costliest loop is not one. LLVM turns these values into whatever
vector instructions the processor has. `+`, `-`, `*` and `/` work lane by lane, and take a number on either side.
A comparison gives a *mask*: an integer with one bit for each lane, so `&` and `~` combine masks.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

WIDTH = 16
# Multiplications and additions may fuse, but nothing is reordered, so results hardly depend on the processor.
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
type Lanes = Any


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function into its callers."""
    return cast(Function, njit(**OPTIONS, forceinline=True)(function))


def padded_array(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Zeros, with room for `WIDTH` more values before each row and after its last group of `WIDTH`.

    `load` and `store` may reach into that room. A row of floats begins on a cache line.
    """
    *outer, length = shape
    stride = (-(-length // WIDTH) + 2) * WIDTH
    size = int(np.prod(outer)) * stride
    memory = np.zeros(size + WIDTH, dtype)
    start = -(memory.ctypes.data // memory.itemsize) % WIDTH
    return memory[start : start + size].reshape(*outer, stride)[..., WIDTH : WIDTH + length]


class _LanesType(types.Type):  # type: ignore[misc]
    """What Numba calls these values."""


_LANES = _LanesType("lanes")
_MASK = types.uint16
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(1), WIDTH)


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _as_lanes(context: Any, builder: Any, value: Any, its_type: Any) -> Any:
    """The value itself, or a number in every lane."""
    if its_type == _LANES:
        return value
    number = context.cast(builder, value, its_type, types.float32)
    in_first_lane = builder.insert_element(_FLOATS(ir.Undefined), number, cgutils.int32_t(0))
    return builder.shuffle_vector(in_first_lane, in_first_lane, ir.VectorType(cgutils.int32_t, WIDTH)(None))


def _define(operation: Any, result_type: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Give an operator its meaning where one side, or both, is lanes."""

    def typing(context: Any) -> Any:
        return lambda left, right: result_type if _LANES in (left, right) else None

    def lowering(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sides = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_lanes(context, builder, *side) for side in sides))

    type_callable(operation)(typing)
    for sides in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(operation, *sides)(lowering)


def _comparison(symbol: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, *sides: builder.bitcast(builder.fcmp_ordered(symbol, *sides), ir.IntType(WIDTH))


_define(operator.add, _LANES, ir.IRBuilder.fadd)
_define(operator.sub, _LANES, ir.IRBuilder.fsub)
_define(operator.mul, _LANES, ir.IRBuilder.fmul)
_define(operator.truediv, _LANES, ir.IRBuilder.fdiv)
_define(operator.eq, _MASK, _comparison("=="))
_define(operator.lt, _MASK, _comparison("<"))
_define(operator.ge, _MASK, _comparison(">="))


def _instruction(definition: Callable[..., Any]) -> Callable[..., Any]:
    """A function for kernels to call. `definition` takes its arguments' types, and says what code to emit."""
    return cast(Callable[..., Any], intrinsic(definition))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Where the lanes begin, for a call whose first arguments are an array and a tuple of indices."""
    array_type, index_types = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    indices = zip(cgutils.unpack_tuple(builder, values[1]), index_types, strict=True)
    *outer, column = (context.cast(builder, index, its_type, types.intp) for index, its_type in indices)
    row = array.data
    for index, stride in zip(outer, cgutils.unpack_tuple(builder, array.strides)[:-1], strict=True):
        row = builder.gep(builder.bitcast(row, cgutils.voidptr_t), [builder.mul(index, stride)])
    element = context.get_data_type(array_type.dtype)
    first = builder.gep(builder.bitcast(row, element.as_pointer()), [column])
    return builder.bitcast(first, ir.VectorType(element, WIDTH).as_pointer())


@_instruction
def load(typing_context: Any, array: Any, indices: Any) -> Any:
    """`load(array, (..., x))` gives the floats or bytes from column `x` on. Nothing is checked, and nothing wraps."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        loaded = builder.load(_address(context, builder, signature, values), align=1)
        return builder.uitofp(loaded, _FLOATS) if array.dtype == types.uint8 else loaded

    return _LANES(array, indices), emit


@_instruction
def store(typing_context: Any, array: Any, indices: Any, value: Any) -> Any:
    """`store(array, (..., x), value)` writes lanes, or a number in every lane, to an array of floats."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = _as_lanes(context, builder, values[2], value)
        builder.store(lanes, _address(context, builder, signature, values), align=1)
        return context.get_dummy_value()

    return types.void(array, indices, value), emit


@_instruction
def spread(typing_context: Any, number: Any) -> Any:
    """`spread(number)` has the number in every lane."""
    return _LANES(number), lambda context, builder, _, values: _as_lanes(context, builder, values[0], number)


@_instruction
def where(typing_context: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """`where(mask, chosen, other)` is as in NumPy. Either choice may be a number."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        choices = zip(values[1:], signature.args[1:], strict=True)
        lanes = (_as_lanes(context, builder, *choice) for choice in choices)
        return builder.select(builder.bitcast(values[0], _BITS), *lanes)

    return _LANES(_MASK, chosen, other), emit


@_instruction
def first_where(typing_context: Any, mask: Any, lanes: Any) -> Any:
    """`first_where(mask, lanes)` is the number in the mask's first lane. The mask must not be empty."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(values[1], builder.cttz(values[0], cgutils.true_bit))

    return types.float32(_MASK, _LANES), emit


def _llvm_function(name: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        its_type = ir.FunctionType(_FLOATS, [_FLOATS])
        function = cgutils.get_or_insert_function(builder.module, its_type, f"llvm.{name}.v{WIDTH}f32")
        return builder.call(function, values)

    return _instruction(lambda typing_context, lanes: (_LANES(_LANES), emit))


floor = _llvm_function("floor")
sqrt = _llvm_function("sqrt")
