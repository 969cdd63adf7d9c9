"""Running one case, and finding what can be found without a reference."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from vkkit.checking.contents import poisoned, stray_writes, unwritten_finding
from vkkit.checking.finding import Finding
from vkkit.checking.locating import fault_findings, with_lines, with_writer
from vkkit.model.case import Case, output_names
from vkkit.model.chain import Runnable
from vkkit.model.memory import POISON
from vkkit.model.plan import Plan, planner
from vkkit.runtime.device import Device
from vkkit.runtime.execute import Outcome, RunOptions, execute
from vkkit.runtime.observation import Watch
from vkkit.tensor.types import Array


@dataclass(frozen=True)
class CaseRun:
    outcome: Outcome[Plan]
    outputs: list[str]  # the tensors that count as results; none if the run did not finish
    unwritten: dict[str, Array]  # a mask for each output that has such elements
    findings: list[Finding]


def run_case(
    kernel: Runnable, case: Case, device: Device, options: RunOptions, used_elsewhere: Collection[str] = ()
) -> CaseRun:
    """Run a case once. `used_elsewhere` names arguments that are for another kernel, so need no binding."""
    kernel = with_lines(kernel, device, options.validation)
    plan = planner(kernel, case, used_elsewhere)
    outcome = execute(plan, device, options)
    if not outcome.observed.finished:
        return CaseRun(outcome, [], {}, list(fault_findings(outcome)))

    # With no reference, whatever the shader can write is taken to be a result.
    written = [name for name in case.arguments if name in outcome.job.written and not case.expected]
    outputs = list(dict.fromkeys([*output_names(case), *written]))
    unwritten = {name: mask for name in outputs if (mask := poisoned(outcome, name)) is not None}
    types = {name: outcome.job.placed[name].operand.layout.dtype for name in unwritten}
    if ambiguous := [name for name, kind in types.items() if kind.integer or kind.quantized]:
        # A right integer may equal the poison. Only an unwritten one also equals a second run's poison.
        other_poison = planner(kernel, case, used_elsewhere, POISON ^ 0xFFFFFFFF)
        again = execute(other_poison, device, replace(options, watch=Watch()))
        for name in ambiguous:
            first, second = unwritten.pop(name), poisoned(again, name)
            if second is not None and (first & second).any():
                unwritten[name] = first & second

    findings = [*fault_findings(outcome), *(unwritten_finding(*pair) for pair in unwritten.items())]
    for finding, byte in stray_writes(outcome, outputs):
        if outcome.device.abilities.observes:  # it can run again, and see who writes that byte
            watching = RunOptions(options.timeout, watch=Watch(element=byte), download=False)
            writes = execute(plan, device, watching).observed.writes
            finding = with_writer(finding, outcome.job, writes)
        findings.append(finding)
    findings.sort(key=lambda finding: finding.kind == "validation")  # the layer's words come last
    return CaseRun(outcome, outputs, unwritten, findings)
