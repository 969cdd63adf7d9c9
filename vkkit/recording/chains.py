"""A run of kept dispatches as one Chain and its Case, in which memory is shared as it was in the program."""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from vkkit.errors import UnsupportedError, UsageError
from vkkit.model.case import Case, with_placements, with_recorded
from vkkit.model.chain import Chain
from vkkit.recording.captures import Span, merged_spans
from vkkit.recording.cases import (
    BoundTensor,
    bytes_moved,
    outputs_of,
    placement_of,
    sampler_arguments,
    tensors_of,
    typed_view,
)
from vkkit.recording.dispatch import RecordedDispatch, archive_of, kept_of, named_dispatches
from vkkit.recording.overwriting import Overwritten, put_poison
from vkkit.recording.wire import Flag
from vkkit.tensor.tensor import Tensor, with_base
from vkkit.tensor.types import Array, Bytes

MAX_STEPS = 5_000


@dataclass(frozen=True, eq=False, repr=False)
class RecordedChain:
    """A run of a program's dispatches. Every verb that takes a kernel and a case takes this for both.

    Attributes
    ----------
    kernel : Chain
        A step for each dispatch, which is called by its index and name, as in "12 add_f32".
    case : Case
        The tensors that the run found, expecting what it left. A tensor is called by a dispatch that uses
        it, as in "d12_binding2".
    dispatches : tuple of RecordedDispatch
        That of each step.

    Examples
    --------
    >>> run = recording.chain(range(1))
    >>> run.dispatches[0].index, vkkit.check(run).ok
    (0, True)
    """

    kernel: Chain
    case: Case
    dispatches: tuple[RecordedDispatch, ...]

    def __repr__(self) -> str:
        return f"<dispatches {self.dispatches[0].index} to {self.dispatches[-1].index}, as a chain>"


class _RecordedStep:
    def __init__(self, dispatch: RecordedDispatch) -> None:
        self.dispatch, self.kept, self.index = dispatch, kept_of(dispatch), dispatch.index
        self.name = f"{dispatch.index} {dispatch.name}"
        self.prefix = f"d{dispatch.index}_"  # of the names that it gives to the case
        self.tensors = tensors_of(self.kept)
        if not all(one.region.after for one in self.tensors if one.written and one.span.size):
            raise UnsupportedError(f"dispatch {self.index} never ended, so no chain can hold it")
        self.learnt: dict[str, Overwritten] = {}
        if self.kept.usage.by_address:
            self.learn()

    def learn(self) -> dict[str, Overwritten]:
        if not self.learnt:
            self.tensors, self.learnt = outputs_of(self.kept, {})
        return self.learnt


class _SharedMemory:
    """Overlapping tensors of which some step writes one, followed through the run."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self.initial, self.current = np.zeros(span.size, np.uint8), np.zeros(span.size, np.uint8)
        self.last_bound = np.full(
            span.size, -1, np.int16
        )  # the position in the run of the last step that did

    def part(self, span: Span) -> slice:
        return slice(span.offset - self.span.offset, span.end - self.span.offset)


@dataclass
class _ChainTensor:
    """All the bindings of one span as one type, or through one view."""

    name: str
    span: Span
    tensor: Tensor
    memory: _SharedMemory | None  # None if no step writes near it
    written_by: int = -1  # the position of the last step that does
    users: list[tuple[int, str]] = field(
        default_factory=list
    )  # each step's position, and its own name for it


class _ChainMaker:
    def __init__(self, dispatches: Sequence[RecordedDispatch]) -> None:
        self._steps = [_RecordedStep(dispatch) for dispatch in dispatches]
        self._tensors: dict[Any, _ChainTensor] = {}
        self._blind: dict[int, None] = {}  # the dispatches with results that a check cannot tell from before
        spans = [(one.span, one.written) for step in self._steps for one in step.tensors if one.span.size]
        self._spans = merged_spans(span for span, _ in spans)
        written = {self._around(span) for span, is_written in spans if is_written}
        self._memories = {span: _SharedMemory(span) for span in written}
        for position, step in enumerate(self._steps):
            self._follow(position, step)

    def _around(self, span: Span) -> Span:
        return self._spans[bisect_right(self._spans, span[:2], key=lambda one: one[:2]) - 1]

    def _memory_of(self, span: Span) -> _SharedMemory | None:
        return self._memories.get(self._around(span)) if span.size else None

    def _follow(self, position: int, step: _RecordedStep) -> None:
        self._require_fixed_uniforms(step)
        contents, shared = step.kept.contents, []
        for one in list(step.tensors):
            self._add_tensor(position, step, one, memory := self._memory_of(one.span))
            if memory:
                shared.append(
                    (one, memory, memory.part(one.span), memory.last_bound[memory.part(one.span)] < 0)
                )
        for one, memory, part, new in shared:
            found = contents.of_span(one.span)
            memory.initial[part][new] = memory.current[part][new] = found[new]
            self._require_undisturbed(step, one, memory.last_bound[part][memory.current[part] != found])
        for one, memory, part, new in shared:
            memory.last_bound[part] = position
            if one.written:
                self._poison(step, one, memory.initial[part], new)
                memory.current[part] = contents.of_span(one.span, after=True)

    def _add_tensor(
        self, position: int, step: _RecordedStep, one: BoundTensor, memory: _SharedMemory | None
    ) -> None:
        if memory:
            tensor = typed_view(step.kept, {}, one, memory.initial, memory.part(one.span).start)
        else:
            tensor = typed_view(step.kept, {}, one, step.kept.contents.of_span(one.span), 0)
        # An input that no step writes may change between two of them, and is then two tensors.
        key = one.span, tensor.dtype, one.view, memory or one.region
        name = step.prefix + one.name.replace("[", "_").removesuffix("]")
        known = self._tensors.setdefault(key, _ChainTensor(name, one.span, tensor, memory))
        known.users.append((position, one.name))
        if one.written:
            known.name, known.written_by = name, position

    def _require_undisturbed(self, step: _RecordedStep, one: BoundTensor, bound_by: Array) -> None:
        if bound_by.size:
            first, last = self._steps[0].index, self._steps[-1].index
            raise UnsupportedError(
                f"{bound_by.size:,} bytes of {one.name} of dispatch {step.index} were changed after "
                f"dispatch {first + int(bound_by.max())} by a copy or the host, which a chain cannot repeat. "
                f"Open range({first}, {step.index}) and range({step.index}, {last + 1}) apart"
            )

    def _require_fixed_uniforms(self, step: _RecordedStep) -> None:
        for span in step.kept.uniforms.values():
            for one in self._tensors.values():
                if one.written_by >= 0 and one.span.overlaps(span):
                    raise UnsupportedError(
                        f"dispatch {step.index} reads as a uniform block what dispatch "
                        f"{self._steps[one.written_by].index} may write, which a chain cannot repeat"
                    )

    def _poison(self, step: _RecordedStep, one: BoundTensor, initial: Bytes, new: Array) -> None:
        """Poison what the step overwrites, where no earlier step has bound it."""
        before, after = (step.kept.contents.of_span(one.span, when) for when in (False, True))
        kind = typed_view(step.kept, {}, one, before, 0).dtype
        unchanged = (before == after).reshape(-1, kind.block_bytes).all(axis=1).repeat(kind.block_bytes)
        if new.any() or unchanged.any():
            found = step.learn()[one.name]
            put_poison(initial, found.mask & new, after, kind)
            if (unchanged & (found.hidden | (found.mask & ~new))).any():
                self._blind[step.index] = None

    @cached_property
    def _outputs(self) -> list[_ChainTensor]:
        """The written tensors that later steps neither cover nor write as another type."""
        written = [one for one in self._tensors.values() if one.written_by >= 0 and one.memory]

        def is_left(one: _ChainTensor) -> bool:
            later = [it for it in written if it.written_by > one.written_by and it.span.overlaps(one.span)]
            inside = (span for span in merged_spans(it.span for it in later))
            covered = sum(min(span.end, one.span.end) - max(span.offset, one.span.offset) for span in inside)
            return covered < one.span.size and all(it.tensor.dtype == one.tensor.dtype for it in later)

        return list(filter(is_left, written))

    def _notes(self) -> Iterator[str]:
        writes = {
            (position, one.span)
            for position, step in enumerate(self._steps)
            for one in step.tensors
            if one.written
        }
        if lost := len(writes - {(one.written_by, one.span) for one in self._outputs}):
            yield (
                f"later steps write the memory of {lost:,} of the {len(writes):,} results again, so "
                "those may be checked only through the steps that read them"
            )
        if self._blind:
            why = "some results equal what lay there, so a step that never writes them passes too"
            yield f"{named_dispatches(list(self._blind))}: {why}"
        if indirect := [step.index for step in self._steps if _is_indirect(step.dispatch)]:
            yield f"{named_dispatches(indirect)}: the grid is the recorded one, and is not read from a buffer"

    def case(self) -> Case:
        arguments = {one.name: one.tensor for one in self._tensors.values()}
        expected = {
            one.name: with_base(one.tensor, one.memory.current, one.tensor.dtype).copy()
            for one in self._outputs
            if one.memory
        }
        written = (one.name for one in self._tensors.values() if one.written_by >= 0)
        scratch = {name: arguments[name] for name in written if name not in expected}
        names = {user: one.name for one in self._tensors.values() for user in one.users}
        placements = {
            step.name: placement_of(
                step.kept, [replace(one, name=names[at, one.name]) for one in step.tensors], step.prefix
            )
            for at, step in enumerate(self._steps)
        }
        first = self._steps[0].name
        placements[first] = replace(placements[first], notes=tuple(self._notes()))
        moved = sum(bytes_moved(step.tensors, step.learnt) for step in self._steps)
        samplers = (sampler_arguments(step.kept, step.prefix).items() for step in self._steps)
        case = (
            Case(**arguments, **dict(itertools.chain.from_iterable(samplers)))
            .scratch(**scratch)
            .expect(**expected)
            .work(bytes=moved)
        )
        return with_recorded(with_placements(case, placements), expected)

    def chain(self) -> Chain:
        return Chain({step.name: step.dispatch.kernel for step in self._steps})


def _is_indirect(dispatch: RecordedDispatch) -> bool:
    page, position = archive_of(dispatch).find(dispatch.index)
    return bool(page.rows["flags"][position] & Flag.INDIRECT)


def recorded_chain(everything: Sequence[RecordedDispatch], chosen: range) -> RecordedChain:
    if len(chosen) > MAX_STEPS:
        raise UsageError(f"a chain takes at most {MAX_STEPS:,} dispatches, not {len(chosen):,}")
    dispatches = everything[chosen.start : chosen.stop]
    if missing := [one for one in dispatches if not one.kept]:
        stuck = next((one for one in missing if one.problem), None)
        advice = f"Record with keep=range({chosen.start}, {chosen.stop})"
        named = named_dispatches([one.index for one in missing])
        raise UsageError(
            f"a chain needs the tensors of all its dispatches, and those of {named} "
            f"were not kept. {f'For dispatch {stuck.index}, {stuck.problem}' if stuck else advice}."
        )
    maker = _ChainMaker(dispatches)
    return RecordedChain(maker.chain(), maker.case(), tuple(dispatches))
