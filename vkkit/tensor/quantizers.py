"""Plain quantizers for the types that the gguf package can read but not write.

They are not llama.cpp's. Its quantizers search for the scales that lose least, and these take them from each
group's range, so the blocks are valid but their bytes differ and their error is somewhat larger.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vkkit.tensor.types import Array, Bytes

IQ4_LEVELS = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.float32)


def _pack(values: Array, width: int, run: int) -> Bytes:
    """The lowest `width` bits of each value, as UNPACK in <vkkit/dequantize.glsl> reads them."""
    fields = values.astype(np.uint8).reshape(len(values), -1, 8 // width, run) & (2**width - 1)
    shifts = np.arange(0, 8, width, dtype=np.uint8)[:, None]
    return np.asarray(np.bitwise_or.reduce(fields << shifts, axis=2)).reshape(len(values), -1)


def _joined(*fields: Array) -> Bytes:
    return np.concatenate([field.view(np.uint8) for field in fields], axis=1)


def _half(scales: Array) -> Array:
    """Scales as f16, rounded away from zero so that a tiny scale's multiples still reach every value."""
    halves = scales.astype(np.float16)
    beyond = np.nextafter(halves, np.copysign(np.inf, scales).astype(np.float16))
    return np.where(np.abs(halves) < np.abs(scales), beyond, halves)


def _ratio(values: Array, unit: Array) -> Array:
    return np.asarray(np.divide(values, unit, out=np.zeros(values.shape, np.float32), where=unit != 0))


def _multiples(values: Array, unit: Array, low: int, high: int) -> Array:
    """The nearest whole number of units for each value, clipped to the range from `low` to `high`."""
    return np.asarray(np.rint(_ratio(values, unit)).clip(low, high).astype(np.int16))


def extreme(values: Array) -> Array:
    """Along the last axis, the value farthest from zero, with its sign."""
    return np.take_along_axis(values, np.abs(values).argmax(axis=-1, keepdims=True), axis=-1)


class _Symmetric(NamedTuple):
    """A weight is scale * its group's scale * its code. Both integers are signed."""

    scale: Array
    group_scales: Array
    codes: Array


def _symmetric(blocks: Array, code_bits: int, scale_bits: int) -> _Symmetric:
    groups = blocks.reshape(len(blocks), 16, 16)
    # Signed integers reach one further below zero than above, so the extreme value is put there.
    codes, scales = 2 ** (code_bits - 1), 2 ** (scale_bits - 1)
    steps = extreme(groups)[..., 0] / -codes
    scale = _half(extreme(steps) / -scales)
    group_scales = _multiples(steps, scale, -scales, scales - 1)
    units = scale.astype(np.float32) * group_scales
    return _Symmetric(scale, group_scales, _multiples(groups, units[..., None], -codes, codes - 1))


class _Affine(NamedTuple):
    """A weight is scale * its group's scale * its code - offset * its group's offset. None is negative."""

    scale: Array
    offset: Array
    group_scales: Array
    group_offsets: Array
    codes: Array


def _affine(blocks: Array, group_size: int, code_bits: int, scale_bits: int) -> _Affine:
    groups = blocks.reshape(len(blocks), -1, group_size)
    top_code, top_scale = 2**code_bits - 1, 2**scale_bits - 1

    def factored(amounts: Array) -> tuple[Array, Array, Array]:
        """An f16 for the block, an integer for each group, and their products."""
        unit = _half(amounts.max(axis=1, keepdims=True) / top_scale)
        counts = _multiples(amounts, unit, 0, top_scale)
        return unit, counts, (unit.astype(np.float32) * counts)[..., None]

    offset, group_offsets, shifts = factored(-groups.min(axis=2, initial=0))
    raised = groups + shifts
    scale, group_scales, steps = factored(raised.max(axis=2, initial=0) / top_code)
    return _Affine(scale, offset, group_scales, group_offsets, _multiples(raised, steps, 0, top_code))


def _six_bit_fields(found: _Affine) -> Bytes:
    """The 12 bytes in which q4_k and q5_k keep their groups' scales and offsets."""
    both = found.group_scales, found.group_offsets
    early = np.concatenate([field[:, :4] for field in both], axis=1)
    late = np.concatenate([field[:, 4:] for field in both], axis=1)
    return _joined((early | late >> 4 << 6).astype(np.uint8), _pack(late, 4, 4))


def _q2_k(blocks: Array) -> Bytes:
    found = _affine(blocks, 16, code_bits=2, scale_bits=4)
    groups = (found.group_scales | found.group_offsets << 4).astype(np.uint8)
    return _joined(groups, _pack(found.codes, 2, 32), found.scale, found.offset)


def _q3_k(blocks: Array) -> Bytes:
    found = _symmetric(blocks, code_bits=3, scale_bits=6)
    codes, scales = found.codes + 4, found.group_scales + 32
    groups = _pack(scales, 4, 8), _pack(scales >> 4, 2, 4)
    return _joined(_pack(codes >> 2, 1, 32), _pack(codes, 2, 32), *groups, found.scale)


def _q4_k(blocks: Array) -> Bytes:
    found = _affine(blocks, 32, code_bits=4, scale_bits=6)
    return _joined(found.scale, found.offset, _six_bit_fields(found), _pack(found.codes, 4, 32))


def _q5_k(blocks: Array) -> Bytes:
    found = _affine(blocks, 32, code_bits=5, scale_bits=6)
    codes = _pack(found.codes >> 4, 1, 32), _pack(found.codes, 4, 32)
    return _joined(found.scale, found.offset, _six_bit_fields(found), *codes)


def _q6_k(blocks: Array) -> Bytes:
    found = _symmetric(blocks, code_bits=6, scale_bits=8)
    codes = found.codes + 32
    return _joined(
        _pack(codes, 4, 64), _pack(codes >> 4, 2, 32), found.group_scales.astype(np.int8), found.scale
    )


def _iq4_nl(blocks: Array) -> Bytes:
    scale = _half(extreme(blocks) / IQ4_LEVELS[0])
    codes = np.searchsorted((IQ4_LEVELS[:-1] + IQ4_LEVELS[1:]) / 2, _ratio(blocks, scale))
    return _joined(scale, _pack(codes, 4, 16))


# From (count, block_size) float32 to (count, block_bytes) bytes.
QUANTIZERS: dict[str, Callable[[Array], Bytes]] = {
    "q2_k": _q2_k,
    "q3_k": _q3_k,
    "q4_k": _q4_k,
    "q5_k": _q5_k,
    "q6_k": _q6_k,
    "iq4_nl": _iq4_nl,
}
