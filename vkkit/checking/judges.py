"""Outputs that a function judges, because they have several right answers."""

from __future__ import annotations

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Judge, brief
from vkkit.tensor.types import Array


def nearest_answer(judge: Judge, name: str, actual: Array, answer: Array) -> Array:
    """A reference that equals the output in just those elements that the judge takes for right.

    The others are those of the case's own `answer`. One that is rejected although the answer has it too,
    such as an index that the output repeats, gets another value.
    """
    try:
        verdict = np.asarray(judge(actual.copy()))
    except IndexError:  # a wrong index in the output
        verdict = np.asarray(False)
    lengths = zip(verdict.shape[::-1], actual.shape[::-1], strict=False)
    if verdict.dtype != bool or verdict.ndim > actual.ndim or any(n not in (1, m) for n, m in lengths):
        raise UsageError(
            f"the judge of {name} must return bools that broadcast to {actual.shape}, not {brief(verdict)}"
        )
    stored = answer.astype(actual.dtype)
    agrees = (stored == actual) | ((stored != stored) & (actual != actual))
    other: Array = np.where(verdict, actual, np.where(agrees, (actual == 0).astype(actual.dtype), stored))
    return other
