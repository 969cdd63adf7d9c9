"""Comparing one case's outputs with its references."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vkkit.checking.accuracy import Accuracy, of_image
from vkkit.checking.blame import blamed_report
from vkkit.checking.blind_spots import blind_spots
from vkkit.checking.case_run import CaseRun, run_case
from vkkit.checking.contents import stored_values
from vkkit.checking.evidence import Evidence, evidence_for
from vkkit.checking.finding import Finding, amended, index_text, new_finding, place_text
from vkkit.checking.image_outputs import (
    clamped,
    excused_by_format,
    format_tolerance,
    is_coarse,
    is_rounded,
    rounding_hints,
    unseen_lanes,
    with_blanks,
)
from vkkit.checking.judges import nearest_answer
from vkkit.checking.locating import cautions_of, simulated_size, with_first_non_finite
from vkkit.checking.measure import Measured, measure
from vkkit.checking.report import CaseReport, Grid
from vkkit.checking.reruns import Reruns
from vkkit.errors import ShaderError, UsageError
from vkkit.model.case import (
    Case,
    Tolerance,
    judges_of,
    recording_notes,
    references_of,
    spread_like,
    tolerance_for,
    tolerances_of,
)
from vkkit.model.chain import Runnable
from vkkit.model.memory import INPUT_GUARD
from vkkit.model.plan import Plan
from vkkit.runtime.device import Device
from vkkit.runtime.execute import Outcome, RunOptions
from vkkit.runtime.image_support import may_stray
from vkkit.spirv.loops import ENDLESS_MESSAGES
from vkkit.tensor.structs import field_arrays
from vkkit.tensor.tensor import Tensor
from vkkit.tensor.texels import Texels
from vkkit.tensor.types import Array, tensor_type


def without_arrays(report: CaseReport) -> CaseReport:
    outputs = {name: replace(found, _arrays=None) for name, found in report.outputs.items()}
    return replace(report, outputs=outputs)


def require_references(case: Case) -> None:
    if not case.expected:
        raise UsageError("the case has nothing to compare with; give references with case.expect(name=...)")
    for name in filter(None, tolerances_of(case)):
        known = (f"{field}." for field in references_of(case))
        is_element = name.endswith("]") and name.partition("[")[0] in case.expected
        if not is_element and not any(field.startswith((f"{name}.", f"{name}[")) for field in known):
            raise UsageError(
                f"within() names the output {name!r}, but the case expects {', '.join(references_of(case))}"
            )


def verdict_on(case: Case, name: str, actual: Array) -> Iterator[Finding | str]:
    """The findings and the warnings for an output that no shader made, such as a peer's."""
    arrays = field_arrays(name, actual)
    for field in _compared_fields(case, name, arrays):
        values = arrays[field]
        values = values.astype(np.float32) if values.dtype == np.float64 else values  # as a kernel's would be
        measured = _measured(case, field, tensor_type(values.dtype), values, None, Evidence)
        found = measured.accuracy
        yield from blind_spots(measured, case) if found.ok else [_mismatch(case, found)]


def _compared_fields(case: Case, name: str, fields: Collection[str]) -> list[str]:
    """Those of an output's fields that have a reference. There must be one at least."""
    references = references_of(case, name)
    if compared := [field for field in fields if field in references]:
        return compared
    raise UsageError(f"the output holds {', '.join(fields)}, but the reference has {', '.join(references)}")


def _paired_fields(plan: Plan, case: Case, name: str) -> tuple[list[str], list[str]]:
    """The fields of an output that are compared, and a warning for the others."""
    operand, fields = plan.placed[name].operand, plan.placed[name].fields
    compared = _compared_fields(case, name, fields)
    unknown = [one for one in references_of(case, name) if one not in fields and one not in operand.padding]
    unpaired = {"no reference": [one for one in fields if one not in compared], "no such member": unknown}
    return compared, [
        f"{', '.join(names)}: not compared, as there is {why}" for why, names in unpaired.items() if names
    ]


def _measured(
    case: Case,
    name: str,
    kind: Any,
    actual: Array,
    unwritten: Array | None,
    evidence: Callable[[], Evidence],
    texels: Texels | None = None,
) -> Measured:
    reference = references_of(case)[name]
    expected = reference.numpy() if isinstance(reference, Tensor) else reference
    if actual.shape != expected.shape:
        raise UsageError(f"{name} has the shape {actual.shape}, but its reference has {expected.shape}")
    tolerance = tolerance_for(case, name)
    if judge := judges_of(case).get(name):
        expected, tolerance = nearest_answer(judge, name, actual, expected), Tolerance(atol=0.0)
    elif texels and is_coarse(texels):
        within = clamped(texels, expected)
        actual = clamped(texels, actual) if texels.dtype.integer and texels.format.kind == "snorm" else actual
        limits = tolerance or format_tolerance(texels, within, is_rounded(reference), evidence())
        measured = measure(name, kind, actual, within, unwritten, limits, evidence)
        return with_blanks(measured, texels, actual, expected, stated=tolerance is not None)
    return measure(name, kind, actual, expected, unwritten, tolerance, evidence)


def _hidden_by_format(case: Case, found: Accuracy, outcome: Outcome[Plan]) -> list[str]:
    """Warnings on what the default tolerance of a coarse format may have hidden in an image that passed."""
    name, texels = found.name, outcome.job.placed[found.name].operand.texels
    by_default = name not in judges_of(case) and not tolerance_for(case, name)
    if not (texels and is_coarse(texels) and by_default and found.ok and found.max_abs):
        return []
    actual, reference = stored_values(outcome, name), references_of(case)[name]
    return excused_by_format(name, texels, actual, reference, evidence_for(outcome.job, name))


def check_case(
    kernel: Runnable, case: Case, device: Device, options: RunOptions, used_elsewhere: Collection[str] = ()
) -> CaseReport:
    require_references(case)
    try:
        report = case_report(run_case(kernel, case, device, options, used_elsewhere), case)
    except ShaderError as error:
        report = aborted_report(error, case)
    return blamed_report(report, Reruns(kernel, case, device, options, used_elsewhere))


def aborted_report(error: ShaderError, case: Case) -> CaseReport:
    """The report of a case that crashed, timed out or was over a limit."""
    finding = new_finding(error.kind, str(error), step=error.step, figures=error.figures)
    return CaseReport(dict(case.sizes), case.seed, error.device, _with_sizes([finding], case))


def case_report(run: CaseRun, case: Case) -> CaseReport:
    outcome, plan = run.outcome, run.outcome.job
    case, measured = spread_like(case, plan.case), {}
    paired = [_paired_fields(plan, case, name) for name in case.expected if name in run.outputs]
    for name in (field for compared, _ in paired for field in compared):
        operand, unwritten = plan.placed[name].operand, run.unwritten.get(name)
        values, evidence = stored_values(outcome, name), partial(evidence_for, plan, name)
        measured[name] = _measured(
            case, name, operand.logical.dtype, values, unwritten, evidence, operand.texels
        )
    outputs = {
        name: of_image(found.accuracy, plan.placed[name].operand.texels) for name, found in measured.items()
    }
    unseen = [spot for found in measured.values() for spot in blind_spots(found, case)]
    unseen += [text for found in outputs.values() for text in _hidden_by_format(case, found, outcome)]
    unpaired = (text for _, texts in paired for text in texts)
    warnings = (*_endless_loops(plan), *unpaired, *(spot for spot in unseen if isinstance(spot, str)))
    warnings = (*recording_notes(case), *_other_subgroups(outcome), *warnings, *cautions_of(outcome).values())
    mismatches = (finding for found in measured.values() for finding in _mismatches(case, found, outcome))
    findings = _with_sizes(
        [*run.findings, *mismatches, *(spot for spot in unseen if isinstance(spot, Finding))], case
    )
    grids = tuple(Grid(d.label, d.groups, d.program.local_size) for d in plan.dispatches)
    printed = tuple(outcome.observed.printed)
    unchecked = ", ".join([*(name for name in run.outputs if name not in case.expected), *unseen_lanes(plan)])
    caveat = f"the values of {unchecked}, for lack of a reference" if unchecked else None
    seen = findings, outputs, grids, printed, caveat, warnings, outcome.observed.reached
    return CaseReport(dict(case.sizes), case.seed, outcome.device, *seen, _hidden=_hidden_strays(outcome))


def _hidden_strays(outcome: Outcome[Plan]) -> str | None:
    """What a driver cannot show of this run's images, which have no guard zones."""
    if outcome.device.abilities.observes or not any(map(may_stray, outcome.job.dispatches)):
        return None
    return (
        "coordinates outside an image. On a driver a load there often gives zero, and a store is dropped. "
        "The simulator can show them"
    )


def _other_subgroups(outcome: Outcome[Plan]) -> Iterator[str]:
    """A warning if the device could not give a recorded shader the subgroups that it had in the program."""
    for size in sorted(outcome.job.unmet_subgroup_sizes):
        yield (
            f"the program ran it at subgroup size {size}, which {outcome.device.name} does not offer. "
            'It may be made for that size alone; device="sim" has it'
        )


def _endless_loops(plan: Plan) -> tuple[str, ...]:
    """A warning for each loop that cannot end. The run has ended, so the driver may have dropped it."""
    found = (warning for stage in plan.stages for warning in stage.compiled.warnings)
    loops = (warning for warning in found if warning.message in ENDLESS_MESSAGES)
    return tuple(dict.fromkeys(f"{place_text(loop.file, loop.line)}: {loop.message}" for loop in loops))


def _with_sizes(findings: Sequence[Finding], case: Case) -> tuple[Finding, ...]:
    return tuple(amended(finding, sizes=dict(case.sizes), seed=case.seed) for finding in findings)


def mismatch_finding(found: Accuracy, cause: str = "") -> Finding:
    """`cause` says how rounding could explain all of the errors."""
    figures: dict[str, Any] = {"count": found.wrong, "size": found.size, "nmse": found.nmse}
    if not found.wrong:
        text = f"the NMSE is {found.nmse:.3g}, over the limit of {found.tolerance.nmse:.3g}"
    else:
        text = f"{found.wrong:,} of {found.size:,} elements are outside {found.tolerance}"
        if not found.unwritten and _within_limits(found):
            text += ", as narrowed to what rounding can explain for each element"
        if not found.unwritten:
            at, actual, expected, _ = found.worst[0]
            text += f"; the worst, at index {index_text(at)}, is {actual:.9g} and should be {expected:.9g}"
            figures |= {"index": at, "actual": actual, "expected": expected}
    if cause:
        text += f". Rounding can explain it: {cause}"
    if limits := found.passing_limits():
        text += f". It would pass within {' or '.join(limits)}"
    return new_finding("mismatch", text, tensor=found.name, figures=figures)


def _mismatch(case: Case, found: Accuracy, cause: str = "") -> Finding:
    if found.name not in judges_of(case):
        return mismatch_finding(found, cause)
    figures: dict[str, Any] = {"count": found.wrong, "size": found.size}
    text = f"its judge rejects {found.wrong:,} of {found.size:,} elements"
    if not found.unwritten:
        at, actual, *_ = found.worst[0]
        text += f", such as {actual:.9g} at index {index_text(at)}"
        figures |= {"index": at, "actual": actual}
    return new_finding("mismatch", text, tensor=found.name, figures=figures)


def _within_limits(found: Accuracy) -> bool:
    """Whether the worst element meets the limits that the report names, which the default may narrow."""
    (_, actual, expected, _), limits = found.worst[0], found.tolerance
    by_element = limits.rtol is not None and limits.ulp is None
    return (
        by_element
        and abs(actual - expected) <= (limits.atol or 0) + (limits.rtol or 0) * abs(expected) < np.inf
    )


def _mismatches(case: Case, measured: Measured, outcome: Outcome[Plan]) -> Iterator[Finding]:
    found, remark = measured.accuracy, measured.explained
    if not found.wrong and found.nmse_holds:
        return
    cause = remark.cause if remark and remark.elements == found.wrong else ""
    mismatch = _mismatch(case, found, cause)
    hints = (
        f"{name} starts {count} bytes into its binding, and the kernel never asks for a.{name}.misalignment"
        for name, count in outcome.job.ignored_misalignments().items()
    )
    summary = ". ".join([mismatch.summary, *hints, *rounding_hints(outcome.job)])
    mismatch = amended(mismatch, summary=summary, subgroup_size=simulated_size(outcome))
    if found.max_abs != np.inf:
        yield mismatch
        return
    # In a chain, `blame.py` first finds the step that made the NaN or infinity.
    yield mismatch if outcome.job.dispatches[1:] else with_first_non_finite(mismatch, outcome)
    # Most processors keep a NaN's payload, so the guard zones' NaN can be recognised, whatever its sign.
    values = stored_values(outcome, found.name)
    if found.dtype == "f32" and (values.view(np.uint32) << 1 == INPUT_GUARD << 1).any():
        problem = f"{found.name} holds values that were read from outside an input"
        yield new_finding("out-of-bounds-read", problem)
