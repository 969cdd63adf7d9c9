"""Telling a wrong result from the rounding error of a right one.

A tolerance is set with ordinary values in mind. Among hundreds of cases, some sum of a sound shader cancels
to almost nothing, and its rounding error is then large beside the result. That is no finding.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from vkkit.checking import computation as c
from vkkit.checking.accuracy import Accuracy
from vkkit.checking.blind_spots import all_finite
from vkkit.checking.evidence import Evidence, evidence_for
from vkkit.checking.report import CaseReport
from vkkit.checking.sampling import is_wide
from vkkit.checking.tolerance import NMSE_DEVIATIONS, DefaultTolerance, root_mean_square
from vkkit.hunting.cases import CaseKey, CaseSource
from vkkit.model.case import Case, argument_values, judges_of, references_of, spread, tolerance_for
from vkkit.model.draw import Draw
from vkkit.model.plan import Plan
from vkkit.tensor.types import Array, float_info, is_float, tensor_type

_HALF_ULP = 2.0**-24
_FLUSHED = 2.0**-126  # Vulkan may take an f32 below this for zero
_ENOUGH_ELEMENTS = 64  # to know the scale of an output
_EDGE_SLACK = 4  # equal terms round the same way each time, so their errors add up instead of cancelling
_GROSS = 0.25  # an error above this share of the scale is never rounding
_MOST_DRIFT = 2.0**-11  # a sum in f32 that loses more is no better than a result in f16
_SLIGHT = 2.0**-9  # of the scale: four times the largest error that a built-in function may have
_CLEARLY_NORMAL = 4  # times the smallest normal number
_NUDGES = 8
_FRACTIONS_END = 2.0**22


class _Nudged(Draw):
    """The same values, each moved up or down by `share` of itself."""

    def __init__(self, key: CaseKey, share: float, direction: int) -> None:
        super().__init__(key.seed, key.edge)
        self._share, self._signs = share, np.random.default_rng(direction)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        values = super().__call__(*arguments, **named)
        if not isinstance(values, np.ndarray) or not is_float(values) or values.itemsize == 8:
            return values
        factors = 1 + self._share * self._signs.choice([-1, 1], values.shape)
        return np.asarray(values.astype(np.float64) * factors, np.float32)


def _reference(case: Case, name: str) -> Array:
    if name not in references_of(case):  # it is one of an array of descriptors, such as "parts[1]"
        case = spread(case, name.partition("[")[0])
    return np.asarray(references_of(case)[name]).astype(np.float64)


def _ordinary_reference(source: CaseSource, key: CaseKey, name: str) -> Array:
    """Finite elements from uniform values at these sizes; from several seeds if there are few."""
    parts: list[Array] = []
    while len(parts) < 16 and sum(part.size for part in parts) < _ENOUGH_ELEMENTS:
        values = _reference(source.case(replace(key, seed=key.seed + len(parts), edge=None)), name)
        parts.append(values[np.isfinite(values)])
    return np.concatenate(parts)


def _sensitivity(source: CaseSource, key: CaseKey, case: Case, name: str) -> Iterator[Array]:
    """How far the reference moves when its inputs move by what a sum of them may lose to rounding.

    Each array takes one more random direction into account, since a short row may move as a whole by chance.

    The move for an eighth of that is taken off. Little of a slope goes with it, but all of a jump, so a tie
    that is broken the wrong way is never put down to rounding.
    """
    assert source.family
    terms = max((max(getattr(value, "shape", ()), default=0) for value in argument_values(case)), default=0)
    share = _HALF_ULP * min(max(terms if key.edge else 0, 64), 4096)
    exact = _reference(case, name)
    moves = np.zeros(exact.shape)
    for direction in range(_NUDGES):
        try:
            far, near = (
                _reference(source.family.make(_Nudged(key, step, direction), **key.sizes), name)
                for step in (share, share / 8)
            )
            moves = np.fmax(moves, np.abs(far - exact) - np.abs(near - exact))
        except Exception:  # the family insists on values just as it drew them
            return
        yield moves


def is_rounding(source: CaseSource, key: CaseKey, plan: Plan, found: Accuracy) -> bool:
    """Whether rounding explains every element that is outside the tolerance."""
    case = plan.case
    stated = tolerance_for(case, found.name)
    by_element = stated is not None and (stated.rtol, stated.atol, stated.ulp) != (None, None, None)
    if source.family is None or found.name in judges_of(case) or (by_element and not key.edge):
        return False
    actual, expected, excess = found.arrays()
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        expected = expected.astype(np.float64)
        # Awkward values may leave the op's domain, and Vulkan need not preserve what lies out there.
        undefined = ~np.isfinite(expected) & bool(key.edge) & all_finite(case)
        wrong = (excess > 1) & ~undefined
        exact = stated is not None and by_element and not (stated.rtol or stated.atol)
        if exact or actual.dtype.kind in "iu" or not np.isfinite(actual[wrong] - expected[wrong]).all():
            return not wrong.any() and (found.nmse_holds or bool(undefined.any()))
        if not key.edge and _are_whole(expected) and _are_whole(actual):
            return False
        errors = np.where(np.isfinite(expected), np.abs(actual.astype(np.float64) - expected), 0)
        ordinary = _ordinary_reference(source, key, found.name)
        scale = root_mean_square(ordinary)
        evidence = evidence_for(plan, found.name)
        # A sum in 16 bits is a fault just because its errors add up, so it is held to the tolerance itself.
        slack = _EDGE_SLACK if key.edge and not (evidence.does(c.HALF) and evidence.does(c.SUMS)) else 1
        if key.edge and evidence.does(c.SUMS):
            errors = np.maximum(errors - _drift(evidence, expected) * np.abs(np.nan_to_num(expected)), 0)
        # A case of ordinary values shows its own scale, unless it is small, so its default needs no help.
        borrows = bool(key.edge) or found.size < _ENOUGH_ELEMENTS
        floor = _default_floor(ordinary, case, plan, found) if stated is None and borrows else 0.0
        if stated is not None and stated.nmse is not None:
            limit = slack * math.sqrt(stated.nmse) * max(scale, root_mean_square(expected))
            if root_mean_square(errors) > limit:
                return False
            floor = 0.0 if by_element else NMSE_DEVIATIONS * limit / slack
        allowed = np.abs(actual[wrong].astype(np.float64) - expected[wrong]) / excess[wrong]
        beyond = errors[wrong] - slack * (allowed + floor)
        if not (beyond > 0).any():
            return True
        if beyond.max() > _GROSS * max(scale, root_mean_square(expected)):
            return False
        return any((beyond <= moves[wrong]).all() for moves in _sensitivity(source, key, case, found.name))


def _drift(evidence: Evidence, expected: Array) -> float:
    """The relative error of a sum in f32 whose terms are so alike that all its additions round one way."""
    peak = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return min(evidence.in_a_row(evidence.sum_length(expected.shape, peak)) * _HALF_ULP / 2, _MOST_DRIFT)


def is_slight(source: CaseSource, key: CaseKey, case: Case, found: Accuracy) -> bool:
    """Whether the errors of the worst conforming device are ones that no shader can be blamed for.

    Any result that is subnormal may be flushed, which matters only if the output has none much larger.
    Awkward values make results that are far smaller than the errors of the built-in functions, or that the
    last bits of the inputs decide.
    """
    actual, expected, excess = found.arrays()
    if actual.dtype.kind in "iub" or tensor_type(found.dtype).quantized:
        return False
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        normal = float(float_info(tensor_type(found.dtype)).smallest_normal)
        has_larger = bool((np.abs(expected.astype(np.float64)) > _CLEARLY_NORMAL * normal).any())
        actual, expected = (values.astype(np.float64)[excess > 1] for values in (actual, expected))
        flushed = (actual == 0) & (np.abs(expected) < normal)
        if not key.edge:  # a few results may all be small by chance
            return bool(flushed.size and flushed.all() and (has_larger or found.size < _ENOUGH_ELEMENTS))
        scale = np.maximum(root_mean_square(_ordinary_reference(source, key, found.name)), np.abs(expected))
        errors = np.where(flushed | ~np.isfinite(expected), 0, np.abs(actual - expected))
        if (errors <= _SLIGHT * scale).all():
            return True
        modest = bool((errors <= _GROSS * scale).all())
        return modest and any(
            errors.max() <= moves.max() for moves in _sensitivity(source, key, case, found.name)
        )


def within_the_domain(key: CaseKey, case: Case, report: CaseReport) -> CaseReport:
    """The report, less the undefined NaNs and infinities of awkward values that the reference has too."""
    strays = [one for one in report.findings if not np.isfinite(one.figures.get("used", 0.0))]
    if not (strays and key.edge and all_finite(case)):
        return report
    if all(np.isfinite(_reference(case, name)).all() for name in report.outputs):
        return report
    return replace(report, findings=tuple(one for one in report.findings if one not in strays))


def _default_floor(ordinary: Array, case: Case, plan: Plan, found: Accuracy) -> float:
    """The absolute error that is excused in any element, however small, given the ordinary results."""
    evidence = evidence_for(plan, found.name)
    halves = found.dtype != "f32" or any(tensor.dtype == "f16" for tensor in evidence.inputs)
    if not (halves or evidence.cancels or evidence.does(c.HALF, c.OPAQUE, c.AMPLIFIES, c.JUMPS)):
        # The shader's error is in proportion to each result, so only the reference's formula can cancel.
        unit = 2.0**-53 if is_wide(np.asarray(references_of(case)[found.name])) else _HALF_ULP
        return 4 * unit * root_mean_square(ordinary) + _FLUSHED
    return DefaultTolerance(tensor_type("f32"), ordinary, Evidence()).cancellation + _FLUSHED


def _are_whole(values: Array) -> bool:
    """Whether they are whole numbers, and small enough for an f32 to show a fraction."""
    return bool(((values == np.rint(values)) & (np.abs(values) < _FRACTIONS_END)).all())
