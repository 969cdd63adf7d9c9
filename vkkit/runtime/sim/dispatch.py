"""Running one dispatch: its descriptors are bound, and its workgroups run a batch at a time."""

import copy
import math
from collections.abc import Mapping

import numpy as np

from vkkit.runtime.job import BufferDescriptor, Descriptor, ImageDescriptor, Range, Slot, bound_memory
from vkkit.runtime.observation import Watch, add_reached
from vkkit.runtime.seam import Launch
from vkkit.runtime.sim.code import StopRun
from vkkit.runtime.sim.grid import Batch, DispatchGrid
from vkkit.runtime.sim.lanes import Array
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.memory import TrackedMemory
from vkkit.runtime.sim.ordering import MemoryOrder
from vkkit.runtime.sim.races import MAX_INVOCATIONS
from vkkit.runtime.sim.recorder import Recorder
from vkkit.runtime.sim.regions import AddressRegion, BufferRegion
from vkkit.runtime.sim.shader import TranslatedShader
from vkkit.runtime.sim.texels import ImageRegion
from vkkit.runtime.sim.types import aligned, refuse
from vkkit.runtime.sim.waiting import WaitsForWorkgroup
from vkkit.spirv.image_formats import IMAGE_FORMATS
from vkkit.spirv.samplers import Sampler

Bound = BufferRegion | ImageRegion | Sampler  # what a descriptor becomes
_BATCH_LANES = 1 << 15  # enough to hide Python's cost for each action, and few enough to stay in the cache
_BATCH_SHARED_BYTES = 4 << 20


def grid_of(shader: TranslatedShader, launch: Launch, step: int, watch: Watch) -> DispatchGrid:
    program = shader.program
    size = program.subgroup_size or watch.subgroup_size
    grid = DispatchGrid(step, launch.groups, program.local_size, size, shader.uses_subgroups or watch.profile)
    if program.full_subgroups and program.local_size[0] % size:
        raise refuse(f"full_subgroups with a local size of {program.local_size[0]} and subgroups of {size}")
    if shader.has_subgroup_matrices and grid.workgroup_size % size:
        raise refuse(
            f"cooperative matrices with {grid.workgroup_size} invocations and subgroups of {size}, "
            "since Vulkan allows them only in whole subgroups"
        )
    if math.prod(launch.groups) * grid.stride > MAX_INVOCATIONS:
        raise refuse(f"more than {MAX_INVOCATIONS:,} invocations in a dispatch")
    return grid


def _cell_size(shader: TranslatedShader, slot: Slot, bound: BufferDescriptor | ImageDescriptor) -> int:
    if isinstance(bound, ImageDescriptor):
        return IMAGE_FORMATS[bound.format].storage.itemsize
    return shader.cell_sizes.get(slot[:2], 8)


def _region(bound: Descriptor, memories: Mapping[int, TrackedMemory], robust: bool) -> Bound:
    if isinstance(bound, Sampler):
        return bound
    if isinstance(bound, ImageDescriptor):
        return ImageRegion(memories[bound.buffer], bound, robust)
    return BufferRegion(memories[bound.buffer], bound, robust)


def _bind(
    shader: TranslatedShader, launch: Launch, buffers: Mapping[int, Array], watch: Watch, order: MemoryOrder
) -> tuple[dict[tuple[int, int], list[Bound]], AddressRegion, dict[int, TrackedMemory]]:
    """The regions that the shader reaches by descriptor and by address. Aliases share one TrackedMemory."""
    program, slots = shader.program, list(bound_memory(shader.program.slots, launch.bindings))
    tensors = watch.tensors or [Range(handle, 0, data.size) for handle, data in buffers.items()]
    tensors = tensors if shader.address_cell_size else []
    memories = {}
    for handle in {bound.buffer for _, bound in slots} | {tensor.buffer for tensor in tensors}:
        own = [(slot, bound) for slot, bound in slots if bound.buffer == handle]
        cell_size = min([shader.address_cell_size or 8, *(_cell_size(shader, *pair) for pair in own)])
        written = shader.writes_by_address or any(slot.writable for slot, _ in own)
        images = own if all(slot.image for slot, _ in own) else []  # unless it is bound as a buffer too
        ordering = order.images if any(slot.writable for slot, _ in images) else order.buffers
        memories[handle] = memory = TrackedMemory(buffers[handle], cell_size, ordering if written else None)
        memory.poison = watch.poison.get(handle)
        memory.buffer = watch.written.get(handle) if watch.follow else None
        if watch.footprints and handle in watch.written:
            memory.keep_footprint()
        if watch.follows_range and written:
            memory.origins = np.zeros(memory.data.size // cell_size, np.int64)
        for slot, bound in images:
            if slot.uses - {"write"}:
                memory.track_if_unwritten(bound.offset, bound.size)
        if watch.element and watch.element.buffer == handle:
            memory.watched = watch.element
    bindings = {
        slot[:2]: [_region(one, memories, program.robust) for one in descriptors]
        for slot, descriptors in zip(program.slots, launch.bindings, strict=True)
    }
    return bindings, AddressRegion(memories, tensors), memories


def run_dispatch(
    shader: TranslatedShader,
    launch: Launch,
    buffers: Mapping[int, Array],
    recorder: Recorder,
    deadline: float,
) -> None:
    """Run every workgroup, or raise StopRun. `buffers` are by handle, and are changed in place."""
    bound = bound_memory(shader.program.slots, launch.bindings)
    written = buffers if shader.writes_by_address else [one.buffer for slot, one in bound if slot.writable]
    contents = {handle: buffers[handle].copy() for handle in written}
    seen = {name: copy.copy(value) for name, value in vars(recorder.observed).items()}
    try:
        _run_batches(shader, launch, buffers, recorder, deadline, _BATCH_LANES)
    except WaitsForWorkgroup:
        for handle, data in contents.items():
            buffers[handle][:] = data
        vars(recorder.observed).update(seen)
        afresh = Recorder(recorder.grid, recorder.watch, recorder.observed)
        _run_batches(shader, launch, buffers, afresh, deadline, lanes=1)


def _run_batches(
    shader: TranslatedShader,
    launch: Launch,
    buffers: Mapping[int, Array],
    recorder: Recorder,
    deadline: float,
    lanes: int,
) -> None:
    """A batch has at most so many `lanes`, but at least one workgroup."""
    writes_images = any(slot.image and slot.writable for slot in shader.program.slots)
    grid, order = recorder.grid, MemoryOrder(recorder.grid, shader.context.explicit_model, writes_images)
    bindings, addresses, memories = _bind(shader, launch, buffers, recorder.watch, order)
    push_bytes = np.frombuffer(launch.push.ljust(aligned(len(launch.push))), np.uint8)
    push = BufferRegion(TrackedMemory(push_bytes), BufferDescriptor(0, 0, len(launch.push)))
    total, shared_bytes = math.prod(grid.groups), max(shader.program.shared_bytes, 1)
    per_batch = max(1, min(lanes // grid.stride, _BATCH_SHARED_BYTES // shared_bytes))
    parts = recorder.watch.workgroups or [range(total)]
    batches = ((first, min(per_batch, part.stop - first)) for part in parts for first in part[::per_batch])
    try:
        for first, count in batches:
            batch, values = Batch(grid, first, count), dict(shader.context.literals)
            order.begin(batch)
            recorder.begin(batch)
            m = Machine(batch, batch.everyone, order, recorder, values, push, bindings, addresses, deadline)
            with np.errstate(all="call", under="ignore", call=m.note_float_exception):
                for result, action in shader.prologue:
                    values[result] = action(m)
                shader.entry.run(m)
            if recorder.followed is not None:
                raise StopRun
    finally:
        recorder.end()
        reached = shader.lines.reached([*recorder.blocks_run, *recorder.ways_taken])
        add_reached(recorder.observed.reached, reached)
        for handle in memories.keys() & recorder.watch.written.keys() if recorder.watch.footprints else ():
            recorder.observed.footprints[recorder.watch.written[handle]] = memories[handle].footprint()
