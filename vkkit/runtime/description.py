"""A device's description, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from vkkit.runtime.backends import BACKENDS, Abilities


@dataclass(frozen=True)
class Limits:
    """The most that one dispatch may use. Each is named after its counterpart in `VkPhysicalDeviceLimits`.

    Attributes
    ----------
    workgroup_count, workgroup_size : tuple of int
        Workgroups in the grid, and invocations in a workgroup, along x, y and z.
    workgroup_invocations : int
        Invocations in a workgroup, all axes together.
    shared_bytes, push_bytes : int
        Bytes of shared memory, and of push constants.
    storage_range, uniform_range : int
        Bytes that one descriptor of that type may cover.
    storage_buffers, uniform_buffers, descriptor_sets : int
        How many of each a shader may bind.
    offset_alignment : int
        A descriptor's offset is a multiple of this many bytes.
    buffer_bytes : int
        Bytes in one buffer.
    range_multiple : int
        A storage descriptor's range is a multiple of this many bytes.
    image_size_1d, image_size_2d, image_size_3d, image_layers : int
        Texels along an axis of an image, and layers of an arrayed one. From here on, 0 means not known.
    buffer_texels : int
        Texels in a texel buffer.
    sampled_images, storage_images, samplers : int
        How many of each a shader may bind. A texel buffer counts as an image.

    Examples
    --------
    >>> vkkit.device("sim").info.limits.workgroup_invocations
    1024
    """

    workgroup_count: tuple[int, ...]
    workgroup_size: tuple[int, ...]
    workgroup_invocations: int
    shared_bytes: int
    push_bytes: int
    storage_range: int
    uniform_range: int
    storage_buffers: int
    uniform_buffers: int
    descriptor_sets: int
    offset_alignment: int
    buffer_bytes: int
    range_multiple: int = 1
    image_size_1d: int = 0
    image_size_2d: int = 0
    image_size_3d: int = 0
    image_layers: int = 0
    buffer_texels: int = 0
    sampled_images: int = 0
    storage_images: int = 0
    samplers: int = 0


class MatrixShape(NamedTuple):
    """A KHR cooperative-matrix product that a subgroup can do.

    Attributes
    ----------
    m, n, k : int
        It multiplies an m x k matrix by a k x n one.
    operands, accumulator : str
        The element types of the factors and of the result, such as "f16" and "f32".

    Examples
    --------
    >>> all(shape.m > 0 for shape in vkkit.device().info.matrix_shapes)
    True
    """

    m: int
    n: int
    k: int
    operands: str
    accumulator: str


@dataclass(frozen=True)
class DeviceInfo:
    """A device as one back end sees it. It is `device.info`, a result's `.device`, and a kernel's `a.device`.

    Any verb takes it as `device=`, and then runs on that device through that back end.

    Attributes
    ----------
    backend : str
        "wgpu", "vulkan" or "sim".
    name : str
        The device's name. The second of two like cards has " #2" after it.
    kind : str
        "discrete", "integrated", "virtual", "other" or "cpu".
    driver : str
        The driver's name and version.
    subgroup_size : int
        The default subgroup size, or 0 if there are no subgroup operations.
    limits : Limits
        The most that one dispatch may use.
    memory_bytes : int
        The size of the device's memory, or 0 if it is not known.
    features : frozenset of str
        Features and extensions by Vulkan's names, or by WebGPU's on wgpu.
    subgroup_sizes : tuple of int
        The sizes that a kernel can require.
    matrix_shapes : tuple of MatrixShape
        The cooperative-matrix products that it offers.
    image_formats : dict or None
        For each image format, what the device can do with it, such as "storage images" and "linear
        filtering". It is None on the simulator, which has all, and in a result that was read from a file.

    Examples
    --------
    >>> info = vkkit.device("sim").info
    >>> info.subgroup_size, info.limits.workgroup_invocations, "shaderFloat16" in info.features
    (32, 1024, True)
    """

    backend: str
    name: str
    kind: str
    driver: str
    subgroup_size: int
    limits: Limits = field(repr=False)
    memory_bytes: int = field(default=0, repr=False)
    features: frozenset[str] = field(default=frozenset(), repr=False)
    subgroup_sizes: tuple[int, ...] = field(default=(), repr=False)
    matrix_shapes: tuple[MatrixShape, ...] = field(default=(), repr=False)
    image_formats: Mapping[str, frozenset[str]] | None = field(
        default=None, repr=False, compare=False, metadata={"transient": True}
    )

    @property
    def abilities(self) -> Abilities:
        """What the back end can do. Nothing is known of another program's, such as `test-backend-ops`."""
        return BACKENDS.get(self.backend, Abilities())

    def __str__(self) -> str:
        if self.abilities.observes:
            return f"the simulator at subgroup size {self.subgroup_size}"
        return f"{self.name} through {self.backend}"
