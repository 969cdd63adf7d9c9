"""Tensor, and the ways to make one in memory."""

from __future__ import annotations

import math
import operator
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from vkkit.errors import UsageError
from vkkit.forks import delaying_forks
from vkkit.spirv.samplers import Sampler
from vkkit.tensor import blocks
from vkkit.tensor.types import Array, Bytes, TensorType, as_array, tensor_type

Shape = tuple[int, ...]
L = TypeVar("L", bound="Layout")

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
    """The strides of elements that lie in row-major order with no gaps."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class ImageSettings:
    """What `vkkit.image` says of a tensor. The defaults are those of a bare array."""

    format: str | None = None
    sampler: Sampler = field(default_factory=Sampler)
    packed: int | None = None  # the axis, which is not negative
    unused: float | None = None


@dataclass(frozen=True, eq=False)
class Layout:
    """Where a tensor's elements lie in its base, which is the array of bytes that it is a view of.

    Attributes
    ----------
    dtype : str
        The type, such as "f32" or "q4_0".
    shape : tuple of int
        The size of each axis, in NumPy's order.
    strides : tuple of int
        The step along each axis. It counts elements, also for a quantized type.
    offset : int
        The number of elements in the base before the first of this tensor.

    Examples
    --------
    >>> vkkit.empty((2, 3)).strides
    (3, 1)
    """

    dtype: TensorType
    shape: Shape
    strides: Shape
    offset: int
    _image: ImageSettings | None = field(default=None, kw_only=True, repr=False)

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
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take, without the gaps between them."""
        return byte_count(self, self.size)


def image_settings(value: object) -> ImageSettings | None:
    """What `vkkit.image` has said of a case's value, or None if that did not make it."""
    return value._image if isinstance(value, Layout) else None


def with_image(layout: L, settings: ImageSettings | None) -> L:
    """The same tensor with these settings."""
    return replace(layout, _image=settings)


def _as_image(layout: Layout, text: str) -> str:
    """The text of a tensor, inside a call of `vkkit.image` if that made it."""
    if (image := layout._image) is None:
        return text
    given = {**vars(image.sampler), "packed": image.packed, "unused": image.unused}
    usual = {**vars(Sampler()), "packed": None, "unused": None}
    parts = [text, *([repr(image.format)] if image.format else [])]
    parts += [f"{name}={value!r}" for name, value in given.items() if value != usual[name]]
    return f"vkkit.image({', '.join(parts)})"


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
    """An output that has a layout but no values. It starts as poison. `vkkit.empty` makes one.

    Examples
    --------
    >>> vkkit.empty((2, 3), "f16").nbytes
    12
    """

    def __repr__(self) -> str:
        return _as_image(self, f"vkkit.empty({self.shape}, {self.dtype!r})")


@dataclass(frozen=True, eq=False, repr=False)
class Tensor(Layout):
    """Bytes with a type, a shape, strides and an offset, all of which it keeps on the device.

    `view`, `quantize`, `load` and `Tensor.from_bytes` make one. Indexing with integers and slices gives a
    view of the same bytes. Views of one base share a buffer, also after they are pickled together.

    Attributes
    ----------
    dtype : str
        The type, such as "f32" or "q4_0".
    shape : tuple of int
        The size of each axis, in NumPy's order.
    strides : tuple of int
        The step along each axis. It counts elements, also for a quantized type.
    offset : int
        The number of elements in the base before the first of this tensor.

    Examples
    --------
    >>> vkkit.view(np.zeros((4, 6), np.float32))[1:, ::2]
    Tensor(f32, shape=(3, 3), strides=(6, 2), offset=6)
    """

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
        """Make a tensor of existing bytes, without copying them.

        Parameters
        ----------
        data : bytes, buffer or ndarray
            With neither `strides` nor `offset`, its length must be exactly the tensor's.
        dtype : str or NumPy type
            Such as "f16" or "q4_0".
        shape : int or tuple of int
            In elements.
        strides : tuple of int, optional
            In elements. The default is row-major order with no gaps.
        offset : int
            Elements before the first.

        Returns
        -------
        Tensor
            A view of `data`.

        Raises
        ------
        UsageError
            If `data` has the wrong length, or the layout would split a quantized block.

        Examples
        --------
        >>> vkkit.Tensor.from_bytes(bytes(36), "q4_0", (2, 32))
        Tensor(q4_0, shape=(2, 32))
        """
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
        """Copy the values into an array, dequantizing them if need be.

        Returns
        -------
        ndarray
            In the tensor's own type, or float32 for bf16 and quantized types.

        Raises
        ------
        UnsupportedError
            If the gguf package cannot dequantize the type.

        Examples
        --------
        >>> vkkit.quantize([1.0, 3.14159], "bf16").numpy()
        array([1.      , 3.140625], dtype=float32)
        """
        if self.dtype.quantized:
            rows = np.ascontiguousarray(blocks_of(self)).view(np.uint8).reshape(-1, self.dtype.block_bytes)
            return blocks.decode(rows, self.dtype).reshape(self.shape)
        return blocks_of(self).astype(np.float32 if self.dtype == "bf16" else self.dtype.storage, order="C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def tobytes(self) -> bytes:
        """Copy the elements as the device stores them.

        Returns
        -------
        bytes
            In row-major order, with no gaps.

        Examples
        --------
        >>> vkkit.view(np.arange(4, dtype=np.uint8)[::2]).tobytes().hex()
        '0002'
        """
        return blocks_of(self).tobytes()

    def copy(self) -> Tensor:
        """Copy the tensor into bytes of its own.

        Returns
        -------
        Tensor
            The same values, in row-major order with no gaps and no offset.

        Examples
        --------
        >>> vkkit.view(np.zeros(8, np.float32)[1::2]).copy()
        Tensor(f32, shape=(4,))
        """
        made = Tensor.from_bytes(blocks_of(self).copy(order="C"), self.dtype, self.shape)
        return with_image(made, self._image)

    def transpose(self, *axes: Any) -> Tensor:
        """Permute the axes, as NumPy's `transpose` does.

        Parameters
        ----------
        *axes : int
            The new order. By default the axes are reversed.

        Returns
        -------
        Tensor
            A view of the same bytes.

        Raises
        ------
        UsageError
            If `axes` is no permutation, or it would move the last axis of a quantized tensor.

        Examples
        --------
        >>> vkkit.view(np.zeros((2, 3), np.float32)).transpose()
        Tensor(f32, shape=(3, 2), strides=(1, 3), offset=0)
        """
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
        # NumPy works out the view, on a stand-in array of one-byte elements that is never read.
        stand_in = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), self.shape, self.strides)
        try:
            part = stand_in[parts if ... in parts else (*parts, ...)]
        except (IndexError, TypeError, ValueError) as error:
            raise UsageError(str(error)) from None
        moved = part.ctypes.data - stand_in.ctypes.data if part.size else 0
        return replace(self, shape=part.shape, strides=_strides_of(part), offset=self.offset + moved)

    def __iter__(self) -> Any:
        if not self.shape:
            raise UsageError("a Tensor with no axes cannot be iterated over")
        return (self[i] for i in range(self.shape[0]))

    def __getstate__(self) -> dict[str, Any]:
        # Views of one base may each have their own array object for it, and pickle tells objects apart by
        # identity. Given the same object by all of them, it writes the base once and they go on sharing it.
        with delaying_forks(), _PICKLED_BASES_LOCK:
            return vars(self) | {"_data": _PICKLED_BASES.setdefault(memory_key(self._data), self._data)}

    def __repr__(self) -> str:
        plain = self.strides == dense_strides(self.shape) and not self.offset
        placed = "" if plain else f", strides={self.strides}, offset={self.offset}"
        return _as_image(self, f"Tensor({self.dtype}, shape={self.shape}{placed})")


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
    """An array as a tensor in row-major order. It is copied only if its elements lie in another order."""
    return Tensor.from_bytes(array, array.dtype, array.shape)


def view(array: Any) -> Tensor:
    """Wrap an array so that it keeps its strides and offset on the device. A bare array is uploaded dense.

    Parameters
    ----------
    array : ndarray, CPU torch tensor or Tensor
        It is not copied. Views of one base share a buffer on the device.

    Returns
    -------
    Tensor
        With its offset counted from the start of the array's base.

    Raises
    ------
    UsageError
        If a stride is negative, or is not a whole number of elements.

    Examples
    --------
    >>> vkkit.view(np.zeros(10, np.float32)[1::3])
    Tensor(f32, shape=(3,), strides=(3,), offset=1)
    """
    if isinstance(array, Tensor):
        return array
    values = as_array(array, "the argument of view()")
    base, start = _base_and_start(values)
    item, strides = values.itemsize, _strides_of(values)
    if any(step % item for step in (start, *strides)):
        raise UsageError(f"view() needs strides and an offset that are multiples of the {item}-byte element")
    steps = tuple(step // item for step in strides)
    return Tensor(tensor_type(values.dtype), values.shape, steps, start // item, _data=base)


def _strides_of(array: Array) -> Shape:
    """The array's strides in bytes. Reversing an axis of one element changes nothing, so that one is 0."""
    axes = zip(array.shape, array.strides, strict=True)
    return tuple(0 if count < 2 and step < 0 else step for count, step in axes)


def _base_and_start(array: Array) -> tuple[Bytes, int]:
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
    return np.asarray(_AddressRange(low, high - low, array)), array.ctypes.data - low


class _AddressRange:
    """Shows NumPy a range of addresses as read-only bytes, and keeps their owner alive."""

    def __init__(self, address: int, size: int, base: Array) -> None:
        self.__array_interface__ = {"data": (address, True), "shape": (size,), "typestr": "|u1", "version": 3}
        self._owner = base


def quantize(array: Any, dtype: Any) -> Tensor:
    """Convert values to one of ggml's block types, or round them to a float type.

    Parameters
    ----------
    array : array
        For a block type, the length of its last axis is a multiple of the block's size.
    dtype : str
        Such as "q4_0", "q6_k", "f16" or "bf16".

    Returns
    -------
    Tensor
        Its `numpy()` gives the values after rounding, from which to compute a reference.

    Raises
    ------
    UsageError
        If the type is an integer one, the rows are not whole blocks, or a block cannot hold the values.
    UnsupportedError
        If vkkit can read the type but has no quantizer for it.

    Examples
    --------
    >>> vkkit.quantize(np.ones((2, 32)), "q8_0").nbytes
    68
    """
    kind = tensor_type(dtype)
    values = as_array(array, "the argument of quantize()")
    if kind.integer or kind.struct:
        raise UsageError(f"quantize() makes float and block types; for {kind}, use NumPy's astype")
    if not kind.quantized:
        with np.errstate(over="ignore"):
            return dense(values.astype(kind.storage))
    empty(values.shape, kind)  # refuses rows that are not whole blocks
    rows = values.astype(np.float32, order="C").reshape(-1, kind.block_size)
    return Tensor.from_bytes(blocks.encode(rows, kind), kind, values.shape)


def empty(shape: int | Sequence[int] | None = None, dtype: Any = None, *, like: Any = None) -> Empty:
    """Describe an output or a chain's scratch. It starts as poison, so an element that is not written shows.

    Parameters
    ----------
    shape : int or tuple of int, optional
        The shape of a dense output.
    dtype : str or NumPy type, optional
        By default "f32", or the type of `like`. A structured type stands for an array of structs.
    like : array or Tensor, optional
        In place of `shape`: a view whose shape, strides and offset the output takes, or an image.

    Returns
    -------
    Empty
        A value for a `Case`, or for a chain's `scratch`.

    Raises
    ------
    UsageError
        Unless just one of `shape` and `like` is given, or if the shape or the type is invalid.

    Examples
    --------
    >>> vkkit.run(kernel, vkkit.Case(src=np.ones(2), dst=vkkit.empty(2), n=2, k=3.0))["dst"]
    array([3., 3.], dtype=float32)
    """
    if shape is not None and like is None:
        sizes = as_shape(shape)
        return Empty(tensor_type("f32" if dtype is None else dtype), sizes, dense_strides(sizes), 0)
    if shape is not None or like is None:
        raise UsageError("empty() takes either a shape or like=")
    layout = like if isinstance(like, Layout) else view(like)
    kind = layout.dtype if dtype is None else tensor_type(dtype)
    return Empty(kind, layout.shape, layout.strides, layout.offset, _image=layout._image)
