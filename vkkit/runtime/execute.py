"""The runtime's operation: a job and options go in, and an outcome comes out."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Generic

from vkkit.arguments import DEFAULT_TIMEOUT
from vkkit.errors import in_step
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import Device
from vkkit.runtime.job import BufferDescriptor, Bytes, Descriptor, Dispatch, Fill, Range, whole_words
from vkkit.runtime.loading import Work, load_jobs, under_layer
from vkkit.runtime.matrix_units import simulated_at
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
    fills: tuple[Fill, ...] = ()  # carried out after the buffers get their initial bytes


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
    with _loaded(work, device, options) as run:
        written = [index for index, buffer in enumerate(run.job.buffers) if buffer.written]
        return run.submit(slice(0, None), written)


def execute_steps(work: Work[J], device: Device, options: RunOptions) -> Iterator[Outcome[J]]:
    """Run a job one command at a time. Each outcome has only the buffers that its command may write.

    A ShaderError names the dispatch that crashed or was running at the timeout. Take every outcome: the
    worker stays locked until the last.
    """
    with _loaded(work, device, options) as run:
        for step, command in enumerate(run.job.commands):
            with in_step(command.label if isinstance(command, Dispatch) else None):
                outcome = run.submit(slice(step, step + 1), run.job.buffers_written_by(step))
            yield outcome


class _JobRun(Generic[J]):
    """A loaded job, whose commands are submitted in order. All of them share one timeout."""

    def __init__(self, session: Session, loaded: Loaded[J], device: Device, options: RunOptions) -> None:
        self.job, self._session, self._loaded, self._options = loaded.job, session, loaded, options
        self.overran = self.faulted = False  # it wrote to a guard zone; the validation layer objected
        self._info, self._watch, self._seconds_left = session.info, None, options.timeout
        if session.info.abilities.observes:
            self._watch = watch = _watch_for_job(options, loaded, device)
            self._seconds_left += _GRACE_SECONDS
            # Report the subgroup size that was simulated, which a program may have required.
            required = {one.program.subgroup_size or watch.subgroup_size for one in self.job.dispatches}
            size = required.pop() if len(required) == 1 else watch.subgroup_size
            self._info = simulated_at(session.info, size)

    def submit(self, part: slice, written: Iterable[int]) -> Outcome[J]:
        """Run these of the commands, and download these buffers. The first part resets all buffers."""
        session, loaded, options = self._session, self._loaded, self._options
        commands = loaded.commands[part]
        if options.validation == ACCESSES:
            commands = tuple(map(_without_guards, commands))
        passes = [Pass(commands)] if part.start else [loaded.reset, *self._fills(), Pass(commands)]
        start = time.monotonic()
        observed = session.submit(passes, self._seconds_left, self._watch).observed
        self._seconds_left -= time.monotonic() - start
        buffers = {
            index: session.download(loaded.handles[index], self.job.buffers[index].size)
            for index in (written if options.download else ())
        }
        self.overran |= not all(self.job.buffers[i].guards_intact(data) for i, data in buffers.items())
        self.faulted |= _add_layer_messages(session, observed)
        return Outcome(self.job, self._info, buffers, observed)

    def _fills(self) -> list[Pass]:
        handles = self._loaded.handles
        fills = tuple(Fill(to._replace(buffer=handles[to.buffer]), word) for to, word in self._options.fills)
        return [Pass(fills)] if fills else []


@contextmanager
def _loaded(work: Work[J], device: Device, options: RunOptions) -> Iterator[_JobRun[J]]:
    device = under_layer(device) if options.validation else device
    with load_jobs([work], device, options.validation or PRINTF) as (session, (loaded,)):
        run = _JobRun(session, loaded, device, options)
        yield run
        if run.overran:
            session.free_buffers()
        if run.faulted:
            session.worker.end()  # the layer reports a pipeline's fault only once, so the next run would pass


def _without_guards(command: Command) -> Command:
    """Shrink each descriptor to its tensor, since the layer reports only accesses outside a descriptor."""
    if not isinstance(command, Launch):
        return command

    def shrunk(one: Descriptor) -> Descriptor:
        if not isinstance(one, BufferDescriptor):
            return one
        return one._replace(size=min(one.size, max(1, whole_words(one.extent))), guard=0)

    bindings = tuple(tuple(map(shrunk, descriptors)) for descriptors in command.bindings)
    return command._replace(bindings=bindings)


def _watch_for_job(options: RunOptions, loaded: Loaded[J], device: Device) -> Watch:
    """The caller's watch, with what the simulator must know of the job and with handles for indices."""
    buffers, element = list(zip(loaded.handles, loaded.job.buffers, strict=True)), options.watch.element
    return replace(
        options.watch,
        element=element and element._replace(buffer=loaded.handles[element.buffer]),
        subgroup_size=device.info.subgroup_size,
        seconds=options.timeout,
        written={handle: index for index, (handle, buffer) in enumerate(buffers) if buffer.written},
        tensors=tuple(Range(handle, s.offset, s.size) for handle, buffer in buffers for s in buffer.segments),
        poison={handle: b.poison for handle, b in buffers if any(s.data is None for s in b.segments)},
    )


def _add_layer_messages(session: Session, observed: Observed) -> bool:
    """Move to `observed` what the validation layer printed and reported. Return whether it found a fault."""
    messages, session.worker.messages = session.worker.messages, []
    observed.printed += [text.rstrip("\n") for kind, text in messages if kind == "printf"]
    observed.printed += [MORE_PRINTED] * any(kind == "lost" for kind, _ in messages)
    faults = layer_faults(text for kind, text in messages if kind == "validation")
    observed.faults += faults
    return bool(faults)
