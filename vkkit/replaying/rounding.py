"""How far two sound devices may disagree about one dispatch.

A check holds a shader to an exact reference. Here both sides have rounded, each in its own order and perhaps
in 16 bits, so the limits are wider. They follow from what the module computes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from vkkit.checking.accuracy import Accuracy
from vkkit.checking.evidence import Evidence
from vkkit.checking.measure import measure
from vkkit.model.case import Case, Tolerance, tolerance_for
from vkkit.recording.views import RecordedView
from vkkit.spirv.image_formats import IMAGE_FORMATS
from vkkit.spirv.module import Module, well_formed
from vkkit.tensor.types import Array, float_info, is_float, tensor_type

# An element may be off by this share of its own size plus that of its neighbours.
_SINGLE = 2.0**-12  # sums of f32 in another order, and exp()
_NARROWED = 2.0**-8  # conversions to f16, which may truncate
_COARSE = (
    2.0**-6
)  # arithmetic in f16; sines of large angles; sums of values that are rounded to whole numbers
_FILTERED = 2.0**-4  # Vulkan asks for only four bits in the weights of a linear filter
_BFLOAT = 2.0**-5
_HALF_SUMS = 2.0**-3  # a sum of 14,336 terms that is kept in f16 has a deviation of about 2%
_DEVIATIONS = 6  # the errors' root mean square must be this far under the limit for one element
_NEIGHBOURS = 64
_FLIPPING_SHARE = 1 / 8  # of the integers that are rounded from floats
# What a byte may change by, modulo 256, if it holds two numbers of four bits that each change by one.
_NIBBLE_STEPS = [sign * step % 256 for step in (1, 15, 16, 17) for sign in (1, -1)]

_ADDS = {"FAdd", "FSub", "Dot", "GroupNonUniformFAdd", "CooperativeMatrixMulAddKHR", "AtomicFAddEXT"}
_ADDS |= {"MatrixTimesVector", "VectorTimesMatrix", "MatrixTimesMatrix"}
_COMPUTES = _ADDS | {"FMul", "FDiv", "FMod", "FRem", "VectorTimesScalar", "MatrixTimesScalar", "ExtInst"}
# By their numbers in GLSL.std.450.
_TO_WHOLE, _TRIGONOMETRY, _FMA, _PACKS = {1, 2, 3, 8, 9}, range(13, 26), 50, range(54, 59)


@dataclass(frozen=True)
class Arithmetic:
    share: float  # one of the constants above, or 0 if it only moves values
    makes_integers: bool  # from floats, so that one at a tie may flip
    packs_floats: bool  # its integers may be the bits of floats
    orders_by_atomics: bool  # it uses what an atomic returns, or exchanges values
    samples: bool = False
    makes_codes: bool = False  # of a normalised format, which a device may round either way


@lru_cache(maxsize=256)
@well_formed()
def arithmetic_of(spirv: bytes) -> Arithmetic:
    module = Module.parse(spirv)

    def float_bits(type_id: int | None) -> int:
        """0 for what holds no floats, and -16 for bf16."""
        op, words = module.globals.get(type_id or 0, ("", ()))
        if op in ("TypeVector", "TypeMatrix", "TypeCooperativeMatrixKHR"):
            return float_bits(words[1])
        return (words[1] if len(words) == 2 else -16) if op == "TypeFloat" else 0

    shares, repeats = [0.0], not module.ops.isdisjoint({"LoopMerge", "GroupNonUniformFAdd", "AtomicFAddEXT"})
    makes_integers = packs_floats = False
    for op, words in module.code:
        function = words[3] if op == "ExtInst" else None
        bits = float_bits(words[0]) if op in _COMPUTES or op in ("FConvert", "Bitcast") else 0
        if op == "Bitcast":
            packs_floats |= not bits and bool(float_bits(module.value_types.get(words[2])))
        elif function in _PACKS and not bits:
            packs_floats = True
            shares.append(_NARROWED)
        elif op in ("ConvertFToS", "ConvertFToU"):
            makes_integers = True
        elif op == "FConvert":
            shares.append({16: _NARROWED, -16: _BFLOAT}.get(bits, 0.0))
        elif bits:
            adds = op in _ADDS or function == _FMA
            if abs(bits) == 16 or "RelaxedPrecision" in module.decorations(words[1]):
                shares.append(_HALF_SUMS if adds and (repeats or "Matrix" in op) else _COARSE)
            else:
                coarse = function in _TRIGONOMETRY or function in _TO_WHOLE
                shares.append(_COARSE if coarse else _NARROWED if "Cooperative" in op else _SINGLE)
    samples = any(op.startswith("ImageSample") for op in module.ops)
    orders = _orders_by_atomics(module)
    return Arithmetic(max(shares), makes_integers or packs_floats, packs_floats, orders, samples)


def with_texels(
    arithmetic: Arithmetic, views: Iterable[RecordedView], output: RecordedView | None
) -> Arithmetic:
    """With the rounding that no instruction shows: in filtering `views`, and in storing to `output`."""
    filters = arithmetic.samples and any(one.sampler and one.sampler.filter == "linear" for one in views)
    return replace(
        arithmetic,
        share=max(arithmetic.share, _FILTERED * filters),
        makes_codes=bool(output and IMAGE_FORMATS[output.format].normalised),
    )


def _orders_by_atomics(module: Module) -> bool:
    results = {words[1] for op, words in module.code if op.startswith("Atomic") and op != "AtomicStore"}
    uses = (words[2:] if op.startswith("Atomic") else words for op, words in module.code if op != "Line")
    return "AtomicExchange" in module.ops or bool(
        results and any(not results.isdisjoint(one) for one in uses)
    )


def agreement(
    name: str,
    actual: Array,
    recorded: Array,
    before: Array,
    arithmetic: Arithmetic,
    evidence: Callable[[], Evidence],
) -> Accuracy:
    """Compare one output, or one field of its structs. It is `ok` if rounding explains every difference."""
    if is_float(recorded):
        found = _of_floats(name, actual, recorded, before, arithmetic.share)
        # A result that cancels has an error in proportion to its terms, which a check's default works out.
        usual = (
            found
            if found.ok
            else measure(name, tensor_type(actual.dtype), actual, recorded, None, None, evidence).accuracy
        )
        return usual if usual.ok else found
    exact = measure(name, tensor_type(actual.dtype), actual, recorded, None, None).accuracy
    if arithmetic.makes_codes and not exact.ok:
        steps = 1 + arithmetic.share * np.abs(recorded.astype(np.float64))
        limit = tolerance_for(Case().within(atol=steps), name)
        return measure(name, tensor_type(actual.dtype), actual, recorded, None, limit).accuracy
    if exact.ok or not arithmetic.makes_integers:
        return exact
    if _only_flips(actual, recorded, before):
        limit = Tolerance(atol=2 * exact.max_abs)
        return measure(name, tensor_type(actual.dtype), actual, recorded, None, limit).accuracy
    for kind in map(tensor_type, ("f16", "bf16", "f32") if arithmetic.packs_floats else ()):
        if kind.block_bytes <= actual.itemsize:
            new, old, start = (
                np.ascontiguousarray(one).view(kind.storage) for one in (actual, recorded, before)
            )
            if _are_floats(new, old) and (found := _of_floats(name, new, old, start, arithmetic.share)).ok:
                return found
    return exact


def bits_differ(one: Array, other: Array) -> Array:
    return np.asarray(one.view(f"u{one.itemsize}") != other.view(f"u{one.itemsize}"))


def _are_floats(actual: Array, recorded: Array) -> bool:
    """Small integers would all pass as subnormal floats."""
    differing = np.abs(recorded[bits_differ(actual, recorded)].astype(np.float64))
    return bool(np.mean(differing >= float(float_info(tensor_type(recorded.dtype)).smallest_normal)) > 0.75)


def _only_flips(actual: Array, recorded: Array, before: Array) -> bool:
    """Whether a few integers, which may be packed, are one step off."""
    new, old, start = (np.ascontiguousarray(one).view(np.uint8) for one in (actual, recorded, before))
    differ = new != old
    few = np.count_nonzero(differ) <= 2 + _FLIPPING_SHARE * np.count_nonzero(differ | (old != start))
    by_one = (np.maximum(actual, recorded) - np.minimum(actual, recorded)).view(f"u{actual.itemsize}") <= 1
    if by_one.all() or actual.dtype == np.int8:
        return bool(few and by_one.all())
    steps, flipped = new[differ] - old[differ], new[differ] ^ old[differ]
    others = flipped[~np.isin(steps, _NIBBLE_STEPS)]
    # Four bits that wrap around carry into a fifth, which formats keep elsewhere.
    carries = np.count_nonzero(np.isin(flipped, [0x0F, 0xF0, 0xFF]))
    return bool(few and others.size <= carries and not (others & (others - 1)).any())


def _of_floats(name: str, actual: Array, recorded: Array, before: Array, share: float) -> Accuracy:
    kind = tensor_type(actual.dtype)
    info = float_info(kind)
    rtol = share + 2 * float(info.eps)
    with np.errstate(all="ignore"):
        # A binding may hold far more than the result, and the rest says nothing of the result's size.
        results = (bits_differ(recorded, before) | bits_differ(actual, recorded)) & np.isfinite(recorded)
        values = recorded[results].astype(np.float64)
        atols = np.full(recorded.shape, float(info.smallest_normal))  # a device may flush subnormals
        atols[results] += share * _typical_sizes(values)
        excess = np.abs(actual[results].astype(np.float64) - values) / (
            atols[results] + rtol * np.abs(values)
        )
        # One element may come close to the limit by chance, but not all of them.
        if share and values.size >= _NEIGHBOURS // 4 and np.sqrt(np.mean(excess**2)) > 1 / _DEVIATIONS:
            rtol, atols = rtol / _DEVIATIONS, atols / _DEVIATIONS
    return measure(
        name, kind, actual, recorded, None, tolerance_for(Case().within(rtol=rtol, atol=atols), name)
    ).accuracy


def _typical_sizes(values: Array) -> Array:
    """The root mean square around each value, or the median of those if that is larger."""
    if not values.size:
        return values
    starts = np.arange(0, values.size, _NEIGHBOURS)
    counts = np.diff(starts, append=values.size)
    around = np.sqrt(np.add.reduceat(np.square(values.clip(-1e150, 1e150)), starts) / counts)
    return np.asarray(np.maximum(around, np.median(around)).repeat(counts))
