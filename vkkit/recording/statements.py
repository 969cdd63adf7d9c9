"""What is known of a dispatch's tensors beyond their declarations: types, shapes and references.

Each is held by the tensor's place, such as "binding0", so it outlasts a source that gives other names.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case, brief
from vkkit.recording.cases import BoundTensor, Kept, Stated, tensors_of
from vkkit.recording.tensor_types import block_types_in, declares_blocks
from vkkit.tensor.tensor import Tensor, as_shape, empty
from vkkit.tensor.types import Array, TensorType, as_array, is_float, tensor_type


def _place(tensor: BoundTensor) -> str:
    return tensor.element.key if tensor.element else tensor.name


def _by_any_name(tensors: Sequence[BoundTensor]) -> dict[str, BoundTensor]:
    return {_place(one): one for one in tensors} | {one.name: one for one in tensors}


def _offset(tensor: BoundTensor, tensors: Sequence[BoundTensor]) -> int:
    """Bytes from the start of its base in the case. It shares a base only with an output."""
    shared = any(other.written and other.region == tensor.region for other in tensors)
    return tensor.span.offset - tensor.region.span.offset if shared else 0


def stated_types(kept: Kept, names: Sequence[str], by_place: Stated) -> Stated:
    """By the case's names: what the user has stated, and else the block types in the kernel's `names`."""
    tensors = tensors_of(kept)
    stated = {**_blocks_by_name(tensors, names), **by_place}
    return {one.name: stated[_place(one)] for one in tensors if _place(one) in stated}


def _blocks_by_name(tensors: Sequence[BoundTensor], names: Sequence[str]) -> Stated:
    """One type in the name may be that of any binding. Several are those of the first bindings, in order."""
    readings = {tuple(block_types_in(name)) for name in names if "|" not in name} - {()}
    if len(readings) != 1:
        return {}
    (kinds,) = readings
    # Four q8_1 blocks are packed into as many bytes as one of q4_k, so a size alone can mislead.
    pairs = zip(tensors, kinds * len(tensors) if len(kinds) == 1 else kinds, strict=False)
    return {
        _place(one): (kind, (one.span.size // kind.block_bytes * kind.block_size,))
        for one, kind in pairs
        if one.binding
        and declares_blocks(one.binding, kind)
        and not (one.span.size % kind.block_bytes or _offset(one, tensors) % kind.block_bytes)
    }


def checked_statements(kept: Kept, given: Mapping[str, Any]) -> Stated:
    """The arguments of `with_tensors`, by place."""
    tensors = tensors_of(kept)
    known, stated = _by_any_name(tensors), {}
    for name, pair in given.items():
        if name not in known:
            raise UsageError(f"the dispatch has no tensor {name}. It has: {', '.join(known)}")
        if view := known[name].view:
            raise UsageError(f"{name} has the format and the size that the program gave it: {view}")
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise UsageError(f'{name} takes a type and a shape, as in ("f16", (4, 256)), not {brief(pair)}')
        kind = tensor_type(pair[0])
        if (offset := _offset(known[name], tensors)) % kind.block_bytes:
            raise UsageError(f"{name} starts {offset:,} bytes into shared memory, which would split a {kind}")
        stated[_place(known[name])] = kind, _filling_shape(name, kind, pair[1], known[name].span.size)
    return stated


def _filling_shape(name: str, kind: TensorType, shape: Any, size: int) -> tuple[int, ...]:
    """A smaller tensor would leave bytes out of the run and the comparison, so only an exact fit will do."""
    if size % kind.block_bytes:
        raise UsageError(f"{name} has {size:,} bytes, which is no multiple of {kind}'s {kind.block_bytes}")
    count = size // kind.block_bytes * kind.block_size
    sizes = list(shape) if isinstance(shape, tuple | list) else [shape]
    if sizes.count(-1) == 1:
        others = math.prod(as_shape([one for one in sizes if one != -1]))
        sizes[sizes.index(-1)] = count // max(others, 1)
    if math.prod(as_shape(sizes)) != count:
        raise UsageError(f"{name} has {size:,} bytes, or {count:,} of {kind}, which is not the shape {shape}")
    return empty(sizes, kind).shape  # refuses rows that are not whole blocks


@dataclass(frozen=True)
class ComputedReference:
    """What a user's function has given for some outputs."""

    results: Mapping[str, Array]  # by place

    def applied(self, case: Case, kept: Kept) -> Case:
        names = {_place(one): one.name for one in tensors_of(kept)}
        given = {names[place]: values for place, values in self.results.items()}
        return case.expect(**{name: _shaped(name, values, case) for name, values in given.items()})


def evaluate_reference(function: Callable[..., Any], case: Case, kept: Kept) -> ComputedReference:
    tensors = _by_any_name(tensors_of(kept))
    values = {name: case.arguments[one.name] for name, one in tensors.items()} | dict(case.arguments)
    returned = function(**{name: _plain(values[name]) for name in _parameters(function, values, case)})
    if not (outputs := list(case.expected)):
        raise UsageError("the dispatch was not seen to end, or writes nothing, so it has no output to check")
    if not isinstance(returned, Mapping) and len(outputs) == 1:
        returned = {outputs[0]: returned}
    if not isinstance(returned, Mapping) or not returned:
        raise UsageError(
            f"the reference must return a dict of outputs. The dispatch has: {', '.join(outputs)}"
        )
    results = {}
    for name, result in returned.items():
        if name not in tensors or tensors[name].name not in outputs:
            raise UsageError(f"the reference gives {name}, but the outputs are: {', '.join(outputs)}")
        array = as_array(result, f"the reference for {name}")
        results[_place(tensors[name])] = _shaped(tensors[name].name, array, case)
    return ComputedReference(results)


def _parameters(function: Callable[..., Any], values: Mapping[str, Any], case: Case) -> list[str]:
    """The names of the values that the function takes."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise UsageError(f"a reference is a function with named parameters, not {brief(function)}") from None
    names: list[str] = []
    for one in parameters:
        if one.kind is one.VAR_KEYWORD:
            names += case.arguments
        elif one.name in values and one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY):
            names.append(one.name)
        elif one.default is one.empty:
            raise UsageError(f"the reference takes {one.name}, but the case has only: {', '.join(values)}")
    return names


def _plain(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    array = value.numpy()
    with np.errstate(invalid="ignore"):  # bytes that were never written may spell a signalling NaN
        return array.astype(np.float64) if is_float(array) else array


def _shaped(name: str, values: Array, case: Case) -> Array:
    """A flat output takes a result of any shape, and a flat result fits any output."""
    shape = case.arguments[name].shape
    if values.size != math.prod(shape) or (values.shape != shape and min(values.ndim, len(shape)) > 1):
        raise UsageError(f"{name} has the shape {shape}, but its reference has {values.shape}")
    return values.reshape(shape)
