"""The parent process's cache of the buffers and pipelines that one worker holds.

They stay on the device between calls, so that running an edited shader uploads nothing again. A buffer's
key is a hash of its contents. Commands write only to working copies, which are reset before each run.
"""

from __future__ import annotations

import itertools
import logging
import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from vkkit.errors import Error, ShaderError, UnsupportedError, in_step
from vkkit.native import SOCKET_VARIABLE
from vkkit.runtime.job import Buffer, Bytes, Copy, Dispatch, Fill, Job, Program, Range, whole_words
from vkkit.runtime.limits import out_of_memory
from vkkit.runtime.observation import Watch
from vkkit.runtime.process import Meanwhile, Worker
from vkkit.runtime.seam import WINDOW_BYTES, Command, Launch, OutOfMemory, Pass, Submitted, WorkerSettings
from vkkit.stopping import raise_if_stopped
from vkkit.tracing import span

log = logging.getLogger("vkkit")

J = TypeVar("J", bound=Job)

COMPILING_SECONDS = 30.0  # that a CPU driver gets, even if the dispatch has less
_BEING_RECORDED = SOCKET_VARIABLE in os.environ  # and so makes no dispatch that it was not asked for
_COPY_THREADS = 4  # threads that copy a download out of the shared window
# The most that stays cached. An idle buffer is one that the latest call did not use.
_IDLE_PIPELINES = 32
_IDLE_BUFFERS = 128
_IDLE_BYTES = 1 << 30  # or a quarter of a discrete device's memory


@dataclass
class _DeviceBuffer:
    handle: int
    size: int
    address: int
    last_call: int = 0  # the number of the last call that used it


@dataclass(frozen=True)
class Loaded(Generic[J]):
    """A job whose buffers and pipelines are on the device."""

    job: J
    handles: tuple[int, ...]  # of its buffers
    resets: tuple[tuple[Command, ...], ...]  # for each buffer, the commands that give it its initial bytes
    commands: tuple[Command, ...]
    statistics: tuple[dict[str, float], ...]  # the driver's, for each dispatch

    @property
    def reset(self) -> Pass:
        """The pass that gives all buffers their initial bytes."""
        return Pass(tuple(itertools.chain(*self.resets)))


class Session:
    """A worker, and the record of the buffers and pipelines that it holds."""

    def __init__(self, settings: WorkerSettings) -> None:
        self.worker = Worker(settings)
        self.info = self.worker.info
        self._settings = replace(settings, name=self.info.name)
        self.uploaded_bytes = 0
        self.allocated_bytes = 0
        self.peak_bytes = 0
        self.lock = threading.RLock()
        self._handles = itertools.count(1)
        self._call = 0  # the number of the latest call; each `locked` block is one
        self._depth = 0  # of nested `locked` blocks
        # In both, the least recently used entry comes first.
        self._buffers: dict[object, _DeviceBuffer] = {}
        self._pipelines: dict[tuple[Program, int], tuple[int, dict[str, float]]] = {}  # the int is the owner
        self._unlaunched: set[int] = set()  # the handles of pipelines that the driver may have yet to compile

    @property
    def abandoned(self) -> bool:
        """Whether the worker was closed, or has died while no thread has the lock to restart it."""
        if self.worker.alive or self.worker.stopped:
            return self.worker.stopped
        if unused := self.lock.acquire(blocking=False):
            self.lock.release()
        return unused

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the worker for this thread. What is loaded inside the block stays on the device to its end."""
        with self.lock:
            try:
                self._depth += 1
                if self._depth == 1 and not self.worker.alive and not self.worker.stopped:
                    self._restart()  # the call that this one waited for has crashed or timed out
                self.worker.messages.clear()
                self._evict()
                self._call += 1
                yield
            except BaseException as error:
                # After an interrupt or a bug, the record may no longer match what the worker holds.
                if not isinstance(error, Error):
                    self.worker.end()
                raise
            finally:
                self._depth -= 1

    def _restart(self) -> None:
        self.worker.end()
        self._buffers, self._pipelines, self.allocated_bytes = {}, {}, 0
        self.worker = Worker(self._settings)

    def pipeline(
        self, program: Program, owner: int, meanwhile: Meanwhile = None
    ) -> tuple[int, dict[str, float]]:
        """The handle of the program's pipeline, and the driver's statistics for it."""
        found = self._pipelines.pop((program, owner), None)
        if found is None:
            raise_if_stopped()
            handle = next(self._handles)
            with _compiling():
                found = handle, self.worker.call("prepare", handle, program, meanwhile=meanwhile)
            if self.info.kind == "cpu" and not self.info.abilities.observes and not _BEING_RECORDED:
                self._unlaunched.add(handle)
        self._pipelines[program, owner] = found
        return found

    def _finish_compiling(self, commands: Sequence[Command], timeout: float) -> None:
        """A CPU driver compiles a pipeline at its first dispatch. Let that be one of no workgroups.

        The time that it takes is then never taken for a shader that hangs.
        """
        for command in commands:
            if isinstance(command, Launch) and command.pipeline in self._unlaunched:
                self._unlaunched.remove(command.pipeline)
                empty = Pass((command._replace(groups=(0, 0, 0), indirect=None),))
                with _compiling():
                    self.worker.call("submit", [empty], None, timeout=max(timeout, COMPILING_SECONDS))

    def load(self, job: J, replica: int = 0, private: Collection[int] = (), owner: int = 0) -> Loaded[J]:
        """Put a job on the device. Jobs share device buffers wherever they can.

        A replica is a further instance of a job. Each `replica` number other than 0 gets its own copies of
        the buffers whose indices are in `private`, and shares the others. Each `owner` number other than 0
        gets pipelines of its own.
        """
        # Pipelines come first, so that nothing is uploaded for a shader that the back end refuses.
        for dispatch in job.dispatches:
            with in_step(dispatch.label if len(job.dispatches) > 1 else None):
                self.pipeline(dispatch.program, owner, partial(job.while_compiling, dispatch.program))

        def place(job: Job) -> list[tuple[_DeviceBuffer, tuple[Command, ...]]]:
            return [self._place(one, i, replica if i in private else 0) for i, one in enumerate(job.buffers)]

        placed = place(job)
        if (addressed := job.at([buffer.address for buffer, _ in placed])) is not job:
            # Buffers that hold addresses now have other contents. Those that they point to do not move.
            job, placed = addressed, place(addressed)
        handles = tuple(buffer.handle for buffer, _ in placed)
        return Loaded(
            job,
            handles,
            tuple(reset for _, reset in placed),
            tuple(self._command(command, handles, owner) for command in job.commands),
            tuple(self.pipeline(dispatch.program, owner)[1] for dispatch in job.dispatches),
        )

    def unload(self, handles: Collection[int]) -> None:
        """Free these buffers and every pipeline that has an owner, so that `load` makes them anew."""
        for key in [key for key, allocation in self._buffers.items() if allocation.handle in handles]:
            self._free(key)
        for owned in [(program, owner) for program, owner in self._pipelines if owner]:
            self.worker.call("discard", self._pipelines.pop(owned)[0])

    def _command(self, command: Dispatch | Copy | Fill, handles: Sequence[int], owner: int) -> Command:
        """A job's command, with handles in place of its program and of its buffers' indices."""

        def by_handle(part: Any) -> Any:  # a range, a descriptor or None
            return part._replace(buffer=handles[part.buffer]) if hasattr(part, "buffer") else part

        if isinstance(command, Fill):
            return Fill(by_handle(command.target), command.word)
        if isinstance(command, Copy):
            return Copy(*map(by_handle, command))
        program = command.program
        log.debug("dispatch %s: %s workgroups of %s", command.label, command.groups, program.local_size)
        bindings = tuple(tuple(map(by_handle, descriptors)) for descriptors in command.bindings)
        pipeline, _ = self.pipeline(program, owner)
        return Launch(pipeline, bindings, command.push, command.groups, by_handle(command.indirect))

    def submit(self, passes: Sequence[Pass], timeout: float, watch: Watch | None = None) -> Submitted:
        raise_if_stopped()
        self._finish_compiling([command for one in passes for command in one.commands], timeout)
        launches = sum(isinstance(command, Launch) for one in passes for command in one.commands)
        with span("simulate" if watch else "dispatch", launches=launches) as details:
            submitted: Submitted = self._with_room(
                partial(self.worker.call, "submit", passes, watch, timeout=timeout), "its images", 0
            )
            if submitted.microseconds:
                details["device_us"] = sum(submitted.microseconds)
        return submitted

    def download(self, handle: int, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        with span("download", bytes=size), ThreadPoolExecutor(_COPY_THREADS) as pool:
            for start in range(0, size, WINDOW_BYTES):
                part = data[start : start + WINDOW_BYTES]
                self.worker.call("read", handle, start, part.size)
                window = self.worker.window[: part.size]
                if part.size < WINDOW_BYTES:
                    part[:] = window
                else:  # touching fresh pages takes longer than the copy itself, and threads can share it
                    list(pool.map(np.copyto, np.split(part, _COPY_THREADS), np.split(window, _COPY_THREADS)))
        return data

    def free_buffers(self) -> None:
        """Free every buffer. After an out-of-bounds write, any of them may differ from its upload."""
        for key in list(self._buffers):
            self._free(key)

    def _place(self, buffer: Buffer, index: int, replica: int) -> tuple[_DeviceBuffer, tuple[Command, ...]]:
        """The device buffer that a run uses, and the commands that give it its initial bytes."""
        if not buffer.written and not replica:
            return self._uploaded(buffer), ()
        # A written buffer is reset before each run, so all jobs share one for each index and size.
        key = (index, buffer.size) if buffer.written else buffer.key
        work = self._allocation(("work", replica, key), buffer.size)
        if buffer.has_data:
            original = self._uploaded(buffer)
            return work, (Copy(Range(original.handle, 0, buffer.size), Range(work.handle, 0, buffer.size)),)
        return work, tuple(_fills(buffer, work.handle))

    def _uploaded(self, buffer: Buffer) -> _DeviceBuffer:
        """The device buffer with the initial bytes, uploaded unless cached. No command may write to it."""
        present = buffer.key in self._buffers
        allocation = self._allocation(buffer.key, buffer.size)
        if not present:
            try:
                self._upload(buffer, allocation.handle)
            except Error:
                self.worker.end()  # or the next call would find a partly uploaded buffer in the cache
                raise
        return allocation

    def _upload(self, buffer: Buffer, handle: int) -> None:
        with span("upload", bytes=buffer.size):
            for start in range(0, buffer.size, WINDOW_BYTES):
                size = min(WINDOW_BYTES, buffer.size - start)
                buffer.initial(start, start + size, self.worker.window[:size])
                self.worker.call("write", handle, start, size)
        self.uploaded_bytes += buffer.size
        log.debug("upload %d bytes to buffer %d", buffer.size, handle)

    def _allocation(self, key: object, size: int) -> _DeviceBuffer:
        """The cached buffer with this key, or else a new one. It becomes the most recently used."""
        allocation = self._buffers.pop(key, None) or self._allocate(size)
        allocation.last_call = self._call
        self._buffers[key] = allocation
        return allocation

    def _allocate(self, size: int) -> _DeviceBuffer:
        handle = next(self._handles)
        address = self._with_room(
            partial(self.worker.call, "allocate", handle, size), f"{size:,} bytes", size
        )
        log.debug("allocate buffer %d: %d bytes", handle, size)
        self.allocated_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.allocated_bytes)
        return _DeviceBuffer(handle, size, address)

    def _with_room(self, call: Callable[[], Any], what: str, size: int) -> Any:
        """Make a call that allocates. If the device is full, free idle buffers until it succeeds."""
        while True:
            try:
                return call()
            except OutOfMemory:
                if not (idle := self._idle()):
                    used = self.allocated_bytes
                    problem = f"no room for {what} beside the {used:,} bytes that this call holds already"
                    raise out_of_memory(f"{self.info} has {problem}", self.info, used + size, used) from None
                self._free(idle[0])

    def _idle(self) -> list[object]:
        """Keys of the buffers that the latest call has not used, least recently used first."""
        return [key for key, allocation in self._buffers.items() if allocation.last_call != self._call]

    def _free(self, key: object) -> None:
        allocation = self._buffers.pop(key)
        self.allocated_bytes -= allocation.size
        self.worker.call("free", allocation.handle)
        log.debug("free buffer %d: %d bytes", allocation.handle, allocation.size)

    def _evict(self) -> None:
        """Free the buffers and pipelines that were used longest ago, down to what may be kept idle."""
        budget = max(_IDLE_BYTES, self.info.memory_bytes // 4 if self.info.kind == "discrete" else 0)
        newest_first = self._idle()[::-1]
        totals = list(itertools.accumulate(self._buffers[key].size for key in newest_first))
        for count, (key, total) in enumerate(zip(newest_first, totals, strict=True)):
            if total > budget or count >= _IDLE_BUFFERS:
                self._free(key)
        for oldest in list(self._pipelines)[:-_IDLE_PIPELINES]:
            self.worker.call("discard", self._pipelines.pop(oldest)[0])


@contextmanager
def _compiling() -> Iterator[None]:
    """A driver that is too slow to compile a shader says nothing of whether the shader is right."""
    try:
        with span("pipeline"):
            yield
    except ShaderError as error:
        if error.kind != "timeout":
            raise
        advice = "A longer timeout gives a CPU driver more time."
        raise UnsupportedError(f"the driver was still compiling the shader: {error}. {advice}") from None


def _fills(buffer: Buffer, handle: int) -> Iterator[Fill]:
    """Fills that give a buffer of only poison and guard zones its bytes, with no upload.

    A word in which a segment starts or ends mixes the two patterns, and gets a fill of its own.
    """
    edges = [edge for segment in buffer.segments for edge in (segment.offset, segment.offset + segment.size)]
    cuts = sorted({0, buffer.size, *(edge // 4 * 4 for edge in edges), *map(whole_words, edges)})
    for start, stop in itertools.pairwise(cuts):
        yield Fill(Range(handle, start, stop - start), int(buffer.initial(start, start + 4).view("<u4")[0]))
