"""The error that linear filtering may put into an output.

A device works out a sample's position to a few bits below the texel (`subTexelPrecisionBits`), and blends in
no more precision than the format has. So a sample is off by a share of the step between neighbouring texels.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from vkkit.checking import computation as c
from vkkit.checking.computation import Term
from vkkit.checking.evidence import Evidence, Filtered
from vkkit.checking.sampling import sample_of
from vkkit.tensor.types import Array

_POSITION = 2.0**-8  # of a texel. Vulkan allows 2^-4, but Direct3D asks for this, and devices have it
_BLEND = {16: 2.0**-10, 32: 2.0**-22}  # the relative error of blending floats, by their bits
_BLEND_STEPS = 0.75  # of a normalised format, for each axis: a device may blend in fixed point, axis by axis
_COORDINATE = 2.0**-22  # what the arithmetic on a coordinate in 32 bits may lose, as a share of the extent
_MOST_TAPS = 16  # samples that a computation's terms may show as one
_CURVATURE = 4  # how much steeper than on average a function such as pow() may be in places

FILTER_CAUSE = "a linear filter places its samples to 1/256 of a texel, and blends at the format's precision"
# A filter that works in 32-bit floats throughout; a real one among texels of the usual size and contrast;
# and a real one at the image's steepest edge.
Filtering = Literal["ideal", "usual", "worst"]


def filtering_error(evidence: Evidence, reference: Array, filtering: Filtering) -> float:
    """The absolute error that an element of the output may have from the filtered images."""
    spread = _spread(sample_of(reference)) if evidence.filtered else 0.0
    return sum(_error_from(image, evidence, spread, filtering) for image in evidence.filtered)


def _spread(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.max()) - float(finite.min()) if finite.size else 0.0


def _error_from(image: Filtered, evidence: Evidence, output_spread: float, filtering: Filtering) -> float:
    ideal, size_of = filtering == "ideal", _usual if filtering == "usual" else _largest
    chosen, axes = image.texels.format, int(image.texels.dim[0])
    position, relative, absolute = _COORDINATE * max(image.texels.size[:axes]), _BLEND[32], 0.0
    if not ideal and chosen.normalised:
        position, absolute = position + _POSITION, axes * _BLEND_STEPS / int(chosen.largest_codes[0])
    elif not ideal:
        position, relative = position + _POSITION, _BLEND.get(chosen.bits[0], 2.0 ** (5 - min(chosen.bits)))
    if image.grid is None:  # a chain's scratch, whose values are not known
        return (axes * position + relative + absolute) * output_spread
    grid = np.where(np.isfinite(image.grid), image.grid, 0).astype(np.float32)
    steps = sum(max(map(size_of, along)) for along in _steps(image, grid, axes))
    error = position * steps + relative * size_of(grid) + absolute
    return error * _gain_of(image, evidence, output_spread / spread if (spread := _spread(grid)) else 1.0)


def _gain_of(image: Filtered, evidence: Evidence, observed: float) -> float:
    """The factor from an error in a sample to one in the output. `observed` is the ratio of their spreads."""
    everything = evidence.computation.terms
    terms = [term for term in everything if _is_of(term, image.binding)]
    gains = [_gain(term, image.binding, evidence) for term in terms]
    known = sum(gain for gain in gains if not math.isnan(gain))
    if any(term.has(c.UNKNOWN, c.HIDDEN, c.CALL) for term in everything):
        return max(known, _CURVATURE * observed)
    if any(map(math.isnan, gains)) or any(term.summed for term in terms):
        return max(known, observed)
    return min(max(known, observed), _MOST_TAPS * known)


def _largest(values: Array) -> float:
    return float(np.abs(values).max(initial=0))


def _usual(values: Array) -> float:
    return float(np.median(np.abs(sample_of(values)))) if values.size else 0.0


def _steps(image: Filtered, grid: Array, axes: int) -> Iterator[list[Array]]:
    """For each axis, the differences between two texels that a sampler may blend."""
    for axis in range(axes):
        along = np.moveaxis(grid, 2 - axis, 0)
        modes = {sampler.address[axis] for sampler in image.samplers}
        differences = [np.diff(along, axis=0)]
        if "repeat" in modes:
            differences.append(along[-1] - along[0])
        if "border" in modes:  # whose channels are 0 or 1
            colours = {0} if {sampler.border for sampler in image.samplers} == {"transparent"} else {0, 1}
            differences += [along[[0, -1]] - colour for colour in colours]
        yield differences


def _is_of(term: Term, binding: str) -> bool:
    return any(factor[:2] == (c.BUFFER, binding) for factor in term.factors)


def _gain(term: Term, binding: str, evidence: Evidence) -> float:
    """The most by which a term multiplies an error in a sample, or NaN if a factor's size is not known."""
    factors = list(term.factors)
    own = [factor for factor in factors if factor[:2] == (c.BUFFER, binding)]
    factors.remove(own[0])
    gain = term.scale * len(own)
    for factor in factors:
        if factor.kind == c.PUSHED and (pushed := abs(evidence.pushed(factor.name))):
            gain *= pushed**factor.power
        elif factor.kind == c.BUFFER and (values := evidence.values(factor.name)) is not None:
            gain *= float(np.abs(sample_of(values)).max())
        else:
            return math.nan
    return gain if math.isfinite(gain) else math.nan
