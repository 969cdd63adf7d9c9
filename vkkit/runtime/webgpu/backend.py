"""The wgpu back end: recording and submitting commands."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import wgpu
from wgpu.backends.wgpu_native._ffi import lib

from vkkit.errors import UnsupportedError
from vkkit.runtime.job import Copy, Descriptor, Fill, ImageDescriptor, Program, Range
from vkkit.runtime.mirrors import Mirrors, Steps, Transfer
from vkkit.runtime.observation import Observed, Watch
from vkkit.runtime.seam import (
    WINDOW_BYTES,
    Backend,
    Command,
    Launch,
    OutOfMemory,
    Pass,
    Submitted,
    WorkerSettings,
    durations,
)
from vkkit.runtime.webgpu.adapter import MAPPABLE, open_device
from vkkit.runtime.webgpu.pipeline import WgpuPipeline
from vkkit.runtime.webgpu.textures import WgpuImage, create_sampler
from vkkit.spirv.samplers import Sampler

_PATTERN_BYTES = 4 << 20


class WgpuBackend(Backend):
    def __init__(self, settings: WorkerSettings) -> None:
        self._device, self.info, self.names = open_device(settings)
        self.messages: list[tuple[str, str]] = []
        self._unified = MAPPABLE in self.info.features
        self._buffers: dict[int, Any] = {}
        self._pipelines: dict[int, WgpuPipeline] = {}
        make = partial(WgpuImage, self._device, self.info)
        self._images = Mirrors(make, lambda handle: self._pipelines[handle].slots)
        self._patterns: dict[int, Any] = {}
        self._microseconds_per_tick = lib.wgpuQueueGetTimestampPeriod(self._device.queue._internal) / 1000
        self._outbound = self._device.create_buffer(size=WINDOW_BYTES, usage="MAP_WRITE|COPY_SRC")
        self._inbound = self._device.create_buffer(size=WINDOW_BYTES, usage="MAP_READ|COPY_DST")

    def allocate(self, handle: int, size: int) -> int:
        usage = "STORAGE|UNIFORM|INDIRECT|COPY_SRC|COPY_DST" + (
            "|MAP_READ|MAP_WRITE" if self._unified else ""
        )
        try:
            self._buffers[handle] = self._device.create_buffer(size=size, usage=usage)
        except wgpu.GPUError as error:
            raise OutOfMemory(str(error)) from None
        return 0

    def free(self, handle: int) -> None:
        self._images.free(handle)
        self._buffers.pop(handle).destroy()

    def prepare(self, handle: int, program: Program) -> dict[str, float]:
        self._pipelines[handle] = WgpuPipeline(self._device, program)
        return {}

    def discard(self, handle: int) -> None:
        del self._pipelines[handle]

    def write(self, handle: int, offset: int, data: memoryview) -> None:
        self._transfer_now(self._images.before_host(Range(handle, offset, len(data)), writes=True))
        target = self._buffers[handle]
        mapped, start = (target, offset) if self._unified else (self._outbound, 0)
        mapped.map_sync("WRITE", start, len(data))
        mapped.write_mapped(data, start)
        mapped.unmap()
        if not self._unified:
            self._copy_now(mapped, 0, target, offset, len(data))

    def read(self, handle: int, offset: int, into: memoryview) -> None:
        self._transfer_now(self._images.before_host(Range(handle, offset, len(into)), writes=False))
        source = self._buffers[handle]
        if not self._unified:
            self._copy_now(source, offset, self._inbound, 0, len(into))
            source, offset = self._inbound, 0
        _read_mapped(source, offset, into)

    def _transfer_now(self, transfers: Sequence[Transfer]) -> None:
        if transfers:
            self._device.queue.submit([self._record([Steps(tuple(transfers))], None).finish()])
            self._device._poll_wait()

    def _copy_now(self, *arguments: Any) -> None:
        encoder = self._device.create_command_encoder()
        encoder.copy_buffer_to_buffer(*arguments)
        self._device.queue.submit([encoder.finish()])

    def submit(self, passes: Sequence[Pass], watch: Watch | None) -> Submitted:
        stamps = 2 * sum(one.timed for one in passes)
        if stamps and "timestamp-query" not in self.info.features:
            raise UnsupportedError(f"wgpu has no timestamps on {self.info.name}")
        try:
            queries = self._device.create_query_set(type="timestamp", count=stamps) if stamps else None
            encoder = self._record(self._images.scheduled(passes), queries)
            if stamps:
                resolved = self._device.create_buffer(size=8 * stamps, usage="QUERY_RESOLVE|COPY_SRC")
                encoder.resolve_query_set(queries, 0, stamps, resolved, 0)
                encoder.copy_buffer_to_buffer(resolved, 0, self._inbound, 0, 8 * stamps)
            recorded = encoder.finish()
        except wgpu.GPUValidationError as error:
            for handle in self._buffers:  # the transfers that were planned have not been made
                self._images.free(handle)
            raise UnsupportedError(f"wgpu refused the dispatch: {error}") from None
        self._device.queue.submit([recorded])
        self._device._poll_wait()
        if not stamps:
            return Submitted([], Observed())
        ticks = memoryview(bytearray(8 * stamps))
        _read_mapped(self._inbound, 0, ticks)
        return Submitted(durations(ticks.cast("Q"), None, self._microseconds_per_tick), Observed())

    def _record(self, passes: Sequence[Steps], queries: Any) -> Any:
        encoder = self._device.create_command_encoder()
        groups: dict[Launch, list[Any]] = {}
        stamp = itertools.count()
        for commands, timed in passes:
            # Only a compute pass takes timestamps, and it cannot hold transfers. So parts alternate: even
            # ones are compute passes, which may be empty, and each odd one is a single transfer.
            parts: list[list[Command | Transfer]] = [[]]
            for command in commands:
                if isinstance(command, Launch):
                    parts[-1].append(command)
                else:
                    parts += [[command], []]
            for i, part in enumerate(parts):
                ends = {"beginning": i == 0, "end": i == len(parts) - 1} if timed else {}
                writes = {f"{end}_of_pass_write_index": next(stamp) for end, here in ends.items() if here}
                if i % 2:
                    self._transfer(encoder, *part)
                elif part or writes:
                    stamps = {"query_set": queries, **writes} if writes else None
                    compute = encoder.begin_compute_pass(timestamp_writes=stamps)
                    self._launch(compute, part, groups)
                    compute.end()
        return encoder

    def _transfer(self, encoder: Any, command: Command | Transfer) -> None:
        if isinstance(command, Transfer):
            image, to_image = command
            self._images[image].record_copy(encoder, self._buffers[image.buffer], to_image)
        elif isinstance(command, Fill):
            self._fill(encoder, command)
        elif isinstance(command, Copy):
            (source, start, size), (target, offset, _) = command
            encoder.copy_buffer_to_buffer(self._buffers[source], start, self._buffers[target], offset, size)

    def _fill(self, encoder: Any, fill: Fill) -> None:
        """WebGPU can only clear to zero, so copy from a buffer that repeats the word."""
        handle, offset, size = fill.target
        if fill.word not in self._patterns:
            data = fill.word.to_bytes(4, "little") * (_PATTERN_BYTES // 4)
            self._patterns[fill.word] = self._device.create_buffer_with_data(data=data, usage="COPY_SRC")
        for start in range(0, size, _PATTERN_BYTES):
            part = min(_PATTERN_BYTES, size - start)
            encoder.copy_buffer_to_buffer(
                self._patterns[fill.word], 0, self._buffers[handle], offset + start, part
            )

    def _launch(self, compute: Any, launches: Sequence[Any], groups: dict[Launch, list[Any]]) -> None:
        previous = None
        for launch in launches:
            if launch is not previous:
                if launch not in groups:
                    groups[launch] = self._bind_groups(launch)
                compute.set_pipeline(self._pipelines[launch.pipeline].handle)
                for number, group in enumerate(groups[launch]):
                    compute.set_bind_group(number, group)
                if launch.push:
                    compute.set_immediates(0, launch.push, 0, len(launch.push))
            if grid := launch.indirect:
                compute.dispatch_workgroups_indirect(self._buffers[grid.buffer], grid.offset)
            else:
                compute.dispatch_workgroups(*launch.groups)
            previous = launch

    def _bind_groups(self, launch: Launch) -> list[Any]:
        return self._pipelines[launch.pipeline].bind_groups(
            [self._resource(one) for (one,) in launch.bindings]
        )

    def _resource(self, descriptor: Descriptor) -> Any:
        if isinstance(descriptor, Sampler):
            return create_sampler(self._device, descriptor)
        if isinstance(descriptor, ImageDescriptor):
            return self._images[descriptor].view
        return {
            "buffer": self._buffers[descriptor.buffer],
            "offset": descriptor.offset,
            "size": descriptor.size,
        }


def _read_mapped(buffer: Any, offset: int, into: memoryview) -> None:
    buffer.map_sync("READ_NOSYNC", offset, len(into))
    into[:] = buffer.read_mapped(offset, len(into), copy=False)
    buffer.unmap()
