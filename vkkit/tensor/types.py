"""Element types: plain numbers, structs of them, and ggml's blocks."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import numpy.typing as npt

from vkkit.errors import UsageError

Array = npt.NDArray[Any]
Bytes = npt.NDArray[np.uint8]

_PLAIN = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_SHORT_NAMES = {long: short for short, long in _PLAIN.items()}

# The gguf package gives q8_1 the 40 bytes of an old layout, whose scale and sum were f32; in ggml both are
# f16. The old layout has a name of its own, for the saved cases that hold it.
OLD_Q8_1 = "q8_1_f32"
# Elements and bytes of a block, where the gguf package has none or others.
_OWN_LAYOUTS = {"q8_1": (32, 36), OLD_Q8_1: (32, 40), "q1_0": (128, 18), "q2_0": (64, 18)}


class TensorType(str):
    """A type's name, such as "f32" or "q4_0". It is a str that also knows how the type is stored.

    Attributes
    ----------
    block_size : int
        The number of elements that are stored together. It is 1 unless the type is quantized.
    block_bytes : int
        The bytes in one block.

    Examples
    --------
    >>> kind = vkkit.empty(32, "q4_0").dtype
    >>> kind, kind.block_size, kind.block_bytes
    ('q4_0', 32, 18)
    """

    block_size: int
    block_bytes: int
    _struct: np.dtype[Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor_type, (self.storage if self.struct else str(self),)

    @property
    def struct(self) -> bool:
        """Whether it is one of NumPy's structured types."""
        return self._struct is not None

    @property
    def quantized(self) -> bool:
        """Whether it is one of ggml's block types."""
        return self not in _PLAIN and not self.struct

    @property
    def integer(self) -> bool:
        """Whether it is a plain integer type, signed or not."""
        return self in _PLAIN and self[0] in "iu"

    @property
    def storage(self) -> np.dtype[Any]:
        """The NumPy type of one block."""
        if self._struct is not None:
            return self._struct
        if self == "bf16":
            import ml_dtypes

            bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return bfloat16
        return np.dtype(f"V{self.block_bytes}" if self.quantized else _PLAIN[self])


def tensor_type(description: Any) -> TensorType:
    """The type that our name, a NumPy type or a torch type stands for."""
    if isinstance(description, TensorType):
        return description
    if isinstance(description, str) and description.lower() in _PLAIN:  # NumPy's "i8" would mean 8 bytes
        return _named(description.lower())
    if description is None:  # which NumPy would take as f64
        raise UsageError("a tensor type is needed, not None")
    try:
        dtype = None if isinstance(description, str) else np.dtype(description)
    except (TypeError, ValueError):
        dtype = None
    if dtype is not None and dtype.names:
        return _struct_type(dtype if dtype.isnative else dtype.newbyteorder("="))
    name = str(description).removeprefix("torch.") if dtype is None else dtype.name
    return _named(_SHORT_NAMES.get(name, name.lower()))


def _struct_type(dtype: np.dtype[Any]) -> TensorType:
    if dtype.hasobject or not dtype.itemsize:
        raise UsageError(f"a struct must hold numbers, but has the type {dtype}")
    made = TensorType(_layout_text(dtype))
    made.block_size, made.block_bytes, made._struct = 1, dtype.itemsize, dtype
    return made


def _layout_text(dtype: np.dtype[Any]) -> str:
    """Such as "{place: f32[3] at 0, id: u32 at 12; 16 bytes}"."""
    if dtype.subdtype:
        return f"{_layout_text(dtype.base)}{list(dtype.shape)}"
    if not dtype.names or not dtype.fields:
        return _SHORT_NAMES.get(dtype.name, dtype.name)
    members = (f"{name}: {_layout_text(dtype[name])} at {dtype.fields[name][1]}" for name in dtype.names)
    return f"{{{', '.join(members)}; {dtype.itemsize} bytes}}"


@cache
def _named(name: str) -> TensorType:
    made = TensorType(name)
    if name in _PLAIN:
        made.block_size, made.block_bytes = 1, int(name.lstrip("bfiu")) // 8
        return made
    import gguf

    layouts = {kind.name.lower(): layout for kind, layout in gguf.GGML_QUANT_SIZES.items() if layout[0] > 1}
    layouts |= _OWN_LAYOUTS
    if name not in layouts:
        raise UsageError(f"{name} is not a tensor type. The types are {', '.join([*_PLAIN, *layouts])}")
    made.block_size, made.block_bytes = layouts[name]
    return made


def is_float(array: Array) -> bool:
    return array.dtype.kind == "f" or array.dtype.name == "bfloat16"


def as_array(value: Any, what: str) -> Array:
    """NumPy arrays, nested lists and CPU torch tensors as an array in this machine's byte order."""
    if hasattr(value, "detach") and hasattr(value, "device"):
        try:
            value = _from_torch(value, what)
        except (TypeError, RuntimeError) as error:  # sparse, or of a type that NumPy lacks
            raise UsageError(f"{what} cannot be read as an array: {error}") from None
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise UsageError(f"{what} is not an array: {error}") from None
    if array.dtype.kind not in "biu" and not is_float(array) and not array.dtype.names:
        raise UsageError(f"{what} must hold real numbers, but has the type {array.dtype}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _from_torch(tensor: Any, what: str) -> Array:
    if tensor.device.type != "cpu":
        raise UsageError(f"{what} is on {tensor.device}; pass it as tensor.cpu()")
    tensor = tensor.detach()
    if str(tensor.dtype) != "torch.bfloat16":
        return np.asarray(tensor.numpy())
    # NumPy has no bfloat16 for torch to convert to, so the bits cross as 16-bit integers.
    bits = tensor.view(tensor.new_empty(0).short().dtype)
    return np.asarray(bits.numpy()).view(tensor_type("bf16").storage)


def float_info(kind: TensorType) -> Any:
    """NumPy's `finfo`, for bf16 too."""
    if kind != "bf16":
        return np.finfo(kind.storage)
    import ml_dtypes

    return ml_dtypes.finfo(kind.storage)  # type: ignore[no-untyped-call]
