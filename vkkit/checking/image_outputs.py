"""Judging an image whose format keeps fewer bits than its values show: a normalised one, or small floats."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from vkkit.checking import computation as c
from vkkit.checking.evidence import Evidence
from vkkit.checking.filtering import FILTER_CAUSE, Filtering, filtering_error
from vkkit.checking.measure import Measured
from vkkit.checking.tolerance import DefaultTolerance
from vkkit.model.case import Tolerance, absolute_tolerance, atol_by_element
from vkkit.model.context import layout_of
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


def clamped(texels: Texels, values: Array) -> Array:
    """The values or codes within the format's range, since a store clamps to that.

    The lowest code of a signed format becomes the next, as both stand for -1.
    """
    chosen = texels.format
    largest = _by_element(texels, chosen.largest_codes).astype(np.int64) if texels.dtype.integer else 1
    low, high = -largest * (chosen.kind == "snorm"), largest if chosen.normalised else None
    return np.asarray(np.clip(values, low, high), values.dtype)


def is_rounded(reference: Array | Tensor) -> bool:
    """Whether a reference holds codes, or values that were rounded to codes. It may then lie across a tie."""
    settings = image_settings(reference)
    return layout_of(reference).dtype.integer or bool(settings and settings.format)


def _by_element(texels: Texels, by_channel: Array) -> Array:
    """A number for each channel as one for each element, or as one for all if the channels are alike."""
    return texels.from_grid(by_channel) if texels.format.bit_fields else np.asarray(by_channel[0])


def _steps(texels: Texels) -> Array:
    """The value of one code of a normalised format."""
    return _by_element(texels, 1 / texels.format.largest_codes)


def format_tolerance(
    texels: Texels, reference: Array, rounded: bool, evidence: Evidence, filtering: Filtering = "worst"
) -> Tolerance:
    """What the store may lose, on top of what the arithmetic before it may. See `is_rounded`."""
    chosen, are_codes = texels.format, texels.dtype.integer
    values = np.multiply(reference, _steps(texels), dtype=np.float32) if are_codes else reference
    default = DefaultTolerance(tensor_type("f32"), values, evidence)
    before = default.bound.atol + filtering_error(evidence, values, filtering)
    if not chosen.normalised:  # Vulkan lets this store round either way
        return Tolerance(2.0 ** (5 - min(chosen.bits)), before + _SMALL_FLOAT_FLUSH)
    before += default.rtol * min(default.scale.peak, 1.0) + _HALF_ARITHMETIC * evidence.does(c.HALF)
    only_moves = not evidence.does(c.ROUNDS) and not evidence.filtered and evidence.formats == {chosen.name}
    in_steps = before / _steps(texels) + _NEAREST + 0.5 * (rounded and not only_moves)
    return absolute_tolerance(np.floor(in_steps) if are_codes else in_steps * _steps(texels))


def _steps_excused(name: str, texels: Texels, actual: Array, reference: Array | Tensor) -> Iterator[str]:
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


def _filter_excused(
    name: str, texels: Texels, actual: Array, reference: Array | Tensor, evidence: Evidence
) -> Iterator[str]:
    """A warning if any element would have failed with an ideal filter."""
    expected = clamped(texels, np.asarray(reference))
    ideal = format_tolerance(texels, expected, is_rounded(reference), evidence, "ideal")
    atol = (ideal.atol or 0) if (each := atol_by_element(ideal)) is None else each
    error = np.abs(actual.astype(np.float64) - expected)
    if (excused := error[error > (ideal.rtol or 0) * np.abs(expected) + atol]).size:
        yield (
            f"{name}: {excused.size:,} of {actual.size:,} elements are off by up to {excused.max():.2g}, and "
            f"a fault of that size would pass too. Rounding can explain it: {FILTER_CAUSE}"
        )


def excused_by_format(
    name: str, texels: Texels, actual: Array, reference: Array | Tensor, evidence: Evidence
) -> list[str]:
    """The warning, if one is due, for an output that has passed `format_tolerance`."""
    by_filter = list(_filter_excused(name, texels, actual, reference, evidence)) if evidence.filtered else []
    return by_filter or list(
        _steps_excused(name, texels, actual, reference) if texels.format.normalised else ()
    )


def with_blanks(
    measured: Measured, texels: Texels, actual: Array, reference: Array, stated: bool
) -> Measured:
    """Count the elements that the format leaves unchecked. `stated` says that the case gave a tolerance."""
    expected, name = clamped(texels, reference), texels.format.name
    if not stated and expected.any() and not actual.any():
        return measured._replace(blank=actual.size, blank_as=f"too near zero for {name}")
    # A code just past the range may be the second code for -1, or have been rounded up.
    near = np.abs(reference - expected.astype(np.float64)) <= texels.dtype.integer
    blank = max(measured.blank, actual.size - int(np.count_nonzero(near)))
    return measured._replace(blank=blank, blank_as=f"outside the range of {name}")


def unseen_lanes(plan: Plan) -> Iterator[str]:
    """The lanes of outputs that have no reference, though something may rely on them."""
    for name in plan.case.expected:
        texels = plan.placed[name].operand.texels
        if texels is None or texels.last_texels is None:
            continue
        if texels.settings.packed is None:
            yield f"{name}'s alpha"
        elif texels.settings.unused is not None and not math.isnan(texels.settings.unused):
            yield f"{name}'s unused lanes"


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
