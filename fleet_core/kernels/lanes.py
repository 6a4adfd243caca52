"""Vectors of 16 numbers for kernels, where Numba's own vectorizer falls short.

They are LLVM's generic vectors, which become AVX, SSE or NEON code as the processor allows. Arithmetic wraps
in the lanes' own type, and a scalar operand is cast to it. These functions can be called only in kernels.
"""

# mypy: allow-untyped-calls

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.datamodel.models import PrimitiveModel

LANES = 16

_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic
_WORD = ir.IntType(32)


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes({dtype})")


class _Model(PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


extending.register_model(_Lanes)(_Model)


@_intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """`array[at : at + LANES]`, unchecked."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, array, args[0], args[1], vector), align=1)

    return _Lanes(array.dtype)(array, types.intp), build


@_intrinsic
def store(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    """`array[at : at + LANES] = lanes`, unchecked, cast to the array's type."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = _cast(context, builder, args[2], lanes, array.dtype)
        builder.store(value, _address(context, builder, array, args[0], args[1], value.type), align=1)

    return types.void(array, types.intp, lanes), build


@_intrinsic
def scatter(_: Any, array: Any, at: Any, places: Any, lanes: Any) -> Any:
    """Writes each lane's bytes from `array[at + place]` on, unchecked. Later lanes overwrite earlier ones."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for lane in range(LANES):
            place, value = (builder.extract_element(vector, _WORD(lane)) for vector in args[2:])
            target = _address(context, builder, array, args[0], builder.add(args[1], place), value.type)
            builder.store(value, target, align=1)

    return types.void(array, types.intp, places, lanes), build


@_intrinsic
def ramp(_: Any, dtype: Any) -> Any:
    """0, 1, ... 15."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_value_type(signature.return_type)(list(range(LANES)))

    return _Lanes(dtype.instance_type)(dtype), build


@_intrinsic
def cast(_: Any, value: Any, dtype: Any) -> Any:
    """Lanes of `dtype` from other lanes, or from a scalar. Floats go to signed integers toward zero."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _cast(context, builder, args[0], value, dtype.instance_type)

    return _Lanes(dtype.instance_type)(value, dtype), build


@_intrinsic
def reinterpret(_: Any, lanes: Any, dtype: Any) -> Any:
    """The same bits as lanes of another type of the same size."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return _Lanes(dtype.instance_type)(lanes, dtype), build


@_intrinsic
def replace_nan(_: Any, lanes: Any, fill: Any) -> Any:
    """`fill` in the lanes that hold NaN."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        other = _cast(context, builder, args[1], fill, lanes.dtype)
        return builder.select(builder.fcmp_ordered("==", args[0], args[0]), args[0], other)

    return lanes(lanes, fill), build


@_intrinsic
def floor(_: Any, lanes: Any) -> Any:
    """Floating-point lanes, rounded down."""
    return lanes(lanes), _calling(f"llvm.floor.v{LANES}f{lanes.dtype.bitwidth}")


@_intrinsic
def largest(_: Any, lanes: Any) -> Any:
    """The largest of unsigned lanes."""
    return lanes.dtype(lanes), _calling(f"llvm.vector.reduce.umax.v{LANES}i{lanes.dtype.bitwidth}")


def _calling(name: str) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(context.get_value_type(signature.return_type), [args[0].type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return build


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any, pointee: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), pointee.as_pointer())


def _cast(context: Any, builder: Any, value: Any, kind: Any, dtype: Any) -> Any:
    vector = context.get_value_type(_Lanes(dtype))
    if not isinstance(kind, _Lanes):
        first = builder.insert_element(vector(None), context.cast(builder, value, kind, dtype), _WORD(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_WORD, LANES)(None))
    wider = dtype.bitwidth > kind.dtype.bitwidth
    if isinstance(kind.dtype, types.Float):
        resize = builder.fpext if wider else builder.fptrunc
        convert = resize if isinstance(dtype, types.Float) else builder.fptosi
    elif isinstance(dtype, types.Float):
        convert = builder.sitofp if kind.dtype.signed else builder.uitofp
    else:
        convert = (builder.sext if kind.dtype.signed else builder.zext) if wider else builder.trunc
    return convert(value, vector)  # llvmlite returns `value` itself if the types agree


def _define(function: Any, floating: str | None, signed: str, unsigned: str) -> None:
    """Teaches Numba `function(lanes, lanes or scalar)`, from LLVM's instruction for each type."""

    def result(left: Any, right: Any) -> Any:
        fits = isinstance(left, _Lanes) and (right == left or isinstance(right, types.Number))
        return left if fits else None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        dtype = signature.return_type.dtype
        left, right = args[0], _cast(context, builder, args[1], signature.args[1], dtype)
        if isinstance(dtype, types.Float):
            name, compare = floating, builder.fcmp_ordered
        else:
            name, compare = (
                (signed, builder.icmp_signed) if dtype.signed else (unsigned, builder.icmp_unsigned)
            )
        if name in ("<", ">"):
            return builder.select(compare(name, left, right), left, right)
        return getattr(builder, str(name))(left, right)

    extending.type_callable(function)(lambda _: result)
    for other in (_Lanes, types.Number):
        extending.lower_builtin(function, _Lanes, other)(build)


_define(operator.add, "fadd", "add", "add")
_define(operator.sub, "fsub", "sub", "sub")
_define(operator.mul, "fmul", "mul", "mul")
_define(operator.and_, None, "and_", "and_")
_define(operator.or_, None, "or_", "or_")
_define(operator.xor, None, "xor", "xor")
_define(operator.lshift, None, "shl", "shl")
_define(operator.rshift, None, "ashr", "lshr")
_define(min, "<", "<", "<")
_define(max, ">", ">", ">")
