"""A kept dispatch as a Case: its bytes as tensors, bound as the program bound them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vkkit.errors import UnsupportedError
from vkkit.model.case import Case, with_placements
from vkkit.model.placement import PUSH, Address, Placement, place_name, unpack
from vkkit.recording.captures import Capture, Region, Span, addresses_in
from vkkit.recording.pipelines import Place, Usage
from vkkit.recording.tensor_types import addressed_type, binding_type
from vkkit.spirv.interface import Binding, Interface, Member
from vkkit.tensor.tensor import Tensor, dense_strides
from vkkit.tensor.types import Bytes, TensorType

Stated = Mapping[str, tuple[TensorType, tuple[int, ...]]]  # the type and the shape of tensors, by name


@dataclass(frozen=True)
class Kept:
    """All that is known of one kept dispatch."""

    spirv: bytes
    usage: Usage
    interface: Interface  # of its kernel, which has names if it comes from source
    groups: tuple[int, int, int]
    push: bytes
    bindings: Mapping[Place, Span]
    capture: Capture
    read: Callable[[str, int], bytes]  # gives the bytes of this digest and size


@dataclass(frozen=True)
class BoundTensor:
    """One tensor of the case."""

    name: str
    span: Span
    region: Region
    binding: Binding | None  # None if it is reached by its address
    written: bool


def tensors_of(kept: Kept) -> list[BoundTensor]:
    """The storage bindings that the shader uses, and then the buffers that it reaches by address."""
    uses = Counter(name for binding in kept.interface.bindings for name in binding.names)
    found = []
    for binding in kept.interface.bindings:
        place = binding.set, binding.binding
        if binding.kind == "storage" and (span := kept.bindings.get(place)) is not None:
            name = next((name for name in binding.names if uses[name] == 1), place_name(*place))
            found.append(
                BoundTensor(name, span, _region_of(kept, span), binding, place in kept.usage.written)
            )
    for number, span in enumerate(sorted(kept.capture.addressed)):
        region = _region_of(kept, span)
        found.append(BoundTensor(f"buffer{number}", span, region, None, region.after != region.before))
    return found


def _region_of(kept: Kept, span: Span) -> Region:
    return next((one for one in kept.capture.regions if one.span.holds(span)), Region(span, "", None))


class _Contents:
    """The bytes of a capture's regions, each read once."""

    def __init__(self, kept: Kept) -> None:
        self._kept = kept
        self._read: dict[tuple[Span, bool], Bytes] = {}

    def of_region(self, region: Region, after: bool) -> Bytes:
        name = region.after if after else region.before
        if name is None:
            raise UnsupportedError("the dispatch never ended, so only its smaller inputs were copied")
        if (region.span, after) not in self._read:
            data = self._kept.read(name, region.span.size) if name else b""
            self._read[region.span, after] = np.frombuffer(data, np.uint8)
        return self._read[region.span, after]

    def of_span(self, span: Span, after: bool = False) -> Bytes:
        region = _region_of(self._kept, span)
        return self.of_region(region, after)[span.offset - region.span.offset :][: span.size]


def recorded_case(kept: Kept, stated: Stated) -> Case:
    """Each output starts as it did in the program, and is expected to end as it did there."""
    contents, tensors = _Contents(kept), tensors_of(kept)
    finished = all(one.region.after for one in tensors if one.written and one.span.size)
    arguments: dict[str, Any] = {}
    expected: dict[str, Tensor] = {}
    for one in tensors:
        # Inputs that overlap only each other get bases of their own, so that any device can bind them.
        shared = any(other.written and other.region == one.region for other in tensors)
        offset = one.span.offset - one.region.span.offset if shared else 0
        base = contents.of_region(one.region, False) if shared else contents.of_span(one.span)
        if one.name in stated:
            kind, shape = stated[one.name]
        else:
            if one.binding:
                kind = binding_type(one.binding, offset, one.span.size)
            else:
                kind = addressed_type(kept.spirv, one.written, offset, one.span.size)
            shape = (one.span.size // kind.block_bytes,)
        arguments[one.name] = _view(base, kind, shape, offset)
        if one.written and finished:
            expected[one.name] = _view(contents.of_span(one.span, after=True), kind, shape, 0)

    blocks = {PUSH: kept.push}
    members = [(PUSH, "push", kept.interface.push_constants)]
    for binding in kept.interface.bindings:
        if binding.kind == "uniform" and (span := kept.bindings.get((binding.set, binding.binding))):
            place = place_name(binding.set, binding.binding)
            blocks[place] = contents.of_span(span).tobytes()
            members.append(
                (place, "uniform", max((one.type for one in binding.blocks), key=lambda t: t.size).members)
            )
    for place, kind_of_block, listed in members:
        for name, member in _named(kind_of_block, listed):
            arguments.setdefault(name, unpack(blocks[place], member.offset, member.type))

    placement = Placement(
        buffers=tuple(
            (place_name(one.binding.set, one.binding.binding), one.name) for one in tensors if one.binding
        ),
        blocks=tuple(blocks.items()),
        addresses=tuple(_addresses(kept, contents, tensors, blocks)),
        groups=kept.groups,
        local_size=kept.interface.local_size,
    )
    case = Case(**arguments).expect(**expected)
    if not finished:
        case = case.scratch(**{one.name: arguments[one.name] for one in tensors if one.written})
    return with_placements(case, {"": placement})


def _view(base: Bytes, kind: TensorType, shape: tuple[int, ...], offset: int) -> Tensor:
    return Tensor.from_bytes(
        base, kind, shape, dense_strides(shape), offset // kind.block_bytes * kind.block_size
    )


def _named(kind: str, members: tuple[Member, ...]) -> Iterator[tuple[str, Member]]:
    return ((member.name or f"{kind}{i}", member) for i, member in enumerate(members))


def _addresses(
    kept: Kept, contents: _Contents, tensors: list[BoundTensor], blocks: Mapping[str, bytes]
) -> Iterator[Address]:
    targets = {one.span: one.name for one in tensors if one.binding is None}
    holders: list[tuple[str, Any, bool]] = [(place, data, False) for place, data in blocks.items()]
    if kept.usage.loads_addresses:
        holders += [(one.name, contents.of_span(one.span).data, one.written) for one in tensors]
    for holder, data, written in holders:
        for offset, span, distance in addresses_in(data, list(targets)):
            if written:
                raise UnsupportedError(
                    f"{holder} is written and also holds addresses, which a replay cannot compare"
                )
            yield Address(holder, offset, targets[span], distance)
