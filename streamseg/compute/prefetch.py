"""A hint that loads a cache line early, for sparse reads that the processor cannot predict."""

from typing import Any

from llvmlite import ir
from numba import types

from streamseg.compute.jit import intrinsic


@intrinsic
def prefetch_element(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading the element of a C-contiguous `array` at the flat `index`, which may be out of bounds."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        element = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        arguments = [element, *map(ir.IntType(32), (0, 3, 1))]  # a read, into all cache levels, of data
        function_type = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type), arguments)

    return types.none(array, types.intp), generate_code
