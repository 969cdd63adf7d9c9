"""What ggml's C++ host code does for every dispatch, done again for one variant on one device."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from vkkit.errors import Error, UsageError
from vkkit.model.kernel import Kernel
from vkkit.ops.layouts import WITH_IN_PLACE
from vkkit.ops.requirements import f16_matrix_shapes
from vkkit.ops.shader import gaps, pinned_subgroup_size
from vkkit.runtime.description import DeviceInfo, MatrixShape
from vkkit.spirv.interface import Interface, Member, Struct

ROW, PLANE = 512, 512 * 512  # ggml's shaders unfold an index as z * PLANE + y * ROW + x
# The float controls that ggml's host asks for, each with the feature that allows it.
FLOAT_CONTROLS = {"rte16": "shaderRoundingModeRTEFloat16", "denorm_preserve16": "shaderDenormPreserveFloat16"}


class InterfaceError(Error):
    """A shader declares a buffer or push constant that vkkit does not know how ggml fills.

    `Checkout.op` raises it after such a change upstream. `Checkout.kernel` still opens the variant.

    Examples
    --------
    >>> checkout = vkkit.ggml.Checkout(checkout_folder)
    >>> try:
    ...     shader = checkout.op("relu_f32")
    ... except vkkit.ggml.InterfaceError:
    ...     shader = checkout.kernel("relu_f32")
    >>> shader.name
    'relu_f32'
    """


class Needs(NamedTuple):
    """What a shader takes for granted about a tensor. It would be silently wrong on any other."""

    dtype: str
    contiguous: str = "all"  # or "rows", or "none"
    aligned: bool = True

    @property
    def layouts(self) -> list[str]:
        """The layouts of `ops.layouts` that meet these needs."""
        if self.aligned:
            return ["dense"]
        return WITH_IN_PLACE if self.contiguous == "none" else ["dense", "misaligned"]

    def require(self, name: str, tensor: Any, shader: str) -> None:
        if tensor.dtype != self.dtype:
            raise UsageError(f"{shader} takes {name} as {self.dtype}, not as {tensor.dtype}")
        if any({"all": gaps(tensor), "rows": gaps(tensor)[-1:], "none": []}[self.contiguous]):
            what = name if self.contiguous == "all" else f"the rows of {name}"
            raise UsageError(f"{shader} needs {what} contiguous, but the strides are {tensor.strides}")
        if self.aligned and tensor.misalignment:
            raise UsageError(f"{shader} needs {name} to start at an aligned offset; pass a copy")


@dataclass(frozen=True)
class Host:
    """One variant on one device, with what a recipe needs to dispatch it as ggml's host does."""

    name: str
    kernel: Kernel  # with the variant's defines and flags, and the host's float controls
    device: DeviceInfo
    sibling: Callable[[str], Host]  # another variant of the checkout

    @cached_property
    def interface(self) -> Interface:
        return self.kernel.compile().interface

    def declares(self, name: str) -> bool:
        """Whether this revision of the shader has such a push or specialization constant."""
        pushed = (member.name for member in self.interface.push_constants)
        return name in (*pushed, *(constant.name for constant in self.interface.constants))

    def declared(self, constants: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the constants that this revision of the shader has."""
        return {name: value for name, value in constants.items() if self.declares(name)}

    def mentions(self, word: str) -> bool:
        """Whether the text of this revision has the word, for an option that its interface does not show."""
        return any(re.search(rf"\b{word}\b", text) for text in self.kernel.files.values())

    def placement(self, dtype: str, contiguous: str) -> Needs:
        """What the shader needs of a tensor. A revision without `misalign_offsets` takes no strides."""
        return Needs(dtype, contiguous, aligned=False) if self.declares("misalign_offsets") else Needs(dtype)

    def made_by(self, *vendors: str) -> bool:
        return any(vendor.lower() in f"{self.device.name} {self.device.driver}".lower() for vendor in vendors)

    @property
    def is_gcn(self) -> bool:
        """Whether it is AMD's GCN, whose subgroups are always 64 wide. RADV lists no size to require."""
        device = self.device
        only_64 = device.subgroup_size == 64 and device.subgroup_sizes in ((), (64,))
        return self.made_by("AMD", "RADV") and "subgroupSizeControl" in device.features and only_64

    @property
    def rounds_to_nearest(self) -> bool:
        """Whether conversions to f16 round to the nearest: by a float control, or in an `_rte` variant."""
        return "rte16" in self.kernel.float_controls or self.kernel.defines.get("RTE16") == "1"

    @property
    def whole_subgroups(self) -> dict[str, Any]:
        """Kernel settings that hold a shader to the device's default subgroup size."""
        return {"full_subgroups": True, "subgroup_size": pinned_subgroup_size(self.device)}

    @property
    def matrix_shapes(self) -> tuple[MatrixShape, ...]:
        """The one cooperative-matrix product that ggml gives a _cm1 variant, if the device has any."""
        return tuple(f16_matrix_shapes(self.device)[:1]) if self.name.endswith("_cm1") else ()

    def dispatch(
        self,
        *,
        buffers: Mapping[str, Any],
        push: Mapping[str, Any],
        tensors: Mapping[str, Needs],
        groups: Callable[[Any], Sequence[int]],
        robust: bool = True,
        **settings: Any,
    ) -> Kernel:
        """The kernel with its buffers, push constants and grid bound.

        `buffers` and `push` give values for `Kernel.bind` by the names of all known revisions, of which the
        shader declares some. `tensors` is checked against each case. `settings` go to `Kernel.replace`.
        """
        # Buffers come last, and so win if a push constant has the name of a buffer's block.
        binds = self._values_of(self.interface.push_constants, push)
        for binding in self.interface.bindings:
            name = next((name for name in binding.names if name in buffers), None)
            if name is None:
                raise self._changed(f"the buffer {binding}", buffers)
            binds[name] = buffers[name]

        def grid(a: Any) -> Sequence[int]:
            for name, needs in tensors.items():
                if hasattr(a, name):
                    needs.require(name, getattr(a, name), self.name)
            return groups(a)

        return self.kernel.replace(groups=grid, robust=robust, **settings).bind(**binds)

    def _values_of(self, members: Sequence[Member], known: Mapping[str, Any]) -> dict[str, Any]:
        """What to bind to each push constant. A struct's own members are known in the same way."""
        values = {}
        for member in members:
            if member.name not in known:
                raise self._changed(f"the push constant `{member}`", known)
            value = known[member.name]
            if isinstance(member.type, Struct):
                value = partial(_struct, self._values_of(member.type.members, value))
            values[member.name] = value
        return values

    def _changed(self, what: str, known: Mapping[str, Any]) -> InterfaceError:
        return InterfaceError(
            f"{self.name} declares {what}, and vkkit does not know what ggml's host puts there. "
            f"It knows: {', '.join(known)}. Open it with Checkout.kernel({self.name!r}), and bind it by hand."
        )


def _struct(members: Mapping[str, Any], a: Any) -> dict[str, Any]:
    """The value of a struct whose members are given as to `Kernel.bind`: by name, function or value."""
    return {
        name: getattr(a, value) if isinstance(value, str) else value(a) if callable(value) else value
        for name, value in members.items()
    }


def folded(count: int, per_group: int) -> tuple[int, int, int]:
    """The grid for `count` items, of which a workgroup takes `per_group` along x."""
    if count > PLANE:
        return ROW // per_group, ROW, math.ceil(count / PLANE)
    if count > ROW:
        return ROW // per_group, math.ceil(count / ROW), 1
    return math.ceil(count / per_group), 1, 1
