"""Checking or comparing one case at a time, so that a case which a device refuses hides no fault."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from vkkit.checking.coverage import joined_coverage
from vkkit.checking.judging import without_arrays
from vkkit.checking.report import Report
from vkkit.errors import UnsupportedError
from vkkit.timing.comparison import Comparison

T = TypeVar("T")


def case_by_case(run: Callable[[T], Report | Comparison], cases: Iterable[T]) -> Report | Comparison:
    """The results as one, with no arrays. Raises the device's refusal of any case, unless another failed."""
    parts: list[Any] = []
    refusals: list[UnsupportedError] = []
    for case in cases:
        try:
            part = run(case)
        except UnsupportedError as error:
            refusals.append(error)
        else:
            if isinstance(part, Report):
                part = replace(part, cases=tuple(map(without_arrays, part.cases)))
            parts.append(part)
        if refusals and not all(parts):
            break  # the verdict is known, and each further case might cost a whole timeout
    if refusals and all(parts):
        total = len(parts) + len(refusals)
        raise UnsupportedError(f"{refusals[0]}" + f"; it passed {len(parts)} of {total} cases" * bool(parts))
    joined: Report | Comparison = replace(parts[0], cases=tuple(one for part in parts for one in part.cases))
    if isinstance(joined, Report):
        return replace(joined, coverage=joined_coverage(part.coverage for part in parts))
    return joined
