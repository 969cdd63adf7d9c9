"""Making a kernel's pipeline and running nothing: for an AMD card that the machine lacks, or with no case."""

from __future__ import annotations

from functools import partial

from vkkit.model.case import Case
from vkkit.model.chain import Runnable, stages_of
from vkkit.model.plan import Plan
from vkkit.model.stage import scope_for_compiling
from vkkit.runtime.cards import CardCompile, compile_job
from vkkit.runtime.device import Device
from vkkit.runtime.job import Slot
from vkkit.runtime.loading import make_pipeline


def compiled_for(card: str, kernel: Runnable, case: Case) -> CardCompile:
    """The kernel's functions see that card as their device. Raises SetupError if RADV cannot stand for it."""
    return compile_job(card, partial(Plan, kernel, case))


def pipeline_statistics(kernel: Runnable, device: Device) -> list[dict[str, float]]:
    """Make each step's pipeline, and return the driver's statistics for it, which may be none.

    An array of descriptors with no length gets one descriptor. Raises UnsupportedError for a refusal.
    """
    found = []
    for stage in stages_of(kernel, scope_for_compiling(None, device)):
        stage.require_local_size()
        slots = tuple(Slot.of(one, one.written, one.count or 1) for one in stage.interface.bindings)
        found.append(make_pipeline(stage.program(slots), device))
    return found
