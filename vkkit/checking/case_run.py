"""Running one case, and finding what can be found without a reference."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from vkkit.checking.accepted import set_aside_accepted, watching_accepted
from vkkit.checking.contents import (
    poisoned,
    restore_addresses,
    stored_values,
    stray_writes,
    unwritten_finding,
)
from vkkit.checking.evidence import computations_of
from vkkit.checking.finding import Finding
from vkkit.checking.locating import fault_findings, with_discarded_store, with_lines, with_writer
from vkkit.checking.reruns import scratch_fills
from vkkit.checking.unused_lanes import confirmed_suspicions
from vkkit.model.case import Case, output_names, references_of, scratch_of, tolerance_for
from vkkit.model.chain import Chain, Runnable
from vkkit.model.memory import POISON
from vkkit.model.plan import Plan, planner
from vkkit.runtime.device import Device
from vkkit.runtime.execute import Outcome, RunOptions, execute
from vkkit.runtime.loading import JobTarget
from vkkit.runtime.observation import Watch
from vkkit.tensor.types import Array


@dataclass(frozen=True)
class CaseRun:
    outcome: Outcome[Plan]
    outputs: list[str]  # the tensors that count as results; none if the run did not finish
    unwritten: dict[str, Array]  # a mask for each output, or field of one, that has such elements
    findings: list[Finding]
    spoiled: bool = False  # an output holds poison, which may have come from a chain's scratch


def _needed_fields(plan: Plan, name: str) -> list[str]:
    """The fields of an output that must be written: those that have a reference, if any has."""
    fields = plan.placed[name].fields
    wanted = references_of(plan.case, name) if name in plan.case.expected else fields
    return [field for field in fields if field in wanted]


def _reading_ahead(planner: Callable[[JobTarget], Plan], target: JobTarget) -> Plan:
    """The plan, set to read its SPIR-V for the default tolerance while the driver compiles that."""
    plan = planner(target)
    plan.read_ahead = computations_of
    return plan


def run_case(
    kernel: Runnable, case: Case, device: Device, options: RunOptions, used_elsewhere: Collection[str] = ()
) -> CaseRun:
    """Run a case once. `used_elsewhere` names arguments that are for another kernel, so need no binding."""
    kernel = with_lines(kernel, device, options.validation)
    plan = planner(kernel, case, used_elsewhere)
    if not all(tolerance_for(case, name) for name in case.expected):
        plan = partial(_reading_ahead, plan)
    options = watching_accepted(kernel, options) if device.abilities.observes else options
    outcome = execute(plan, device, options)
    outcome.observed.faults += list(confirmed_suspicions(outcome, options, partial(execute, plan, device)))
    set_aside_accepted(kernel, outcome.observed)
    if not outcome.observed.finished:
        return CaseRun(outcome, [], {}, list(fault_findings(outcome)))

    case = outcome.job.case
    # With no reference, whatever the shader can write is taken to be a result.
    written = [name for name in case.arguments if name in outcome.job.written and not case.expected]
    outputs = [
        name for name in dict.fromkeys([*output_names(case), *written]) if name not in scratch_of(case)
    ]
    fields = (field for name in outputs for field in _needed_fields(outcome.job, name))
    unwritten = {name: mask for name in fields if (mask := poisoned(outcome, name)) is not None}
    # A right integer may equal the poison, and a step may have stored poison that it read from scratch. Only
    # an unwritten element also holds the poison of a second run, which has another and none in its scratch.
    types = {name: outcome.job.placed[name].operand.layout.dtype for name in unwritten}
    fills, spoiled = scratch_fills(outcome.job) if unwritten and isinstance(kernel, Chain) else (), False
    if ambiguous := [name for name, kind in types.items() if kind.integer or kind.quantized or fills]:
        other_poison = planner(kernel, case, used_elsewhere, POISON ^ 0xFFFFFFFF)
        alike = Watch(liberties=options.watch.liberties)  # so that what is computed stays the same
        again = execute(other_poison, device, replace(options, watch=alike, fills=fills))
        for name in ambiguous:
            first, second = unwritten.pop(name), poisoned(again, name)
            spoiled |= bool(fills) and not np.array_equal(
                stored_values(outcome, name), stored_values(again, name)
            )
            if second is not None and (first & second).any():
                unwritten[name] = first & second

    missing = (with_discarded_store(unwritten_finding(*pair), outcome) for pair in unwritten.items())
    findings = [*fault_findings(outcome), *missing]
    for finding, byte in stray_writes(outcome, outputs):
        if outcome.device.abilities.observes:  # it can run again, and see who writes that byte
            watching = RunOptions(options.timeout, watch=Watch(element=byte), download=False)
            writes = execute(plan, device, watching).observed.writes
            finding = with_writer(finding, outcome.job, writes)
        findings.append(finding)
    if options.download:
        restore_addresses(outcome)
    findings.sort(key=lambda finding: finding.kind == "validation")  # the layer's words come last
    return CaseRun(outcome, outputs, unwritten, findings, spoiled)
