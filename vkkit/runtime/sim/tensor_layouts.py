"""NVIDIA's tensor layouts and views: how they are set up, and where they put each element of a matrix.

Either is a value of 32-bit scalars, in the order of the fields of `_TensorLayout` or `_TensorView`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from vkkit.runtime.sim.code import Action, SpirvOp, Translator
from vkkit.runtime.sim.lanes import Array, Scalar, Value, propagating, signed
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.types import Type

UNCLAMPED, CONSTANT, _TO_EDGE, _REPEAT, _MIRROR = range(5)  # the clamp modes
_ZERO, _ONE, _ALL = np.array([0, 1, 0xFFFFFFFF], np.uint32)
_add, _multiply = propagating(np.add), propagating(np.multiply)
_blocks = propagating(lambda length, block: (length + block - _ONE) // np.maximum(block, _ONE))


class _TensorLayout(NamedTuple):
    """Each field but the last has a scalar for each axis, the outermost first."""

    block: Value
    size: Value
    stride: Value
    offset: Value
    span: Value
    clamp_value: Value


class _TensorView(NamedTuple):
    size: Value
    stride: Value
    clip: Value  # the first row, the count of rows, and the same for columns


def _layout(value: Value) -> _TensorLayout:
    axes = len(value) // 5
    return _TensorLayout(*(value[at : at + axes] for at in range(0, len(value), axes)))


def _view(value: Value) -> _TensorView:
    axes = len(value) // 2 - 2
    return _TensorView(value[:axes], value[axes:-4], value[-4:])


def _dense_strides(sizes: Sequence[Scalar]) -> Value:
    return tuple(reduce(_multiply, sizes[axis + 1 :], _ONE) for axis in range(len(sizes)))


def _create_layout(op: SpirvOp) -> Action:
    axes = op.type.count // 5
    return lambda m: (_ONE,) * axes + op.type.zeros[axes:]


def _create_view(op: SpirvOp) -> Action:
    return lambda m: (*op.type.zeros[:-4], _ZERO, _ALL, _ZERO, _ALL)


def _setter(fields: Callable[[Value], Any], change: Callable[[Any, Value], dict[str, Value]]) -> Translator:
    """`change` takes the old fields and the instruction's other operands, and gives the new fields."""

    def translate(op: SpirvOp) -> Action:
        def action(m: Machine) -> Value:
            old = fields(m.values[op.operands[0]])
            given = tuple(m.values[operand][0] for operand in op.operands[1:])
            return sum(old._replace(**change(old, given)), ())

        return action

    return translate


def _sized(old: _TensorLayout, sizes: Value) -> dict[str, Value]:
    stride = _dense_strides(list(map(_blocks, sizes, old.block)))
    return {"size": sizes, "span": sizes, "offset": (_ZERO,) * len(sizes), "stride": stride}


def _sliced(old: _TensorLayout, given: Value) -> dict[str, Value]:
    return {"offset": tuple(map(_add, old.offset, given[::2])), "span": given[1::2]}


class ElementPlace(NamedTuple):
    """Where each lane's element lies in a tensor. The lists have an array for each axis."""

    unclipped: Scalar  # False where the view leaves the element out
    coordinates: list[Array]  # before any clamping
    inside: Array  # whether they are within the layout's size
    block: list[Array]
    in_block: list[Array]
    number: Array  # of the element, or of its block


class TensorAddressing:
    """A layout and perhaps a view, as plain scalars. Their types hold the clamp mode and the permutation."""

    def __init__(self, layout_type: Type, layout: Value, view_type: Type | None, view: Value) -> None:
        self.layout, (self.clamp_mode,) = _layout(layout), layout_type.parameters
        self._view, self._view_type = _view(view), view_type

    def _through_view(self, row: Array, column: Array, columns: int) -> tuple[Scalar, Array]:
        """Whether the view keeps each element, and its index in the layout's span."""
        if not self._view_type:
            return np.True_, row * np.uint32(columns) + column
        top, height, left, width = self._view.clip
        unclipped = (row >= top) & (row - top < height) & (column >= left) & (column - left < width)
        index = (row - top) * np.minimum(np.uint32(columns), width) + (column - left)
        has_sizes, *permutation = self._view_type.parameters
        sizes, strides = self._view[:2] if has_sizes else (self.layout.span, _dense_strides(self.layout.span))
        linear = np.zeros_like(index)
        for axis in reversed(permutation):
            index, coordinate = np.divmod(index, np.maximum(sizes[axis], _ONE))
            linear += coordinate * strides[axis]
        return unclipped, linear

    def _clamped(self, coordinate: Array, size: Scalar) -> Array:
        last = np.maximum(size.astype(np.int64) - 1, 0)
        if self.clamp_mode == _REPEAT:
            return np.asarray(coordinate % (last + 1))
        if self.clamp_mode == _MIRROR:
            return np.asarray(last - np.abs(coordinate % np.maximum(2 * last, 1) - last))
        return np.asarray(np.minimum(np.maximum(coordinate, 0), last))

    def place(self, row: Array, column: Array, columns: int) -> ElementPlace:
        """For elements of a matrix that has so many `columns`. All of it wraps at 32 bits, as on a device."""
        unclipped, rest = self._through_view(row, column, columns)
        found = ElementPlace(unclipped, [], np.ones(row.size, bool), [], [], np.zeros_like(row))
        for block_size, size, stride, offset, span in reversed(list(zip(*self.layout[:5], strict=True))):
            rest, in_span = np.divmod(rest, np.maximum(span, _ONE))
            coordinate = signed(in_span + offset).astype(np.int64)
            clamped = self._clamped(coordinate, size)
            block, in_block = np.divmod(clamped.astype(np.uint32), np.maximum(block_size, _ONE))
            found.inside[(coordinate < 0) | (coordinate >= size)] = False
            found.number[:] += block * stride
            found.coordinates.insert(0, coordinate)
            found.block.insert(0, block)
            found.in_block.insert(0, in_block)
        return found


TRANSLATORS: dict[str, Translator] = {
    "CreateTensorLayoutNV": _create_layout,
    "TensorLayoutSetBlockSizeNV": _setter(_layout, lambda _, given: {"block": given}),
    "TensorLayoutSetDimensionNV": _setter(_layout, _sized),
    "TensorLayoutSetStrideNV": _setter(_layout, lambda _, given: {"stride": given}),
    "TensorLayoutSliceNV": _setter(_layout, _sliced),
    "TensorLayoutSetClampValueNV": _setter(_layout, lambda _, given: {"clamp_value": given}),
    "CreateTensorViewNV": _create_view,
    "TensorViewSetDimensionNV": _setter(
        _view, lambda _, given: {"size": given, "stride": _dense_strides(given)}
    ),
    "TensorViewSetStrideNV": _setter(_view, lambda _, given: {"stride": given}),
    "TensorViewSetClipNV": _setter(_view, lambda _, given: {"clip": given}),
}
