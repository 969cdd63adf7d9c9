"""Giving findings their source lines, from what the simulator or the validation layer saw."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from vkkit.checking.finding import Finding, amended, new_finding, place_text
from vkkit.model.chain import Runnable
from vkkit.model.plan import Plan
from vkkit.runtime.device import Device
from vkkit.runtime.execute import Outcome
from vkkit.runtime.observation import Fault, Invocation, Site, Write
from vkkit.runtime.seam import ACCESSES


def with_lines(kernel: Runnable, device: Device, validation: str | None = None) -> Runnable:
    """The kernel with debug information, if the run will be able to say which line did what."""
    if device.abilities.observes:
        return kernel.replace(debug=True, optimize=False, compiler="auto")
    return kernel.replace(debug=True) if validation == ACCESSES else kernel


def simulated_size(outcome: Outcome[Plan]) -> int | None:
    """The subgroup size of a simulated run; None for a driver's."""
    return outcome.device.subgroup_size if outcome.device.abilities.observes else None


def location_of(plan: Plan, invocation: Invocation | None, site: Site, other: Site | None) -> dict[str, Any]:
    """The fields of a finding that say where it is."""
    step, other = plan.dispatches[invocation.step].label if invocation else None, other or Site()
    lines = {"file": site.file, "line": site.line, "other_file": other.file, "other_line": other.line}
    return {"step": step, **lines}


def fault_findings(outcome: Outcome[Plan]) -> Iterator[Finding]:
    for fault in outcome.observed.faults:
        where = location_of(outcome.job, fault.invocation, fault.site, fault.other)
        who = fault.invocation
        figures = ({"workgroup": who.workgroup, "local": who.local} if who else {}) | fault.figures
        size = simulated_size(outcome)
        yield new_finding(fault.kind, fault.message, subgroup_size=size, figures=figures, **where)


def cautions_of(outcome: Outcome[Plan]) -> dict[tuple[str, Site], str]:
    """A warning for each line that is sound by one specification only, or has an accepted fault."""
    cautions = outcome.observed.cautions
    return {(one.kind, one.site): f"{place_text(*one.site)}: {one.message}" for one in cautions}


def with_writer(finding: Finding, plan: Plan, writes: Sequence[Write]) -> Finding:
    """Give a finding about one element the line and the invocation of the last store to it."""
    if not writes:
        return finding
    last = writes[-1]
    where = location_of(plan, last.invocation, Site(last.file, last.line), None)
    return amended(finding, writer=str(last.invocation), **where)


def with_discarded_store(unwritten: Finding, outcome: Outcome[Plan]) -> Finding:
    """Give an image's unwritten elements the line of the first store that fell outside it, if one did."""
    plan = outcome.job
    if not (store := outcome.observed.discarded.get(plan.placed[unwritten.tensor or ""].buffer)):
        return unwritten
    summary = f"{unwritten.summary}. A store at {place_text(*store.site)} is discarded: {store.message}"
    return amended(unwritten, summary=summary, **location_of(plan, store.invocation, store.site, None))


def with_cause(mismatch: Finding, plan: Plan, cause: Fault) -> Finding:
    """Move a mismatch to the line at which its element's value left its range or became undefined."""
    if (mismatch.file, mismatch.line) == cause.site and not mismatch.writer:
        return mismatch  # it is there already, as the first infinity or NaN
    store = cause.other or Site()
    summary = (
        f"{mismatch.summary}. It goes wrong at {place_text(*cause.site)}, where {cause.message}, "
        f"and is written at {place_text(*store)}, by {cause.invocation}"
    )
    where = location_of(plan, cause.invocation, cause.site, store)
    return amended(mismatch, summary=summary, writer=None, figures=mismatch.figures | cause.figures, **where)


def with_first_non_finite(mismatch: Finding, outcome: Outcome[Plan], step: int = 0) -> Finding:
    """Give a mismatch the lines at which one step's first infinity and its first NaN arose."""
    firsts: dict[str, Fault] = {}
    for event in outcome.observed.non_finite:
        if event.invocation and event.invocation.step == step:
            firsts.setdefault(event.kind, event)
    if not firsts:
        return mismatch
    notes = (f"The first {e.kind} arose at {place_text(*e.site)}, from {e.message}" for e in firsts.values())
    first, *second = firsts.values()
    where = location_of(outcome.job, first.invocation, first.site, second[0].site if second else None)
    return amended(mismatch, summary=". ".join([mismatch.summary, *notes]), **where)
