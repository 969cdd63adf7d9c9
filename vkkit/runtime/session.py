"""One worker's buffers and pipelines, kept between calls so that an edit uploads nothing again."""

from __future__ import annotations

import itertools
import logging
import threading
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from vkkit.errors import Error, ShaderError
from vkkit.runtime.job import Buffer, Bytes, Job
from vkkit.runtime.process import Worker
from vkkit.runtime.seam import (
    WINDOW_BYTES,
    Command,
    Copy,
    Fill,
    Launch,
    OutOfMemory,
    Pass,
    Program,
    Range,
    Settings,
)
from vkkit.tracing import span

log = logging.getLogger("vkkit")

_COPIERS = 4
_IDLE_PIPELINES = 32
_IDLE_BUFFERS = 128
_IDLE_BYTES = 1 << 30  # or a quarter of a discrete device's memory


@dataclass
class _Allocation:
    handle: int
    size: int
    address: int
    last_hold: int = 0


@dataclass(frozen=True)
class Loaded:
    """A job on the device."""

    handles: tuple[int, ...]
    addresses: tuple[int, ...]
    resets: tuple[tuple[Command, ...], ...]  # for each buffer, what gives it its initial bytes
    launches: tuple[Launch, ...]
    statistics: tuple[dict[str, float], ...]  # the driver's, for each launch

    @property
    def reset(self) -> list[Command]:
        return [command for commands in self.resets for command in commands]


class Session:
    def __init__(self, settings: Settings) -> None:
        self.worker = Worker(settings)
        self.info = self.worker.info
        self._settings = replace(settings, name=self.info.name)
        self.uploaded_bytes = 0
        self.peak_bytes = 0
        self.lock = threading.RLock()
        self._handles = itertools.count(1)
        self._hold = 0
        self._depth = 0  # of holds, by the thread that has the lock
        # Both in order of last use.
        self._buffers: dict[object, _Allocation] = {}
        self._pipelines: dict[Program, tuple[int, dict[str, float]]] = {}

    @property
    def allocated_bytes(self) -> int:
        return sum(allocation.size for allocation in list(self._buffers.values()))

    @property
    def spent(self) -> bool:
        """Its worker is gone, and no thread is in line to start another."""
        if self.worker.alive or self.worker.stopped:
            return self.worker.stopped
        if unused := self.lock.acquire(blocking=False):
            self.lock.release()
        return unused

    @contextmanager
    def held(self) -> Iterator[None]:
        """Sole use of the worker. What is loaded inside stays valid to the end."""
        with self.lock:
            try:
                self._depth += 1
                if self._depth == 1 and not self.worker.alive and not self.worker.stopped:
                    self._restart()  # or this call would get the blame for the one that it waited for
                self.worker.messages.clear()
                self._trim()
                self._hold += 1
                yield
            except BaseException as error:
                if not isinstance(error, Error):  # such as an interrupt between a call and its bookkeeping
                    self.worker.end()
                raise
            finally:
                self._depth -= 1

    def _restart(self) -> None:
        self.worker.end()
        self._buffers, self._pipelines = {}, {}
        self.worker = Worker(self._settings)

    def pipeline(self, program: Program) -> tuple[int, dict[str, float]]:
        found = self._pipelines.pop(program, None)
        if found is None:
            handle = next(self._handles)
            with span("pipeline"):
                found = handle, self.worker.call("prepare", handle, program)
        self._pipelines[program] = found
        return found

    def load(self, job: Job, replica: int = 0, apart: Collection[int] = ()) -> Loaded:
        """Jobs share memory wherever they can, but each `replica` has its own copy of the buffers `apart`."""
        pipelines = [self.pipeline(dispatch.program) for dispatch in job.dispatches]
        placed = [
            self._place(buffer, index, replica * (index in apart)) for index, buffer in enumerate(job.buffers)
        ]
        handles = tuple(allocation.handle for allocation, _ in placed)
        launches = (
            Launch(handle, tuple(r._replace(buffer=handles[r.buffer]) for r in d.ranges), d.push, d.groups)
            for d, (handle, _) in zip(job.dispatches, pipelines, strict=True)
        )
        for dispatch in job.dispatches:
            log.debug(
                "dispatch %s: %s workgroups of %s",
                dispatch.label,
                dispatch.groups,
                dispatch.program.local_size,
            )
        return Loaded(
            handles,
            tuple(allocation.address for allocation, _ in placed),
            tuple(reset for _, reset in placed),
            tuple(launches),
            tuple(statistics for _, statistics in pipelines),
        )

    def submit(self, commands: Sequence[Command], timeout: float) -> list[float]:
        launches = sum(len(command.launches) for command in commands if isinstance(command, Pass))
        with span("dispatch", launches=launches) as details:
            microseconds: list[float] = self.worker.call("submit", commands, timeout=timeout)
            if microseconds:
                details["device_us"] = sum(microseconds)
        return microseconds

    def download(self, handle: int, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        with span("download", bytes=size), ThreadPoolExecutor(_COPIERS) as pool:
            for start in range(0, size, WINDOW_BYTES):
                part = data[start : start + WINDOW_BYTES]
                self.worker.call("read", handle, start, part.size)
                window = self.worker.window[: part.size]
                if part.size < WINDOW_BYTES:
                    part[:] = window
                else:  # touching fresh pages takes longer than the copy itself, and threads can share it
                    list(pool.map(np.copyto, np.split(part, _COPIERS), np.split(window, _COPIERS)))
        return data

    def forget_inputs(self) -> None:
        """After a stray write, nothing on the device can be trusted to be as it was uploaded."""
        for key in list(self._buffers):
            self._free(key)

    def _place(self, buffer: Buffer, index: int, replica: int) -> tuple[_Allocation, tuple[Command, ...]]:
        if not buffer.written and not replica:
            return self._original(buffer), ()
        # What a run writes is reset before it, so any job's will do. An input's copy is made only once.
        key = (index, buffer.size) if buffer.written else buffer.key
        work = self._allocation(("work", replica, key), buffer.size)
        if any(segment.data is not None for segment in buffer.segments):
            return work, (Copy(self._original(buffer).handle, work.handle, buffer.size),)
        return work, tuple(_fills(buffer, work.handle))

    def _original(self, buffer: Buffer) -> _Allocation:
        """The buffer's initial bytes on the device. No dispatch that can write is given these."""
        present = buffer.key in self._buffers
        allocation = self._allocation(buffer.key, buffer.size)
        if not present:
            try:
                self._upload(buffer, allocation.handle)
            except Error:
                self.worker.end()  # half a buffer must not pass for the whole in the next call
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

    def _allocation(self, key: object, size: int) -> _Allocation:
        allocation = self._buffers.pop(key, None) or self._allocate(size)
        allocation.last_hold = self._hold
        self._buffers[key] = allocation
        self.peak_bytes = max(self.peak_bytes, self.allocated_bytes)
        return allocation

    def _allocate(self, size: int) -> _Allocation:
        handle = next(self._handles)
        while True:
            try:
                address = self.worker.call("allocate", handle, size)
                log.debug("allocate buffer %d: %d bytes", handle, size)
                return _Allocation(handle, size, address)
            except OutOfMemory:
                if not (idle := self._idle()):
                    raise ShaderError(
                        f"{self.info} has no room for {size:,} bytes beside the {self.allocated_bytes:,} "
                        "that this call holds already",
                        "limit",
                        self.info,
                    ) from None
                self._free(idle[0])

    def _idle(self) -> list[object]:
        """Keys of the buffers that the latest holder has not asked for, oldest first."""
        return [key for key, allocation in self._buffers.items() if allocation.last_hold != self._hold]

    def _free(self, key: object) -> None:
        allocation = self._buffers.pop(key)
        self.worker.call("free", allocation.handle)
        log.debug("free buffer %d: %d bytes", allocation.handle, allocation.size)

    def _trim(self) -> None:
        budget = max(_IDLE_BYTES, self.info.memory_bytes // 4 if self.info.kind == "discrete" else 0)
        newest_first = self._idle()[::-1]
        totals = list(itertools.accumulate(self._buffers[key].size for key in newest_first))
        for count, (key, total) in enumerate(zip(newest_first, totals, strict=True)):
            if total > budget or count >= _IDLE_BUFFERS:
                self._free(key)
        for program in list(self._pipelines)[:-_IDLE_PIPELINES]:
            self.worker.call("discard", self._pipelines.pop(program)[0])


def _fills(buffer: Buffer, handle: int) -> Iterator[Fill]:
    """Cut the buffer at the words in which segments start and end; each piece then repeats one word."""
    edges = [edge for segment in buffer.segments for edge in (segment.offset, segment.offset + segment.size)]
    cuts = sorted(
        {0, buffer.size, *(edge // 4 * 4 for edge in edges), *(-(-edge // 4) * 4 for edge in edges)}
    )
    for start, stop in itertools.pairwise(cuts):
        yield Fill(Range(handle, start, stop - start), int(buffer.initial(start, start + 4).view("<u4")[0]))
