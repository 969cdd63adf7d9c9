"""The verb `run`, and `check` for kernels."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from vkkit.arguments import DEFAULT_TIMEOUT, either, positive
from vkkit.checking.blame import blamed
from vkkit.checking.blind_spots import without_rare_blanks
from vkkit.checking.case_run import CaseRun, run_case
from vkkit.checking.contents import stored_values
from vkkit.checking.coverage import coverage_of
from vkkit.checking.finding import new_finding
from vkkit.checking.judging import check_case, without_arrays
from vkkit.checking.report import CaseReport, Report, reached_by, severity
from vkkit.checking.reruns import Reruns
from vkkit.errors import ShaderError, UsageError
from vkkit.model.case import Case
from vkkit.model.chain import Runnable, as_runnable
from vkkit.model.family import Cases, cases_for
from vkkit.model.sweep import sweep
from vkkit.progress import ProgressLike, reporting
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import Device, DeviceLike, as_device
from vkkit.runtime.execute import RunOptions
from vkkit.runtime.seam import ACCESSES, CALLS
from vkkit.tensor.types import Array

_NO_ACCESS_CHECKS = (
    "accesses to buffers, because the driver crashed on the checks that the validation layer adds to "
    'the shader. device="sim" makes the same checks'
)


class Outputs(dict[str, Array]):
    """What `run` gives: a dict of arrays by name.

    Attributes
    ----------
    device : DeviceInfo
        Where it ran.
    printed : tuple of str
        The lines that `debugPrintfEXT` printed.

    Examples
    --------
    >>> list(vkkit.run(kernel, case))
    ['dst']
    """

    device: DeviceInfo
    printed: tuple[str, ...]


def one_case(verb: str, kernel: object, cases: Case | None, case: Case | None) -> Case:
    """The case of a verb that takes exactly one: under either spelling, or else a recorded dispatch's own."""
    given = either(cases, case=case)
    given = getattr(kernel, "case", None) if given is None else given
    if not isinstance(given, Case):
        raise UsageError(f"{verb} expected a Case, but got {type(given).__name__}")
    return given


def _run_or_raise(kernel: Runnable, case: Case, device: Device, options: RunOptions) -> CaseRun:
    """Run a case, and raise its findings as one ShaderError."""
    reruns = Reruns(kernel, case, device, options)
    try:
        done = run_case(kernel, case, device, options)
    except ShaderError as error:
        (found,) = blamed([new_finding(error.kind, str(error), step=error.step)], reruns, finished=False)
        error.step, error.args = found.step, (found.message, *error.args[1:])
        raise
    finished = done.outcome.observed.finished
    if (done.findings or done.spoiled) and (findings := blamed(done.findings, reruns, finished)):
        first, message = findings[0], "\n".join(finding.message for finding in findings)
        raise ShaderError(message, first.kind, done.outcome.device, first.step, first.figures)
    return done


def run(
    kernel: Any,
    cases: Case | None = None,
    *,
    device: DeviceLike = None,
    timeout: float = DEFAULT_TIMEOUT,
    case: Case | None = None,
) -> Outputs:
    """Dispatch once and return the outputs, without comparing them with a reference.

    Parameters
    ----------
    kernel : Kernel, Chain, Op or Workbench
        Anything with a `.kernel` will do.
    cases : Case
        One case. Its outputs are those that it expects or that are `empty`. If it expects none, each
        argument that the shader can write is an output too, unless it is scratch.
    device : Device, DeviceInfo or str, optional
        A device, a back end ("auto", "wgpu", "vulkan", "sim"), or part of a GPU's name.
    timeout : float
        Seconds that one dispatch may take.
    case : Case
        Another name for `cases`.

    Returns
    -------
    dict of str to ndarray
        Each output by name: bf16 and quantized ones as float32, and structs as a structured array. Those of
        an array of descriptors are "parts[0]" and so on. The dict also has `.device` and `.printed`.

    Raises
    ------
    ShaderError
        If the shader leaves an element unwritten, writes out of bounds, hangs, crashes or exceeds a limit.
    CompileError, UnsupportedError, UsageError
        If the source does not compile, no back end can run it, or the case does not fit the shader.

    Examples
    --------
    >>> vkkit.run(kernel, vkkit.Case(src=[1.0, 2.0], n=2, k=3.0, dst=vkkit.empty(2)))["dst"]
    array([3., 6.], dtype=float32)
    """
    options = RunOptions(positive("timeout", timeout))
    runnable = as_runnable(kernel)
    done = _run_or_raise(runnable, one_case("run", kernel, cases, case), as_device(device), options)
    outputs = Outputs()
    for name in done.outputs:
        values = stored_values(done.outcome, name)
        dtype = np.float32 if values.dtype.name == "bfloat16" else values.dtype
        outputs[name] = values.astype(dtype, "C", copy=False)
    outputs.device, outputs.printed = done.outcome.device, tuple(done.outcome.observed.printed)
    return outputs


def check(
    kernel: Any,
    cases: Cases | None = None,
    *,
    device: DeviceLike = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
    validate: bool = False,
    progress: ProgressLike = None,
) -> Report:
    """`vkkit.check` for all but a recording. `verdicts.py` documents the parameters."""
    runnable, chosen = as_runnable(kernel), as_device(device)
    options = RunOptions(positive("timeout", timeout), ACCESSES if validate else None)
    reports: list[CaseReport] = []
    worst = 0  # the index of the worst report so far; the others drop their arrays, to save memory
    with reporting(progress, "check") as advance:
        for case in sweep(cases_for(kernel, cases), seed, advance, "checking"):
            report = check_case(runnable, case, chosen, options)
            if options.validation == ACCESSES and any(found.kind == "crash" for found in report.findings):
                options = replace(options, validation=CALLS)
                report = check_case(runnable, case, chosen, options)
            if options.validation == CALLS:
                report = replace(report, caveat="; ".join(filter(None, [_NO_ACCESS_CHECKS, report.caveat])))
            if reports and severity(report) > severity(reports[worst]):
                reports[worst], worst = without_arrays(reports[worst]), len(reports)
            reports.append(report if worst == len(reports) else without_arrays(report))
            if any(finding.kind == "timeout" for finding in report.findings):
                break  # each further case would cost the whole timeout too
    coverage = coverage_of(map(reached_by, reports))
    return Report(runnable, reports[worst].device, tuple(without_rare_blanks(reports)), coverage=coverage)
