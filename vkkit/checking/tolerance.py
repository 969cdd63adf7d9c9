"""From a case's tolerance, or the default, to a bound on each element."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vkkit.checking import computation as c
from vkkit.checking.evidence import Evidence
from vkkit.checking.precision import ALLOWED, EXPONENTIAL
from vkkit.checking.sampling import magnitudes_of, sample_of
from vkkit.model.case import Tolerance
from vkkit.tensor.types import Array, TensorType, float_info

# f32: exp() may be 3 + 2|x| ULP off in Vulkan, 2e-5 at most; a sum of 16,384 varied terms loses less.
# f16 and bf16: two steps of the type, because a conversion may round either way.
_RTOL = {"f64": 1e-12, "f32": 5e-5, "f16": 2.0**-9, "bf16": 2.0**-6}
_PLAIN_RTOL = 2.0**-17  # f32 with no sums and no built-in functions; it passes a constant of six digits
_COPY_RTOL = 2.0**-22  # f32 with no arithmetic
# With nmse alone, an element may be this many standard deviations off: one in 5e8 is, if errors are normal.
NMSE_DEVIATIONS = 6
_BESIDE_ONE = 2.0**-19  # what log(1 + e) may lose of a small e in f32, with some room
_UNDERFLOW = 2.0**-110  # what is lost if an f32 is flushed to zero and then multiplied by up to 65,536


@dataclass(frozen=True)
class Bound:
    stated: Tolerance
    rtol: float = 0.0
    atol: float = math.inf


def root_mean_square(reference: Array) -> float:
    flat = reference.reshape(-1)
    parts = (flat[start : start + (1 << 16)].astype(np.float64) for start in range(0, flat.size, 1 << 16))
    sums = [(np.square(part[finite]).sum(), finite.sum()) for part in parts for finite in [np.isfinite(part)]]
    return math.sqrt(sum(total for total, _ in sums) / max(1, sum(count for _, count in sums)))


def stated_bound(stated: Tolerance, reference: Array) -> Bound:
    if stated.rtol is not None or stated.atol is not None:
        return Bound(stated, stated.rtol or 0.0, stated.atol or 0.0)
    if stated.nmse is not None and stated.ulp is None:
        share = NMSE_DEVIATIONS * math.sqrt(stated.nmse)
        return Bound(stated, 0.0, share * root_mean_square(reference)) if share else Bound(stated, 0.0, 0.0)
    return Bound(stated)


class DefaultTolerance:
    """The default for one output of floats. `review.py` corrects its bound for single elements."""

    def __init__(self, kind: TensorType, reference: Array, evidence: Evidence) -> None:
        self.kind, self.reference, self.evidence = kind, reference, evidence
        self.info = np.finfo(np.float32) if kind.quantized else float_info(kind)
        self.sample = sample_of(reference)
        self.scale = magnitudes_of(self.sample)
        self.unit = 2.0**-53 if kind == "f64" else 2.0**-24  # the relative error of one rounding
        self.functions = [name for name in ALLOWED if evidence.does(name) and kind != "f64"]

    @property
    def rtol(self) -> float:
        does = self.evidence.does
        if self.kind != "f32" or does(c.SUMS, c.AMPLIFIES, c.JUMPS, c.OPAQUE, *ALLOWED, *EXPONENTIAL):
            return _RTOL.get(self.kind, _RTOL["f32"])
        return _PLAIN_RTOL if does(c.ROUNDS) else _COPY_RTOL

    @property
    def underflow(self) -> float:
        """The absolute error that any element may have."""
        flushed = min(_UNDERFLOW, self.unit * self.scale.peak)
        counts = self.kind != "f64" and self.evidence.does(c.ROUNDS)
        return max(float(self.info.smallest_subnormal), flushed if counts else 0.0)

    @cached_property
    def sum_length(self) -> float:
        return self.evidence.sum_length(self.reference.shape, self.scale.peak)

    @property
    def noise(self) -> float:
        """The error of a sum that cancels, as a share of its terms. Errors of random sign grow as a root."""
        return self.unit * (12 + 4 * math.sqrt(self.evidence.in_a_row(self.sum_length)))

    @property
    def cancellation(self) -> float:
        """The absolute error of an element whose terms are of the size of a typical result."""
        # Where half of an output is all but zero, as a softplus is, the median says nothing of those terms.
        median, upper = self.scale.median, self.scale.upper_quartile
        typical = max(median, _BESIDE_ONE / _RTOL["f32"] * min(upper, 1.0))
        return max(min(_RTOL.get(self.kind, 1), _RTOL["f32"]) * typical, self.noise * typical)

    @property
    def bound(self) -> Bound:
        atol = max(self.underflow, self.cancellation if self.evidence.computation.cancels else 0.0)
        return Bound(Tolerance(self.rtol, atol), self.rtol, atol)
