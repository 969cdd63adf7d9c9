"""A kept dispatch as a Case: its bytes as tensors, bound as the program bound them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from vkkit.errors import UnsupportedError, UsageError
from vkkit.model.case import Case, element_name, with_placements, with_recorded
from vkkit.model.elements import block_contents, only_scalar
from vkkit.model.kernel import Kernel
from vkkit.model.placement import PUSH, Address, Placement, place_name, unpack
from vkkit.recording.captures import Capture, Region, Span, addresses_in, merged_spans
from vkkit.recording.overwriting import Overwritten, RecordedOutput, overwritten, put_poison
from vkkit.recording.pipelines import Usage
from vkkit.recording.tensor_types import addressed_type, binding_type
from vkkit.recording.views import DescriptorPlace, RecordedView, bound_at
from vkkit.spirv.access import uses_subgroups
from vkkit.spirv.image_formats import IMAGE_FORMATS
from vkkit.spirv.interface import Binding, Interface
from vkkit.spirv.module import Module, well_formed
from vkkit.spirv.samplers import Sampler
from vkkit.tensor.tensor import (
    Layout,
    Tensor,
    base_of,
    byte_span,
    dense_strides,
    empty,
    image_settings,
    with_base,
    with_image,
)
from vkkit.tensor.types import Bytes, TensorType

Stated = Mapping[str, tuple[TensorType, tuple[int, ...]]]  # the type and the shape of tensors, by name


@dataclass(frozen=True)
class Kept:
    """All that is known of one kept dispatch."""

    pipeline: str  # its `identity`
    spirv: bytes
    binary: Kernel  # that module, with the program's settings and grid
    subgroup_size: int  # the pipeline's, or else the device's
    usage: Usage
    interface: Interface  # of its kernel, which has names if it comes from source
    groups: tuple[int, int, int]
    push: bytes
    bindings: Mapping[DescriptorPlace, Span]
    views: Mapping[DescriptorPlace, RecordedView]  # of those that are no plain buffers
    capture: Capture
    read: Callable[[str, int], bytes]  # gives the bytes of this digest and size

    @cached_property
    def contents(self) -> KeptContents:
        return KeptContents(self.capture, self.read)

    @property
    def uniforms(self) -> dict[DescriptorPlace, Span]:
        """The uniform blocks that the shader uses."""
        blocks = (one for one in self.interface.bindings if one.kind == "uniform")
        return {element: span for one in blocks for element, span in bound_at(one, self.bindings)}


@dataclass(frozen=True)
class BoundTensor:
    """One tensor of the case."""

    name: str
    span: Span
    region: Region
    binding: Binding | None  # None if it is reached by its address
    written: bool
    element: DescriptorPlace | None = None
    view: RecordedView | None = None  # for an image or a texel buffer


def _descriptors(kept: Kept) -> Iterator[tuple[str, Binding, DescriptorPlace]]:
    """Each descriptor that the shader uses, with its name in the case."""
    uses = Counter(name for binding in kept.interface.bindings for name in binding.names)
    for binding in kept.interface.bindings:
        name = next(
            (name for name in binding.names if uses[name] == 1), place_name(binding.set, binding.binding)
        )
        for at, _ in bound_at(binding, kept.bindings):
            yield element_name(name, at.index) if binding.is_array else name, binding, at


def _separate_samplers(kept: Kept, prefix: str) -> list[tuple[str, DescriptorPlace]]:
    return [(prefix + name, at) for name, binding, at in _descriptors(kept) if binding.kind == "sampler"]


def sampler_arguments(kept: Kept, prefix: str = "") -> dict[str, Sampler]:
    """The samplers that have bindings of their own, by their names after `prefix`."""
    return {name: kept.views[at].sampler or Sampler() for name, at in _separate_samplers(kept, prefix)}


def tensors_of(kept: Kept) -> list[BoundTensor]:
    """The storage buffers and images that the shader uses, then the buffers that it reaches by address."""
    found = []
    for name, binding, at in _descriptors(kept):
        if binding.kind not in ("uniform", "sampler"):
            span, written = kept.bindings[at], at.place in kept.usage.written
            region = _region_of(kept.capture, span)
            found.append(BoundTensor(name, span, region, binding, written, at, kept.views.get(at)))
    for number, span in enumerate(sorted(kept.capture.addressed)):
        region = _region_of(kept.capture, span)
        found.append(BoundTensor(f"buffer{number}", span, region, None, region.after != region.before))
    return found


def _region_of(capture: Capture, span: Span) -> Region:
    return next((one for one in capture.regions if one.span.holds(span)), Region(span, "", None))


class KeptContents:
    """The bytes of a capture's regions, each read once."""

    def __init__(self, capture: Capture, read: Callable[[str, int], bytes]) -> None:
        self._capture, self._fetch = capture, read
        self._read: dict[tuple[Span, bool], Bytes] = {}

    def of_region(self, region: Region, after: bool) -> Bytes:
        name = region.after if after and region.span.size else region.before
        if name is None:
            raise UnsupportedError("the dispatch never ended, so only its smaller inputs were copied")
        if (region.span, after) not in self._read:
            data = self._fetch(name, region.span.size) if name else b""
            self._read[region.span, after] = np.frombuffer(data, np.uint8)
        return self._read[region.span, after]

    def of_span(self, span: Span, after: bool = False) -> Bytes:
        region = _region_of(self._capture, span)
        return self.of_region(region, after)[span.offset - region.span.offset :][: span.size]


def typed_tensors(kept: Kept, stated: Stated, tensors: Sequence[BoundTensor]) -> dict[str, Tensor]:
    """Each tensor as the dispatch found it. Those that overlap an output are views of one base."""
    found = {}
    for one in tensors:
        # Inputs that overlap only each other get bases of their own, so that any device can bind them.
        shared = any(other.written and other.region == one.region for other in tensors)
        offset = one.span.offset - one.region.span.offset if shared else 0
        base = kept.contents.of_region(one.region, False) if shared else kept.contents.of_span(one.span)
        found[one.name] = typed_view(kept, stated, one, base, offset)
    return found


def typed_view(kept: Kept, stated: Stated, one: BoundTensor, base: Bytes, offset: int) -> Tensor:
    """The tensor at `offset` bytes into a base, with the type that is stated or else declared."""
    if one.view:
        texels = one.view.texels
        return _like(base, with_image(texels.logical, texels.settings), offset // texels.dtype.block_bytes)
    if one.name in stated:
        kind, shape = stated[one.name]
        if offset % kind.block_bytes:
            raise UsageError(
                f"{one.name} cannot be {kind}: it starts {offset:,} bytes into memory that it shares, "
                f"which is no multiple of {kind.block_bytes}"
            )
    else:
        if one.binding:
            kind = binding_type(one.binding, offset, one.span.size)
        else:
            kind = addressed_type(kept.spirv, one.written, offset, one.span.size)
        shape = (one.span.size // kind.block_bytes,)
    return Tensor.from_bytes(
        base, kind, shape, dense_strides(shape), offset // kind.block_bytes * kind.block_size
    )


def placement_of(kept: Kept, tensors: Sequence[BoundTensor], prefix: str = "") -> Placement:
    """`prefix` is as for `sampler_arguments`."""
    named = [*((one.name, one.element) for one in tensors), *_separate_samplers(kept, prefix)]
    blocks = {PUSH: kept.push}
    blocks |= {at.key: kept.contents.of_span(span).tobytes() for at, span in kept.uniforms.items()}
    can_tell = kept.binary.full_subgroups or _uses_subgroups(kept.spirv)
    return Placement(
        buffers=tuple((at.key, name) for name, at in named if at),
        blocks=tuple(blocks.items()),
        addresses=tuple(_addresses(kept, tensors, blocks)),
        groups=kept.groups,
        local_size=kept.interface.local_size,
        subgroup_size=kept.subgroup_size if can_tell else 0,
        pipeline=kept.pipeline,
    )


def _sampler_notes(kept: Kept) -> Iterator[str]:
    """The recorded shader only fetches past such a sampler, or its tensors would not have been kept."""
    for binding in kept.interface.bindings:
        for problem in {view.sampler_problem for _, view in bound_at(binding, kept.views)} - {None}:
            yield f"{binding.place} {problem}, which the case lacks, so only fetches are as in the program"


@lru_cache(maxsize=256)
def _uses_subgroups(spirv: bytes) -> bool:
    with well_formed():
        return uses_subgroups(Module.parse(spirv))


def bare_case(kept: Kept, stated: Stated, tensors: Sequence[BoundTensor]) -> Case:
    """Exactly what the dispatch was given. Every tensor is scratch, so nothing is expected."""
    case = Case(**sampler_arguments(kept)).scratch(**typed_tensors(kept, stated, tensors))
    return with_placements(case, {"": placement_of(kept, tensors)})


def result_of(kept: Kept, one: BoundTensor, like: Layout) -> Tensor:
    """What the program got."""
    return _like(kept.contents.of_span(one.span, after=True), like)


def _like(base: Bytes, like: Layout, offset: int = 0) -> Tensor:
    """A tensor of that type and shape, and an image if that is one, `offset` elements into this base."""
    made = Tensor.from_bytes(base, like.dtype, like.shape, like.strides, offset)
    return with_image(made, image_settings(like))


def outputs_of(kept: Kept, stated: Stated) -> tuple[list[BoundTensor], dict[str, Overwritten]]:
    """The tensors, and what is known of the bytes that the dispatch wrote in each output.

    A buffer that it reaches by address and did not change is an output too, if it is seen to write there.
    """
    tensors = tensors_of(kept)
    write_only = {
        one.name
        for one in tensors
        if one.binding
        and (one.binding.set, one.binding.binding) not in kept.usage.read
        and not any(other is not one and other.span.overlaps(one.span) for other in tensors)
    }
    outputs = [
        RecordedOutput(
            one.name,
            kept.contents.of_span(one.span) != kept.contents.of_span(one.span, after=True),
            certain=one.written,
            write_only=one.name in write_only,
            smallest_store=_smallest_store(one),
        )
        for one in tensors
        if one.span.size and (one.written or (one.binding is None and one.region.after))
    ]
    case = bare_case(kept, stated, with_every_address_written(tensors))
    found = overwritten(kept.binary, case, outputs)
    written = {name for name, one in found.items() if one.is_output}
    return [replace(one, written=True) if one.name in written else one for one in tensors], found


def with_every_address_written(tensors: Sequence[BoundTensor]) -> list[BoundTensor]:
    """The tensors, with all that the shader may write through an address counted as outputs."""
    return [replace(one, written=True) if one.binding is None else one for one in tensors]


def _smallest_store(one: BoundTensor) -> int:
    """Bytes that are written together, as far as the declarations tell."""
    if one.view:
        return IMAGE_FORMATS[one.view.format].texel_bytes
    scalars = (only_scalar(block_contents(block)) for block in (one.binding.blocks if one.binding else ()))
    return min((scalar.block_bytes if scalar else 1 for scalar in scalars), default=1)


def recorded_case(kept: Kept, stated: Stated) -> Case:
    """Each output must end as it did in the program. What the dispatch overwrote starts as poison."""
    tensors = tensors_of(kept)
    finished = all(one.region.after for one in tensors if one.written and one.span.size)
    tensors, learnt = outputs_of(kept, stated) if finished else (tensors, {})
    arguments: dict[str, Any] = dict(typed_tensors(kept, stated, tensors))
    outputs = [one for one in tensors if one.written]
    expected = {one.name: result_of(kept, one, arguments[one.name]) for one in outputs if finished}
    notes = [note for name, found in learnt.items() if (note := found.note(name, arguments[name].dtype))]
    if finished and not any(found.wrote for found in learnt.values()):
        notes.append("the dispatch wrote nothing, so any shader that changes nothing passes")
    placement = replace(placement_of(kept, tensors), notes=(*notes, *_sampler_notes(kept)))
    for one in outputs:
        if one.name in learnt:
            sharers = [other for other in tensors if other.region == one.region]
            arguments |= _with_poison(kept, one, learnt[one.name], sharers, arguments)

    arguments |= sampler_arguments(kept)
    members = {name: value for name, value in _block_members(kept, placement) if name not in arguments}
    case = Case(**arguments, **members).expect(**expected)
    if not finished:
        case = case.scratch(**{one.name: arguments[one.name] for one in outputs})
    case = case.work(bytes=bytes_moved(tensors, learnt))
    return with_recorded(with_placements(case, {"": placement}), expected)


def _with_poison(
    kept: Kept,
    output: BoundTensor,
    found: Overwritten,
    sharers: Sequence[BoundTensor],
    given: Mapping[str, Tensor],
) -> dict[str, Layout]:
    """The output, and the tensors that share its base, as a check is to find them."""
    tensor, result = given[output.name], kept.contents.of_span(output.span, after=True)
    if found.unread and sum(one.written for one in sharers) == 1:
        # Engines bind the output in place of inputs that they do not use. Those keep the recorded bytes.
        apart = {one.name: _like(kept.contents.of_span(one.span), given[one.name]) for one in sharers}
        if found.mask.all():
            return {
                **apart,
                output.name: with_image(empty(tensor.shape, tensor.dtype), image_settings(tensor)),
            }
        data = kept.contents.of_span(output.span).copy()
        put_poison(data, found.mask, result, tensor.dtype)
        return {**apart, output.name: _like(data, tensor)}
    if not found.mask.any():
        return {}
    base = base_of(tensor).copy()
    put_poison(base[byte_span(tensor)[0] :][: output.span.size], found.mask, result, tensor.dtype)
    return {one.name: with_base(given[one.name], base, given[one.name].dtype) for one in sharers}


def bytes_moved(tensors: Sequence[BoundTensor], learnt: Mapping[str, Overwritten]) -> int:
    """What it wrote, and each byte of its inputs once. An input may be bound far beyond what is read."""
    outputs = [one for one in tensors if one.written]
    inputs = [one.span for one in tensors if not one.written]
    covered = sum(span.size for span in merged_spans(one.span for one in outputs))
    read = sum(span.size for span in merged_spans([*inputs, *(one.span for one in outputs)])) - covered
    distinct = {one.span: learnt[one.name].moved if one.name in learnt else one.span.size for one in outputs}
    return read + sum(distinct.values())


def _block_members(kept: Kept, placement: Placement) -> Iterator[tuple[str, Any]]:
    """The values in the push constants and the uniform blocks. Of two with one name, the first counts."""
    members = [(PUSH, "push", kept.interface.push_constants)]
    for binding in kept.interface.bindings:
        if DescriptorPlace(binding.set, binding.binding) in kept.uniforms:
            widest = max((one.type for one in binding.blocks), key=lambda block: block.size)
            members.append((place_name(binding.set, binding.binding), "uniform", widest.members))
    blocks, seen = dict(placement.blocks), set()
    for place, kind, listed in members:
        for i, member in enumerate(listed):
            if (name := member.name or f"{kind}{i}") not in seen:
                seen.add(name)
                yield name, unpack(blocks[place], member.offset, member.type)


def _addresses(kept: Kept, tensors: Sequence[BoundTensor], blocks: Mapping[str, bytes]) -> Iterator[Address]:
    targets = {one.span: one.name for one in tensors if one.binding is None}
    holders: dict[str, Any] = dict(blocks)
    if kept.usage.loads_addresses:
        holders |= {one.name: kept.contents.of_span(one.span).data for one in tensors}
    for holder, data in holders.items():
        for offset, span, distance in addresses_in(data, list(targets)):
            yield Address(holder, offset, targets[span], distance)
    for one in tensors:
        if targets and one.span.size and one.region.after not in (None, one.region.before):
            before, after = (kept.contents.of_span(one.span, when) for when in (False, True))
            for offset, *_ in addresses_in(after.data, list(targets)):
                if (before[offset : offset + 8] != after[offset : offset + 8]).any():
                    raise UnsupportedError(
                        f"the dispatch stores an address in {one.name}, at byte {offset:,}, "
                        "which a replay cannot compare"
                    )
