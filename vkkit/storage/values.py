"""The JSON form of values that have no fixed type: arguments, sizes, defines, constants and bindings.

A string, a number or None stands for itself, and a JSON array is a tuple. Any other value is an object whose
keys say what it is. `decode` reads them all. A case is written by `encode_whole`, which keeps the bytes of
tensors in blobs beside the JSON. A result has no blobs, and is written by `encode_plain`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import brief
from vkkit.spirv.samplers import Sampler, sampler
from vkkit.storage.version import IMAGES_VERSION, VERSION
from vkkit.tensor.images import image
from vkkit.tensor.tensor import (
    Empty,
    Layout,
    Tensor,
    as_shape,
    base_of,
    image_settings,
    memory_key,
    with_image,
)
from vkkit.tensor.types import OLD_Q8_1, Bytes, tensor_type


def encode_plain(value: Any, otherwise: Callable[[Any], Any] = str) -> Any:
    """Numbers, text and sequences of them. `otherwise` gives what stands for any other value."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, list | tuple):
        return [encode_plain(part, otherwise) for part in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return value if isinstance(value, str | int | float | None) else otherwise(value)


def encode_setting(value: Any) -> Any:
    """A kernel's setting. A function or an array is only marked, and is read back as `not_stored`."""
    return encode_plain(value, lambda _: {"function": True})


def not_stored(_: Any) -> NoReturn:
    raise UsageError(
        "this kernel was read from a result, which does not store functions or arrays; set them again"
    )


class Blobs:
    """The byte arrays of a file that is being written, by name."""

    def __init__(self) -> None:
        self.arrays: dict[str, Bytes] = {}
        self.version = VERSION  # that the values written so far call for
        self._names: dict[tuple[int, int], str] = {}

    def add(self, data: Bytes) -> str:
        """The name for these bytes. Views of one base get one name, so they still alias when read."""
        name = self._names.setdefault(memory_key(data), str(len(self._names)))
        self.arrays[name] = data
        return name


def encode_whole(value: Any, blobs: Blobs, name: str) -> Any:
    """Any value but a function, with its exact type. `name` stands for it in errors."""
    match value:
        case Sampler():  # each image has one too
            blobs.version = IMAGES_VERSION
            return {"sampler": [value.filter, value.address, value.border, value.normalized]}
        case Layout() if settings := image_settings(value):
            parts = [with_image(value, None), settings.format, settings.sampler, settings.packed]
            return {
                "image": [*(encode_whole(part, blobs, name) for part in parts), encode_plain(settings.unused)]
            }
        case Layout():
            layout = [
                _described(value.dtype.storage) if value.dtype.struct else str(value.dtype),
                value.shape,
                value.strides,
                value.offset,
            ]
            stated = {"block_bytes": value.dtype.block_bytes} if value.dtype == "q8_1" else {}
            if isinstance(value, Tensor):
                return {"tensor": layout, "blob": blobs.add(base_of(value)), **stated}
            return {"empty": layout, **stated}
        case np.ndarray() | np.generic():
            array = np.asarray(value)
            return {
                "array" if isinstance(value, np.ndarray) else "scalar": list(array.shape),
                "type": _described(array.dtype),
                "blob": blobs.add(np.frombuffer(array.tobytes(), np.uint8)),
            }
        case Mapping():
            return {"dict": {key: encode_whole(part, blobs, key) for key, part in value.items()}}
        case list() | tuple():
            parts = [encode_whole(part, blobs, name) for part in value]
            return {"list" if isinstance(value, list) else "tuple": parts}
        case str() | int() | float() | None:
            return value
    raise UsageError(f"cannot save {name}, which is {brief(value)}; a function belongs in kernel.bind()")


def decode(stored: Any, blobs: Mapping[str, Bytes] = {}) -> Any:
    match stored:
        case [*parts] | {"tuple": parts}:
            return tuple(decode(part, blobs) for part in parts)
        case {"list": parts}:
            return [decode(part, blobs) for part in parts]
        case {"dict": table}:
            return {name: decode(part, blobs) for name, part in table.items()}
        case {"float": text}:
            return float(text)
        case {"sampler": [filter, address, border, normalized]}:
            return sampler(filter=filter, address=address, border=border, normalized=normalized)
        case {"image": described}:
            pixels, format, sampled, packed, unused = (decode(part, blobs) for part in described)
            made = image(pixels, format, packed=packed, unused=unused, **vars(sampled))
            # The stored view keeps its base, which it may share with others.
            return with_image(pixels, image_settings(made)) if made.dtype == pixels.dtype else made
        case {"function": True}:
            return not_stored
        case {"tensor": [kind, shape, strides, offset], "blob": blob}:
            return Tensor.from_bytes(blobs[blob], _stored_type(kind, stored), shape, strides, offset)
        case {"empty": [kind, shape, strides, offset]}:
            return Empty(tensor_type(_stored_type(kind, stored)), as_shape(shape), as_shape(strides), offset)
        case {"array": shape, "type": kind, "blob": blob} | {"scalar": shape, "type": kind, "blob": blob}:
            array = blobs[blob].view(_numpy_type(kind)).reshape(shape)
            return array if "array" in stored else array[()]
        case dict():
            raise ValueError(f"{brief(stored)} is no kind of value")
    return stored


def _described(dtype: np.dtype[Any]) -> Any:
    """A NumPy type: our name for it, or else NumPy's. A struct and an array in one are objects."""
    if dtype.subdtype:
        return {"element": _described(dtype.base), "shape": dtype.shape}
    if dtype.names and dtype.fields:
        members = [[name, dtype.fields[name][1], _described(dtype[name])] for name in dtype.names]
        return {"members": members, "bytes": dtype.itemsize}
    return str(tensor_type(dtype)) if dtype.kind in "iuf" or dtype.name == "bfloat16" else dtype.str


def _numpy_type(described: Any) -> np.dtype[Any]:
    match described:
        case {"element": element, "shape": shape}:
            return np.dtype((_numpy_type(element), tuple(shape)))
        case {"members": members, "bytes": size}:
            names, offsets, kinds = zip(*members, strict=True)
            formats = list(map(_numpy_type, kinds))
            return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
        case str() if described.isalnum():  # NumPy's names start with a byte order
            return tensor_type(described).storage
    return np.lib.format.descr_to_dtype(_record_type(described))


def _stored_type(kind: Any, stored: Mapping[str, Any]) -> Any:
    """A q8_1 tensor that states no block size was saved with blocks of 40 bytes, and keeps them."""
    if not isinstance(kind, str):
        return _numpy_type(kind)
    return OLD_Q8_1 if kind == "q8_1" and "block_bytes" not in stored else kind


def _record_type(described: Any) -> Any:
    """NumPy's description of a struct, as older files hold it. JSON had turned its tuples into lists."""
    if isinstance(described, str):
        return described
    return [(name, _record_type(kind), *map(tuple, shape)) for name, kind, *shape in described]
