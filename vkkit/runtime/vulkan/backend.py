"""The Vulkan back end: recording and submitting commands."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

from vkkit.errors import UnsupportedError
from vkkit.runtime.job import Copy, Fill, Program, Range, bound_memory
from vkkit.runtime.mirrors import Mirrors, Transfer
from vkkit.runtime.observation import Observed, Watch
from vkkit.runtime.seam import (
    WINDOW_BYTES,
    Backend,
    Command,
    Launch,
    Pass,
    Submitted,
    WorkerSettings,
    durations,
)
from vkkit.runtime.vulkan.api import NULL, VK, ffi, struct
from vkkit.runtime.vulkan.descriptors import DescriptorWriter
from vkkit.runtime.vulkan.gpu import Gpu
from vkkit.runtime.vulkan.images import VulkanImage
from vkkit.runtime.vulkan.memory import DEVICE, STAGING, UNIFIED, Allocation
from vkkit.runtime.vulkan.pipeline import VulkanPipeline

_COMPUTE, _BOTTOM = VK.PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
_ANY_STAGE = _COMPUTE | VK.PIPELINE_STAGE_TRANSFER_BIT | VK.PIPELINE_STAGE_DRAW_INDIRECT_BIT
_SHADER_ACCESS = VK.ACCESS_SHADER_READ_BIT | VK.ACCESS_SHADER_WRITE_BIT
_WRITES = VK.ACCESS_SHADER_WRITE_BIT | VK.ACCESS_TRANSFER_WRITE_BIT
_OTHER_READS = VK.ACCESS_TRANSFER_READ_BIT | VK.ACCESS_UNIFORM_READ_BIT | VK.ACCESS_INDIRECT_COMMAND_READ_BIT


def _barrier(before: int, written: int, after: int, access: int) -> tuple[Any, ...]:
    """The arguments of vkCmdPipelineBarrier for one global memory barrier."""
    memory = struct("MemoryBarrier", srcAccessMask=written, dstAccessMask=access)
    return before, after, 0, 1, memory, 0, NULL, 0, NULL


# Dispatches have narrow barriers between them, so that a chain costs what it would in an engine.
_BETWEEN_DISPATCHES = _barrier(_COMPUTE, VK.ACCESS_SHADER_WRITE_BIT, _COMPUTE, _SHADER_ACCESS)
_BETWEEN_COMMANDS = _barrier(_ANY_STAGE, _WRITES, _ANY_STAGE, _SHADER_ACCESS | _WRITES | _OTHER_READS)
_TO_HOST = _barrier(_ANY_STAGE, _WRITES, VK.PIPELINE_STAGE_HOST_BIT, VK.ACCESS_HOST_READ_BIT)


class VulkanBackend(Backend):
    def __init__(self, settings: WorkerSettings) -> None:
        self._gpu = gpu = Gpu(settings)
        self._vk = gpu.vk
        self.info, self.names, self.messages = gpu.info, gpu.names, gpu.messages
        self.unusable = gpu.unusable
        self._placement = DEVICE if settings.staged or self.info.kind == "discrete" else UNIFIED
        self._buffers: dict[int, Allocation] = {}
        self._pipelines: dict[int, VulkanPipeline] = {}
        self._images = Mirrors(partial(VulkanImage, gpu), lambda handle: self._pipelines[handle].slots)
        self._pool = gpu.vk.create("CommandPool", gpu.device, queueFamilyIndex=gpu.family)
        self._command_buffer = ffi.new("VkCommandBuffer*")
        request = struct("CommandBufferAllocateInfo", commandPool=self._pool, commandBufferCount=1)
        gpu.vk.AllocateCommandBuffers(gpu.device, request, self._command_buffer)

    def allocate(self, handle: int, size: int) -> int:
        self._buffers[handle] = Allocation(self._gpu, size, self._placement)
        return self._buffers[handle].address

    def free(self, handle: int) -> None:
        self._images.free(handle)
        self._buffers.pop(handle).destroy()

    def prepare(self, handle: int, program: Program) -> dict[str, float]:
        self._pipelines[handle] = VulkanPipeline(self._gpu, program)
        return self._pipelines[handle].statistics()

    def inspect(self, program: Program) -> tuple[dict[str, float], str]:
        """The statistics and the machine code of a pipeline that is made for this alone."""
        pipeline = VulkanPipeline(self._gpu, program, keep_code=True)
        try:
            return pipeline.statistics(), pipeline.machine_code()
        finally:
            pipeline.destroy()

    def discard(self, handle: int) -> None:
        self._pipelines.pop(handle).destroy()

    @cached_property
    def _staging(self) -> tuple[Allocation, memoryview]:
        allocation = Allocation(self._gpu, WINDOW_BYTES, STAGING)
        assert allocation.mapped is not None
        return allocation, allocation.mapped

    def _transfer_now(self, transfers: Sequence[Transfer]) -> None:
        if transfers:
            with self._recording() as cmd:
                self._record(cmd, transfers, {}, set())

    def write(self, handle: int, offset: int, data: memoryview) -> None:
        self._transfer_now(self._images.before_host(Range(handle, offset, len(data)), writes=True))
        target = self._buffers[handle]
        if target.mapped is not None:
            target.mapped[offset : offset + len(data)] = data
            return
        staging, mapped = self._staging
        mapped[: len(data)] = data
        with self._recording() as cmd:
            self._copy(cmd, staging, target, size=len(data), dstOffset=offset)

    def read(self, handle: int, offset: int, into: memoryview) -> None:
        self._transfer_now(self._images.before_host(Range(handle, offset, len(into)), writes=False))
        source = self._buffers[handle]
        if source.mapped is not None:
            into[:] = source.mapped[offset : offset + len(into)]
            return
        staging, mapped = self._staging
        with self._recording() as cmd:
            self._copy(cmd, source, staging, size=len(into), srcOffset=offset)
        into[:] = mapped[: len(into)]

    def submit(self, passes: Sequence[Pass], watch: Watch | None) -> Submitted:
        gpu, vk = self._gpu, self._vk
        timestamps = 2 * sum(one.timed for one in passes)
        if timestamps and not gpu.timestamp_bits:
            raise UnsupportedError(f"{self.info.name} has no timestamps on its compute queue")
        with ExitStack() as cleanup:
            launches = {found for one in passes for found in one.commands if isinstance(found, Launch)}
            steps, wide = self._images.scheduled(passes), self._needing_wide_barrier(launches)
            pipelines = {launch: self._pipelines[launch.pipeline] for launch in launches if launch.bindings}
            sets = DescriptorWriter(gpu, self._buffers, self._images, cleanup).sets(pipelines)
            if timestamps:
                queries = vk.create(
                    "QueryPool", gpu.device, queryType=VK.QUERY_TYPE_TIMESTAMP, queryCount=timestamps
                )
                cleanup.callback(vk.DestroyQueryPool, gpu.device, queries, NULL)
            with self._recording() as cmd:
                if timestamps:
                    vk.CmdResetQueryPool(cmd, queries, 0, timestamps)
                query = itertools.count()
                for commands, timed in steps:
                    if timed:  # at the bottom of the pipe, a timestamp waits for all that came before it
                        vk.CmdWriteTimestamp(cmd, _BOTTOM, queries, next(query))
                    self._record(cmd, commands, sets, wide)
                    if timed:
                        vk.CmdWriteTimestamp(cmd, _BOTTOM, queries, next(query))
                    vk.CmdPipelineBarrier(cmd, *_BETWEEN_COMMANDS)
            return Submitted(self._durations(queries, timestamps) if timestamps else [], Observed())

    @contextmanager
    def _recording(self) -> Iterator[Any]:
        """Yield a command buffer. When the block ends, submit it and wait for the queue."""
        vk, cmd = self._vk, self._command_buffer[0]
        vk.ResetCommandPool(self._gpu.device, self._pool, 0)
        once = struct("CommandBufferBeginInfo", flags=VK.COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
        vk.BeginCommandBuffer(cmd, once)
        vk.CmdPipelineBarrier(cmd, *_BETWEEN_COMMANDS)
        yield cmd
        vk.CmdPipelineBarrier(cmd, *_TO_HOST)
        vk.EndCommandBuffer(cmd)
        vk.QueueSubmit(
            self._gpu.queue,
            1,
            struct("SubmitInfo", commandBufferCount=1, pCommandBuffers=self._command_buffer),
            0,
        )
        vk.QueueWaitIdle(self._gpu.queue)

    def _copy(self, cmd: Any, source: Allocation, target: Allocation, **region: int) -> None:
        self._vk.CmdCopyBuffer(cmd, source.buffer, target.buffer, 1, struct("BufferCopy", **region))

    def _record(
        self, cmd: Any, commands: Sequence[Command | Transfer], sets: dict[Launch, Any], wide: set[Launch]
    ) -> None:
        vk, buffers = self._vk, self._buffers
        for previous, command in itertools.pairwise((None, *commands)):
            if previous is not None:
                narrow = isinstance(previous, Launch) and isinstance(command, Launch) and command not in wide
                vk.CmdPipelineBarrier(cmd, *(_BETWEEN_DISPATCHES if narrow else _BETWEEN_COMMANDS))
            if isinstance(command, Fill):
                handle, offset, size = command.target
                vk.CmdFillBuffer(cmd, buffers[handle].buffer, offset, size, command.word)
            elif isinstance(command, Copy):
                source, target = command
                region = {"srcOffset": source.offset, "dstOffset": target.offset, "size": source.size}
                self._copy(cmd, buffers[source.buffer], buffers[target.buffer], **region)
            elif isinstance(command, Transfer):
                image, to_image = command
                self._images[image].record_copy(cmd, buffers[image.buffer].buffer, to_image)
            elif isinstance(command, Launch):
                if command is not previous:
                    self._bind(cmd, command, sets.get(command))
                if grid := command.indirect:
                    vk.CmdDispatchIndirect(cmd, buffers[grid.buffer].buffer, grid.offset)
                else:
                    vk.CmdDispatch(cmd, *command.groups)

    def _needing_wide_barrier(self, launches: set[Launch]) -> set[Launch]:
        """Those that may read a shader's output as their grid or as a uniform buffer."""
        bound = [
            (launch, slot, descriptor.buffer)
            for launch in launches
            for slot, descriptor in bound_memory(self._pipelines[launch.pipeline].slots, launch.bindings)
        ]
        written = {buffer for _, slot, buffer in bound if slot.writable}
        readers = {launch for launch, slot, buffer in bound if slot.kind == "uniform" and buffer in written}
        return readers | {launch for launch in launches if launch.indirect}

    def _bind(self, cmd: Any, launch: Launch, sets: Any) -> None:
        vk, point, pipeline = self._vk, VK.PIPELINE_BIND_POINT_COMPUTE, self._pipelines[launch.pipeline]
        vk.CmdBindPipeline(cmd, point, pipeline.handle)
        if sets:
            vk.CmdBindDescriptorSets(cmd, point, pipeline.layout, 0, len(sets), sets, 0, NULL)
        if launch.push:
            stage = VK.SHADER_STAGE_COMPUTE_BIT
            vk.CmdPushConstants(cmd, pipeline.layout, stage, 0, len(launch.push), launch.push)

    def _durations(self, queries: Any, count: int) -> list[float]:
        gpu = self._gpu
        ticks = ffi.new("uint64_t[]", count)
        flags = VK.QUERY_RESULT_64_BIT | VK.QUERY_RESULT_WAIT_BIT
        self._vk.GetQueryPoolResults(gpu.device, queries, 0, count, 8 * count, ticks, 8, flags)
        return durations(list(ticks), gpu.timestamp_bits, gpu.microseconds_per_tick)
