"""Compiling a kernel for an AMD card that the machine does not have."""

from __future__ import annotations

from functools import partial

from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.model.plan import Plan
from vkkit.runtime.cards import CardCompile, compile_job


def compiled_for(card: str, kernel: Runnable, case: Case) -> CardCompile:
    """The kernel's functions see that card as their device. Raises SetupError if RADV cannot stand for it."""
    return compile_job(card, partial(Plan, kernel, case))
