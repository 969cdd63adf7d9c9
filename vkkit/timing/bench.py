"""The verb `bench`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from vkkit.arguments import DEFAULT_TIMEOUT, positive
from vkkit.model.case import stated_work
from vkkit.model.chain import Chain, as_runnable
from vkkit.model.family import Cases, cases_for, each_case
from vkkit.model.launch import Ready, ready
from vkkit.model.plan import Plan
from vkkit.runtime.device import DeviceLike
from vkkit.tensor.tensor import Tensor, byte_span
from vkkit.timing.clock import at_full_clock
from vkkit.timing.sampler import ROUND_SECONDS, WARM_UP_SECONDS, Sampler, require_mode, timing_device
from vkkit.timing.statistics import uncertainty
from vkkit.timing.timing import Measurement, Timing

# Samples from one submission are too much alike to vouch for the median by themselves.
_MIN_ROUNDS, _MIN_SAMPLES = 4, 10
_FEWEST_SAMPLES = 3  # whatever the budget


def bench(
    kernel: Any,
    cases: Cases | None = None,
    *,
    mode: str = "warm",
    precision: float = 0.005,
    budget: float = 0.5,
    device: DeviceLike = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
) -> Timing:
    """Time a kernel by device timestamps. It does not check the result.

    Each case is sampled until its median is known to `precision` (a share of it), or for `budget` seconds.
    """
    require_mode(mode)
    runnable = as_runnable(kernel)
    chosen = timing_device(device, [runnable])
    limits = positive("precision", precision), positive("budget", budget), positive("timeout", timeout)
    measurements = []
    for case in each_case(cases_for(kernel, cases), seed):
        with ready([runnable], case, chosen) as (found,):
            measurements.append(measure_time(found, mode, *limits, steps=isinstance(runnable, Chain)))
    return Timing(runnable, chosen.info, mode, tuple(measurements))


def measure_time(
    found: Ready, mode: str, precision: float, budget: float, timeout: float, steps: bool = False
) -> Measurement:
    sampler = Sampler(found, mode, timeout)
    return at_full_clock(found.session, lambda: _sampled(sampler, precision, budget, steps))


def _sampled(sampler: Sampler, precision: float, budget: float, steps: bool) -> Measurement:
    sampler.calibrate()
    started = time.perf_counter()
    sampler.set_batch(sampler.wanted_batch)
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
    sampler: Sampler, samples: Sequence[float], stopped_by: str, steps: dict[str, float]
) -> Measurement:
    plan, loaded = sampler.ready.plan, sampler.ready.loaded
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
    )


def stated_bytes(plan: Plan) -> float:
    """By default, each input read once and each output written once; one updated in place is both."""
    if (stated := stated_work(plan.case)[0]) is not None:
        return stated
    total = 0
    for operand in (placed.operand for placed in plan.placed.values()):
        if operand.role != "scratch":
            first, end = byte_span(operand.layout)  # less than its elements' bytes if it is broadcast
            in_place = operand.role == "output" and isinstance(operand.layout, Tensor)
            total += min(operand.layout.nbytes, end - first) * (1 + in_place)
    return total
