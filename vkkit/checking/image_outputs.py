"""Judging an image whose format keeps fewer bits than its values show: a normalised one, or small floats."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from vkkit.checking import computation as c
from vkkit.checking.evidence import Evidence
from vkkit.checking.filtering import filtering_error
from vkkit.checking.tolerance import DefaultTolerance
from vkkit.model.case import Tolerance, absolute_tolerance
from vkkit.model.context import layout_of
from vkkit.model.plan import Plan
from vkkit.tensor.tensor import Tensor, blocks_of, image_settings
from vkkit.tensor.texels import Texels
from vkkit.tensor.types import Array, is_float, tensor_type

# In steps of the format. Vulkan says that a store should round to the nearest, and Direct3D allows this much.
_NEAREST = 0.6
_HALF_ARITHMETIC = 2.0**-9  # what a few operations in 16 bits lose of a value up to 1
_SMALL_FLOAT_FLUSH = 2.0**-14  # the least normal value, below which a device may store zero
_MOSTLY = 0.75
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


def is_rounded(reference: Array | Tensor) -> bool:
    """Whether a reference holds codes, or values that were rounded to codes. It may then lie across a tie."""
    settings = image_settings(reference)
    return layout_of(reference).dtype.integer or bool(settings and settings.format)


def _steps(texels: Texels) -> Array:
    """The value of one code of a normalised format: for each element, or one for all."""
    steps = 1 / texels.format.largest_codes
    return texels.from_grid(steps) if texels.format.bit_fields else np.asarray(steps[0])


def format_tolerance(texels: Texels, reference: Array, rounded: bool, evidence: Evidence) -> Tolerance:
    """What the store may lose, on top of what the arithmetic before it may. See `is_rounded`."""
    chosen, are_codes = texels.format, texels.dtype.integer
    values = np.multiply(reference, _steps(texels), dtype=np.float32) if are_codes else reference
    default = DefaultTolerance(tensor_type("f32"), values, evidence)
    before = default.bound.atol + filtering_error(evidence, values)
    if not chosen.normalised:  # Vulkan lets this store round either way
        return Tolerance(2.0 ** (5 - min(chosen.bits)), before + _SMALL_FLOAT_FLUSH)
    before += default.rtol * min(default.scale.peak, 1.0) + _HALF_ARITHMETIC * evidence.does(c.HALF)
    only_moves = not evidence.does(c.ROUNDS) and not evidence.filtered and evidence.formats == {chosen.name}
    in_steps = before / _steps(texels) + _NEAREST + 0.5 * (rounded and not only_moves)
    return absolute_tolerance(np.floor(in_steps) if are_codes else in_steps * _steps(texels))


def steps_excused(name: str, texels: Texels, actual: Array, reference: Array | Tensor) -> Iterator[str]:
    """A warning if `format_tolerance` has passed many elements that are not the nearest code."""
    error = np.abs(actual.astype(np.float64) - clamped(texels, np.asarray(reference)))
    in_steps = error if texels.dtype.integer else error / _steps(texels)
    if (count := int(np.count_nonzero(in_steps > _NEAREST))) * _FEW > actual.size:
        advice = ". A reference of unrounded floats is a closer check" * is_rounded(reference)
        yield (
            f"{name}: {count:,} of {actual.size:,} elements are off by up to {in_steps.max():.2g} in steps "
            f"of {texels.format.name}. Rounding can explain it, but a fault of that size would pass too"
            + advice
        )


def mostly_clamped(name: str, texels: Texels, reference: Array) -> Iterator[str]:
    """A warning if `clamped` leaves little of the reference, as when its floats run from 0 to 255."""
    count = int(np.count_nonzero(clamped(texels, reference) != reference))
    if count > _MOSTLY * reference.size:
        yield (
            f"{name}: {count:,} of {reference.size:,} elements of the reference are outside the range of "
            f"{texels.format.name}, so they check only that the store clamps"
        )


def unseen_alphas(plan: Plan) -> Iterator[str]:
    """The outputs whose reference has three channels where the image has four."""
    for name in plan.case.expected:
        texels = plan.placed[name].operand.texels
        if (
            texels
            and texels.settings.packed is None
            and texels.logical.size < texels.format.channels * math.prod(texels.size)
        ):
            yield f"{name}'s alpha"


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
