"""Kernels that do one thing as fast as the device can. Each case has its reference, for the tests."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vkkit.model.case import Case
from vkkit.model.kernel import Kernel
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.features import common_features

_HERE = Path(__file__).parent
_STEPS = 1024  # few enough for f16 to count them exactly
_FMA_CHAINS, _FMA_LOCAL_SIZE = 16, 128  # as in fma.comp
_MATRIX_CHAINS = 8


class CeilingKernel(NamedTuple):
    ceiling: str
    kernel: Kernel
    case: Case


def probes(device: DeviceInfo) -> Iterator[CeilingKernel]:
    yield from _copies(device)
    workgroups = 16 if device.kind == "cpu" else 8192
    yield CeilingKernel("f32", Kernel(_HERE / "fma.comp"), _multiply_adds(workgroups))
    if common_features(device)["f16"]:
        yield CeilingKernel(
            "f16", Kernel(_HERE / "fma.comp", defines={"HALF": 1}), _multiply_adds(workgroups)
        )
    yield from _matrices(device, workgroups)


def _copies(device: DeviceInfo) -> Iterator[CeilingKernel]:
    """Copies of a buffer several times the size of the largest cache, with several workgroup shapes."""
    words = min((64 if device.kind == "cpu" else 256) << 20, device.limits.storage_range) // 4 >> 16 << 16
    source = np.arange(words, dtype=np.uint32)
    case = Case(src=source).expect(dst=source)
    for size, items in ((128, 2), (256, 1), (256, 4), (512, 1), (1024, 1)):
        groups = words // 4 // size // items
        if size <= device.limits.workgroup_invocations and groups <= device.limits.workgroup_count[0]:
            yield CeilingKernel(
                "bandwidth", Kernel(_HERE / "copy.comp", constants={0: size, 1: items}, groups=groups), case
            )


def _multiply_adds(workgroups: int) -> Case:
    ends = np.arange(_FMA_LOCAL_SIZE)[:, None] + np.arange(_FMA_CHAINS) + _STEPS
    sums = np.tile(ends.sum(axis=1), workgroups)
    case = Case(steps=_STEPS, gain=1.0, bias=1.0).expect(dst=sums)
    return case.work(flops=2 * _FMA_CHAINS * _STEPS * sums.size)


def _matrices(device: DeviceInfo, workgroups: int) -> Iterator[CeilingKernel]:
    shapes = [
        shape for shape in device.matrix_shapes if (shape.operands, shape.accumulator) == ("f16", "f32")
    ]
    if not shapes:
        return
    m, n, k = max(shapes, key=lambda shape: shape.m * shape.n * shape.k)[:3]
    rng = np.random.default_rng(0)
    left, right = rng.integers(-2, 3, (m, k)), rng.integers(-2, 3, (k, n))
    steps = _STEPS // 4
    total = _MATRIX_CHAINS * steps * left @ right + sum(range(_MATRIX_CHAINS))
    case = Case(left=left.astype(np.float16), right=right.astype(np.float16), steps=steps)
    case = case.expect(dst=np.broadcast_to(total, (workgroups, m, n)))
    kernel = Kernel(
        _HERE / "matrix.comp",
        defines={"M": m, "N": n, "K": k, "CHAINS": _MATRIX_CHAINS},
        constants={0: device.subgroup_size},
        groups=workgroups,
        full_subgroups=True,
    )
    yield CeilingKernel(
        "matrix f16", kernel, case.work(flops=2 * m * n * k * _MATRIX_CHAINS * steps * workgroups)
    )
