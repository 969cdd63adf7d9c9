"""Giving each tensor of a call its final type, and finding those that share a base."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import output_names, scratch_of
from vkkit.model.context import Scope, layout_of
from vkkit.model.elements import converted, stored_type
from vkkit.model.image_operands import in_memory, is_stored, texels_for
from vkkit.model.memory import Operand
from vkkit.model.structs import padding_fields, stored_struct
from vkkit.spirv.interface import Array, ImageType, Type
from vkkit.tensor.tensor import (
    Empty,
    ImageSettings,
    Layout,
    Tensor,
    base_of,
    blocks_of,
    byte_count,
    byte_span,
    dense,
    dense_strides,
    empty,
    image_settings,
    memory_key,
    with_base,
)
from vkkit.tensor.types import Bytes, TensorType

MemberPlace = tuple[Hashable, int]  # a key for a block's buffer, and a member's offset in that block


class Operands:
    """The tensors that the steps of one run bind, by name, each with its type on the device."""

    def __init__(self, scope: Scope, scratch: Collection[str]) -> None:
        self._scope, self._scratch = scope, scratch
        self._image_types: dict[str, list[ImageType]] = {}
        self._as_buffers: dict[str, Layout] = {}  # how the tensors that are bound as buffers lie there
        self._narrowed: dict[Hashable, Bytes] = {}
        self.found: dict[str, Operand] = {}

    def declare(self, name: str, declared: Sequence[Type], block: MemberPlace | None = None) -> None:
        """Record that a tensor is bound to a buffer which the shader declares with these types.

        `block` is given if the tensor is one of several members of a block.
        """
        known = self.found.get(name)
        reference_only = not known and self._has_only_reference(name)
        kind = self._scope.layout(name).dtype
        if declared:
            kind = (stored_struct if kind.struct else stored_type)(name, kind, declared, reference_only)
        if known is None:
            known = self._operand(name, kind, reference_only, block)
            if kind.struct:
                known = replace(known, padding=padding_fields(name, kind, declared))
            self.found[name], self._scope.layouts[name] = known, known.layout
        elif kind.block_bytes != known.layout.dtype.block_bytes or kind.integer != known.layout.dtype.integer:
            raise UsageError(f"{name} is bound both as {known.layout.dtype} and as {kind}")
        elif block and (known.home, known.shift) != block:
            raise UsageError(f"{name} is one member of a block, so it cannot be bound in another place too")
        _require_room(name, known.layout, declared)
        self._as_buffers.setdefault(name, known.layout)
        self._require_same_bytes(known)

    def declare_image(self, name: str, declared: ImageType) -> None:
        """Record that a tensor is bound to an image. A later step may be the first to tell its format."""
        types = self._image_types.setdefault(name, [])
        if declared in types:
            return
        types.append(declared)
        value, reference = self._scope.values[name], self._scope.case.expected.get(name)
        given = layout_of(value)
        seen_as = given.dtype if reference is None else layout_of(reference).dtype
        settings = image_settings(value) or image_settings(reference) or ImageSettings()
        axis = (image_settings(reference) or settings).packed
        if axis not in (None, settings.packed):
            stated = f"packed={settings.packed} as an argument and packed={axis} as a reference"
            raise UsageError(f"{name} is one image, but has {stated}")
        texels = texels_for(name, given, seen_as, settings, types)
        home: Hashable = name
        # A recorded program may reach the same texels through several views, or as a buffer too.
        if self._scope.placements and name in self._scope.case.arguments and is_stored(value, texels):
            layout: Layout = Tensor.from_bytes(
                base_of(value), value.dtype, texels.physical.shape, None, value.offset
            )
            home = memory_key(base_of(value)), None
        else:
            layout = in_memory(name, texels, texels.logical if self._has_only_reference(name) else value)
        self.found[name] = Operand(name, layout, self._role(name), home, texels=texels)
        self._scope.layouts[name], self._scope.texels[name] = texels.logical, texels
        self._require_same_bytes(self.found[name])

    def _require_same_bytes(self, operand: Operand) -> None:
        """A tensor can be both a buffer and an image only if its elements lie alike in the two."""
        texels, buffer = operand.texels, self._as_buffers.get(operand.name)
        if texels is None or buffer is None:
            return
        in_order = texels.settings.packed in (None, len(texels.shape) - 1)
        is_dense = buffer.strides == dense_strides(buffer.shape) and not buffer.offset
        same_type = buffer.dtype == operand.layout.dtype == texels.dtype
        if not (in_order and is_dense and same_type and operand.layout.size == texels.logical.size):
            raise UsageError(
                f"{operand.name} is bound both as a buffer and as an image of {texels.format.name}, "
                "whose texels do not lie as the buffer's elements do"
            )

    def _has_only_reference(self, name: str) -> bool:
        return name in self._scope.case.expected and name not in self._scope.case.arguments

    def _role(self, name: str) -> str:
        if name in self._scratch or name in scratch_of(self._scope.case):
            return "scratch"
        return "output" if name in output_names(self._scope.case) else "input"

    def _operand(
        self, name: str, kind: TensorType, reference_only: bool, block: MemberPlace | None
    ) -> Operand:
        value, role = self._scope.values[name], self._role(name)
        home: Hashable = name  # tensors with the same home share a buffer
        layout: Layout
        if reference_only:
            layout = empty(value.shape, kind)
        elif isinstance(value, Empty):
            layout = replace(value, dtype=kind)
        elif isinstance(value, Tensor):
            home = memory_key(base_of(value)), kind if kind != value.dtype else None
            layout = self._narrow(name, value, kind, home)
        else:
            layout = dense(converted(name, value, kind))
        if role != "input" and _overlaps_itself(layout):
            raise UsageError(f"the output {name} has elements that share memory (strides {layout.strides})")
        if block is None:
            return Operand(name, layout, role, home)
        if layout.offset:
            raise UsageError(f"{name} is one member of a block, so it cannot be a view with an offset")
        return Operand(name, layout, role, *block)

    def _narrow(self, name: str, tensor: Tensor, kind: TensorType, home: Hashable) -> Tensor:
        """The view as `kind`. Its whole base is converted, so that views keep their strides and alias."""
        if kind == tensor.dtype:
            return tensor
        converted(name, blocks_of(tensor), kind)  # raises if a value of this view does not fit
        if home not in self._narrowed:
            base = base_of(tensor)
            whole = np.frombuffer(base, tensor.dtype.storage, base.size // tensor.dtype.block_bytes)
            with np.errstate(all="ignore"):
                self._narrowed[home] = whole.astype(kind.storage).view(np.uint8)
        return with_base(tensor, self._narrowed[home], kind)


def _overlaps_itself(layout: Layout) -> bool:
    """Whether two of the layout's elements may have the same address."""
    reach = 0
    for stride, count in sorted(zip(layout.strides, layout.shape, strict=True)):
        if count > 1 and stride <= reach and layout.size:
            return True
        reach += (count - 1) * stride
    return False


def _require_room(name: str, layout: Layout, declared: Sequence[Type]) -> None:
    """Refuse a tensor that is too small for the buffer, or whose rows lack the shader's padding."""
    if not declared:
        return
    first, end = byte_span(layout)
    need = min(one.size for one in declared)
    if end - first < need:
        raise UsageError(f"{name} has {end - first:,} bytes, too few for {declared[0]}, which takes {need:,}")
    array = declared[0]
    if isinstance(array, Array) and isinstance(array.element, Array) and layout.ndim > 1:
        row_bytes = byte_count(layout, layout.strides[-2])
        if row_bytes == array.element.size < array.stride:
            raise UsageError(
                f"the shader pads each element of {array} to {array.stride} bytes, but the rows of {name} "
                f"are {row_bytes} bytes apart. Pad them, or declare the buffer with layout(scalar)."
            )
