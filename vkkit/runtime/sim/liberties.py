"""Computing otherwise than usual, in the ways that Vulkan allows a device, as `Watch.liberties` asks.

Each `Liberty` of arithmetic has a function here that takes an instruction, and gives a `Variant` if it
applies. Variants work on plain scalars; whatever is undefined in the usual result stays so. The instructions
of `images` take their own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from vkkit.runtime.observation import Liberty, TieBreak
from vkkit.runtime.sim import coarse, scalars
from vkkit.runtime.sim.code import Action, SpirvOp
from vkkit.runtime.sim.float_modes import Function, flushed, flushing_operands, flushing_result, widths_with
from vkkit.runtime.sim.lanes import Scalar, Undefined, Value, data_of, in_lane, origin_of, signed, unsigned
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.notation import notation, operands_of, shown_operands, value_operands
from vkkit.runtime.sim.origins import number_text

Variant = Callable[..., Value]  # takes the machine, the instruction's function so far, and the operands
ROUNDS_TIES = ("Round", *scalars.NORMALISED)
_HALF = np.dtype(np.float16)
_PRODUCTS, _SUMS = ("FMul", "VectorTimesScalar"), ("FAdd", "FSub")


def _each(formula: Callable[..., Scalar], given: Sequence[Value]) -> Value:
    count = max(map(len, given))
    return tuple(map(formula, *(value * (count // len(value)) for value in given)))


def _operand_dtypes(op: SpirvOp) -> list[np.dtype[np.generic]]:
    known = op.context.type_of
    return [known[operand].dtypes[0] for operand in value_operands(op) if operand in known]


def _is_precise(op: SpirvOp) -> bool:
    return "NoContraction" in op.context.module.decorations(op.result)


def _rounded(m: Machine, x: Scalar) -> Scalar:
    even = np.rint(x)
    steps = {
        TieBreak.TO_ODD: x - even,
        TieBreak.AWAY_FROM_ZERO: np.sign(x) / 2,
        TieBreak.UPWARD: abs(x - even),
    }
    return np.where(np.abs(x - even) == 0.5, x + steps[m.recorder.watch.liberties.tie_break], even)


def _tie(op: SpirvOp) -> Variant | None:
    if op.name == "Round":
        return lambda m, function, value: tuple(_rounded(m, x) for x in value)
    if op.name in scalars.NORMALISED:
        return lambda m, function, value: (scalars.pack_normalised(op.name, value, partial(_rounded, m)),)
    return None


def _truncation(op: SpirvOp) -> Variant | None:
    """The operands are cut short first, so that the instruction has nothing left to round."""
    if op.name in ("PackHalf2x16", "QuantizeToF16"):  # no execution mode governs these
        cut = partial(scalars.to_float_toward_zero, dtype=_HALF)
        return lambda m, function, value: function(tuple(cut(x).astype(x.dtype) for x in value))
    if op.name not in ("FConvert", "ConvertSToF", "ConvertUToF") or op.dtype.itemsize != 2:
        return None
    declared = op.dtype == _HALF and 16 in widths_with(op, "RoundingModeRTE")
    if declared or "FPRoundingMode" in op.context.module.decorations(op.result):
        return None
    read = signed if op.name == "ConvertSToF" else data_of
    return lambda m, function, value: tuple(scalars.to_float_toward_zero(read(x), op.dtype) for x in value)


def _formula(op: SpirvOp) -> Variant | None:
    if op.name not in coarse.INHERITED or op.dtype.name not in ("float16", "float32"):
        return None
    return lambda m, function, *given: _each(partial(coarse.INHERITED[op.name], coarse.Coarse(0)), given)


def _error(op: SpirvOp) -> Variant | None:
    def erring(m: Machine, function: Function, *given: Value) -> Value:
        device, usual = coarse.Coarse(m.recorder.watch.liberties.sign), function(*given)
        if op.name in coarse.LAST_STEP:
            return tuple(device.by_ulps(x.astype(np.float64), coarse.LAST_STEP[op.name], x) for x in usual)
        pairs = zip(_each(partial(coarse.INEXACT[op.name], device), given), usual, strict=True)
        return tuple(np.where(np.isfinite(off), off, x) for off, x in pairs)  # an overflow is the formula's

    inexact = op.name in coarse.INEXACT or op.name in coarse.LAST_STEP
    return erring if inexact and op.dtype.name in ("float16", "float32") else None


def _fusion(op: SpirvOp) -> Variant | None:
    """A sum is fused with a product that it adds, and fma() is taken apart."""
    if op.name == "Fma":
        return lambda m, function, *given: _each(lambda a, b, c: a * b + c, given)
    if op.name not in _SUMS or _is_precise(op) or op.dtype == np.float64 or op.toward_zero:
        return None

    def fused(m: Machine, usual: Scalar, *terms: Scalar) -> Scalar:
        wide = [term.astype(np.float64) for term in terms]
        for at in (0, 1)[:: m.recorder.watch.liberties.sign]:
            name, *factors = m.lineage.of(terms[at])
            if name in _PRODUCTS:
                wide[at] = np.multiply(*factors, dtype=np.float64)
                return (wide[0] + wide[1] if op.name == "FAdd" else wide[0] - wide[1]).astype(op.dtype)
        return usual

    return lambda m, function, a, b: tuple(map(partial(fused, m), function(a, b), a, b))


def _rearrangement(op: SpirvOp) -> Variant | None:
    """(a + b) - a becomes b, and (a - b) + b becomes a."""
    if op.name not in _SUMS or _is_precise(op):
        return None

    def simplified(m: Machine, usual: Scalar, left: Scalar, right: Scalar) -> Scalar:
        for whole, part in ((left, right), (right, left)):
            name, *terms = m.lineage.of(whole)
            if name not in _SUMS:
                continue
            signs = (1, 1 if name == "FAdd" else -1)
            for at in (0, 1):
                if terms[at] is part and (signs[at] == 1) == (op.name == "FSub"):
                    negated = (signs[1 - at] == -1) != (op.name == "FSub" and whole is right)
                    return -terms[1 - at] if negated else terms[1 - at]
        return usual

    return lambda m, function, a, b: tuple(map(partial(simplified, m), function(a, b), a, b))


def _finite_only(op: SpirvOp) -> Variant | None:
    """A test for NaN or infinity is folded away, as by a compiler that assumes there is none."""
    if op.name not in ("IsNan", "IsInf", "FUnordNotEqual", "FOrdEqual"):
        return None
    if 8 * _operand_dtypes(op)[0].itemsize in widths_with(op, "SignedZeroInfNanPreserve"):
        return None
    if op.name.startswith("Is"):
        return lambda m, function, value: (np.False_,) * len(value)
    folded = np.bool_(op.name == "FOrdEqual")
    return lambda m, function, a, b: tuple(
        folded if x is y else usual for x, y, usual in zip(a, b, function(a, b), strict=True)
    )


def _flushing(flush: Callable[..., Value]) -> Callable[[SpirvOp], Variant | None]:
    def variant(op: SpirvOp) -> Variant | None:
        widths = {16, 32, 64} - widths_with(op, "DenormPreserve")
        if op.name == "Load" or all(dtype.kind != "f" for dtype in (op.dtype, *_operand_dtypes(op))):
            return None
        return lambda m, function, *given: flush(op, widths, function, *given)

    return variant


def _in_16_bits(scalar: Scalar, is_signed: bool) -> Scalar:
    if scalar.dtype == np.float32:
        return flushed(scalar.astype(_HALF)).astype(np.float32)
    if scalar.dtype == np.uint32:
        return scalar.astype(np.int16 if is_signed else np.uint16).astype(np.uint32)
    return scalar


def _mediump(op: SpirvOp) -> Variant | None:
    if "RelaxedPrecision" not in op.context.module.decorations(op.result):
        return None
    signs = [declared.signed for declared in op.type.scalar_types]

    def relaxed(m: Machine, function: Function, *given: Value) -> Value:
        """An integer operand may be a word of bits, as for unpackHalf2x16(), so it is left whole."""
        narrow = (tuple(_in_16_bits(x, False) if x.dtype.kind == "f" else x for x in v) for v in given)
        result = function(*narrow)
        return result if op.name.startswith("Pack") else tuple(map(_in_16_bits, result, signs))

    return relaxed


# Those that replace an instruction's function come before those that build on it.
_VARIANTS: dict[Liberty, Callable[[SpirvOp], Variant | None]] = {
    Liberty.TIE: _tie,
    Liberty.TRUNCATION: _truncation,
    Liberty.FORMULA: _formula,
    Liberty.ERROR: _error,
    Liberty.FUSION: _fusion,
    Liberty.REARRANGEMENT: _rearrangement,
    Liberty.FINITE_ONLY: _finite_only,
    Liberty.FLUSHED_OPERAND: _flushing(flushing_operands),
    Liberty.FLUSHED_RESULT: _flushing(flushing_result),
    Liberty.MEDIUMP: _mediump,
}


def _change(old: Scalar, new: Scalar) -> Scalar:
    """How far apart two results are: from 0 to 2 for numbers, by their larger, and 3 if one is none."""
    old, new = (x.astype(np.float64) for x in (old, new))
    same = (old == new) | (np.isnan(old) & np.isnan(new))
    return np.where(same, 0, np.nan_to_num(np.abs(old - new) / np.maximum(np.abs(old), np.abs(new)), nan=3))


class Liberties:
    """Those that one instruction may take."""

    def __init__(self, op: SpirvOp) -> None:
        self._op = op

    @cached_property
    def _variants(self) -> list[tuple[Liberty, Variant]]:
        return [(liberty, variant) for liberty, make in _VARIANTS.items() if (variant := make(self._op))]

    def taken(self, m: Machine, function: Function, given: Sequence[Value], usual: Value) -> Value:
        """The result with every liberty that the watch allows here. Each that changes it is recorded."""
        op = self._op
        if not self._variants:
            return usual
        plain, result = [tuple(map(data_of, value)) for value in given], tuple(map(data_of, usual))
        for liberty, variant in self._variants:
            if is_allowed(m, op, liberty):
                changed = variant(m, _remembering(function, plain, result), *plain)
                function = partial(variant, m, function)
                for i, (old, new) in enumerate(zip(result, changed, strict=True)):
                    if new is not old:
                        self._record(m, liberty, plain, i, Undefined(old, origin_of(usual[i])), new)
                result = changed
        if op.name in (*_PRODUCTS, *_SUMS) and not _is_precise(op):
            for i, scalar in enumerate(result):
                m.lineage.add((op.result, i), scalar, op.name, *(value[i % len(value)] for value in plain))
        pairs = zip(result, usual, strict=True)
        return tuple(Undefined(new, old.origin) if type(old) is Undefined else new for new, old in pairs)

    def _record(
        self, m: Machine, liberty: Liberty, given: Sequence[Value], at: int, old: Undefined, new: Scalar
    ) -> None:
        """Keep the largest change that a liberty makes on a line, as its example."""
        op = self._op
        if not (largest := _largest_change(m, op, liberty, old, new)):
            return
        lane, change = largest
        operands = operands_of(op, given, at)
        shown = [in_lane(x, lane) for x in shown_operands(op, operands)]
        text = notation(op, operands).format(*map(number_text, shown)) if given else "a variable"
        before, after = (self._result_text(in_lane(x, lane)) for x in (old.data, new))
        figures = {"operands": tuple(x.item() for x in shown), "change": change}
        figures |= {"instruction": op.name, "type": op.dtype.name}
        m.recorder.took(liberty, op.site, lane, f"{text} may be {after} instead of {before}", figures)

    def _result_text(self, result: Scalar) -> str:
        if self._op.name.startswith("Pack"):
            return f"{int(result):#010x}"
        return number_text(signed(result) if self._op.type.scalar_types[0].signed else result)


def is_allowed(m: Machine, op: SpirvOp, liberty: Liberty) -> bool:
    allowed = m.recorder.watch.liberties
    return liberty in allowed.kinds and (liberty, op.site) not in allowed.exempt


def _largest_change(
    m: Machine, op: SpirvOp, liberty: Liberty, old: Scalar, new: Scalar
) -> tuple[int, float] | None:
    """The lane and the size of a liberty's largest change, unless it has made one as large on this line."""
    if not (unsigned(data_of(old)) != unsigned(new)).any():
        return None
    changes = _change(data_of(old), new) * (m.mask.bits & (origin_of(old) == 0))
    lane = int(changes.argmax())
    return (
        (lane, float(changes[lane]))
        if m.recorder.is_largest_change(liberty, op.site, changes[lane])
        else None
    )


def record_change(
    m: Machine, op: SpirvOp, liberty: Liberty, text: str, operands: Sequence[Scalar], old: Scalar, new: Scalar
) -> None:
    """Record a liberty that an image instruction took. `text` has {} for each of the plain `operands`."""
    if largest := _largest_change(m, op, liberty, old, new):
        lane, change = largest
        shown = [in_lane(x, lane) for x in operands]
        before, after = in_lane(data_of(old), lane), in_lane(new, lane)
        text = (text + " may be {} instead of {}").format(*map(number_text, (*shown, after, before)))
        figures = {"operands": tuple(x.item() for x in shown), "change": change}
        m.recorder.took(
            liberty, op.site, lane, text, figures | {"instruction": op.name, "type": after.dtype.name}
        )


def _remembering(function: Function, operands: Sequence[Value], result: Value) -> Function:
    """The function, which need not work out its result for these very operands again."""

    def apply(*given: Value) -> Value:
        same = all(x is y for x, y in zip(sum(given, ()), sum(operands, ()), strict=True))
        return result if same else function(*given)

    return apply


def relaxed_load(op: SpirvOp, load: Action) -> Action:
    """A load, which may lose bits if it is `mediump`."""
    if "RelaxedPrecision" not in op.context.module.decorations(op.result):
        return load
    liberties = Liberties(op)

    def action(m: Machine) -> Value:
        value: Value = load(m)
        if not m.recorder.watch.liberties.kinds:
            return value
        return liberties.taken(m, lambda: tuple(map(data_of, value)), (), value)

    return action
