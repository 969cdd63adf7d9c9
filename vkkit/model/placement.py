"""How a recorded program gave a case's values to its shader: by binding and by offset, and not by name."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vkkit.spirv.interface import Array, Member, Pointer, Scalar, Struct, Type
from vkkit.tensor.types import tensor_type

PUSH = "push constants"
# Stands where the program wrote floats into a tensor of which it left the rest alone. It is a NaN in every
# width, and not `memory.POISON`, which the recorded program may itself have held.
PARTIAL_POISON = 0x7FFB7FFB


class Address(NamedTuple):
    """Eight bytes that point into a tensor, and so must be written anew wherever the case runs."""

    holder: str  # PUSH, the `place_name` of a uniform block, or the name of a tensor
    offset: int  # bytes from the holder's start
    target: str  # the name of a tensor
    distance: int  # bytes from the target's start


class ProgramGrid(tuple[int, ...]):
    """The workgroups of a recorded dispatch, as the grid of its kernel.

    On any dispatch of the same pipeline it stands for that dispatch's grid. Elsewhere it is just its numbers.
    """

    pipeline: str  # as in `Placement`

    @classmethod
    def of(cls, pipeline: str, groups: tuple[int, ...]) -> ProgramGrid:
        grid = cls(groups)
        grid.pipeline = pipeline
        return grid


@dataclass(frozen=True)
class Placement:
    """Any shader that runs on the case gets these as it would in the program, whatever it calls them."""

    buffers: tuple[tuple[str, str], ...]  # the `place_name` of each tensor or sampler, and its value's name
    blocks: tuple[tuple[str, bytes], ...]  # PUSH and the `place_name` of each uniform block, with their bytes
    addresses: tuple[Address, ...]
    groups: tuple[int, int, int]
    local_size: tuple[int, int, int]
    notes: tuple[str, ...] = ()  # what a check of the case cannot see
    subgroup_size: int = 0  # that the dispatch ran at, if its shader can tell
    pipeline: str = ""  # a digest of the code and the settings that the program dispatched

    def names_at(self, set_number: int, binding: int) -> list[str]:
        """The name in the case of each tensor, image or sampler that the program gave at a binding."""
        return _entries_at(dict(self.buffers), set_number, binding)

    def blocks_at(self, set_number: int, binding: int) -> list[str]:
        """The `place_name` of each uniform block that the program gave at a binding."""
        return _entries_at({place: place for place, _ in self.blocks}, set_number, binding)

    def stands_for(self, grid: object) -> bool:
        """Whether a kernel's grid means this placement's `groups`."""
        return isinstance(grid, ProgramGrid) and grid.pipeline == self.pipeline

    @property
    def threads(self) -> tuple[int, ...]:
        """The program's grid in invocations, which a kernel that states no grid keeps."""
        return tuple(count * size for count, size in zip(self.groups, self.local_size, strict=True))

    def member(self, member: Member) -> Any:
        """The value that a shader reads from this member of its push constants."""
        return unpack(dict(self.blocks)[PUSH], member.offset, member.type)


def place_name(set_number: int, binding: int, element: int = 0) -> str:
    """What a binding is called if the shader has no name for it, or a later element of an array there."""
    name = f"set{set_number}_binding{binding}" if set_number else f"binding{binding}"
    return f"{name}[{element}]" if element else name


def _entries_at(table: Mapping[str, str], set_number: int, binding: int) -> list[str]:
    places = (place_name(set_number, binding, element) for element in itertools.count())
    return [table[place] for place in itertools.takewhile(table.__contains__, places)]


def unpack(data: bytes, offset: int, declared: Type) -> Any:
    """The value at `offset`, in the form that `scalars.pack` takes. Bytes past the end count as zeros."""
    match declared:
        case Pointer():
            return unpack(data, offset, Scalar("u64", 8))
        case Scalar():
            raw = data[offset : offset + declared.size].ljust(declared.size, b"\0")
            plain = declared.name[1:].isdigit() or declared.name == "bf16"
            kind = tensor_type(declared.name if plain else f"u{8 * declared.size}")
            value = np.frombuffer(raw, kind.storage)[0]
            return int(value) if kind.integer else float(value)
        case Array():
            starts = (offset + i * declared.stride for i in range(declared.count or 0))
            return [unpack(data, start, declared.element) for start in starts]
        case Struct():
            return [unpack(data, offset + member.offset, member.type) for member in declared.members]
