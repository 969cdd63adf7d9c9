"""Choosing the back end for some kernels and a case, and loading them onto it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from vkkit.errors import Error, ShaderError, UnsupportedError, UsageError
from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.model.memory import POISON
from vkkit.model.plan import Plan
from vkkit.runtime.device import Device
from vkkit.runtime.limits import enforce_limits
from vkkit.runtime.session import Loaded, Session


@dataclass(frozen=True)
class Ready:
    """A plan on a device."""

    session: Session
    plan: Plan
    loaded: Loaded


def load(session: Session, plan: Plan, replica: int = 0, apart: Collection[int] = ()) -> Ready:
    loaded = session.load(plan.job, replica, apart)
    if not plan.needs_addresses:
        return Ready(session, plan, loaded)
    if not loaded.addresses[0]:
        raise UnsupportedError(f"{session.info} has no buffer addresses (bufferDeviceAddress)")
    plan = plan.at(loaded.addresses)  # a tensor that is reached by address stays where it is
    return Ready(session, plan, session.load(plan.job, replica, apart))


@contextmanager
def ready(
    runnables: Sequence[Runnable],
    case: Case,
    device: Device,
    *,
    used_elsewhere: Collection[str] = (),
    printing: bool = False,
    poison: int = POISON,
) -> Iterator[list[Ready]]:
    """Hold the first back end that can run all of `runnables`. If none can, raise the last one's reason."""
    if not isinstance(case, Case):
        raise UsageError(f"expected a Case, but got {type(case).__name__}")
    refusal: Error | None = None
    for candidate in device._candidates():
        describe = partial(device._as_seen_from, candidate)
        try:
            plans = [Plan(runnable, case, candidate.info.limits, describe, poison) for runnable in runnables]
        except UnsupportedError as error:  # a kernel's own function may turn a back end down
            refusal = error
            continue
        for name in case.arguments:
            if name not in used_elsewhere and not any(name in plan.used for plan in plans):
                raise plans[0].unused_error(name)
        programs = [dispatch.program for plan in plans for dispatch in plan.job.dispatches]
        with ExitStack() as hold:
            try:
                for plan in plans:
                    enforce_limits(plan.job, candidate.info)
                session = device._suited(candidate, programs, printing)
                hold.enter_context(session.held())
                found = [load(session, plan) for plan in plans]
            except (UnsupportedError, ShaderError) as error:
                if any(program.glsl is not None for program in programs):
                    raise  # only wgpu could have run it
                refusal = error
            else:
                yield found
                return
    assert refusal is not None
    raise refusal
