"""Removing the vector decoders of NV_cooperative_matrix_decode_vector, for a driver that lacks them."""

from __future__ import annotations

from vkkit.spirv.module import CAPABILITY, Instruction, Module, string_words

_EXTENSION = "SPV_NV_cooperative_matrix_decode_vector"
_DECLARATIONS = (
    Instruction("Capability", (CAPABILITY.number("CooperativeMatrixDecodeVectorNV"),)),
    Instruction("Extension", string_words(_EXTENSION)),
)
_MEMORY_MASK = 5  # the operand of a load that has its memory operands' bits
_MEMORY_BITS_WITH_OPERANDS = 0x3001A  # Aligned, MakePointerAvailable and Visible, and Intel's alias scopes
_VECTOR_DECODER = 4  # the highest bit of the tensor addressing operands, so its function comes last


def drop_vector_decoders(spirv: bytes) -> bytes:
    """The module with no load naming a vector decoder. Each such load has a scalar one too, which remains."""
    if _EXTENSION.encode() not in spirv:  # which spares most modules the parsing
        return spirv
    module = Module.parse(spirv)
    return bytes(Module(module.header, (_scalar(i) for i in module.instructions if i not in _DECLARATIONS)))


def _scalar(instruction: Instruction) -> Instruction:
    op, words = instruction
    if op != "CooperativeMatrixLoadTensorNV":
        return instruction
    at = _MEMORY_MASK + 1 + (words[_MEMORY_MASK] & _MEMORY_BITS_WITH_OPERANDS).bit_count()
    if not words[at] & _VECTOR_DECODER:
        return instruction
    return Instruction(op, (*words[:at], words[at] - _VECTOR_DECODER, *words[at + 1 : -1]))
