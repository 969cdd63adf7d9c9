"""The simulator as a back end: it keeps buffers and translated shaders, and runs commands in order."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence

import numpy as np

from vkkit.errors import UnsupportedError
from vkkit.runtime.description import DeviceInfo, Limits
from vkkit.runtime.job import Copy, Fill, Program, Range
from vkkit.runtime.matrix_units import BY_SUBGROUP_SIZE
from vkkit.runtime.observation import DEFAULT_SUBGROUP_SIZE, SUBGROUP_SIZES, Observed, Watch
from vkkit.runtime.seam import Backend, OutOfMemory, Pass, Submitted, WorkerSettings
from vkkit.runtime.sim.code import StopRun
from vkkit.runtime.sim.dispatch import grid_of, run_dispatch
from vkkit.runtime.sim.lanes import Array
from vkkit.runtime.sim.recorder import Recorder
from vkkit.runtime.sim.regions import ADDRESS_BITS
from vkkit.runtime.sim.shader import TranslatedShader
from vkkit.runtime.sim.types import aligned
from vkkit.spirv.module import well_formed

_SUBGROUP_KINDS = "BASIC", "VOTE", "ARITHMETIC", "BALLOT", "SHUFFLE", "SHUFFLE_RELATIVE", "CLUSTERED", "QUAD"
_MATRIX_FEATURES = (
    *("", "WorkgroupScope", "FlexibleDimensions", "Reductions", "Conversions", "PerElementOperations"),
    *("TensorAddressing", "BlockLoads", "DecodeVector"),
)
_DESCRIPTOR_KINDS = (
    *("UniformBuffer", "StorageBuffer", "SampledImage", "StorageImage"),
    *("UniformTexelBuffer", "StorageTexelBuffer"),
)
# Generous, so that the simulator runs whatever a real device would. Profiles say where a kernel fits.
_INFO = DeviceInfo(
    backend="sim",
    name="simulator",
    kind="cpu",
    driver=f"NumPy {np.__version__}",
    subgroup_size=DEFAULT_SUBGROUP_SIZE,
    limits=Limits(
        workgroup_count=(65_535, 65_535, 65_535),
        workgroup_size=(1024, 1024, 1024),
        workgroup_invocations=1024,
        shared_bytes=64 << 10,
        push_bytes=256,
        storage_range=1 << 30,
        uniform_range=64 << 10,
        storage_buffers=1024,
        uniform_buffers=64,
        descriptor_sets=8,
        offset_alignment=16,
        buffer_bytes=1 << 30,
        image_size_1d=1 << 16,
        image_size_2d=1 << 16,
        image_size_3d=1 << 16,
        image_layers=1 << 16,
        buffer_texels=1 << 30,
        sampled_images=1024,
        storage_images=1024,
        samplers=1024,
    ),
    features=frozenset(
        {
            *("shaderFloat16", "shaderFloat64", "shaderInt8", "shaderInt16", "shaderInt64"),
            *("storageBuffer8BitAccess", "storageBuffer16BitAccess", "shaderBFloat16Type"),
            *("uniformAndStorageBuffer8BitAccess", "uniformAndStorageBuffer16BitAccess"),
            *("bufferDeviceAddress", "scalarBlockLayout", "shaderIntegerDotProduct", "pipelineRobustness"),
            *("subgroupSizeControl", "computeFullSubgroups", "shaderSubgroupExtendedTypes"),
            *("shaderBufferFloat32AtomicAdd", "shaderSharedFloat32AtomicAdd", "shaderBufferInt64Atomics"),
            *("shaderStorageImageExtendedFormats", "shaderImageGatherExtended", "shaderImageInt64Atomics"),
            *("shaderStorageImageReadWithoutFormat", "shaderStorageImageWriteWithoutFormat"),
            *("shaderImageFloat32Atomics", "shaderImageFloat32AtomicAdd"),
            *("robustImageAccess", "runtimeDescriptorArray"),
            *(
                f"shader{kind}Array{how}Indexing"
                for kind in _DESCRIPTOR_KINDS
                for how in ("Dynamic", "NonUniform")
            ),
            *("variablePointers", "variablePointersStorageBuffer"),
            *(
                "vulkanMemoryModel",
                "vulkanMemoryModelDeviceScope",
                "vulkanMemoryModelAvailabilityVisibilityChains",
            ),
            *("VK_KHR_cooperative_matrix", "VK_NV_cooperative_matrix2", "shaderBFloat16CooperativeMatrix"),
            *(f"cooperativeMatrix{part}" for part in _MATRIX_FEATURES),
            *(f"shaderRoundingModeRTEFloat{bits}" for bits in (16, 32, 64)),
            *(f"shaderRoundingModeRTZFloat{bits}" for bits in (16, 32)),
            *(
                f"shaderDenorm{mode}Float{bits}"
                for mode in ("Preserve", "FlushToZero")
                for bits in (16, 32, 64)
            ),
            *(f"VK_SUBGROUP_FEATURE_{kind}_BIT" for kind in _SUBGROUP_KINDS),
        }
    ),
    subgroup_sizes=SUBGROUP_SIZES,
    matrix_shapes=BY_SUBGROUP_SIZE[DEFAULT_SUBGROUP_SIZE],
)


class SimBackend(Backend):
    def __init__(self, settings: WorkerSettings) -> None:
        self.info, self.names = _INFO, [_INFO.name]
        self.messages: list[tuple[str, str]] = []
        self._buffers: dict[int, Array] = {}
        self._shaders: dict[int, dict[int, TranslatedShader]] = {}  # by handle and subgroup size

    def allocate(self, handle: int, size: int) -> int:
        try:
            self._buffers[handle] = np.zeros(aligned(size), np.uint8)
        except MemoryError:
            raise OutOfMemory from None
        return handle << ADDRESS_BITS

    def free(self, handle: int) -> None:
        del self._buffers[handle]

    def write(self, handle: int, offset: int, data: memoryview) -> None:
        self._buffers[handle].data[offset : offset + len(data)] = data

    def read(self, handle: int, offset: int, into: memoryview) -> None:
        into[:] = self._buffers[handle].data[offset : offset + len(into)]

    def prepare(self, handle: int, program: Program) -> dict[str, float]:
        if program.subgroup_size not in (None, *SUBGROUP_SIZES):
            offered = ", ".join(map(str, SUBGROUP_SIZES))
            raise UnsupportedError(
                f"the kernel requires subgroup size {program.subgroup_size}; the simulator offers {offered}"
            )
        size = program.subgroup_size or DEFAULT_SUBGROUP_SIZE
        with well_formed():
            self._shaders[handle] = {size: TranslatedShader(program, size)}
        return {}

    def _shader(self, handle: int, watch: Watch) -> TranslatedShader:
        """The code for a cooperative matrix depends on the subgroup size, as each lane's share does."""
        by_size = self._shaders[handle]
        first = next(iter(by_size.values()))
        if not first.has_matrices:
            return first
        if (size := first.program.subgroup_size or watch.subgroup_size) not in by_size:
            by_size[size] = TranslatedShader(first.program, size)
        return by_size[size]

    def discard(self, handle: int) -> None:
        del self._shaders[handle]

    def submit(self, passes: Sequence[Pass], watch: Watch | None) -> Submitted:
        if any(one.timed for one in passes):
            raise UnsupportedError("the simulator has no clock worth reading; time on a real device")
        watch = watch or Watch()
        observed, deadline, steps = Observed(), time.monotonic() + watch.seconds, itertools.count()
        try:
            for command in (command for one in passes for command in one.commands):
                if isinstance(command, Fill):
                    self._bytes(command.target).view("<u4")[:] = command.word
                elif isinstance(command, Copy):
                    self._bytes(command.target)[:] = self._bytes(command.source)
                else:
                    if command.indirect:
                        x, y, z = self._bytes(command.indirect).view("<u4").tolist()
                        command = command._replace(groups=(x, y, z))
                    shader = self._shader(command.pipeline, watch)
                    recorder = Recorder(grid_of(shader, command, next(steps), watch), watch, observed)
                    run_dispatch(shader, command, self._buffers, recorder, deadline)
        except StopRun:
            observed.finished = False
        return Submitted([], observed)

    def _bytes(self, span: Range) -> Array:
        return self._buffers[span.buffer][span.offset : span.offset + span.size]
