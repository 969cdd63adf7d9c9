"""Judging an image whose format keeps fewer bits than its values show: a normalised one, or small floats."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from vkkit.checking import computation as c
from vkkit.checking.evidence import Evidence
from vkkit.checking.tolerance import DefaultTolerance
from vkkit.model.case import Tolerance
from vkkit.model.plan import Plan
from vkkit.tensor.tensor import Tensor, blocks_of, image_settings
from vkkit.tensor.texels import Texels
from vkkit.tensor.types import Array, is_float, tensor_type

# In steps of the format. Vulkan says that a store should round to the nearest, and Direct3D allows this much.
_NEAREST = 0.6
_HALF_ARITHMETIC = 2.0**-9  # what a few operations in 16 bits lose of a value up to 1
_SMALL_FLOAT_FLUSH = 2.0**-14  # the least normal value, below which a device may store zero
_FEW = 64  # if over one code in this many differs from its reference, that is said


def is_coarse(texels: Texels | None) -> bool:
    """Whether this module gives the output its default tolerance."""
    return texels is not None and (texels.format.normalised or texels.format.kind == "ufloat")


def clamped(texels: Texels, reference: Array) -> Array:
    """The reference within the format's range, since a store clamps to that."""
    if not is_float(reference):
        return reference
    chosen = texels.format
    return np.asarray(np.clip(reference, -(chosen.kind == "snorm"), 1 if chosen.normalised else None))


def format_tolerance(texels: Texels, reference: Array, is_rounded: bool, evidence: Evidence) -> Tolerance:
    """`is_rounded` says that the reference has been rounded to the format, and so may lie across a tie."""
    chosen, are_codes = texels.format, texels.dtype.integer
    if not chosen.normalised:  # Vulkan lets a store round either way
        default = DefaultTolerance(tensor_type("f32"), reference, evidence)
        return Tolerance(2.0 ** (5 - min(chosen.bits)), default.bound.atol + _SMALL_FLOAT_FLUSH)
    largest = chosen.largest_codes.astype(np.float64)
    step = texels.from_grid(1 / largest) if chosen.bit_fields else np.asarray(1 / largest[0])
    default = DefaultTolerance(tensor_type("f32"), reference * step if are_codes else reference, evidence)
    if not evidence.does(c.ROUNDS) and not evidence.filtered and evidence.formats == {chosen.name}:
        stores = 0.0  # it only moves codes
    else:
        stores = _NEAREST + 0.5 * (is_rounded or are_codes)
    arithmetic = default.bound.atol + default.rtol * min(default.scale.peak, 1.0)
    atol = stores * step + arithmetic + _HALF_ARITHMETIC * evidence.does(c.HALF)
    atol = np.floor(atol / step) if are_codes else np.maximum(atol, _NEAREST * step * (not is_rounded))
    return Tolerance(None, float(atol.max()), _atols=atol if atol.ndim else None)


def codes_apart(name: str, texels: Texels, actual: Array, reference: Array) -> Iterator[str]:
    """A warning if a rounded reference has let many elements pass that are a whole step off."""
    largest = 1 if texels.dtype.integer else texels.from_grid(texels.format.largest_codes)
    count = int(np.count_nonzero(np.abs(actual.astype(np.float64) - reference) * largest > 0.5))
    if count * _FEW > actual.size:
        yield (
            f"{name}: {count:,} of {actual.size:,} elements are a step of {texels.format.name} or more from "
            "their reference, which rounding can explain. An unrounded reference of floats is a closer check"
        )


def rounding_hints(plan: Plan) -> Iterator[str]:
    """For a mismatch: each image whose format has rounded values that the reference may have had whole."""
    for name, placed in plan.placed.items():
        texels, layout, given = placed.operand.texels, placed.operand.layout, plan.case.arguments.get(name)
        if texels is None or texels.format.numeric != "float" or texels.format.bits[0] == 32:
            continue
        if placed.operand.role == "scratch":
            yield f"{name} is rounded to {texels.format.name} between steps"
        elif isinstance(layout, Tensor) and isinstance(given, np.ndarray | Tensor):
            values, settings = np.asarray(given), image_settings(given)
            if not is_float(values) or (settings and settings.format) or texels.dtype.integer:
                continue
            if not np.allclose(texels.values(blocks_of(layout)), values, rtol=1e-6, atol=0, equal_nan=True):
                call = f'vkkit.image({name}, "{texels.format.name}").numpy()'
                yield f"{name} was rounded to its format, so compute the reference from {call}"
