"""What a change to ggml's host did, from recordings of one command with the old build and with the new."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vkkit.errors import UnsupportedError
from vkkit.fleet.sweep import Suite, check_suite
from vkkit.model.case import placements_of, with_origin, with_placements
from vkkit.model.placement import PUSH
from vkkit.recording.dispatch import RecordedDispatch, arguments_of, pipeline_of
from vkkit.recording.recording import Recording
from vkkit.reviewing.table import Row
from vkkit.runtime.device import Device

_BASIS = "the old build's result"
_UNSEEN = "the host's barriers, copies and buffer offsets are not compared, nor what the command did not run"
Pair = tuple[RecordedDispatch, RecordedDispatch]


def build_rows(old: Recording, new: Recording, device: Device, timeout: float) -> Iterator[Row]:
    """A row for each kernel that the new build dispatches otherwise than the old."""
    pairs, unpaired = _paired(old, new)
    for name, (before, after) in unpaired.items():
        gap = f"the old build dispatches it {before:,} times and the new {after:,}, so they cannot be paired"
        yield Row(f"host: {name}", gaps=(gap,))
    by_name = defaultdict(list)
    for pair in pairs:
        if _set_up(pair[0]) != _set_up(pair[1]):
            by_name[" to ".join(dict.fromkeys(one.name for one in pair))].append(pair)
    for name, changed in by_name.items():
        yield _row(f"host: {name}", changed, device, timeout)


def _paired(old: Recording, new: Recording) -> tuple[list[Pair], dict[str, tuple[int, int]]]:
    """In order if there are as many, and else kernel by kernel. The rest are counted, by kernel."""
    if len(old.dispatches) == len(new.dispatches):
        return list(zip(old.dispatches, new.dispatches, strict=True)), {}
    sides: dict[str, tuple[list[RecordedDispatch], ...]] = defaultdict(lambda: ([], []))
    for side, recording in enumerate((old, new)):
        for dispatch in recording.dispatches:
            sides[dispatch.name][side].append(dispatch)
    unpaired = {name: (len(a), len(b)) for name, (a, b) in sides.items() if len(a) != len(b)}
    pairs = [
        pair for name, (a, b) in sides.items() if name not in unpaired for pair in zip(a, b, strict=True)
    ]
    return pairs, unpaired


def _set_up(dispatch: RecordedDispatch) -> tuple[object, ...]:
    """All that the host chose for a dispatch, but for where its tensors lie."""
    pipeline = pipeline_of(dispatch)
    settings = pipeline.constants, pipeline.subgroup_size, pipeline.full_subgroups, pipeline.robust
    return pipeline.module, settings, dispatch.groups, arguments_of(dispatch)


def _row(name: str, pairs: Sequence[Pair], device: Device, timeout: float) -> Row:
    kinds: dict[object, Pair | None] = {}  # each distinct change, with a pair that has tensors to try it on
    for old, new in pairs:
        key = _set_up(old), _set_up(new)
        kinds[key] = kinds.get(key) or ((old, new) if old.kept and not old.in_flight else None)
    tried = [pair for pair in kinds.values() if pair]
    verdict = check_suite(name, lambda: _on_old_tensors(tried), device, timeout)
    gaps = [verdict.reason] * bool(verdict.reason)
    if lacking := len(kinds) - len(tried):
        gaps.append(
            f"the old recording lacks the tensors for {lacking:,} of {len(kinds):,} changes; use --keep"
        )
    before, after = (sum(one.time_us or 0 for one in side) for side in zip(*pairs, strict=True))
    return Row(
        name, (_BASIS,), verdict.cases, verdict.findings, tuple(gaps), (_UNSEEN,), recorded_us=(before, after)
    )


def _on_old_tensors(pairs: Sequence[Pair]) -> Suite:
    """The new build's shader, constants, grid and push constants. The two runs' own values may be random."""
    for old, new in pairs:
        (push, sizes), placement = arguments_of(new), placements_of(old.case)[""]
        if sizes != arguments_of(old)[1] or placement.addresses:
            raise UnsupportedError(f"at dispatch {new.index} the builds bind other tensors, or use addresses")
        blocks = tuple((dict(placement.blocks) | {PUSH: push}).items())
        placement = replace(placement, blocks=blocks, groups=new.groups)
        yield (
            new.binary,
            with_origin(with_placements(old.case, {"": placement}), {"dispatch": new.index}, None),
        )
