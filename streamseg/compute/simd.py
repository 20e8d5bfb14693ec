"""Fixed-width SIMD vectors, for the loops that LLVM does not vectorize automatically.

Inside a kernel, `load` returns a vector. Operators on it are elementwise, and convert the right operand, which may be a
scalar, to the type of the left one. A comparison gives a boolean vector. LLVM maps the vectors to the registers of the
target processor, with identical results on each. No bounds are checked.

Each function is a numba intrinsic: kernels omit its first parameter, and the others hold numba types.
"""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from streamseg.compute.jit import intrinsic


class Vector(types.Type):
    """The numba type of `width` lanes of `dtype`."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype = dtype
        self.width = width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.width))


def _make_shuffle_mask(indices: list[int]) -> Any:
    return ir.Constant(ir.VectorType(ir.IntType(32), len(indices)), indices)


def _cast_to_vector(context: Any, builder: Any, value: Any, source: Any, target: Vector) -> Any:
    """Emit a broadcast if `source` is a scalar type, and otherwise the conversion that `convert` describes."""
    llvm_type = context.get_value_type(target)
    if not isinstance(source, Vector):
        scalar = context.cast(builder, value, source, target.dtype)
        vector = builder.insert_element(llvm_type(None), scalar, ir.IntType(32)(0))
        return builder.shuffle_vector(vector, vector, _make_shuffle_mask([0] * target.width))
    if source == target:
        return value
    if isinstance(source.dtype, types.Float):
        return (builder.fptrunc if isinstance(target.dtype, types.Float) else builder.fptosi)(value, llvm_type)
    if isinstance(target.dtype, types.Float):
        return (builder.sitofp if source.dtype.signed else builder.uitofp)(value, llvm_type)
    if source.dtype.bitwidth > target.dtype.bitwidth:
        return builder.trunc(value, llvm_type)
    return (builder.sext if source.dtype.signed else builder.zext)(value, llvm_type)


def _get_pointer(context: Any, builder: Any, array_type: Any, array: Any, start: Any, vector: Vector) -> Any:
    element = builder.gep(context.make_array(array_type)(context, builder, array).data, [start])
    return builder.bitcast(element, context.get_value_type(vector).as_pointer())


@intrinsic(prefer_literal=True)
def load(typing_context: Any, array: Any, start: Any, width: Any) -> Any:
    """Load `width` elements of a C-contiguous `array` from the flat index `start`. `width` must be a constant."""
    if array.layout != "C":
        return None
    vector = Vector(array.dtype, width.literal_value)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_get_pointer(context, builder, array, values[0], values[1], vector), align=1)

    return vector(array, types.intp, width), generate_code


@intrinsic
def store(typing_context: Any, array: Any, start: Any, vector: Any) -> Any:
    """Store `vector` in a C-contiguous `array` of the same dtype, from the flat index `start`."""
    if array.layout != "C" or array.dtype != vector.dtype:
        return None

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _get_pointer(context, builder, array, values[0], values[1], vector), align=1)

    return types.none(array, types.intp, vector), generate_code


@intrinsic
def convert(typing_context: Any, vector: Any, dtype: Any) -> Any:
    """Convert `vector` to `dtype`: to another integer, to a narrower float, or between integer and float."""
    target = Vector(dtype.dtype, vector.width)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _cast_to_vector(context, builder, values[0], vector, target)

    return target(vector, dtype), generate_code


@intrinsic
def select(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Compute `np.where(mask, if_true, if_false)`, with the dtype of `if_true`."""
    result = if_true if isinstance(if_true, Vector) else Vector(if_true, mask.width)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = zip(values[1:], signature.args[1:], strict=True)
        return builder.select(values[0], *(_cast_to_vector(context, builder, *each, result) for each in operands))

    return result(mask, if_true, if_false), generate_code


@intrinsic
def pack_bits(typing_context: Any, mask: Any) -> Any:
    """Return the uint64 whose bit i is lane i of the boolean vector `mask`, which has 64 lanes."""
    return types.uint64(mask), lambda _, builder, __, values: builder.bitcast(values[0], ir.IntType(64))


def make_shuffle(indices: Iterable[int]) -> Any:
    """Return an intrinsic that concatenates two vectors of one type, and takes the lanes at `indices`."""
    lanes = [int(index) for index in indices]

    @intrinsic
    def shuffle(typing_context: Any, first: Any, second: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.shuffle_vector(*values, _make_shuffle_mask(lanes))

        return Vector(first.dtype, len(lanes))(first, first), generate_code

    return shuffle


@intrinsic
def reduce_sum(typing_context: Any, vector: Any) -> Any:
    """Sum the lanes of an integer `vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call_llvm_intrinsic(builder, "vector.reduce.add", values[0], values[0].type.element)

    return vector.dtype(vector), generate_code


@intrinsic
def transpose(typing_context: Any, source: Any, source_start: Any, target: Any, target_start: Any) -> Any:
    """Copy a 16 × 16 block between C-contiguous 2-D arrays, transposed. The starts are its corners' flat indices."""
    if (source.layout, target.layout, source.dtype) != ("C", "C", target.dtype):
        return None
    vector = Vector(source.dtype, 16)
    masks = [_make_shuffle_mask([half + lane // 2 + 16 * (lane % 2) for lane in range(16)]) for half in (0, 8)]

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def get_row_pointers(array_type: Any, array: Any, corner: Any) -> list[Any]:
            width = builder.extract_value(context.make_array(array_type)(context, builder, array).shape, 1)
            starts = (builder.add(corner, builder.mul(width, width.type(row))) for row in range(16))
            return [_get_pointer(context, builder, array_type, array, start, vector) for start in starts]

        rows = [builder.load(pointer, align=1) for pointer in get_row_pointers(source, *values[:2])]
        for _ in range(4):  # one perfect shuffle for each bit of a lane index
            rows = [builder.shuffle_vector(rows[i], rows[i + 8], mask) for i in range(8) for mask in masks]
        for row, pointer in zip(rows, get_row_pointers(target, *values[2:]), strict=True):
            builder.store(row, pointer, align=1)

    return types.none(source, types.intp, target, types.intp), generate_code


@intrinsic
def sqrt(typing_context: Any, vector: Any) -> Any:
    """Compute the square root of each lane of a float `vector`."""
    return vector(vector), lambda _, builder, __, values: _call_llvm_intrinsic(builder, "sqrt", values[0])


@intrinsic
def absolute(typing_context: Any, vector: Any) -> Any:
    """Compute the absolute value of each lane of a float or signed `vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if isinstance(vector.dtype, types.Float):
            return _call_llvm_intrinsic(builder, "fabs", values[0])
        return builder.select(
            builder.icmp_signed("<", values[0], values[0].type(None)), builder.neg(values[0]), values[0]
        )

    return vector(vector), generate_code


def _call_llvm_intrinsic(builder: Any, name: str, vector: Any, return_type: Any = None) -> Any:
    full_name = f"llvm.{name}.v{vector.type.count}{vector.type.element.intrinsic_name}"
    function_type = ir.FunctionType(return_type or vector.type, [vector.type])
    return builder.call(builder.module.declare_intrinsic(full_name, fnty=function_type), [vector])


def _define_operator(operation: Callable[..., Any], emit: Callable[..., Any], is_comparison: bool = False) -> None:
    """Define `operation` on a vector as `emit(builder, dtype, left, right)`. An overload would compile more slowly."""

    def infer_type(vector: Any, other: Any) -> Vector | None:
        if not isinstance(vector, Vector):
            return None
        return Vector(types.boolean, vector.width) if is_comparison else vector

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, other = signature.args
        return emit(builder, vector.dtype, values[0], _cast_to_vector(context, builder, values[1], other, vector))

    type_callable(operation)(lambda _: infer_type)
    lower_builtin(operation, Vector, types.Any)(generate_code)


def _emit_arithmetic(name: str, builder: Any, dtype: Any, left: Any, right: Any) -> Any:
    return getattr(builder, f"f{name}" if isinstance(dtype, types.Float) else name)(left, right)


def _emit_right_shift(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
    return (builder.ashr if dtype.signed else builder.lshr)(left, right)


def _emit_comparison(symbol: str, builder: Any, dtype: Any, left: Any, right: Any) -> Any:
    if isinstance(dtype, types.Float):
        return builder.fcmp_ordered(symbol, left, right)
    return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, left, right)


def _emit_extremum(symbol: str, builder: Any, dtype: Any, left: Any, right: Any) -> Any:
    return builder.select(_emit_comparison(symbol, builder, dtype, left, right), left, right)


def minimum(vector: Any, other: Any) -> Any:
    """Return the smaller value in each lane. Only kernels can call this."""


def maximum(vector: Any, other: Any) -> Any:
    """Return the greater value in each lane. Only kernels can call this."""


_INSTRUCTIONS = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "and": "and_", "or": "or_", "xor": "xor"}
for _name, _instruction in _INSTRUCTIONS.items():
    for _attribute in (f"__{_name}__", f"__i{_name}__"):
        _define_operator(getattr(operator, _attribute), partial(_emit_arithmetic, _instruction))
for _name, _symbol in {"eq": "==", "ne": "!=", "lt": "<", "gt": ">", "ge": ">="}.items():
    _define_operator(getattr(operator, _name), partial(_emit_comparison, _symbol), is_comparison=True)
_define_operator(operator.rshift, _emit_right_shift)
_define_operator(minimum, partial(_emit_extremum, "<"))
_define_operator(maximum, partial(_emit_extremum, ">"))
