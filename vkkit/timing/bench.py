"""The verb `bench`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from vkkit.arguments import DEFAULT_TIMEOUT, positive
from vkkit.model.case import Case, stated_work
from vkkit.model.chain import Chain, Runnable, as_runnable
from vkkit.model.family import Cases, cases_for
from vkkit.model.plan import Plan, planner
from vkkit.model.sweep import count_cases, sweep
from vkkit.progress import ProgressLike, reporting
from vkkit.runtime.device import Device, DeviceLike
from vkkit.runtime.stopwatch import stopwatch
from vkkit.tensor.tensor import Tensor, byte_span
from vkkit.timing.clock import at_full_clock
from vkkit.timing.measurement import Measurement
from vkkit.timing.sampler import (
    ROUND_SECONDS,
    WARM_UP_SECONDS,
    JobSampler,
    require_mode,
    timing_device,
    wanted_batch,
)
from vkkit.timing.statistics import uncertainty
from vkkit.timing.timing import Timing

# Samples from one submission are correlated, so the median's interval needs several submissions.
_MIN_ROUNDS, _MIN_SAMPLES = 4, 10
_CASE_SECONDS = 0.5
_FEWEST_SAMPLES = 3  # whatever the budget


def bench(
    kernel: Any,
    cases: Cases | None = None,
    *,
    mode: str = "warm",
    precision: float = 0.005,
    budget: float | None = None,
    device: DeviceLike = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
    progress: ProgressLike = None,
) -> Timing:
    """Time a kernel by device timestamps. It does not check the result.

    Parameters
    ----------
    kernel : Kernel, Chain, Op or Workbench
        Anything with a `.kernel` will do.
    cases : Case, list of Case or Family, optional
        A family gives the cases of its `sample()`. The default is the op's own family.
    mode : str
        "warm" runs with the data in the caches; "cold" flushes them before each sample.
    precision : float
        A case is done once its median is known to this share of itself.
    budget : float, optional
        Seconds of sampling for the whole call, which the cases share. The default is 0.5 for each case.
    device : Device, DeviceInfo or str, optional
        A device, a back end ("auto", "wgpu", "vulkan", "sim"), or part of a GPU's name.
    timeout : float
        Seconds that one dispatch may take.
    seed : int
        The seed of a family's values.
    progress : bool or function, optional
        True shows a bar. A function gets one value with `.share`, `.stage`, `.done` and `.total`, and may
        raise to stop the call.

    Returns
    -------
    Timing

    Raises
    ------
    ShaderError
        If the shader hangs, crashes or exceeds a limit.
    CompileError, UnsupportedError, UsageError
        If the source does not compile, no back end can run it, or the case does not fit the shader.

    Examples
    --------
    >>> vkkit.bench(kernel, case, budget=0.05).median_us > 0
    True
    """
    require_mode(mode)
    runnable, cases = as_runnable(kernel), cases_for(kernel, cases)
    chosen = timing_device(device, [runnable])
    seconds = _CASE_SECONDS if budget is None else positive("budget", budget) / count_cases(cases)
    precision, timeout = positive("precision", precision), positive("timeout", timeout)
    steps = isinstance(runnable, Chain)
    with reporting(progress, "bench") as advance:
        measurements = tuple(
            time_case(runnable, case, chosen, mode, precision, seconds, timeout, steps)
            for case in sweep(cases, seed, advance, "timing")
        )
    return Timing(runnable, chosen.info, mode, measurements)


def time_case(
    kernel: Runnable,
    case: Case,
    device: Device,
    mode: str,
    precision: float,
    seconds: float,
    timeout: float,
    steps: bool,
) -> Measurement:
    """Sample one case for up to `seconds`. With `steps`, also time each step of a chain by itself."""
    with stopwatch([planner(kernel, case)], device, timeout) as watch:
        sampler = JobSampler(watch, 0, mode)
        return at_full_clock(watch, lambda: _sampled(sampler, precision, seconds, steps))


def _sampled(sampler: JobSampler, precision: float, budget: float, steps: bool) -> Measurement:
    batch = wanted_batch(sampler.calibrate(), sampler.most_runs)
    started = time.perf_counter()
    if batch != sampler.batch:
        sampler.batch = batch
        sampler.calibrate()
    while time.perf_counter() + sampler.seconds < started + min(WARM_UP_SECONDS, budget / 5):
        sampler.take_round()
    samples: list[float] = []
    rounds, stopped_by = 0, "budget"
    while len(samples) < _FEWEST_SAMPLES or time.perf_counter() < started + budget:
        samples += sampler.take_round()
        rounds += 1
        if rounds >= _MIN_ROUNDS and len(samples) >= _MIN_SAMPLES and uncertainty(samples) <= precision:
            stopped_by = "precision"
            break
    by_step = sampler.steps(min(32, max(3, int(4 * ROUND_SECONDS / sampler.seconds)))) if steps else {}
    return measurement(sampler, samples, stopped_by, by_step)


def measurement(
    sampler: JobSampler, samples: Sequence[float], stopped_by: str, steps: dict[str, float]
) -> Measurement:
    plan, loaded = sampler.loaded.job, sampler.loaded
    several = len(plan.stages) > 1
    statistics = {
        f"{stage.label}: {name}" if several else name: value
        for stage, found in zip(plan.stages, loaded.statistics, strict=True)
        for name, value in found.items()
    }
    case = plan.case
    return Measurement(
        dict(case.sizes),
        tuple(samples),
        sampler.batch,
        stopped_by,
        stated_bytes(plan),
        stated_work(case)[1],
        steps,
        statistics,
        _compute_ceilings(plan),
    )


def _compute_ceilings(plan: Plan) -> tuple[str, ...]:
    """The kinds of arithmetic that the shaders can do, by the names of the roofline's ceilings."""
    declared = {name for stage in plan.stages for name in stage.compiled.interface.capabilities}
    matrices = any(name.startswith("CooperativeMatrix") for name in declared)
    return ("f32", *["f16"] * ("Float16" in declared), *["matrix f16"] * matrices)


def stated_bytes(plan: Plan) -> float:
    """The bytes that a run moves, as the case states them; or each input read and each output written."""
    if (stated := stated_work(plan.case)[0]) is not None:
        return stated
    total = 0
    for operand in (placed.operand for placed in plan.placed.values()):
        if operand.role != "scratch":
            first, end = byte_span(operand.layout)  # less than its elements' bytes if it is broadcast
            in_place = operand.role == "output" and isinstance(operand.layout, Tensor)
            total += min(operand.layout.nbytes, end - first) * (1 + in_place)
    return total
