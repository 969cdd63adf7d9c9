"""The cooperative-matrix products of real cards. docs/simulator.md gives the source of each list."""

from __future__ import annotations

from dataclasses import replace

from vkkit.runtime.description import DeviceInfo, MatrixShape

_HALVES, _BF16 = (("f16", "f16"), ("f16", "f32")), (("bf16", "f32"),)
_BYTES = (("u8", "u32"), ("i8", "i32"))


def _shapes(types: tuple[tuple[str, str], ...], *sizes: tuple[int, int, int]) -> tuple[MatrixShape, ...]:
    return tuple(MatrixShape(*size, *pair) for pair in types for size in sizes)


NVIDIA = (
    *_shapes(_HALVES, (16, 16, 16), (16, 8, 16), (16, 8, 8)),
    *_shapes(_BF16, (16, 16, 16)),
    *_shapes(_BYTES, (16, 16, 32), (16, 8, 32)),
)
AMD = _shapes((*_HALVES, *_BF16, *_BYTES, ("u8", "i32")), (16, 16, 16))
INTEL_ALCHEMIST = (*_shapes((("f16", "f32"), *_BF16), (8, 8, 16)), *_shapes(_BYTES, (8, 8, 32)))
INTEL_BATTLEMAGE = (
    *_shapes((*_HALVES, ("bf16", "bf16"), *_BF16), (8, 16, 16)),
    *_shapes(_BYTES, (8, 16, 32)),
)
LAVAPIPE = _shapes((*_HALVES, *_BYTES), (8, 8, 8))

# What the simulator offers at each subgroup size: the products of a device that has that size, if any does.
BY_SUBGROUP_SIZE = {4: LAVAPIPE, 8: INTEL_ALCHEMIST, 16: INTEL_BATTLEMAGE, 32: NVIDIA, 64: AMD, 128: AMD}


def simulated_at(info: DeviceInfo, subgroup_size: int) -> DeviceInfo:
    """The simulator's description at another subgroup size."""
    return replace(info, subgroup_size=subgroup_size, matrix_shapes=BY_SUBGROUP_SIZE[subgroup_size])
