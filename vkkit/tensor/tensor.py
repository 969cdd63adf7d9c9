"""Tensor, and the ways to make one in memory."""

from __future__ import annotations

import math
import operator
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.tensor import blocks
from vkkit.tensor.types import Array, Bytes, TensorType, as_array, tensor_type

Shape = tuple[int, ...]

# One array for each base that is being pickled, by `memory_key`. See `Tensor.__getstate__`.
_PICKLED_BASES: weakref.WeakValueDictionary[tuple[int, int], Bytes] = weakref.WeakValueDictionary()
_PICKLED_BASES_LOCK = threading.Lock()


def as_shape(shape: int | Sequence[int]) -> Shape:
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
    except TypeError:
        raise UsageError(f"a shape is a tuple of integers, not {shape!r}") from None
    if min(sizes, default=0) < 0:
        raise UsageError(f"the shape {sizes} has a negative size")
    return sizes


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True, eq=False)
class Layout:
    """Where a tensor's elements lie. Strides and offset count elements, also for quantized types."""

    dtype: TensorType
    shape: Shape
    strides: Shape
    offset: int

    def __post_init__(self) -> None:
        block = self.dtype.block_size
        if len(self.strides) != len(self.shape) or min((*self.strides, self.offset)) < 0:
            raise UsageError(
                f"the shape {self.shape} cannot have strides {self.strides} and offset {self.offset}: "
                "it takes one stride for each axis, and nothing negative. Copy a reversed view first."
            )
        if block > 1 and (
            self.strides[-1:] != (1,)
            or any(n % block for n in (self.shape[-1], *self.strides[:-1], self.offset))
        ):
            raise UsageError(
                f"the rows of a {self.dtype} tensor are whole blocks of {block} adjacent elements, "
                f"which shape {self.shape} with strides {self.strides} at offset {self.offset} would split"
            )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """Bytes in the elements, gaps left out."""
        return byte_count(self, self.size)


def byte_count(layout: Layout, elements: int) -> int:
    """Bytes that this many elements of the layout's type take, counting whole blocks only."""
    return elements // layout.dtype.block_size * layout.dtype.block_bytes


def byte_span(layout: Layout) -> tuple[int, int]:
    """The offset of the tensor's first byte in its base array, and the offset just past its last."""
    last = sum((count - 1) * stride for count, stride in zip(layout.shape, layout.strides, strict=True))
    end = layout.offset + (last + 1 if layout.size else 0)
    return byte_count(layout, layout.offset), byte_count(layout, end)


def blocks_in(layout: Layout, data: Bytes, start: int) -> Array:
    """A view of `data` as the layout's blocks, with the first block at byte `start`."""
    shape, strides = layout.shape, layout.strides
    if layout.dtype.quantized:
        block = layout.dtype.block_size
        shape, strides = (*shape[:-1], shape[-1] // block), (*strides[:-1], block)
    if not layout.size:
        return np.empty(shape, layout.dtype.storage)
    return np.ndarray(shape, layout.dtype.storage, data, start, [byte_count(layout, n) for n in strides])


class Empty(Layout):
    """An output that starts as poison."""

    def __repr__(self) -> str:
        return f"vkkit.empty({self.shape}, {self.dtype!r})"


@dataclass(frozen=True, eq=False, repr=False)
class Tensor(Layout):
    """Bytes, a type, a shape, strides and an offset. Slicing gives a view of the same bytes."""

    _data: Bytes = field(kw_only=True)

    @classmethod
    def from_bytes(
        cls,
        data: Any,
        dtype: Any,
        shape: int | Sequence[int],
        strides: Sequence[int] | None = None,
        offset: int = 0,
    ) -> Tensor:
        """`data` is any buffer. With neither strides nor offset, its length must be just the tensor's."""
        try:
            whole = np.ascontiguousarray(data) if isinstance(data, np.ndarray) else np.frombuffer(data, "u1")
            flat = whole.reshape(-1).view(np.uint8)
        except (TypeError, ValueError, BufferError) as error:
            raise UsageError(f"from_bytes() takes bytes or an array: {error}") from None
        sizes = as_shape(shape)
        try:
            steps = dense_strides(sizes) if strides is None else tuple(map(operator.index, strides))
            offset = operator.index(offset)
        except TypeError:
            raise UsageError(f"strides and offset are integers, not {strides!r} and {offset!r}") from None
        made = cls(tensor_type(dtype), sizes, steps, offset, _data=flat)
        need = byte_span(made)[1]
        if flat.nbytes < need or (flat.nbytes > need and strides is None and not offset):
            raise UsageError(f"{made.dtype} of shape {sizes} takes {need:,} bytes, but got {flat.nbytes:,}")
        return made

    def numpy(self) -> Array:
        """A new array of the logical values; float32 for bf16 and quantized types."""
        if self.dtype.quantized:
            rows = np.ascontiguousarray(blocks_of(self)).view(np.uint8).reshape(-1, self.dtype.block_bytes)
            return blocks.decode(rows, self.dtype).reshape(self.shape)
        return blocks_of(self).astype(np.float32 if self.dtype == "bf16" else self.dtype.storage, order="C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def tobytes(self) -> bytes:
        """The elements in row-major order, as the device stores them."""
        return blocks_of(self).tobytes()

    def copy(self) -> Tensor:
        """The same values in bytes of their own, with no gaps and no offset."""
        return Tensor.from_bytes(blocks_of(self).copy(order="C"), self.dtype, self.shape)

    def transpose(self, *axes: Any) -> Tensor:
        axes = tuple(axes[0]) if len(axes) == 1 and isinstance(axes[0], Sequence) else axes
        order = [axis + self.ndim if axis < 0 else axis for axis in axes or reversed(range(self.ndim))]
        if sorted(order) != list(range(self.ndim)):
            raise UsageError(f"{axes} is not an order of {self.ndim} axes")
        shape, strides = (tuple(values[axis] for axis in order) for values in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def __getitem__(self, index: Any) -> Tensor:
        parts = index if isinstance(index, tuple) else (index,)
        basic = (int, np.integer, slice, type(None), type(...))
        if not all(isinstance(part, basic) and not isinstance(part, bool) for part in parts):
            raise UsageError("a Tensor takes integers and slices as indices; for others, index its .numpy()")
        # NumPy does the arithmetic, on a stand-in with one byte for each element that is never read.
        model = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), self.shape, self.strides)
        try:
            part = model[parts if ... in parts else (*parts, ...)]
        except (IndexError, TypeError, ValueError) as error:
            raise UsageError(str(error)) from None
        moved = part.ctypes.data - model.ctypes.data if part.size else 0
        # A reversed axis of one element is no reversal.
        strides = tuple(
            0 if count < 2 and step < 0 else step
            for count, step in zip(part.shape, part.strides, strict=True)
        )
        return replace(self, shape=part.shape, strides=strides, offset=self.offset + moved)

    def __iter__(self) -> Any:
        if not self.shape:
            raise UsageError("a Tensor with no axes cannot be iterated over")
        return (self[i] for i in range(self.shape[0]))

    def __getstate__(self) -> dict[str, Any]:
        # Views of one base may each have their own array object for it, and pickle tells objects apart by
        # identity. Given the same object by all of them, it writes the base once and they go on sharing it.
        with _PICKLED_BASES_LOCK:
            return vars(self) | {"_data": _PICKLED_BASES.setdefault(memory_key(self._data), self._data)}

    def __repr__(self) -> str:
        plain = self.strides == dense_strides(self.shape) and not self.offset
        placed = "" if plain else f", strides={self.strides}, offset={self.offset}"
        return f"Tensor({self.dtype}, shape={self.shape}{placed})"


def base_of(tensor: Tensor) -> Bytes:
    """All the bytes of the array that the tensor is a view of."""
    return tensor._data


def with_base(tensor: Tensor, base: Bytes, dtype: TensorType) -> Tensor:
    """The same view of another base, whose elements have that type."""
    return replace(tensor, dtype=dtype, _data=base)


def memory_key(base: Bytes) -> tuple[int, int]:
    """The address and size of a base. Two tensors alias if their bases have the same key."""
    return base.ctypes.data, base.size


def blocks_of(tensor: Tensor) -> Array:
    """The tensor's blocks, with no copy. For a plain type, each block is one element."""
    return blocks_in(tensor, tensor._data, byte_span(tensor)[0])


def dense(array: Array) -> Tensor:
    """An array's logical values. It is copied only if they do not lie in row-major order."""
    return Tensor.from_bytes(array, array.dtype, array.shape)


def view(array: Any) -> Tensor:
    """A NumPy view or a torch tensor with its strides and offset, which it keeps on the device."""
    if isinstance(array, Tensor):
        return array
    values = as_array(array, "the argument of view()")
    base, start = _allocation(values)
    item = values.itemsize
    strides = [
        0 if count == 1 and step < 0 else step
        for count, step in zip(values.shape, values.strides, strict=True)
    ]
    if any(step % item for step in (start, *strides)):
        raise UsageError(f"view() needs strides and an offset that are multiples of the {item}-byte element")
    return Tensor(
        tensor_type(values.dtype), values.shape, tuple(s // item for s in strides), start // item, _data=base
    )


def _allocation(array: Array) -> tuple[Bytes, int]:
    """All the bytes of the array that `array` is a view of, and where among them it starts."""
    root = array
    owner: Any = array
    while (parent := getattr(owner, "base", None)) is not None:
        owner = parent
        if isinstance(owner, np.ndarray):
            root = owner
    low, high = np.lib.array_utils.byte_bounds(root)
    if hasattr(owner, "untyped_storage"):  # torch
        storage = owner.untyped_storage()
        low, high = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    if not array.size:
        return np.empty(0, np.uint8), 0
    return np.asarray(_Memory(low, high - low, array)), array.ctypes.data - low


class _Memory:
    """Shows NumPy a range of addresses as read-only bytes, and keeps their owner alive."""

    def __init__(self, address: int, size: int, base: Array) -> None:
        self.__array_interface__ = {"data": (address, True), "shape": (size,), "typestr": "|u1", "version": 3}
        self._owner = base


def quantize(array: Any, dtype: Any) -> Tensor:
    """Convert to a block type such as "q4_0", or round to "f16" or "bf16"."""
    kind = tensor_type(dtype)
    values = as_array(array, "the argument of quantize()")
    if kind.integer:
        raise UsageError(f"quantize() makes float and block types; for {kind}, use NumPy's astype")
    if not kind.quantized:
        with np.errstate(over="ignore"):
            return dense(values.astype(kind.storage))
    empty(values.shape, kind)  # refuses rows that are not whole blocks
    rows = values.astype(np.float32, order="C").reshape(-1, kind.block_size)
    return Tensor.from_bytes(blocks.encode(rows, kind), kind, values.shape)


def empty(shape: int | Sequence[int] | None = None, dtype: Any = None, *, like: Any = None) -> Empty:
    """A poisoned output: of a shape and type (f32 by default), or with the layout of the view `like`."""
    if shape is not None and like is None:
        sizes = as_shape(shape)
        return Empty(tensor_type("f32" if dtype is None else dtype), sizes, dense_strides(sizes), 0)
    if shape is not None or like is None:
        raise UsageError("empty() takes either a shape or like=")
    model = like if isinstance(like, Layout) else view(like)
    return Empty(
        model.dtype if dtype is None else tensor_type(dtype), model.shape, model.strides, model.offset
    )
