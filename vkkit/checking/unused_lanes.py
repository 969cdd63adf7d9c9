"""Deciding whether it matters that a shader branched on an unused lane of a packed texel.

Such a lane holds any value, but a defined one. A shader that treats all four lanes alike may well branch on
it, and then store the result in an unused lane again. So the case is simulated with other values there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from vkkit.checking.contents import stored_values
from vkkit.model.plan import Plan
from vkkit.runtime.execute import Outcome, RunOptions
from vkkit.runtime.observation import Fault

_FILLINGS = (1.0, -1.0, 0.0)  # for `Watch.unused_lanes`: large of either sign, and zero


def _results(outcome: Outcome[Plan]) -> tuple[object, ...]:
    plan = outcome.job
    names = sorted(name for name in plan.written if plan.placed[name].operand.role != "scratch")
    faults = {(fault.kind, fault.site) for fault in outcome.observed.faults}
    return faults, *(stored_values(outcome, name).tobytes() for name in names)


def confirmed_suspicions(
    outcome: Outcome[Plan], options: RunOptions, run: Callable[[RunOptions], Outcome[Plan]]
) -> Iterator[Fault]:
    """The run's suspicions as faults, if its results change with the unused lanes. `run` runs it again."""
    observed = outcome.observed
    stored_one = any("lanes" in fault.figures for fault in observed.faults)
    if stored_one or not (observed.suspicions and observed.finished and options.download):
        return
    others = (run(replace(options, watch=replace(options.watch, unused_lanes=one))) for one in _FILLINGS)
    if any(other.observed.finished and _results(other) != _results(outcome) for other in others):
        for fault in observed.suspicions:
            yield replace(fault, message=f"{fault.message}. With other values there, the results change")
