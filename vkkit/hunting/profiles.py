"""The limits of devices that you may not have, and where a kernel would not fit them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from vkkit.errors import UsageError
from vkkit.model.chain import Runnable, kernels_of
from vkkit.runtime import matrix_units
from vkkit.runtime.description import Limits, MatrixShape
from vkkit.runtime.job import Job, Program, Triple
from vkkit.runtime.limits import exceeded
from vkkit.spirv.matrices import SUBGROUP_SCOPE, matrix_products, matrix_types
from vkkit.spirv.module import Module

_NO_LIMIT = 1 << 62  # far more than a kernel needs, or not stated in the source
_KIB, _MIB, _ALL_32_BITS = 1 << 10, 1 << 20, (1 << 32) - 1


@dataclass(frozen=True)
class Profile:
    title: str
    limits: Limits
    subgroup_sizes: tuple[int, ...] | None = None  # that a kernel can require; None if not stated
    matrix_shapes: tuple[MatrixShape, ...] = ()  # not checked if there are none
    matrix_title: str = ""  # if the shapes are those of the maker's other cards


def _limits(count: tuple[int, ...], size: tuple[int, ...], invocations: int, **stated: Any) -> Limits:
    others = ("storage_buffers", "uniform_buffers", "descriptor_sets", "uniform_range", "buffer_bytes")
    return Limits(count, size, invocations, **{**dict.fromkeys(others, _NO_LIMIT), **stated})


def _images(sizes: Triple, layers: int, buffer_texels: int) -> dict[str, int]:
    """`sizes` are the most texels along an axis of a 1D, a 2D and a 3D image."""
    names = "image_size_1d", "image_size_2d", "image_size_3d", "image_layers", "buffer_texels"
    return dict(zip(names, (*sizes, layers, buffer_texels), strict=True))


_CUBE = (1024, 1024, 1024)
# docs/hunting.md gives the source of each profile's figures.
# fmt: off
PROFILES = {
    "vulkan": Profile(
        "Vulkan 1.2's minimum",
        _limits(
            (65_535, 65_535, 65_535), (128, 128, 64), 128, shared_bytes=16 * _KIB, push_bytes=128,
            storage_range=128 * _MIB, uniform_range=16 * _KIB, storage_buffers=4, uniform_buffers=12,
            descriptor_sets=4, offset_alignment=256, buffer_bytes=1 << 30,
            sampled_images=16, storage_images=4, samplers=16, **_images((4096, 4096, 256), 256, 1 << 16),
        ),
    ),
    "amd": Profile(
        "AMD Radeon RX 9070 XT",
        _limits(
            (_ALL_32_BITS, 65_535, 65_535), _CUBE, 1024, shared_bytes=64 * _KIB, push_bytes=256,
            storage_range=_ALL_32_BITS, descriptor_sets=32, offset_alignment=4, buffer_bytes=(1 << 32) - 4,
            **_images((32_768, 32_768, 16_384), 8192, 1 << 29),
        ),
        (32, 64), matrix_units.AMD,
    ),
    "intel": Profile(
        "Intel Iris Xe",
        _limits(
            ((1 << 31) - 1, 65_535, 65_535), _CUBE, 1024, shared_bytes=48 * _KIB, push_bytes=256,
            storage_range=_ALL_32_BITS, uniform_range=1 << 30, descriptor_sets=32, offset_alignment=4,
            buffer_bytes=1 << 32, **_images((16_384, 16_384, 2048), 2048, 1 << 27),
        ),
        (8, 16, 32), matrix_units.INTEL_ALCHEMIST + matrix_units.INTEL_BATTLEMAGE, "Intel Arc",
    ),
    "nvidia": Profile(
        "NVIDIA GeForce RTX 5080",
        _limits(
            ((1 << 31) - 1, 65_535, 65_535), (1024, 1024, 64), 1024, shared_bytes=48 * _KIB, push_bytes=256,
            storage_range=_ALL_32_BITS, uniform_range=64 * _KIB, descriptor_sets=32, offset_alignment=16,
            **_images((32_768, 32_768, 16_384), 2048, 1 << 28),
        ),
        (32,), matrix_units.NVIDIA,
    ),
    "apple": Profile(
        "Apple M1",
        _limits(
            (1 << 30, 1 << 30, 1 << 30), _CUBE, 1024, shared_bytes=32 * _KIB, push_bytes=4096,
            storage_range=_ALL_32_BITS, storage_buffers=31, uniform_buffers=31, descriptor_sets=8,
            offset_alignment=16, buffer_bytes=1 << 32, sampled_images=256, storage_images=256, samplers=16,
            **_images((16_384, 16_384, 2048), 2048, 1 << 26),
        ),
        (),
    ),
    "adreno": Profile(
        "Adreno 740",
        _limits(
            (65_535, 65_535, 65_535), _CUBE, 2048, shared_bytes=32 * _KIB, push_bytes=256,
            storage_range=128 * _MIB, uniform_range=64 * _KIB, offset_alignment=4, buffer_bytes=1 << 32,
            **_images((16_384, 16_384, 2048), 2048, 1 << 27),
        ),
        (64, 128),
    ),
    "mali": Profile(
        "Arm Mali",
        _limits(
            (65_535, 65_535, 65_535), (_NO_LIMIT, _NO_LIMIT, _NO_LIMIT), _NO_LIMIT, shared_bytes=32 * _KIB,
            push_bytes=256, storage_range=_ALL_32_BITS, uniform_range=64 * _KIB, offset_alignment=16,
            buffer_bytes=_ALL_32_BITS, **_images((65_536, 65_536, 65_536), 65_536, _NO_LIMIT),
        ),
    ),
}
# fmt: on


@dataclass(frozen=True)
class ExceededLimit:
    """One step's need for a resource, where it exceeds one profile's limit."""

    profile: str
    step: str
    unit: str
    need: int
    allowed: str
    figures: dict[str, Any]  # for a finding
    shape: MatrixShape | None = None  # if the need is for this product, and not for an amount

    @property
    def problem(self) -> str:
        return f"{self.step} needs {'' if self.shape else f'{self.need:,} '}{self.unit}"

    @property
    def limit(self) -> str:
        profile = PROFILES[self.profile]
        return f"{(self.shape and profile.matrix_title) or profile.title} allows {self.allowed}"


def chosen_profiles(given: str | Iterable[str]) -> frozenset[str]:
    if not isinstance(given, Iterable):
        raise UsageError(f'limits takes the names of profiles, or "all", not {given!r}')
    names = [given] if isinstance(given, str) else list(given)
    for name in names:
        if name not in ("all", *PROFILES):
            raise UsageError(f"there is no limit profile {name!r}. There is: all, {', '.join(PROFILES)}")
    return frozenset(PROFILES if "all" in names else names)


@lru_cache(maxsize=16)
def _matrix_shapes(program: Program) -> set[MatrixShape]:
    """The products that the program's subgroups compute."""
    module = Module.parse(program.spirv)
    constants = {number: int.from_bytes(value, "little") for number, value in program.constants}
    return {
        MatrixShape(a.rows, b.columns, a.columns, a.component, result.component)
        for a, b, _, result, _ in matrix_products(module, matrix_types(module, constants))
        if result.scope == SUBGROUP_SCOPE
    }


def _sizes_text(shape: MatrixShape) -> str:
    return f"{shape.m}x{shape.n}x{shape.k}"


def _unoffered_shapes(name: str, job: Job) -> Iterator[ExceededLimit]:
    offered = PROFILES[name].matrix_shapes
    for dispatch in job.dispatches if offered else ():
        for shape in sorted(_matrix_shapes(dispatch.program).difference(offered)):
            unit = f"cooperative matrices of {_sizes_text(shape)} {shape.operands} into {shape.accumulator}"
            sizes = [_sizes_text(one) for one in offered if one[3:] == shape[3:]]
            figures = {"resource": "matrix_shapes", "need": _sizes_text(shape), "limit": sizes}
            allowed = " or ".join(sizes) or "none of these types"
            yield ExceededLimit(name, dispatch.label, unit, 0, allowed, figures, shape)


def exceeded_limits(kernel: Runnable, job: Job) -> Iterator[ExceededLimit]:
    """Check a job against every profile. What a function may have chosen adapts, so it is exempt."""
    settings = (
        value for step in kernels_of(kernel) for value in (*step.constants.values(), *step.defines.values())
    )
    shapes_adapt = any(map(callable, settings))
    adapts = any(callable(step.subgroup_size) for step in kernels_of(kernel))
    for name, profile in PROFILES.items():
        if not shapes_adapt:
            yield from _unoffered_shapes(name, job)
        for need in exceeded(job, profile.limits):
            figures = {"resource": need.resource, "need": need.amount, "limit": need.limit}
            yield ExceededLimit(name, need.step, need.unit, need.amount, f"{need.limit:,}", figures)
        for dispatch in job.dispatches:
            size, offered = dispatch.program.subgroup_size, profile.subgroup_sizes
            if size and not adapts and offered is not None and size not in offered:
                allowed = " or ".join(map(str, offered)) or "none to be required"
                figures = {"resource": "subgroup_sizes", "need": size, "limit": offered}
                yield ExceededLimit(name, dispatch.label, "as its subgroup size", size, allowed, figures)
