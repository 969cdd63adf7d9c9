"""DropIn, and what the modules that make them share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vkkit.glsl.source import SHADERS
from vkkit.model.kernel import Kernel
from vkkit.ops.requirements import DeviceRequirements, unmet
from vkkit.ops.shader import pinned_subgroup_size
from vkkit.runtime.description import DeviceInfo
from vkkit.spirv.interface import Array, Interface, Scalar
from vkkit.tensor.types import tensor_type

WEIGHTS = "(?P<dtype>q4_0|q8_0|q4_k|q5_k|q6_k)"


@dataclass(frozen=True)
class DropIn:
    """A shader that can replace one of a program's, dispatch for dispatch.

    `when`, the kernel's grid and its constants are functions of a context that has the kernel's push
    constants, defines and constants by name, `device`, and `groups`, which is the program's own grid. They
    use only integer arithmetic, comparisons, `min`, `max` and `if`, so that they can be traced.
    """

    kernel: Kernel  # declares the program's bindings and push constants
    when: Callable[[Any], bool]  # whether it holds for a dispatch, with the kernel's settings as they are
    space: Mapping[str, Sequence[int]]  # for `tune`, with the best guesses first
    constraints: tuple[Callable[[Any], bool], ...] = ()  # on the space; `when` must hold as well


@dataclass(frozen=True)
class Pipeline:
    """What is known of the pipeline that is to be replaced."""

    interface: Interface
    constants: Mapping[int, int | float]
    device: DeviceInfo

    def constant(self, number: int) -> int:
        """A specialization constant's value. It is 0 if the shader has none of that id."""
        defaults = {constant.id: constant.default for constant in self.interface.constants}
        return int(self.constants.get(number, defaults.get(number, 0)))

    def pushes(self, types: Sequence[str]) -> bool:
        """Whether the push constants are just these 32-bit scalars, with no gaps."""
        found = [(member.offset, member.type) for member in self.interface.push_constants]
        return found == [(4 * i, Scalar(name, 4)) for i, name in enumerate(types)]

    def binds(self, strides: Sequence[Collection[int]], written: int) -> bool:
        """Whether it has one storage buffer for each of `strides`, and writes only the binding `written`.

        Each must be seen as arrays whose elements have one of those sizes in bytes.
        """
        bindings = self.interface.bindings
        found = [(one.set, one.binding, one.kind, one.count, one.written) for one in bindings]
        return found == [(0, i, "storage", 1, i == written) for i in range(len(strides))] and all(
            isinstance(member.type, Array) and member.type.stride in sizes
            for binding, sizes in zip(bindings, strides, strict=True)
            for block in binding.blocks
            for member in block.type.members
        )

    def has(self, *features: str) -> bool:
        """Whether the device has these features, and runs full subgroups of a known size."""
        requires = DeviceRequirements(features=("computeFullSubgroups", *features))
        return self.device.subgroup_size >= 4 and not unmet(requires, self.device)

    @property
    def keeps_subnormals(self) -> bool:
        return self.has("shaderDenormPreserveFloat16")

    def kernel(self, shader: str, *, float_controls: Sequence[str] = (), **settings: Any) -> Kernel:
        """shaders/drop_ins/SHADER.comp, in full subgroups of the device's default size."""
        return Kernel(
            SHADERS / "drop_ins" / f"{shader}.comp",
            subgroup_size=pinned_subgroup_size(self.device),
            full_subgroups=True,
            float_controls=float_controls,
            **settings,
        )

    def weights_kernel(self, shader: str, dtype: str, *controls: str, **settings: Any) -> Kernel:
        """The same for a shader that includes <vkkit/pieces.glsl>. A block's scale is often subnormal."""
        kept = ["denorm_preserve16"] * self.keeps_subnormals
        kernel = self.kernel(shader, float_controls=[*controls, *kept], **settings)
        return kernel.replace(defines={"W_FORMAT": dtype.upper()})


def ceiling(count: Any, size: Any) -> Any:
    """`count / size`, rounded up."""
    return (count + size - 1) // size


def fits_device(a: Any, grid: Sequence[Any], shared_bytes: Any = 0) -> bool:
    """Whether the device allows the grid, the kernel's local size, and that much shared memory."""
    limits = a.device.limits
    return bool(
        all(count <= most for count, most in zip(grid, limits.workgroup_count, strict=True))
        and a.local_size[0] <= min(limits.workgroup_invocations, limits.workgroup_size[0])
        and shared_bytes <= limits.shared_bytes
    )


def readable_in_pieces(dtype: str, elements: Any) -> bool:
    """Whether <vkkit/pieces.glsl> reads nothing past the end of a matrix of that many weights."""
    kind = tensor_type(dtype)
    in_words = dtype in ("q4_0", "q8_0")  # their last word is half outside an odd number of blocks
    return bool(elements % (kind.block_size * (2 if in_words else 1)) == 0)


def spans_under_2_gib(a: Any, dtype: str, batches: Any, matrix_elements: Any) -> bool:
    """Whether `element` of <vkkit/pieces.glsl> reaches the matrices that so many batches use."""
    kind = tensor_type(dtype)
    last = (batches - 1) // a.ne12 // a.broadcast3 * a.ne02 + a.ne02 - 1
    blocks = last * (a.batch_stride_a // kind.block_size) + matrix_elements // kind.block_size
    return bool(blocks <= (2**31 - 1) // kind.block_bytes)
