"""The verbs `run` and `check`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vkkit.arguments import DEFAULT_TIMEOUT, positive
from vkkit.checking.accuracy import Accuracy
from vkkit.checking.finding import Finding, index_text
from vkkit.checking.measure import measure
from vkkit.checking.outcome import Outcome
from vkkit.checking.report import CaseReport, Grid, Report, severity
from vkkit.checking.simulation import simulated_size, with_first_non_finite
from vkkit.checking.trial import Trial
from vkkit.checking.validation import without_access_checks
from vkkit.errors import ShaderError, UsageError
from vkkit.model.case import Case, tolerance_for, tolerances_of
from vkkit.model.chain import Runnable, as_runnable
from vkkit.model.family import Cases, cases_for, each_case
from vkkit.model.memory import INPUT_GUARD
from vkkit.results.tables import settings_text
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import Device, DeviceLike, as_device
from vkkit.tensor.tensor import Tensor
from vkkit.tensor.types import Array

_NO_ACCESS_CHECKS = (
    "accesses to buffers, because the driver crashed on the checks that the validation layer adds to "
    'the shader. device="sim" makes the same checks'
)


class Outputs(dict[str, Array]):
    """What `run` gives: arrays by name."""

    device: DeviceInfo
    printed: tuple[str, ...]


def run(kernel: Any, case: Case, *, device: DeviceLike = None, timeout: float = DEFAULT_TIMEOUT) -> Outputs:
    """Dispatch once and return the outputs, uncompared. Raises ShaderError if the shader misbehaves."""
    trial = Trial(as_runnable(kernel), case, as_device(device), positive("timeout", timeout))
    if trial.findings:
        raise ShaderError("\n".join(finding.message for finding in trial.findings), trial.findings[0].kind)
    outputs = Outputs()
    for name in trial.names:
        values = trial.outcome.values(name)
        outputs[name] = values.astype(
            np.float32 if values.dtype.name == "bfloat16" else values.dtype, "C", copy=False
        )
    outputs.device, outputs.printed = trial.outcome.device, trial.printed
    return outputs


def check(
    kernel: Any,
    cases: Cases | None = None,
    *,
    device: DeviceLike = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
    validate: bool = False,
) -> Report:
    """Compare every output with its reference, on a case, a list of cases, or a sample of a family.

    With `validate`, the Khronos validation layer checks the module and each of its accesses to a buffer.
    """
    runnable, chosen = as_runnable(kernel), as_device(device)
    chosen = chosen._validating() if validate else chosen
    reports: list[CaseReport] = []
    worst = 0  # only this one keeps its arrays
    for case in each_case(cases_for(kernel, cases), seed):
        report = check_case(runnable, case, chosen, positive("timeout", timeout))
        if chosen._settings.layer == "validate" and any(found.kind == "crash" for found in report.findings):
            chosen = without_access_checks(chosen)
            report = check_case(runnable, case, chosen, timeout)
        reports.append(
            replace(report, caveat=_NO_ACCESS_CHECKS) if chosen._settings.layer == "calls" else report
        )
        if len(reports) > 1:
            worst, lesser = (
                (len(reports) - 1, worst) if severity(report) > severity(reports[worst]) else (worst, -1)
            )
            reports[lesser] = without_arrays(reports[lesser])
        if any(finding.kind == "timeout" for finding in reports[-1].findings):
            break  # each further case would cost the whole timeout too
    return Report(runnable, reports[worst].device, tuple(reports))


def without_arrays(report: CaseReport) -> CaseReport:
    return replace(
        report, outputs={name: replace(found, _arrays=None) for name, found in report.outputs.items()}
    )


def require_references(case: Case) -> None:
    if not case.expected:
        raise UsageError("the case has nothing to compare with; give references with case.expect(name=...)")
    for name in tolerances_of(case):
        if name is not None and name not in case.expected:
            raise UsageError(
                f"within() names the output {name!r}, but the case expects {', '.join(case.expected)}"
            )


def accuracy_of(case: Case, name: str, kind: Any, actual: Array, unwritten: Array | None = None) -> Accuracy:
    reference = case.expected[name]
    expected = reference.numpy() if isinstance(reference, Tensor) else reference
    if actual.shape != expected.shape:
        raise UsageError(f"{name} has the shape {actual.shape}, but its reference has {expected.shape}")
    return measure(name, kind, actual, expected, unwritten, tolerance_for(case, name))


def check_case(
    kernel: Runnable, case: Case, device: Device, timeout: float, used_elsewhere: Collection[str] = ()
) -> CaseReport:
    require_references(case)
    try:
        trial = Trial(kernel, case, device, timeout, used_elsewhere)
    except ShaderError as error:
        return aborted_report(error, case)
    return trial_report(trial, case)


def aborted_report(error: ShaderError, case: Case) -> CaseReport:
    findings = _placed([Finding(error.kind, str(error))], case)
    return CaseReport(dict(case.sizes), case.seed, error.device, findings)


def trial_report(trial: Trial, case: Case) -> CaseReport:
    outcome = trial.outcome
    outputs = {
        name: accuracy_of(
            case,
            name,
            outcome.plan.placed[name].operand.layout.dtype,
            outcome.values(name),
            trial.unwritten.get(name),
        )
        for name in case.expected
        if name in trial.names
    }
    findings = [
        *trial.findings,
        *(finding for found in outputs.values() for finding in _mismatches(found, outcome)),
    ]
    grids = tuple(Grid(d.label, d.groups, d.program.local_size) for d in outcome.plan.job.dispatches)
    return CaseReport(
        dict(case.sizes), case.seed, outcome.device, _placed(findings, case), outputs, grids, trial.printed
    )


def _placed(findings: Sequence[Finding], case: Case) -> tuple[Finding, ...]:
    origin = "" if case.seed is None else f" ({settings_text({**case.sizes, 'seed': case.seed})})"
    return tuple(replace(found, message=found.message + origin, sizes=dict(case.sizes)) for found in findings)


def mismatch_text(found: Accuracy) -> str:
    if found.wrong:
        text = f"{found.wrong:,} of {found.size:,} elements are outside {found.tolerance}"
        if not found.unwritten:
            at, actual, expected, _ = found.worst[0]
            text += f"; the worst, at index {index_text(at)}, is {actual:.9g} and should be {expected:.9g}"
    else:
        text = f"the NMSE is {found.nmse:.3g}, over the limit of {found.tolerance.nmse:.3g}"
    limits = found.passing_limits()
    return f"{found.name}: {text}" + (f". It would pass within {' or '.join(limits)}" if limits else "")


def _mismatches(found: Accuracy, outcome: Outcome) -> Iterator[Finding]:
    if not found.wrong and found.nmse_holds:
        return
    text = mismatch_text(found)
    for name, count in outcome.plan.unheeded_misalignments().items():
        text += f". {name} starts {count} bytes into its binding, "
        text += f"and the kernel never asks for a.{name}.misalignment"
    mismatch = Finding("mismatch", text, subgroup_size=simulated_size(outcome.device))
    yield with_first_non_finite(mismatch, outcome.observed) if found.max_abs == np.inf else mismatch
    # Most processors hand a NaN's payload on, and then it tells where the NaN came from.
    values = outcome.values(found.name)
    if (
        found.dtype == "f32"
        and found.max_abs == np.inf
        and (values.view(np.uint32) << 1 == INPUT_GUARD << 1).any()
    ):
        yield Finding("out-of-bounds-read", f"{found.name} holds values that were read from outside an input")
