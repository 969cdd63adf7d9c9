"""What an instruction says about the memory model: its scopes, semantics and memory operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

# A scope is a number that grows with it. So is the *distance* of two invocations, which is the smallest scope
# that holds both.
SUBGROUP, WORKGROUP, DEVICE = SCOPES = range(3)
# The *reach* of an access is the scope to which it is itself made available or visible, or one of these.
OWN = -1  # others may see it, but only if a barrier makes it available or visible
PRIVATE = -2  # no other invocation may see it
_BY_SPIRV_NUMBER = {0: DEVICE, 1: DEVICE, 5: DEVICE, 2: WORKGROUP, 3: SUBGROUP}

# The bits of memory semantics.
_ACQUIRE, _RELEASE, _BOTH = 0x2, 0x4, 0x18
_BUFFERS, _SHARED, _IMAGES, _MAKE_AVAILABLE, _MAKE_VISIBLE = 0x40, 0x100, 0x800, 0x2000, 0x4000
# The bits of memory operands.
_ALIGNED, _POINTER_AVAILABLE, _POINTER_VISIBLE, _NON_PRIVATE = 0x2, 0x8, 0x10, 0x20


def scope_of(number: int) -> int:
    """Our number for one of SPIR-V's scopes."""
    return _BY_SPIRV_NUMBER.get(number, OWN)


class Fence(NamedTuple):
    """The memory scope and semantics of a barrier or an atomic."""

    scope: int
    releases: bool
    acquires: bool
    buffers: bool  # whether it orders accesses to buffers
    shared: bool
    images: bool
    makes_available: bool
    makes_visible: bool


def fence_of(scope: int, semantics: int) -> Fence:
    bits = _RELEASE | _BOTH, _ACQUIRE | _BOTH, _BUFFERS, _SHARED, _IMAGES, _MAKE_AVAILABLE, _MAKE_VISIBLE
    return Fence(scope_of(scope), *(bool(semantics & bit) for bit in bits))


class MemoryOperands(NamedTuple):
    alignment: int  # that the pointer is declared to have, or 0
    reach: int
    rest: Sequence[int]  # the instruction's later operands


def memory_operands(words: Sequence[int], constant: Callable[[int], int]) -> MemoryOperands:
    """Read the optional memory operands with which `words` begin. `constant` gives the value of an id."""
    flags, *rest = words or (0,)
    alignment = rest.pop(0) if flags & _ALIGNED else 0
    reach = OWN if flags & _NON_PRIVATE else PRIVATE
    for bit in (_POINTER_AVAILABLE, _POINTER_VISIBLE):
        if flags & bit:
            reach = scope_of(constant(rest.pop(0)))
    return MemoryOperands(alignment, reach, rest)
