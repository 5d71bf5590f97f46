"""Eight float32 values that compiled code treats as one number.

One lane holds one subspace, so a record is scored in eight subspaces at a time. Vectors across
records would be left to the compiler, but then a lone record would be slow, and its rounding would
depend on its place in the batch.

Arithmetic works lane by lane and accepts plain numbers. A comparison gives 1 or 0 in each lane.
Outside the kernels, `spread_out` and `by_field` turn one value per field into lanes and back.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
)

from streamer.engine.jit import Array

WIDTH = 8
Lanes = Any

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)
_FUSE = ("contract",)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _floats(value: float) -> Any:
    return ir.Constant(_FLOATS, [value] * WIDTH)


def _integers(value: int) -> Any:
    return ir.Constant(_INTEGERS, [value] * WIDTH)


def _operation(function: Any, emit: Callable[..., Any], result: Any = _LANES) -> None:
    """Teach the compiler `function` on lanes; `emit(builder, *vectors)` writes its instructions."""
    arity = emit.__code__.co_argcount - 1
    is_ours = getattr(function, "__module__", None) == __name__

    def result_type(*kinds: Any) -> Any:
        fits = all(kind == _LANES or isinstance(kind, types.Number) for kind in kinds)
        return result if fits and (is_ours or _LANES in kinds) else None

    typers = [lambda a: result_type(a), lambda a, b: result_type(a, b)]
    typers.append(lambda a, b, c: result_type(a, b, c))
    type_callable(function)(lambda _: typers[arity - 1])

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def widen(value: Any, kind: Any) -> Any:
            if kind == _LANES:
                return value
            number = context.cast(builder, value, kind, types.float32)
            first = builder.insert_element(_floats(0), number, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, _integers(0))

        return emit(builder, *map(widen, values, signature.args))

    mixed = [(_LANES, _LANES), (_LANES, types.Number), (types.Number, _LANES)]
    for kinds in [(types.Any,) * arity] if is_ours else mixed if arity == 2 else [(_LANES,)]:
        lower_builtin(function, *kinds)(lower)


def _defined_by(emit: Callable[..., Any], result: Any = _LANES) -> Callable[..., Any]:
    def function(*_: Any) -> Any:
        raise NotImplementedError("lanes exist in compiled code only")

    _operation(function, emit, result)
    return function


def _compare(sign: str) -> Callable[..., Any]:
    return lambda b, x, y: b.select(b.fcmp_ordered(sign, x, y), _floats(1), _floats(0))


def _llvm(builder: Any, name: str, vector: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS])
    declared = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32")
    return builder.call(declared, [vector])


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    value = _floats(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = builder.fadd(builder.fmul(value, x, flags=_FUSE), _floats(coefficient), flags=_FUSE)
    return value


def _larger(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), y, x)


def _exp(builder: Any, x: Any) -> Any:
    """For x <= 0: a whole power of two, times the Taylor series of the rest."""
    # The floor keeps products of the result clear of subnormal numbers, which are slow.
    power = builder.fmul(_larger(builder, x, _floats(-30)), _floats(1 / math.log(2)))
    whole = builder.fptosi(builder.fsub(power, _floats(0.5)), _INTEGERS)
    rest = builder.fsub(power, builder.sitofp(whole, _FLOATS))
    scale = builder.shl(builder.add(whole, _integers(127)), _integers(23))
    series = [math.log(2) ** n / math.factorial(n) for n in range(5)]
    return builder.fmul(_polynomial(builder, rest, series), builder.bitcast(scale, _FLOATS))


def _log(builder: Any, x: Any) -> Any:
    """For finite x > 0: the exponent's bits, plus the atanh series of a mantissa near 1."""
    bits = builder.bitcast(x, _INTEGERS)
    root_of_half = _integers(0x3F3504F3)
    exponent = builder.ashr(builder.sub(bits, root_of_half), _integers(23))
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _integers(23))), _FLOATS)
    ratio = builder.fdiv(builder.fsub(mantissa, _floats(1)), builder.fadd(mantissa, _floats(1)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2, 2 / 3, 2 / 5])
    whole = builder.fmul(builder.sitofp(exponent, _FLOATS), _floats(math.log(2)))
    return builder.fadd(whole, builder.fmul(ratio, series))


def _reduce(builder: Any, x: Any, join: Callable[[Any, Any], Any]) -> Any:
    for shift in (4, 2, 1):
        turned = ir.Constant(_INTEGERS, [(lane + shift) % WIDTH for lane in range(WIDTH)])
        x = join(x, builder.shuffle_vector(x, x, turned))
    return builder.extract_element(x, ir.IntType(32)(0))


for _operators, _emit in {
    (operator.add, operator.iadd): lambda b, x, y: b.fadd(x, y, flags=_FUSE),
    (operator.sub, operator.isub): lambda b, x, y: b.fsub(x, y, flags=_FUSE),
    (operator.mul, operator.imul): lambda b, x, y: b.fmul(x, y, flags=_FUSE),
    (operator.truediv,): lambda b, x, y: b.fdiv(x, y),
    (operator.gt,): _compare(">"),
    (operator.lt,): _compare("<"),
}.items():
    for _operator in _operators:
        _operation(_operator, _emit)

splat = _defined_by(lambda b, x: x)
where = _defined_by(lambda b, c, x, y: b.select(b.fcmp_unordered("!=", c, _floats(0)), x, y))
known = _defined_by(lambda b, x: _compare("==")(b, x, x))  # 0 where NaN
larger = _defined_by(_larger)  # keeps a NaN in its first argument, as does `smaller`
smaller = _defined_by(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), y, x))
magnitude = _defined_by(lambda b, x: _llvm(b, "fabs", x))
sqrt = _defined_by(lambda b, x: _llvm(b, "sqrt", x))
exp = _defined_by(_exp)
log = _defined_by(_log)
total = _defined_by(lambda b, x: _reduce(b, x, b.fadd), types.float32)
highest = _defined_by(lambda b, x: _reduce(b, x, partial(_larger, b)), types.float32)


def _view(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    size = context.get_constant(types.intp, 4 * WIDTH)
    strides = [size]
    for extent in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], extent))
    view = context.make_array(kind)(context, builder)
    data = builder.bitcast(data, view.data.type)
    context.populate_array(
        view, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None
    )
    return view._getvalue()


class _RecordType(types.Type):  # type: ignore[misc]
    """A record of a `table`, whose columns read and write as lanes."""

    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(name=f"Lanes{record}")

    def shape(self, name: str) -> tuple[int, ...]:
        """The column `all` is the whole record."""
        whole = (self.record.size // (4 * WIDTH),)
        return whole if name == "all" else tuple(self.record.typeof(name).shape[:-1])

    def column(self, name: str) -> Any:
        axes = len(self.shape(name))
        return types.Array(_LANES, axes, "C", aligned=False) if axes else _LANES

    def address(self, builder: Any, value: Any, name: str) -> Any:
        return cgutils.get_record_member(
            builder, value, 0 if name == "all" else self.record.offset(name), _FLOATS
        )


register_model(_RecordType)(
    lambda manager, kind: models.PrimitiveModel(
        manager, kind, manager.lookup(kind.record).get_value_type()
    )
)


@infer_getattr
class _Columns(AttributeTemplate):  # type: ignore[misc]
    key = _RecordType

    def generic_resolve(self, kind: Any, name: str) -> Any:
        return kind.column(name)


def _read_column(context: Any, builder: Any, kind: Any, value: Any, name: str) -> Any:
    address = kind.address(builder, value, name)
    shape = [context.get_constant(types.intp, n) for n in kind.shape(name)]
    if not shape:
        return builder.load(address, align=4)
    return _view(context, builder, kind.column(name), address, shape)


def _write_column(_: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    builder.store(values[1], signature.args[0].address(builder, values[0], name), align=4)


lower_getattr_generic(_RecordType)(_read_column)
lower_setattr_generic(_RecordType)(_write_column)


def _lanes(_: Any, array: Any) -> Any:
    """See a `table`'s record, or a contiguous float32 array, as lanes.

    An array's last axis of WIDTH goes; a lone axis shrinks.
    """
    if isinstance(array, types.Record):
        return _RecordType(array)(array), lambda _, __, ___, values: values[0]
    if array.dtype != types.float32 or array.layout != "C":
        return None
    kind = types.Array(_LANES, max(array.ndim - 1, 1), "C", aligned=False)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        *shape, last = cgutils.unpack_tuple(builder, source.shape)
        shape = shape or [builder.udiv(last, last.type(WIDTH))]
        return _view(context, builder, kind, source.data, shape)

    return kind(array), emit


def _scratch(_: Any, count: Any) -> Any:
    """Room on the stack for a constant number of lanes."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = types.Array(_LANES, 1, "C", aligned=False)

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        data = cgutils.alloca_once(builder, ir.ArrayType(_FLOATS, count.literal_value))
        extent = context.get_constant(types.intp, count.literal_value)
        return _view(context, builder, kind, data, [extent])

    return kind(count), emit


def _gather(_: Any, values: Any, indexes: Any) -> Any:
    """`values[indexes]`, for contiguous float32 values and WIDTH int32 indexes."""

    def emit(context: Any, builder: Any, _: Any, arrays: Any) -> Any:
        source = context.make_array(values)(context, builder, arrays[0]).data
        places = context.make_array(indexes)(context, builder, arrays[1]).data
        vector = _floats(0)
        for lane in map(ir.IntType(32), range(WIDTH)):
            place = builder.load(builder.gep(places, [lane]))
            value = builder.load(builder.gep(source, [place]))
            vector = builder.insert_element(vector, value, lane)
        return vector

    return _LANES(values, indexes), emit


lanes: Callable[[Any], Any] = intrinsic(_lanes)
scratch: Callable[[int], Any] = intrinsic(prefer_literal=True)(_scratch)
gather: Callable[[Any, Any], Lanes] = intrinsic(_gather)


def table(*names: str, **shapes: tuple[int, ...]) -> np.dtype[Any]:
    """The type of a record that holds a number, or an array of this shape, for WIDTH fields."""
    columns = dict.fromkeys(names, ()) | shapes
    return np.dtype([(name, "f4", (*shape, WIDTH)) for name, shape in columns.items()])


def groups(fields: int) -> int:
    """How many such records hold this many fields."""
    return -(-fields // WIDTH)


def by_field(column: Array) -> Array:
    """(groups, ..., WIDTH) as (groups * WIDTH, ...)."""
    return np.moveaxis(column, -1, 1).reshape(len(column) * WIDTH, *column.shape[1:-1])


def spread_out(values: Array) -> Array:
    """(fields, ...) as (groups, ..., WIDTH). Spare lanes repeat the last field."""
    places = np.arange(groups(len(values)) * WIDTH).reshape(-1, WIDTH)
    return values.take(places, axis=0, mode="clip").transpose(0, *range(2, values.ndim + 1), 1)
