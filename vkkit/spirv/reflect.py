"""From a module to its Interface."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

from vkkit.errors import UnsupportedError
from vkkit.spirv.access import find_access
from vkkit.spirv.constants import ConstantValues
from vkkit.spirv.entry_points import entry_point
from vkkit.spirv.image_bindings import image_binding, shared_binding
from vkkit.spirv.interface import (
    Array,
    Binding,
    Block,
    Constant,
    Interface,
    Member,
    Pointer,
    Scalar,
    Struct,
    Type,
)
from vkkit.spirv.module import STORAGE_CLASS, Decorations, Instruction, Module, well_formed

_MAX_TYPE_PARTS = 100_000  # n nested structs, each with two members of the next, have 2^n parts
# Slang wraps an array or a matrix in a struct of one member, which its source does not have.
_WRAPPERS = ("_Array_", "_MatrixStorage_")
_FLOAT_ENCODINGS = {0: "bf16", 4214: "f8e4m3", 4215: "f8e5m2"}


@lru_cache(maxsize=64)
def reflect(spirv: bytes, constants: tuple[tuple[int, int], ...] = ()) -> Interface:
    """The module's interface. Sizes follow `constants`: the id and bits of each constant that is set."""
    with well_formed():
        return _Reflector(Module.parse(spirv), dict(constants)).interface()


def _aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


class _Reflector:
    def __init__(self, module: Module, constants: Mapping[int, int]) -> None:
        self.module = module
        self.values = ConstantValues(module, constants)
        self.access = find_access(module)
        self.types_visited = 0
        # The id of each variable and of the type that it points to, by storage class.
        self.variables: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for result, (op, words) in module.globals.items():
            if op == "Variable":
                pointee = module.globals[words[0]].words[2]
                self.variables[STORAGE_CLASS.name(words[2])].append((result, pointee))

    def interface(self) -> Interface:
        module = self.module
        entry = entry_point(module)
        if module.all("UntypedVariableKHR"):
            raise UnsupportedError("vkkit cannot bind the variables of SPV_KHR_untyped_pointers")
        local_size, local_size_ids = self.local_size()
        pushed = [self.struct(pointee, ()) for _, pointee in self.variables["PushConstant"]]
        return Interface(
            entry_point=entry.text(2),
            bindings=self.bindings(),
            push_constants=pushed[0].members if pushed else (),
            constants=self.constants(),
            local_size=(local_size[0], local_size[1], local_size[2]),
            local_size_ids=local_size_ids,
            shared_bytes=self.shared_bytes(),
            capabilities=module.capabilities,
            extensions=module.extensions,
            prints=any(found.text(1) == "NonSemantic.DebugPrintf" for found in module.all("ExtInstImport")),
        )

    def visit(self, type_id: int) -> Instruction:
        """The declaration of a type. Each call counts towards _MAX_TYPE_PARTS."""
        self.types_visited += 1
        if self.types_visited > _MAX_TYPE_PARTS:
            raise UnsupportedError(f"the shader's blocks have over {_MAX_TYPE_PARTS:,} members")
        return self.module.globals[type_id]

    def scalar(self, type_id: int) -> Scalar:
        op, words = self.module.globals[type_id]
        if op == "TypeBool":
            return Scalar("bool", 4)
        if op in ("TypeInt", "TypeFloat") and words[1] not in (8, 16, 32, 64):
            raise UnsupportedError(f"vkkit does not know how {words[1]}-bit numbers lie in memory")
        if op == "TypeInt":
            return Scalar(f"{'i' if words[2] else 'u'}{words[1]}", words[1] // 8)
        if op == "TypeFloat" and (len(words) == 2 or words[2] in _FLOAT_ENCODINGS):
            return Scalar(_FLOAT_ENCODINGS[words[2]] if words[2:] else f"f{words[1]}", words[1] // 8)
        raise UnsupportedError(f"vkkit does not know how Op{op} lies in memory")

    def type(self, type_id: int, member: Decorations, inside: tuple[int, ...]) -> Type:
        """The memory layout of a type.

        `member` holds the decorations of the enclosing struct member, which give a matrix its layout.
        `inside` lists the pointers followed so far. Only one is followed, since a type may point to itself.
        """
        op, words = self.visit(type_id)
        match op:
            case "TypeVector":
                component = self.scalar(words[1])
                return Array(component, words[2], component.size)
            case "TypeMatrix":
                _, (_, component_id, rows) = self.module.globals[words[1]]
                component, stride = self.scalar(component_id), member["MatrixStride"][0]
                down, across = (stride, component.size) if "RowMajor" in member else (component.size, stride)
                return Array(Array(component, rows, down), words[2], across)
            case "TypeArray" | "TypeRuntimeArray":
                count = self.values.scalar(words[2]) if op == "TypeArray" else None
                stride = self.module.decorations(type_id)["ArrayStride"][0]
                return Array(self.type(words[1], member, inside), count, stride)
            case "TypeStruct":
                found = self.struct(type_id, inside)
                wraps = found.name.startswith(_WRAPPERS) and [m.offset for m in found.members] == [0]
                return found.members[0].type if wraps else found
            case "TypePointer":
                return Pointer(None if inside else self.type(words[2], {}, (type_id,)))
        return self.scalar(type_id)

    def struct(self, type_id: int, inside: tuple[int, ...]) -> Struct:
        members = []
        for i, member_type in enumerate(self.module.globals[type_id].words[1:]):
            decorations = self.module.decorations(type_id, i)
            declared = self.type(member_type, decorations, inside)
            members.append(Member(self.module.name(type_id, i), decorations["Offset"][0], declared))
        return Struct(self.module.name(type_id), tuple(members))

    def bindings(self) -> tuple[Binding, ...]:
        found: dict[tuple[int, int], Binding] = {}
        for storage in ("StorageBuffer", "Uniform"):
            for variable, pointee in self.variables[storage]:
                op, words = self.module.globals[pointee]
                count: int | None = 1
                if op != "TypeStruct":
                    pointee, count = words[1], self.values.scalar(words[2]) if op == "TypeArray" else None
                # Before SPIR-V 1.3, a storage buffer is a Uniform variable decorated BufferBlock.
                uniform = storage == "Uniform" and "BufferBlock" not in self.module.decorations(pointee)
                written = variable in self.access.written and not uniform
                block = Block(self.module.name(variable), self.struct(pointee, ()), written)
                key = self.module.place(variable)
                kind, before = "uniform" if uniform else "storage", found.get(key)
                if before and before.kind != kind:
                    raise UnsupportedError(f"{before.place} is both a uniform and a storage buffer")
                asks_length = variable in self.access.length_asked or bool(before and before.asks_length)
                blocks = (*(before.blocks if before else ()), block)
                found[key] = Binding(*key, kind, blocks, asks_length, count, op != "TypeStruct")
        for variable, pointee in self.variables["UniformConstant"]:
            made = image_binding(self.module, variable, pointee, self.values.scalar)
            key = made.set, made.binding
            found[key] = shared_binding(found[key], made) if key in found else made
        return tuple(found[key] for key in sorted(found))

    def constants(self) -> tuple[Constant, ...]:
        defaults = ConstantValues(self.module, {})
        found = []
        for result, declared in self.module.globals.items():
            if (number := self.module.spec_id(result)) is not None:
                scalar = self.scalar(declared.words[0])
                default = _value_of(defaults.scalar(result), scalar)
                name, aliases = self.module.name(result), self.module.aliases(result)
                found.append(Constant(number, name, scalar, default, aliases))
        return tuple(sorted(found, key=lambda constant: (constant.id, not constant.name)))

    def local_size(self) -> tuple[tuple[int, ...], tuple[int | None, ...]]:
        """The size along each axis, and the id of the specialization constant that sets it, if any.

        The WorkgroupSize built-in overrides the execution modes (SPIR-V specification, BuiltIn).
        """
        modes = dict(self.module.execution_modes)
        parts = modes.get("LocalSizeId")
        for constant in self.module.workgroup_sizes:
            parts = self.module.globals[constant].words[2:]
        if parts is None:
            return modes["LocalSize"], (None, None, None)
        return tuple(map(self.values.scalar, parts)), tuple(map(self.module.spec_id, parts))

    def shared_bytes(self) -> int:
        """Bytes of shared memory in use, laid out as a storage buffer, as Vulkan counts. Blocks overlap."""
        end = 0
        for variable, pointee in self.variables["Workgroup"]:
            if variable not in self.access.used:
                continue
            if "Block" in self.module.decorations(pointee):
                end = max(end, self.struct(pointee, ()).size)
            else:
                size, alignment = self.size_and_alignment(pointee)
                end = _aligned(end, alignment) + size
        return end

    def size_and_alignment(self, type_id: int) -> tuple[int, int]:
        """The size and alignment of a type that has no explicit layout, by the std430 rules."""
        op, words = self.visit(type_id)
        if op == "TypeStruct":
            end, largest = 0, 1
            for size, alignment in map(self.size_and_alignment, words[1:]):
                end, largest = _aligned(end, alignment) + size, max(largest, alignment)
            return _aligned(end, largest), largest
        if op not in ("TypeVector", "TypeMatrix", "TypeArray"):
            size = 8 if op == "TypePointer" else self.scalar(type_id).size
            return size, size
        size, alignment = self.size_and_alignment(words[1])
        if op == "TypeVector":
            return size * words[2], size * (2 if words[2] == 2 else 4)
        count = self.values.scalar(words[2]) if op == "TypeArray" else words[2]
        return _aligned(size, alignment) * count, alignment


def _value_of(bits: int, scalar: Scalar) -> bool | int | float:
    """The value that a bit pattern stands for."""
    if scalar.name == "bool":
        return bool(bits)
    if scalar.name == "bf16":
        return _value_of(bits << 16, Scalar("f32", 4))
    data = bits.to_bytes(scalar.size, "little")
    if scalar.name in ("f16", "f32", "f64"):
        return float(struct.unpack({2: "<e", 4: "<f", 8: "<d"}[scalar.size], data)[0])
    return int.from_bytes(data, "little", signed=scalar.name[0] == "i")
