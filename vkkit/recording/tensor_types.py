"""The types that recorded bytes get from a shader's declarations."""

from __future__ import annotations

import re
from collections.abc import Sequence

from vkkit.ggml.hosts.weights import QUANTS
from vkkit.model.elements import block_contents, only_scalar
from vkkit.model.structs import declared_struct
from vkkit.spirv.interface import Array, Binding, Struct
from vkkit.spirv.module import STORAGE_CLASS, Module, well_formed
from vkkit.tensor.types import TensorType, tensor_type

BYTES = tensor_type("u8")
_BLOCK_TYPE = re.compile(rf"(?<![a-z0-9])(?:{QUANTS}|q8_1)(?![a-z0-9])")


def _best(kinds: Sequence[TensorType], offset: int, size: int) -> TensorType:
    """Floats say more than integers, which often only carry them. The type must divide the bytes."""
    fitting = [kind for kind in kinds if not offset % kind.block_bytes and not size % kind.block_bytes]
    return min(fitting, key=lambda kind: (kind.integer, kind.struct), default=BYTES)


def binding_type(binding: Binding, offset: int, size: int) -> TensorType:
    """The type of `size` bytes at `offset` in their base. An output is typed by the blocks that write it."""
    blocks = [block for block in binding.blocks if block.written] or binding.blocks
    declared = [block_contents(block) for block in blocks]
    kinds = [only_scalar(one) or (declared_struct(one) if binding.written else None) for one in declared]
    # An input that is declared with structs holds packed data, whatever other views it has.
    return BYTES if None in kinds and not binding.written else _best([*filter(None, kinds)], offset, size)


def block_types_in(name: str) -> list[TensorType]:
    """The block types in a name like ggml's, in order: q4_k and q8_1 for "mul_mat_vec_q4_k_q8_1_f32"."""
    return [tensor_type(found) for found in _BLOCK_TYPE.findall(name.lower())]


def declares_blocks(binding: Binding, kind: TensorType) -> bool:
    """Whether the binding is declared as an array of structs that are as large as the type's blocks."""
    arrays = (one for one in map(block_contents, binding.blocks) if isinstance(one, Array))
    return any(isinstance(one.element, Struct) and one.stride == kind.block_bytes for one in arrays)


@well_formed()
def addressed_type(spirv: bytes, written: bool, offset: int, size: int) -> TensorType:
    """The one type that the shader stores, or else loads, through addresses. If there are several, bytes."""
    module = Module.parse(spirv)
    names = set()
    for _, words in module.all("Store" if written else "Load"):
        _, storage, pointee = module.globals[module.value_types[words[0 if written else 2]]].words
        op, operands = module.globals[pointee]
        if op == "TypeVector":
            op, operands = module.globals[operands[1]]
        if STORAGE_CLASS.name(storage) == "PhysicalStorageBuffer":
            letter = (
                "f" if op == "TypeFloat" and len(operands) == 2 else op == "TypeInt" and "ui"[operands[2]]
            )
            names.add(f"{letter}{operands[1]}" if letter else "u8")
    return _best([tensor_type(names.pop())] if len(names) == 1 else [], offset, size)
