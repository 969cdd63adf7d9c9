"""Finding the first back end that can run some jobs, and loading them onto it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

from vkkit.errors import Error, ShaderError, UnsupportedError, UsageError
from vkkit.native import how_to_install
from vkkit.runtime.backends import Abilities
from vkkit.runtime.description import DeviceInfo, Limits
from vkkit.runtime.device import Device, absent_backends, choose, direct, session_of
from vkkit.runtime.job import Job, Program
from vkkit.runtime.limits import WrongBackend, enforce_limits
from vkkit.runtime.seam import LAYER, PRINTF
from vkkit.runtime.session import J, Loaded, Session
from vkkit.runtime.valid_usage import require_valid_usage


class JobTarget(NamedTuple):
    """The back end that a job is made for. Offsets depend on its limits, and a kernel's settings may too."""

    limits: Limits
    describe: Callable[[], DeviceInfo]  # a function, because with "auto" it may have to start a worker


def target_of(info: DeviceInfo) -> JobTarget:
    return JobTarget(info.limits, lambda: info)


# A job, or a function that makes it for a back end. The function may raise UnsupportedError to refuse one.
Work: TypeAlias = J | Callable[[JobTarget], J]


def under_layer(device: Device) -> Device:
    """The device through a back end that can run under the validation layer, which must be installed."""
    if not device.abilities.driver:
        raise UsageError("validate=True needs a real driver; the simulator makes its own checks")
    _require_layer(direct(device).info, "validate=True")
    return direct(device)


def _require_layer(info: DeviceInfo, what: str) -> None:
    if LAYER not in info.features:
        raise UnsupportedError(f"{what} needs the Khronos validation layer: {how_to_install('layer')}")


@contextmanager
def load_jobs(
    works: Sequence[Work[J]], device: Device, layer: str | None = None
) -> Iterator[tuple[Session, list[Loaded[J]]]]:
    """Load `works` on the first back end that can run them all, and lock its session until the block ends.

    `layer` is the validation layer's task. PRINTF starts the layer only for a shader that prints.
    """
    refusals: dict[str, Error] = {}
    for candidate in choose(device):
        info = session_of(candidate).info
        target = JobTarget(info.limits, partial(_info_for_kernels, device, info))
        with ExitStack() as lock:
            try:
                jobs: list[J] = [work if isinstance(work, Job) else work(target) for work in works]
                for job in jobs:
                    require_valid_usage(job)
                    enforce_limits(job, info)
                session = _session_for(candidate, info, jobs, layer)
                lock.enter_context(session.locked())
                loaded = [session.load(job) for job in jobs]
            except (UnsupportedError, ShaderError) as error:
                refusals[candidate.backend] = error
            else:
                yield session, loaded
                return
    raise _combined_error(refusals, absent_backends(device))


def make_pipeline(program: Program, device: Device) -> dict[str, float]:
    """Make a pipeline on a back end that takes SPIR-V as it is. Return the driver's statistics for it."""
    session = session_of(next(choose(device, Abilities(exact=True))))
    with session.locked():
        return session.pipeline(program, owner=0)[1]


def _info_for_kernels(device: Device, candidate: DeviceInfo) -> DeviceInfo:
    """The candidate's description, with the features of the most capable back end that `device` allows."""
    return replace(device.info, backend=candidate.backend, limits=candidate.limits)


def _session_for(device: Device, info: DeviceInfo, jobs: Sequence[Job], layer: str | None) -> Session:
    """The session whose worker was started with the layer and the robust access that these jobs need."""
    if not info.abilities.layers:
        return session_of(device)
    programs = [dispatch.program for job in jobs for dispatch in job.dispatches]
    robust = "pipelineRobustness" not in info.features and any(program.robust for program in programs)
    if layer == PRINTF and not any(program.prints for program in programs):
        layer = None
    elif layer == PRINTF:
        _require_layer(info, "debugPrintfEXT")
    return session_of(device, layer=layer, robust=robust)


def _combined_error(refusals: dict[str, Error], absent: Mapping[str, Error]) -> Error:
    """One error that gives each back end's reason.

    Its type and figures are those of the last refusal, leaving aside WrongBackend if there is any other.
    """
    *_, last = sorted(refusals.values(), key=lambda error: not isinstance(error, WrongBackend))
    reasons = {backend: str(error) for backend, error in {**refusals, **absent}.items()}
    if len(set(reasons.values())) > 1:
        lines = (f"  {backend}: {reason}" for backend, reason in reasons.items())
        last.args = "\n".join(["no back end can run it:", *lines]), *last.args[1:]
    return last
