"""Judging, one by one, the elements whose error is out of proportion to their reference.

The default's bound has one `atol` for a whole output, which is too much for some elements and too little for
others. So each element that is outside `rtol` alone needs a cause, from causes.py. With none it fails.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vkkit.checking import computation as c
from vkkit.checking.causes import Causes, Effect, Suspects
from vkkit.checking.elementwise import Errors
from vkkit.checking.sampling import sample_of
from vkkit.checking.tolerance import DefaultTolerance
from vkkit.tensor.types import Array

_WHOLE = 0.4  # an error above this changes a whole number
_PROBED = 64  # elements; trying a few first keeps the check of a plainly wrong shader quick


class Remark(NamedTuple):
    """Elements with a cause that the user should know."""

    cause: str  # a clause, such as "Vulkan allows sin() an absolute error of 2^-11"
    passed: bool
    elements: int
    error: float  # the largest


class Reviewed(NamedTuple):
    flat: Array  # the indices of the elements whose verdict changes, in ascending order
    excess: Array  # their errors over what they are now allowed
    remarks: list[Remark]


class Review:
    def __init__(self, default: DefaultTolerance, actual: Array) -> None:
        self._default, self._evidence, self._causes = default, default.evidence, Causes(default)
        self._bound, self._whole_limit = default.bound, _whole_limit(default, actual)

    def of_tile(self, start: int, actual: Array, expected: Array, errors: Errors) -> Reviewed:
        """Review a tile, whose first element has the flat index `start`, and correct its `excess`."""
        error, magnitude, excess = (x.reshape(-1) for x in (errors.absolute, errors.magnitude, errors.excess))
        rtol, underflow = self._bound.rtol, self._default.underflow
        outside = excess > 1 if self._bound.atol == underflow else error > rtol * magnitude + underflow
        changed = np.empty(0, int)
        remarks: list[Remark] = []
        if self._whole_limit:
            miscounted = self._miscounted(actual, expected, error)
            changed = miscounted[~(excess[miscounted] > 1)]
            excess[changed], outside[miscounted] = error[changed] / _WHOLE, False
        at = np.flatnonzero(outside)
        at = at[np.isfinite(excess[at])]

        def suspects_at(chosen: Array) -> Suspects:
            return Suspects(start + chosen, actual.flat[chosen], error[chosen], magnitude[chosen], error.size)

        failing = at[excess[at] > 1]
        if failing.size > 16 * _PROBED and self._are_hopeless(
            suspects_at(failing[:: failing.size // _PROBED])
        ):
            at = at[excess[at] <= 1]
        suspects = suspects_at(at)
        if at.size and not self._is_ordinary(suspects, excess[at]):
            relative = self._relative(suspects)
            allowed, remarks = self._allowed(suspects, suspects.error - relative)
            judged = suspects.error / (relative + allowed)
            differs = (judged > 1) != (excess[at] > 1)
            excess[at[differs]] = judged[differs]
            changed = np.sort(np.concatenate([changed, at[differs]]))
        return Reviewed(start + changed, excess[changed], remarks)

    def _miscounted(self, actual: Array, expected: Array, error: Array) -> Array:
        """The elements of a tile that are another whole number than they should be."""
        at = np.flatnonzero((error > _WHOLE) & np.isfinite(error))
        wanted, found = (array.flat[at].astype(np.float64) for array in (expected, actual))
        whole = (wanted == np.rint(wanted)) & (np.abs(wanted) <= self._whole_limit)
        at = at[whole & (found == np.rint(found))] if self._evidence.does(c.ROUNDS) else at[whole]
        if at.size and self._evidence.does(c.JUMPS):
            # An operand with an error of a few ULP lands on the other side of a step about this often.
            by_chance = 4 * self._default.unit * float(np.nansum(np.abs(expected, dtype=np.float64)))
            at = at[:0] if at.size <= min(2 + by_chance, error.size / 4) else at
        return np.asarray(at)

    def _relative(self, suspects: Suspects) -> Array:
        """The errors that need no cause."""
        return np.asarray(self._bound.rtol * suspects.magnitude + self._default.underflow)

    def _are_hopeless(self, probe: Suspects) -> bool:
        """Whether no cause explains any of these. Those that they stand for then fail with no review."""
        beyond = probe.error - self._relative(probe)
        return not any((beyond <= cause.allows).any() for cause in self._causes.of(probe, beyond))

    def _is_ordinary(self, suspects: Suspects, excess: Array) -> bool:
        """Whether these are just the few results of any large sum that are near zero by chance.

        It saves reading the inputs, which for a sum are often far larger than the output.
        """
        if not self._evidence.does(c.SUMS) or excess.max() > 1 or excess.size > suspects.among // 16:
            return False
        few = int(np.count_nonzero(suspects.gross)) <= suspects.among // 1024
        return few and not self._causes.stand_out(suspects, suspects.gross)

    def _allowed(self, suspects: Suspects, beyond: Array) -> tuple[Array, list[Remark]]:
        """What each suspect's error may exceed `rtol` by. The first cause that explains it decides."""
        allowed, left, remarks = np.zeros(beyond.size), np.ones(beyond.size, bool), []
        for allows, effect, text in self._causes.of(suspects, beyond):
            explained = left & (beyond <= allows)
            left &= ~explained
            if effect != Effect.FAILS:
                np.fmax(allowed, allows, out=allowed)
            silent = effect == Effect.PASSES
            if effect == Effect.WARNS_IF_MANY:
                silent = self._causes.are_by_chance(suspects, explained)
            if not silent and explained.any():
                count, error = int(np.count_nonzero(explained)), float(suspects.error[explained].max())
                remarks.append(Remark(text, effect != Effect.FAILS, count, error))
            if not left.any():
                break
        return allowed, remarks


def _whole_limit(default: DefaultTolerance, actual: Array) -> float:
    """The magnitude up to which elements must match as whole numbers, or 0 if the output holds others."""
    evidence, scale, exact = default.evidence, default.scale, 2.0 ** (default.info.nmant + 1)
    if not scale.distinct or default.kind.quantized or not _all_whole(default.sample):
        return 0.0
    if not evidence.does(c.ROUNDS):
        return exact
    # Large floats are whole whatever they stand for, and so are the results of terms that are too large.
    meant = scale.median < exact / 8 or default.reference.itemsize > actual.itemsize
    many = np.unique(default.sample).size >= 8 or evidence.whole_inputs
    return exact if meant and many and scale.peak < exact and _all_whole(sample_of(actual)) else 0.0


def _all_whole(sample: Array) -> bool:
    return bool(np.array_equal(sample, np.rint(sample), equal_nan=True))


def merged(remarks: Sequence[Remark], passed: bool) -> Remark | None:
    """One remark for all that passed or all that failed, with the cause of the largest error."""
    chosen = [remark for remark in remarks if remark.passed == passed]
    if not chosen:
        return None
    largest = max(chosen, key=lambda remark: remark.error)
    return largest._replace(elements=sum(remark.elements for remark in chosen))
