"""Saying what the comparison of an output could not see."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from vkkit.checking.finding import Finding, new_finding
from vkkit.checking.measure import Measured
from vkkit.checking.report import CaseReport
from vkkit.model.case import Case, argument_values, references_of
from vkkit.tensor.structs import field_arrays
from vkkit.tensor.tensor import Tensor
from vkkit.tensor.types import is_float

_BY_CHANCE = 16  # elements; a family's case with fewer may be NaN or out of range throughout by chance
_MOSTLY = 0.75
_USEFUL_RTOL, _USEFUL_ATOL = 0.01, 64  # larger limits are not suggested; the second is times the error
_NO_VALUE = "checks no value"  # the end of each warning about a reference
_SEPARATELY = "Check elements of that size in a case of their own"


def blind_spots(measured: Measured, case: Case) -> Iterator[Finding | str]:
    """A finding if the reference checks nothing, and otherwise the warnings for an output that passed."""
    found = measured.accuracy
    if not found.ok:
        return
    if remark := measured.excused:
        # One atol for all elements would hide the small ones, if it is set by errors of far larger ones.
        fits = found.max_abs <= _USEFUL_ATOL * remark.error, found.max_rel < _USEFUL_RTOL
        limits = " or ".join(compress(found.passing_limits(), fits))
        advice = f"It would pass with no warning within {limits}" if limits else _SEPARATELY
        yield (
            f"{found.name}: {remark.elements:,} of {found.size:,} elements are off by up to "
            f"{remark.error:.2g}, and a fault of that size would pass too. Rounding can explain it: "
            f"{remark.cause}. {advice}"
        )
    if measured.blank > _MOSTLY * found.size:
        yield from _blank_reference(measured, case)


def _blank_reference(measured: Measured, case: Case) -> Iterator[Finding | str]:
    """For a reference with hardly a value that the output's type can hold."""
    name, size, blank = measured.accuracy.name, measured.accuracy.size, measured.blank
    reference, special_inputs = np.asarray(references_of(case)[name]), not all_finite(case)
    nans, infinities = (int(np.count_nonzero(test(reference))) for test in (np.isnan, np.isinf))
    beyond = measured.blank_as or f"outside the range of {measured.accuracy.dtype}"
    counts = {"NaN": nans, "infinite": infinities, beyond: blank - nans - infinities}
    what = " or ".join(text for text, count in counts.items() if count)
    by_chance = case.seed is not None and size < _BY_CHANCE
    if blank < size:
        if not special_inputs and not infinities and not by_chance:  # infinities may be a mask
            yield f"{name}: in {blank:,} of {size:,} elements the reference is {what}, so it {_NO_VALUE}"
        return
    text = f"the reference is {what} throughout, so it {_NO_VALUE}"
    # A family has other cases. A test of special values, or a fill with infinity, is meant to be so.
    if case.seed is None and not special_inputs and infinities < size:
        advice, figures = "Choose inputs that give ordinary results", {"count": size, "size": size}
        yield new_finding("unchecked", f"{text}. {advice}", tensor=name, figures=figures)
    elif not (special_inputs and by_chance):
        yield f"{name}: {text}"


def checks_values(case: CaseReport) -> bool:
    """Whether some output has elements, and a reference that is not blank throughout."""
    blank = sum(text.endswith(f"throughout, so it {_NO_VALUE}") for text in case.warnings)
    return sum(output.size > 0 for output in case.outputs.values()) > blank


def without_rare_blanks(cases: Sequence[CaseReport]) -> list[CaseReport]:
    """Drop the warnings about a family's references if most of its cases do check values.

    A family may well reach the end of a type's range on purpose.
    """
    kept = [tuple(text for text in case.warnings if not text.endswith(_NO_VALUE)) for case in cases]
    blank = sum(texts != case.warnings for texts, case in zip(kept, cases, strict=True))
    return [
        replace(case, warnings=texts) if case.seed is not None and 0 < 2 * blank < len(cases) else case
        for texts, case in zip(kept, cases, strict=True)
    ]


def all_finite(case: Case) -> bool:
    """Whether no argument holds the infinities and NaNs that a case has when they matter to it."""
    given = (
        value
        for value in argument_values(case)
        if isinstance(value, Tensor | np.ndarray | np.generic | float)
    )
    arrays = (array for value in given for array in field_arrays("", np.asarray(value)).values())
    return all(np.isfinite(array).all() for array in arrays if is_float(array))
