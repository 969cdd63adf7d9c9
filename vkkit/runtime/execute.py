"""The runtime's operation: a job and options go in, and an outcome comes out."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Generic

from vkkit.arguments import DEFAULT_TIMEOUT
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import Device
from vkkit.runtime.job import Bytes, Range, whole_words
from vkkit.runtime.loading import Work, load_jobs, under_layer
from vkkit.runtime.observation import MORE_PRINTED, Observed, Watch
from vkkit.runtime.seam import ACCESSES, PRINTF, Command, Launch, Pass
from vkkit.runtime.session import J, Loaded, Session
from vkkit.runtime.validation import layer_faults

# The simulator stops itself at the timeout and reports what it saw. Its worker gets this much longer.
_GRACE_SECONDS = 30.0


@dataclass(frozen=True)
class RunOptions:
    """How to run a job."""

    timeout: float = DEFAULT_TIMEOUT
    validation: str | None = None  # seam.CALLS or seam.ACCESSES, to run under the validation layer
    watch: Watch = field(default_factory=Watch)  # for a back end that observes; others ignore it
    download: bool = True


@dataclass(frozen=True)
class Outcome(Generic[J]):
    """What one run of a job left behind."""

    job: J  # as it was made for the back end that ran it
    device: DeviceInfo
    buffers: dict[int, Bytes]  # the bytes of each written buffer, by its index in the job
    observed: Observed


def execute(work: Work[J], device: Device, options: RunOptions) -> Outcome[J]:
    """Run a job once, on the first of the device's back ends that can.

    A crash, a timeout or a limit raises ShaderError, which holds the failure as data. The next call gets a
    working worker whatever has happened.
    """
    device = under_layer(device) if options.validation else device
    with load_jobs([work], device, options.validation or PRINTF) as (session, (loaded,)):
        job, info = loaded.job, session.info
        commands = (
            map(_without_guards, loaded.commands) if options.validation == ACCESSES else loaded.commands
        )
        watch = _watch_for_job(options, loaded, device) if info.abilities.observes else None
        timeout = options.timeout + (_GRACE_SECONDS if watch else 0)
        observed = session.submit([loaded.reset, Pass(tuple(commands))], timeout, watch).observed
        buffers = {
            index: session.download(loaded.handles[index], buffer.size)
            for index, buffer in enumerate(job.buffers)
            if buffer.written and options.download
        }
        if not all(job.buffers[index].guards_intact(data) for index, data in buffers.items()):
            session.free_buffers()
        _add_layer_messages(session, observed)
    if watch:  # report the subgroup size that was simulated, which a program may have required
        required = {dispatch.program.subgroup_size or watch.subgroup_size for dispatch in job.dispatches}
        info = replace(info, subgroup_size=required.pop() if len(required) == 1 else watch.subgroup_size)
    return Outcome(job, info, buffers, observed)


def _without_guards(command: Command) -> Command:
    """Shrink each descriptor to its tensor, since the layer reports only accesses outside a descriptor."""
    if not isinstance(command, Launch):
        return command
    bindings = tuple(
        tuple(d._replace(size=min(d.size, max(1, whole_words(d.extent))), guard=0) for d in descriptors)
        for descriptors in command.bindings
    )
    return command._replace(bindings=bindings)


def _watch_for_job(options: RunOptions, loaded: Loaded[J], device: Device) -> Watch:
    """The caller's watch, with what the simulator must know of the job and with handles for indices."""
    buffers, element = list(zip(loaded.handles, loaded.job.buffers, strict=True)), options.watch.element
    return replace(
        options.watch,
        element=element and element._replace(buffer=loaded.handles[element.buffer]),
        subgroup_size=device.info.subgroup_size,
        seconds=options.timeout,
        tensors=tuple(Range(handle, s.offset, s.size) for handle, buffer in buffers for s in buffer.segments),
        poison={handle: b.poison for handle, b in buffers if any(s.data is None for s in b.segments)},
    )


def _add_layer_messages(session: Session, observed: Observed) -> None:
    """Add to `observed` what the validation layer printed and reported."""
    messages = session.worker.messages
    observed.printed += [text.rstrip("\n") for kind, text in messages if kind == "printf"]
    observed.printed += [MORE_PRINTED] * any(kind == "lost" for kind, _ in messages)
    if faults := layer_faults(text for kind, text in messages if kind == "validation"):
        observed.faults += faults
        session.worker.end()  # the layer reports a pipeline's fault only once, so the next run would pass
