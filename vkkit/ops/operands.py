"""From what a caller passes to the tensors and numbers that ops take."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from vkkit.errors import UsageError
from vkkit.model.case import brief
from vkkit.model.elements import converted
from vkkit.tensor.tensor import Tensor, dense
from vkkit.tensor.types import TensorType, as_array, is_float, tensor_type

FLOATS = ("f32", "f16", "bf16")
BLOCKS = ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "mxfp4")
WEIGHTS = (*FLOATS, *BLOCKS)
MAX_AXES = 4

T = TypeVar("T")


def floats(name: str, value: Any, axes: tuple[int, int] = (0, MAX_AXES)) -> Tensor:
    """The argument as a float tensor. `axes` is the fewest and the most that it may have."""
    return typed(name, value, FLOATS, axes)


def weights(name: str, value: Any, axes: tuple[int, int] = (0, MAX_AXES)) -> Tensor:
    """The argument as a float or quantized tensor."""
    return typed(name, value, WEIGHTS, axes)


def integers(name: str, value: Any, axes: tuple[int, int]) -> Tensor:
    array = as_array(value, name)
    if is_float(array) and array.size:
        raise UsageError(f"{name} must hold integers, but is {brief(array)}")
    return typed(name, value, ("i32",), axes)


def indices(name: str, value: Any, axes: tuple[int, int], count: int) -> Tensor:
    """The argument as i32 indices below `count`. They are checked here, because the shaders trust them."""
    tensor = integers(name, value, axes)
    values = tensor.numpy()
    outside = values[(values < 0) | (values >= count)]
    if outside.size:
        raise UsageError(f"{name} holds {outside[0]}, but must be at least 0 and less than {count}")
    return tensor


def typed(name: str, value: Any, types: Sequence[str], axes: tuple[int, int]) -> Tensor:
    """A Tensor of one of `types` keeps its layout. Other plain numbers narrow to the first type."""
    if isinstance(value, Tensor) and value.dtype in types:
        tensor = value
    elif isinstance(value, Tensor) and value.dtype.quantized:
        raise UsageError(f"{name} is {value.dtype}, but must be one of {', '.join(types)}")
    else:
        array = as_array(value, name)
        fits = any(array.dtype == tensor_type(kind).storage for kind in types[: len(FLOATS)])
        tensor = dense(array if fits else converted(name, array, tensor_type(types[0])))
    fewest, most = axes
    if not fewest <= tensor.ndim <= most:
        wanted = f"{fewest} to {most}" if fewest < most else str(most)
        raise UsageError(f"{name} must have {wanted} axes, but has the shape {tensor.shape}")
    return tensor


def real(name: str, value: Any) -> float:
    """The argument as one number, rounded to f32 as the shader will see it."""
    array = as_array(value, name)
    if array.size != 1:
        raise UsageError(f"{name} must be one number, not {brief(array)}")
    return float(converted(name, array.reshape(1), tensor_type("f32"))[0])


def whole(name: str, value: Any, least: int) -> int:
    """The argument as an integer of at least `least`."""
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise UsageError(f"{name} must be an integer of at least {least}, not {brief(value)}")
    return int(value)


def choice(name: str, key: Any, options: Mapping[str, T]) -> T:
    if not isinstance(key, str) or key not in options:
        raise UsageError(f"{name} must be one of {', '.join(options)}, not {brief(key)}")
    return options[key]


def float_type(description: Any) -> TensorType:
    kind = tensor_type(description)
    if kind not in FLOATS:
        raise UsageError(f"dtype must be one of {', '.join(FLOATS)}, not {kind}")
    return kind
