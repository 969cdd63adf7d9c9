"""A program's compute pipeline as plain data, and what its shader does with its bindings."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import xxhash

from vkkit.errors import Error
from vkkit.glsl.compile import load_binary
from vkkit.glsl.options import Options
from vkkit.model.kernel import Kernel, with_state
from vkkit.model.placement import unpack
from vkkit.recording import wire
from vkkit.recording.devices import OpenedDevice
from vkkit.spirv.access import find_access
from vkkit.spirv.float_controls import controls_in
from vkkit.spirv.identity import build_settings
from vkkit.spirv.module import STORAGE_CLASS, Module, well_formed
from vkkit.spirv.reachable import reachable_variables
from vkkit.spirv.reflect import reflect

_COMPUTE_STAGE = 0x20
FULL_SUBGROUPS = 0x2  # VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
_DESCRIPTOR_BUFFER_OR_HEAP = 1 << 29 | 1 << 36  # of VkPipelineCreateFlags2
DEVICE_DEFAULT, NOT_ROBUST, ROBUST, ROBUST_2 = range(4)  # VkPipelineRobustnessBufferBehavior, and its like
DESCRIPTOR_KINDS = (  # by VkDescriptorType, as in `Binding.kind`
    *("sampler", "combined_image", "sampled_image", "storage_image"),
    *("uniform_texel_buffer", "storage_texel_buffer", "uniform", "storage", "uniform", "storage"),
)
_BUFFER_TYPES = range(6, 10)

Place = tuple[int, int]  # a set and a binding


class LayoutBinding(NamedTuple):
    """One binding of a pipeline layout."""

    set: int
    binding: int
    type: int  # a VkDescriptorType
    count: int  # type: ignore[assignment]
    in_compute: bool


@dataclass(frozen=True)
class RecordedPipeline:
    """Pipelines that are equal in all of this count as one."""

    module: str  # the `digest` of its SPIR-V, or "" if the program gave none
    entry_point: str
    constants: tuple[tuple[int, bytes], ...]  # by id
    subgroup_size: int | None
    full_subgroups: bool
    robust: bool
    device: int  # its index among the recording's devices
    layout: tuple[LayoutBinding, ...]
    push_range: tuple[int, int]  # the first byte that the layout has, and the one past its last
    name: str = ""  # empty if neither the program nor its sources name it
    problem: str | None = None  # why its tensors cannot be kept
    origin: str | None = None  # where its name is from, in words
    aliases: tuple[str, ...] = ()  # each name under which the program's files hold its code
    robust_images: bool = False  # whether a read outside an image is defined

    @cached_property
    def identity(self) -> str:
        """A digest of its code and settings, which is the same in every run of the program."""
        settings = self.module, self.entry_point, self.constants, self.subgroup_size, self.full_subgroups
        return digest(repr(settings).encode())

    @property
    def label(self) -> str:
        """Its name, or else one made from its code."""
        if self.name or self.entry_point not in ("main", ""):
            return self.name or self.entry_point
        return f"shader_{self.module[:8]}" if self.module else "unknown shader"


def digest(data: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def described_pipeline(parts: list[bytes], device: int, opened: OpenedDevice) -> RecordedPipeline:
    """The pipeline in a PIPELINE message. Its shader is not read yet."""
    _, flags, stage_flags, subgroup_size, robustness, push_start, push_end, of_images = wire.numbers(parts[0])
    entries = wire.CONSTANT_ENTRY.iter_unpack(parts[4])
    problem = None
    if not parts[1]:
        problem = "the program gave no SPIR-V for it, but a shader object, a module identifier or a binary"
    elif flags & _DESCRIPTOR_BUFFER_OR_HEAP:
        problem = "it takes its descriptors from a descriptor buffer or heap"
    return RecordedPipeline(
        module=digest(parts[1]) if parts[1] else "",
        entry_point=wire.text(parts[2]),
        constants=tuple(sorted((number, parts[5][at : at + size]) for number, at, size in entries)),
        subgroup_size=subgroup_size or None,
        full_subgroups=bool(stage_flags & FULL_SUBGROUPS),
        robust=opened.robust if robustness == DEVICE_DEFAULT else robustness != NOT_ROBUST,
        device=device,
        layout=tuple(
            LayoutBinding(set_number, binding, kind, count, bool(stages & _COMPUTE_STAGE))
            for set_number, binding, kind, count, stages in struct.iter_unpack("<5I", parts[6])
        ),
        push_range=(push_start, push_end),
        name=wire.text(parts[3]),
        problem=problem,
        robust_images=opened.robust_images if of_images == DEVICE_DEFAULT else of_images != NOT_ROBUST,
    )


@dataclass(frozen=True)
class Usage:
    """The bindings that a shader's code uses, and how."""

    used: tuple[Place, ...] = ()
    read: frozenset[Place] = frozenset()
    written: frozenset[Place] = frozenset()
    by_address: bool = False
    loads_addresses: bool = False  # whether it may find addresses anywhere but in its push constants
    reads_images: bool = False  # by their coordinates, which may lie outside
    problem: str | None = None  # why it cannot run on a case


@lru_cache(maxsize=256)
def usage_of(spirv: bytes, entry_point: str) -> Usage:
    try:
        compiled = load_binary("its SPIR-V", spirv, entry_point)
        with well_formed():
            module = Module.parse(compiled.spirv)
            access = find_access(module)
            bound = {one: module.place(one) for one in access.used if "Binding" in module.decorations(one)}
            by_address = _makes_pointers(module)
            loads_addresses = by_address and _loads_addresses(module)
    except Error as error:
        return Usage(problem=str(error))
    bindings = compiled.interface.bindings
    # An image's variable is loaded whatever is then done with its texels.
    unread = {(one.set, one.binding) for one in bindings if not one.blocks and one.uses <= {"write"}}
    return Usage(
        tuple(sorted(set(bound.values()))),
        frozenset(place for one, place in bound.items() if one in access.read) - unread,
        frozenset((one.set, one.binding) for one in bindings if one.written),
        by_address,
        loads_addresses,
        any(one.image and one.image.dim != "buffer" and one.uses & {"read", "atomic"} for one in bindings),
    )


def followed_bindings(pipeline: RecordedPipeline, spirv: bytes) -> dict[Place, int | None]:
    """The bindings that the pipeline's dispatches are recorded with, and how many descriptors each has.

    An image that the constants rule out is left out, since engines bind a dummy of any type there.
    """
    used = usage_of(spirv, pipeline.entry_point).used
    if not used or all(one.count == 1 and one.type in _BUFFER_TYPES for one in pipeline.layout):
        return dict.fromkeys(used, 1)
    constants = {number: int.from_bytes(bits, "little") for number, bits in pipeline.constants}
    code = load_binary("its SPIR-V", spirv, pipeline.entry_point).spirv
    try:
        with well_formed():
            module = Module.parse(code)
            variables = reachable_variables(module, constants)
            reached = {module.place(one) for one in variables if "Binding" in module.decorations(one)}
        declared = {(one.set, one.binding): one for one in reflect(code, tuple(constants.items())).bindings}
    except Error:  # which must not stop the program. Whatever then opens the kernel reports it.
        return dict.fromkeys(used)
    return {place: declared[place].count for place in used if declared[place].blocks or place in reached}


def _makes_pointers(module: Module) -> bool:
    """Whether it loads a pointer from a block, or makes one of a number.

    The decode function of a cooperative matrix is given pointers too, but those lead into its own bindings.
    """

    def holds_pointer(type_id: int) -> bool:
        op, words = module.globals[type_id]
        if op in ("TypeStruct", "TypeArray"):
            return any(map(holds_pointer, words[1:] if op == "TypeStruct" else words[1:2]))
        return op == "TypePointer"

    casts = (words for _, words in module.all("Bitcast") if not holds_pointer(module.value_types[words[2]]))
    loads = (
        words
        for _, words in module.all("Load")
        if _storage_of(module, words[2]) not in ("Function", "Private")
    )
    return "PhysicalStorageBufferAddresses" in module.capabilities and (
        "ConvertUToPtr" in module.ops or any(holds_pointer(words[0]) for words in (*casts, *loads))
    )


def _storage_of(module: Module, pointer: int) -> str:
    return STORAGE_CLASS.name(module.globals[module.value_types[pointer]].words[1])


def _loads_addresses(module: Module) -> bool:
    """Whether it loads anything like an address from a buffer, or nothing like one from push constants."""

    def is_wide(type_id: int) -> bool:
        op, words = module.globals[type_id]
        if op in ("TypeStruct", "TypeArray"):
            return any(map(is_wide, words[1:] if op == "TypeStruct" else words[1:2]))
        if op == "TypeVector":
            element = module.globals[words[1]]
            return element.op == "TypeInt" and element.words[1] * words[2] >= 64
        return op == "TypePointer" or (op == "TypeInt" and words[1] == 64)

    sources = {_storage_of(module, words[2]) for _, words in module.all("Load") if is_wide(words[0])}
    return "PushConstant" not in sources or bool(
        sources & {"StorageBuffer", "Uniform", "PhysicalStorageBuffer"}
    )


def binary_kernel(pipeline: RecordedPipeline, spirv: bytes, name: str) -> Kernel:
    """The pipeline's own module, with its settings. It has no grid yet."""
    # GLSL that takes the module's place can only have "main", so a lone entry point is not named.
    with well_formed():
        several = len(Module.parse(spirv).all("EntryPoint")) > 1
    entry_point, target = pipeline.entry_point if several else None, build_settings(spirv)["target"]
    kernel = Kernel(spirv=spirv, entry_point=entry_point, name=name, target=max(target, Options.target))
    return as_in_program(kernel, pipeline, spirv)


def is_robust_for_images(pipeline: RecordedPipeline, spirv: bytes) -> bool:
    """Whether its shader may rely on robust reads of images. A kernel then has robust buffers too."""
    return pipeline.robust_images and usage_of(spirv, pipeline.entry_point).reads_images


def as_in_program(kernel: Kernel, pipeline: RecordedPipeline, spirv: bytes) -> Kernel:
    """Any kernel with the pipeline's constants and settings, and the float controls of its module."""
    interface, given = kernel.compile().interface, dict(pipeline.constants)
    constants = {one.id: unpack(given[one.id], 0, one.type) for one in interface.constants if one.id in given}
    # A kernel must set the constants of its local size, though a program may leave them at their defaults.
    for number, size in zip(interface.local_size_ids, interface.local_size, strict=True):
        if number is not None:
            constants.setdefault(number, size)
    made = kernel.replace(
        constants=constants,
        float_controls=controls_in(spirv),
        subgroup_size=pipeline.subgroup_size,
        full_subgroups=pipeline.full_subgroups,
        robust=pipeline.robust or is_robust_for_images(pipeline, spirv),
    )
    return with_state(made, optional_constants=tuple(constants))
