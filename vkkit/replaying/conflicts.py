"""Confirming a missing barrier. A shader may touch little of what it binds, so the simulator has to say."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from vkkit.checking.finding import Finding, new_finding
from vkkit.errors import UnsupportedError
from vkkit.recording.captures import Capture, Region, Span
from vkkit.recording.cases import Kept
from vkkit.recording.dispatch import RecordedDispatch, archive_of, kept_of, pipeline_of, with_contents
from vkkit.recording.footprints import ATOMICS, LOADS, MAX_SIMULATED_BYTES, STORES
from vkkit.recording.views import view_problem
from vkkit.recording.wire import Flag
from vkkit.replaying.barriers import Suspect
from vkkit.replaying.replay import Replay
from vkkit.runtime.device import Device
from vkkit.runtime.job import repeated
from vkkit.tensor.types import Array

_STAND_INS = (0, 1)  # words that are harmless as indices and as counts
_REMEMBERED = 16
_DEPENDS = "what one of them touches depends on its tensors, which were not kept"


class _Touched(NamedTuple):
    """For each tensor of a dispatch: its name, its span, and the bits of each kind of access to its bytes."""

    tensors: list[tuple[str, Span, Array]]
    whole: bool

    def within(self, span: Span) -> Array:
        masks = np.zeros((3, span.size), bool)
        for _, own, packed in self.tensors:
            if own.overlaps(span):
                low, high = max(own.offset, span.offset), min(own.end, span.end)
                bits = np.unpackbits(packed, axis=1, count=high - own.offset)[:, low - own.offset :]
                masks[:, low - span.offset : high - span.offset] |= bits.view(bool)
        return masks

    def name_at(self, byte: Span) -> tuple[str, int]:
        name, span, _ = next(one for one in self.tensors if one[1].holds(byte))
        return name, byte.offset - span.offset


class Confirmer:
    def __init__(self, dispatches: Sequence[RecordedDispatch], beside: Device, work: float) -> None:
        self._dispatches, self._beside, self._work = dispatches, beside, work
        self._touched = lru_cache(_REMEMBERED)(self._simulated)
        self._stood_in: dict[Hashable, _Touched | None] = {}

    def finding(self, suspect: Suspect) -> Finding | None:
        """None if the two touch different bytes. If that cannot be learnt, the error says why."""
        first, second = self._touched(suspect.first), self._touched(suspect.second)
        for span, after_write in suspect.shared:
            one, other = first.within(span), second.within(span)
            # Atomics on both sides need no order.
            cases = [("writes", "reads", one[LOADS] & (other[STORES] | other[ATOMICS]))]
            if after_write:
                cases = [
                    ("reads", "writes", (one[STORES] | one[ATOMICS]) & other[LOADS]),
                    ("writes", "writes", one[STORES] & other[STORES]),
                    ("writes", "writes", (one[STORES] & other[ATOMICS]) | (one[ATOMICS] & other[STORES])),
                ]
            for does, did, mask in cases:
                if mask.any():
                    byte = Span(span.memory, span.offset + int(mask.argmax()), 1)
                    return self._described(suspect, does, did, int(mask.sum()), *second.name_at(byte))
        if not (first.whole and second.whole):
            raise UnsupportedError("one of them takes too long to simulate")
        return None

    def _described(
        self, suspect: Suspect, does: str, did: str, count: int, name: str, offset: int
    ) -> Finding:
        first, second = self._dispatches[suspect.first], self._dispatches[suspect.second]
        summary = (
            f"it {does} {count:,} bytes, from byte {offset:,} on, that dispatch {first.index} ({first.name}) "
            f"{did}, and no barrier between them orders that"
        )
        if suspect.count > 1:
            summary += f". The program does so {suspect.count:,} times"
        figures = {"other_dispatch": first.index, "count": count, "offset": offset}
        return new_finding(
            "missing-barrier", summary, tensor=name, dispatch=second.index, step=second.name, figures=figures
        )

    def _simulated(self, index: int) -> _Touched:
        dispatch = self._dispatches[index]
        if dispatch.kept:
            return self._footprints(kept_of(dispatch))
        kept = _without_tensors(dispatch)
        spans = list(kept.bindings.values())
        key = (
            pipeline_of(dispatch),
            kept.groups,
            kept.push,
            *(span.size for span in spans),
            *kept.views.values(),
        )
        if key not in self._stood_in:
            self._stood_in[key] = self._on_stand_ins(kept)
        if (found := self._stood_in[key]) is None:
            raise UnsupportedError(_DEPENDS)
        return found._replace(tensors=[(name, spans[at.memory], bits) for name, at, bits in found.tensors])

    def _on_stand_ins(self, kept: Kept) -> _Touched | None:
        """None if other contents give other footprints. A span's memory is its binding's position."""
        one = self._footprints(_standing_in(kept, _STAND_INS[0]))
        other = self._footprints(_standing_in(kept, _STAND_INS[1]))
        same = all(np.array_equal(a[2], b[2]) for a, b in zip(one.tensors, other.tensors, strict=True))
        writes = any(bits[STORES:].any() for *_, bits in one.tensors)
        return one if same and (writes or not one.whole) else None

    def _footprints(self, kept: Kept) -> _Touched:
        replay = Replay(kept)
        done = replay.simulate(self._beside, self._work, whole=True)
        tensors = [
            (
                one.name,
                one.span,
                np.packbits([done.touched(one.name, kind) for kind in (LOADS, STORES, ATOMICS)], axis=1),
            )
            for one in replay.tensors
        ]
        for span in kept.uniforms.values():
            masks = np.zeros((3, span.size), bool)
            masks[LOADS] = True
            tensors.append(("a uniform block", span, np.packbits(masks, axis=1)))
        return _Touched(tensors, done.whole)


def _without_tensors(dispatch: RecordedDispatch) -> Kept:
    """What is known of a dispatch that was not kept, if that is enough to run it."""
    page, position = archive_of(dispatch).find(dispatch.index)
    unknown = Flag.UNKNOWN_GRID | Flag.OFFSET_GRID | Flag.LOST_BINDING | Flag.OPEN_ARRAY
    if pipeline_of(dispatch).problem or page.rows["flags"][position] & unknown:
        raise UnsupportedError("one of them was not followed")
    kept = with_contents(dispatch, Capture((), ()), lambda _, size: bytes(size))
    if problem := view_problem(kept.interface, kept.views):
        raise UnsupportedError(f"in one of them, {problem}")
    if kept.uniforms or kept.usage.by_address:
        raise UnsupportedError(_DEPENDS)
    if sum(span.size for span in kept.bindings.values()) > MAX_SIMULATED_BYTES:
        raise UnsupportedError("one of them is too large to simulate")
    return kept


def _standing_in(kept: Kept, word: int) -> Kept:
    """With this word throughout its tensors, and each in memory of its own."""
    bindings = {place: Span(at, 0, span.size) for at, (place, span) in enumerate(kept.bindings.items())}
    capture = Capture(tuple(Region(span, "stand-in", None) for span in bindings.values()), ())
    return replace(
        kept, bindings=bindings, capture=capture, read=lambda _, size: repeated(word, 0, size).tobytes()
    )
