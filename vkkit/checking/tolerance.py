"""From a case's tolerance, or the default, to a bound on each element."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from vkkit.model.case import Tolerance
from vkkit.tensor.types import Array, TensorType, float_info

# f32: exp() may be 3 + 2|x| ULP off in Vulkan, 2e-5 at most; a sum of 16,384 terms loses about as much.
# f16 and bf16: two steps of the type, because a conversion may round either way.
_RTOL = {"f64": 1e-12, "f32": 5e-5, "f16": 2.0**-9, "bf16": 2.0**-6}
# With nmse alone, an element may be this many standard deviations off: one in 5e8 is, if errors are normal.
NMSE_DEVIATIONS = 6
_BESIDE_ONE = 2.0**-19  # what log(1 + e) may lose of a small e in f32, with some room
_SAMPLE = 8192


@dataclass(frozen=True)
class Bound:
    stated: Tolerance
    rtol: float = 0.0
    atol: float = math.inf
    flushes_below: float = 0.0  # a zero may stand for a reference smaller than this


def _magnitudes(reference: Array) -> tuple[float, float]:
    """Median and upper quartile of the distinct magnitudes, so that outliers, zeros and masks drop out."""
    flat = reference.reshape(-1)
    if flat.size > _SAMPLE:
        flat = flat[np.random.default_rng(0).integers(0, flat.size, _SAMPLE)]
    fraction, exponent = np.frexp(np.abs(flat.astype(np.float64)))
    distinct = np.unique(np.ldexp(np.round(fraction * 2**14), exponent - 14))  # x - 1e9 is one value too
    distinct = distinct[np.isfinite(distinct) & (distinct > 0)]
    last = distinct.size - 1
    return (float(distinct[last // 2]), float(distinct[3 * last // 4])) if distinct.size else (0.0, 0.0)


def root_mean_square(reference: Array) -> float:
    flat = reference.reshape(-1)
    parts = (flat[start : start + (1 << 16)].astype(np.float64) for start in range(0, flat.size, 1 << 16))
    sums = [(np.square(part[finite]).sum(), finite.sum()) for part in parts for finite in [np.isfinite(part)]]
    return math.sqrt(sum(total for total, _ in sums) / max(1, sum(count for _, count in sums)))


def bound_for(stated: Tolerance | None, kind: TensorType, reference: Array) -> Bound:
    if stated is None:
        return _default(kind, reference)
    if stated.rtol is not None or stated.atol is not None:
        return Bound(stated, stated.rtol or 0.0, stated.atol or 0.0)
    if stated.nmse is not None and stated.ulp is None:
        share = NMSE_DEVIATIONS * math.sqrt(stated.nmse)
        return Bound(stated, 0.0, share * root_mean_square(reference)) if share else Bound(stated, 0.0, 0.0)
    return Bound(stated)


def _default(kind: TensorType, reference: Array) -> Bound:
    if kind.integer:
        return Bound(Tolerance(atol=0.0), 0.0, 0.0)
    info = np.finfo(np.float32) if kind.quantized else float_info(kind)
    scale, upper = _magnitudes(reference)
    rtol = _RTOL.get(kind, _RTOL["f32"])
    # Cancellation leaves an error in proportion to the terms, which are of the size of a typical result.
    # Where half of an output is all but zero, as a softplus is, the median says nothing of those terms.
    typical = max(scale, _BESIDE_ONE / _RTOL["f32"] * min(upper, 1.0))
    atol = max(min(rtol, _RTOL["f32"]) * typical, float(info.smallest_subnormal))
    # Vulkan may flush subnormals. Where they are the rule and not the exception, zeros would prove nothing.
    normal = float(info.smallest_normal)
    return Bound(Tolerance(rtol, atol), rtol, atol, normal if scale >= normal else 0.0)
