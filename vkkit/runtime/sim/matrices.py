"""Computing with cooperative matrices: products, conversions, reductions and functions of each element."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from vkkit.runtime.sim.code import Action, SpirvOp, Translator, charge
from vkkit.runtime.sim.flow import call_function
from vkkit.runtime.sim.fragments import Fragments
from vkkit.runtime.sim.lanes import (
    Array,
    Scalar,
    Undefined,
    Value,
    data_of,
    origin_of,
    rearranged,
    signed,
    with_origin,
)
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.types import DType, refuse

_RESULT_SIGNED, _SATURATING = 0x8, 0x10  # in a product's operands, after a bit for each signed operand
_ROWS, _COLUMNS, _QUADS = 0x1, 0x2, 0x4  # what a reduction combines
_CONVERSIONS = {
    *("FConvert", "SConvert", "UConvert", "ConvertFToU", "ConvertFToS", "ConvertUToF", "ConvertSToF"),
    "Bitcast",
}
_ARITHMETIC = {"SNegate", "FNegate", "IAdd", "FAdd", "ISub", "FSub", "IMul", "FMul", "FDiv", "SDiv", "UDiv"}


def _fragments(op: SpirvOp, *positions: int) -> list[Fragments]:
    """Those of the result, and of these operands."""
    return [Fragments(op, declared) for declared in (op.type, *map(op.operand_type, positions))]


def on_matrices(op: SpirvOp, action: Action) -> Action:
    """Adapt the action of an instruction that takes vectors as well, if this one takes matrices."""
    if op.name in ("CompositeExtract", "CompositeInsert"):
        _require_slot(op)
    if not op.type_id or not op.type.matrix:
        return action
    if op.name in _CONVERSIONS:
        return _rearranging(op, action)
    if op.name.removesuffix("ReplicateEXT").endswith(("CompositeConstruct", "ConstantComposite")):
        return _together(op, lambda m: m.values[op.operands[0]] * op.type.count, op.operands[:1])
    if op.name == "MatrixTimesScalar":
        return _together(op, action, op.operands[1:])
    return _together(op, action, ()) if op.name in _ARITHMETIC else action


def _require_slot(op: SpirvOp) -> None:
    position = int(op.name == "CompositeInsert")
    inside = op.operand_type(position)
    for index in op.operands[position + 1 :]:
        if inside.matrix and index >= inside.count:
            raise refuse(f"element {index} of a cooperative matrix whose length is {inside.count}")
        inside = inside.part(index)[0]


def _together(op: SpirvOp, action: Action, scalars: tuple[int, ...]) -> Action:
    """`scalars` are the ids of operands on which all invocations must agree."""
    (fragments,) = _fragments(op)

    def together(m: Machine) -> Value:
        fragments.require_together(m, (m.values[scalar][0] for scalar in scalars), "a scalar")
        charge(m, fragments.slots)
        return tuple(action(m))

    return together


def _rearranging(op: SpirvOp, action: Action, change: Callable[[Array], Array] = np.asarray) -> Action:
    """`action` gives the result in its operand's arrangement. `change` takes and gives whole matrices."""
    result, source = _fragments(op, 0)
    return _together(op, lambda m: result.shares(m, rearranged(change, source.whole(m, action(m)))), ())


def _convert_use(op: SpirvOp) -> Action:
    return _rearranging(op, lambda m: m.values[op.operands[0]])


def _transpose(op: SpirvOp) -> Action:
    return _rearranging(op, lambda m: m.values[op.operands[0]], lambda whole: whole.swapaxes(1, 2))


def _length(op: SpirvOp) -> Action:
    length = (np.uint32(op.context.types[op.operands[0]].count),)
    return lambda m: length


def _product(a: Array, b: Array, c: Array, flags: int, dtype: DType) -> Array:
    """Floats are summed exactly and rounded once, which is the best that a device may do."""
    if dtype.kind != "u":
        a, b, c = (one.astype(np.float64) for one in (a, b, c))
        return np.asarray((a @ b + c).astype(dtype))
    a, b, c = ((signed(one) if flags >> i & 1 else one).astype(np.int64) for i, one in enumerate((a, b, c)))
    total = a @ b + c
    if flags & _SATURATING:
        ends = np.iinfo(f"{'i' if flags & _RESULT_SIGNED else 'u'}{dtype.itemsize}")
        total = total.clip(ends.min, ends.max)
    return np.asarray(total.astype(dtype))


def _product_origin(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """An element is undefined if any in its row of `a` or its column of `b` is, even beside a zero."""
    origin = np.broadcast_to(origin_of(c), data_of(c).shape)
    for factor, axis in ((a, 2), (b, 1)):
        if type(factor) is Undefined:
            origin = np.maximum(origin, factor.origin.max(axis=axis, keepdims=True))
    return origin


def _multiply_add(op: SpirvOp) -> Action:
    (result, *operands), flags = _fragments(op, 0, 1, 2), sum(op.operands[3:4])

    def multiply_add(m: Machine) -> Value:
        a, b, c = (one.whole(m, m.values[given]) for one, given in zip(operands, op.operands, strict=False))
        m.float_exception = False
        total = _product(data_of(a), data_of(b), data_of(c), flags, op.dtype)
        value = result.shares(m, with_origin(total, _product_origin(a, b, c)))
        if m.float_exception and op.dtype.kind != "u":
            largest = (np.abs(data_of(one).astype(np.float64)).max(axis=(1, 2)) for one in (a, b))
            given = [*((result.in_any_lane(m, one),) for one in largest), m.values[op.operands[2]]]
            m.recorder.non_finite(op.site, m.mask, "MulAdd of matrices with at most", given, value)
        charge(m, sum(one.slots for one in operands))
        return value

    return _together(op, multiply_add, ())


def _per_element(op: SpirvOp) -> Action:
    (fragments,), (source, function, *more) = _fragments(op), op.operands

    def apply(m: Machine, slot: int) -> Scalar:
        row, column = fragments.positions(m, slot)
        given = (
            m.values[one][slot : slot + 1] if op.context.type_of[one].matrix else m.values[one]
            for one in (source, *more)
        )
        return call_function(m, op.context, function, [(row,), (column,), *given])[0]

    return _together(op, lambda m: tuple(apply(m, slot) for slot in range(fragments.slots)), ())


def _grouped(whole: Array, mode: int) -> Array:
    """The elements that a reduction combines: by instance, row and column of the groups, and member."""
    instances, rows, columns = whole.shape
    down, across = (
        (2, 2) if mode & _QUADS else (rows if mode & _COLUMNS else 1, columns if mode & _ROWS else 1)
    )
    groups = whole.reshape(instances, rows // down, down, columns // across, across).swapaxes(2, 3)
    return groups.reshape(*groups.shape[:3], -1)


def _reduce(op: SpirvOp) -> Action:
    (result, source), (matrix, mode, function) = _fragments(op, 0), op.operands

    def halved(m: Machine, groups: Scalar) -> Scalar:
        """Combine the members in pairs, which the invocations share out. An odd one is carried over."""
        instances, *shape, members = data_of(groups).shape
        half = members // 2
        count = shape[0] * shape[1] * half
        pairs = np.arange(-(-count // source.holders) * source.holders) % count  # by place

        def side(start: int, all_: Array) -> Array:
            return all_[..., start : start + half].reshape(instances, -1)[:, pairs]

        left, right = (source.dealt(m, rearranged(partial(side, start), groups)) for start in (0, half))
        calls = (
            call_function(m, op.context, function, [(x,), (y,)]) for x, y in zip(left, right, strict=True)
        )
        found = source.collected(m, tuple(value[0] for value in calls))

        def joined(part: Callable[[Scalar], Scalar]) -> Array:
            new, old = (np.broadcast_to(part(one), data_of(one).shape) for one in (found, groups))
            return np.concatenate([new[:, :count].reshape(instances, *shape, half), old[..., 2 * half :]], 3)

        return with_origin(joined(data_of), joined(origin_of))

    def reduce(m: Machine) -> Value:
        groups = rearranged(partial(_grouped, mode=mode), source.whole(m, m.values[matrix]))
        while data_of(groups).shape[3] > 1:
            groups = halved(m, groups)
        shape = len(data_of(groups)), result.rows, result.columns
        return result.shares(m, rearranged(lambda totals: np.broadcast_to(totals[..., 0], shape), groups))

    return _together(op, reduce, ())


TRANSLATORS: dict[str, Translator] = {
    "CooperativeMatrixLengthKHR": _length,
    "CooperativeMatrixMulAddKHR": _multiply_add,
    "CooperativeMatrixConvertNV": _convert_use,
    "CooperativeMatrixTransposeNV": _transpose,
    "CooperativeMatrixPerElementOpEXT": _per_element,
    "CooperativeMatrixReduceEXT": _reduce,
}
