"""Giving each tensor of a call its final type, and finding those that share a base."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case, output_names
from vkkit.model.context import Scope
from vkkit.model.elements import converted, stored_type
from vkkit.model.memory import Operand
from vkkit.spirv.interface import Array, Struct, Type
from vkkit.tensor.tensor import (
    Empty,
    Layout,
    Tensor,
    base_of,
    blocks_of,
    byte_count,
    byte_span,
    dense,
    dense_strides,
    memory_key,
    with_base,
)
from vkkit.tensor.types import Bytes, TensorType


class Operands:
    def __init__(self, case: Case, scope: Scope, scratch: Sequence[str]) -> None:
        self._case, self._scope, self._scratch = case, scope, scratch
        self._narrowed: dict[Hashable, Bytes] = {}
        self.found: dict[str, Operand] = {}

    def declare(self, name: str, views: Sequence[Type], block: tuple[Hashable, int] | None = None) -> None:
        """The tensor goes to a buffer with these views. A member of a block has its home and offset."""
        known = self.found.get(name)
        reference_only = not known and name in self._case.expected and name not in self._case.arguments
        given = self._scope.layout(name)
        value = self._scope.values[name]
        if isinstance(value, np.ndarray) and value.dtype.names:
            kind = given.dtype
            _require_record(name, value.itemsize, views)
        else:
            kind = stored_type(name, given.dtype, views, reference_only) if views else given.dtype
        if known is None:
            known = self.found[name] = self._operand(name, kind, reference_only, block)
            self._scope.layouts[name] = known.layout
        elif kind.block_bytes != known.layout.dtype.block_bytes or kind.integer != known.layout.dtype.integer:
            raise UsageError(f"{name} is bound both as {known.layout.dtype} and as {kind}")
        elif block and (known.home, known.shift) != block:
            raise UsageError(f"{name} is one member of a block, so it cannot be bound in another place too")
        _require_room(name, known.layout, views)

    def _operand(
        self, name: str, kind: TensorType, reference_only: bool, block: tuple[Hashable, int] | None
    ) -> Operand:
        value = self._scope.values[name]
        role = (
            "scratch" if name in self._scratch else "output" if name in output_names(self._case) else "input"
        )
        if role == "scratch" and not isinstance(value, Empty):
            raise UsageError(f"the scratch {name} must be a vkkit.empty(...)")
        home: Hashable = name
        layout: Layout
        if reference_only:
            layout = Empty(kind, value.shape, dense_strides(value.shape), 0)
        elif isinstance(value, Empty):
            layout = replace(value, dtype=kind)
        elif isinstance(value, Tensor):
            home = memory_key(base_of(value)), kind if kind != value.dtype else None
            layout = self._narrow(name, value, kind, home)
        elif value.dtype.names:
            layout = Tensor.from_bytes(value, "u8", value.nbytes)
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
        """The whole base is converted, so that its views keep their strides and go on sharing it."""
        if kind == tensor.dtype:
            return tensor
        converted(name, blocks_of(tensor), kind)
        if home not in self._narrowed:
            whole = base_of(tensor)[
                : base_of(tensor).size // tensor.dtype.block_bytes * tensor.dtype.block_bytes
            ]
            with np.errstate(all="ignore"):
                self._narrowed[home] = whole.view(tensor.dtype.storage).astype(kind.storage).view(np.uint8)
        return with_base(tensor, self._narrowed[home], kind)


def _overlaps_itself(layout: Layout) -> bool:
    reach = 0
    for stride, count in sorted(zip(layout.strides, layout.shape, strict=True)):
        if count > 1 and stride <= reach and layout.size:
            return True
        reach += (count - 1) * stride
    return False


def _require_record(name: str, size: int, views: Sequence[Type]) -> None:
    """NumPy packs a record tightly where GLSL pads it, as after a vec3."""
    arrays = [view for view in views if isinstance(view, Array) and isinstance(view.element, Struct)]
    if arrays and all(view.stride != size for view in arrays):
        raise UsageError(
            f"a record of {name} has {size} bytes, but one of {arrays[0]} has {arrays[0].stride}"
        )


def _require_room(name: str, layout: Layout, views: Sequence[Type]) -> None:
    if not views:
        return
    first, end = byte_span(layout)
    need = min(view.size for view in views)
    if end - first < need:
        raise UsageError(f"{name} has {end - first:,} bytes, too few for {views[0]}, which takes {need:,}")
    view = views[0]
    padded = isinstance(view, Array) and isinstance(view.element, Array) and view.stride > view.element.size
    if (
        padded
        and isinstance(view, Array)
        and layout.ndim > 1
        and byte_count(layout, layout.strides[-2]) == view.element.size
    ):
        raise UsageError(
            f"the shader pads each element of {view} to {view.stride} bytes, but the rows of {name} are "
            f"{view.element.size} bytes apart. Pad them, or declare the buffer with layout(scalar)."
        )
