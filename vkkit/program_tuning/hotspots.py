"""The dispatches of a recording that are worth tuning."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from vkkit.patching.expressions import Expression, Given, evaluate
from vkkit.patching.replacement import recorded_given
from vkkit.recording.dispatch import RecordedDispatch, archive_of, interface_of, module_of, pipeline_of
from vkkit.recording.pipelines import RecordedPipeline
from vkkit.recording.recording import Recording
from vkkit.spirv.interface import Array, Pointer, Scalar, Struct, Type
from vkkit.spirv.module import Module

LEAST_SHARE = 0.005
_MOST_ROWS = 300
_PAGES_SAMPLED = 4  # for the push constants that vary

RowKey = tuple[Any, ...]


@dataclass(frozen=True)
class Hotspot:
    """Rows of the profile that differ only in how much their bindings cover."""

    dispatch: RecordedDispatch  # one that is kept, if any is
    share: float
    rows: frozenset[RowKey]


def row_key(pipeline: RecordedPipeline, groups: tuple[int, ...] | None, size: int | None) -> RowKey:
    """What a row of the profile has in common with itself in another run."""
    return pipeline.module, pipeline.entry_point, pipeline.constants, groups, size


def _push_of(dispatch: RecordedDispatch) -> bytes:
    page, position = archive_of(dispatch).find(dispatch.index)
    return page.bytes_of(position, "push")


def hotspots_of(recording: Recording) -> list[Hotspot]:
    """With the largest share of the time first."""
    found: dict[Any, Hotspot] = {}
    for row in recording.rows[:_MOST_ROWS]:
        dispatch = recording.dispatches[row["first"] if row["kept"] is None else row["kept"]]
        pipeline = pipeline_of(dispatch)
        rows = frozenset({row_key(pipeline, row["groups"], row["bytes"])})
        key = pipeline, dispatch.groups, _push_of(dispatch)
        if known := found.get(key):
            sample = known.dispatch if known.dispatch.kept else dispatch
            found[key] = replace(
                known, dispatch=sample, share=known.share + row["share"], rows=known.rows | rows
            )
        else:
            found[key] = Hotspot(dispatch, row["share"], rows)
    return sorted((one for one in found.values() if one.share >= LEAST_SHARE), key=lambda one: -one.share)


def _scalars(offset: int, declared: Type) -> Iterator[Expression]:
    match declared:
        case Scalar():
            yield "push", offset, declared.name, declared.size
        case Array():
            for i in range(declared.count or 0):
                yield from _scalars(offset + i * declared.stride, declared.element)
        case Struct():
            for member in declared.members:
                yield from _scalars(offset + member.offset, member.type)
        case Pointer():
            return  # it differs from run to run


def known_values(hotspot: Hotspot, only_steady: bool) -> dict[Expression, Any]:
    """The grid and the push constants of its dispatch, its images' sizes, and its buffers' if it reads any.

    With `only_steady` it is the grid, and those push constants that its other dispatches share.
    """
    dispatch = hotspot.dispatch
    pushes = {own := _push_of(dispatch)}
    page, position = archive_of(dispatch).find(dispatch.index)
    if only_steady:
        sample = page.rows[position]
        for _, page in itertools.islice(archive_of(dispatch).pages(dispatch.index), _PAGES_SAMPLED):
            alike = (page.rows["pipeline"] == sample["pipeline"]) & (page.rows["shape"] == sample["shape"])
            pushes.update(page.bytes_of(at, "push") for at in alike.nonzero()[0].tolist())
    known: dict[Expression, Any] = {("groups", axis): count for axis, count in enumerate(dispatch.groups)}
    for variable in _scalars(0, Struct("", interface_of(dispatch).push_constants)):
        if not math.isfinite(evaluate(variable, Given(own, None, {}, 0))):
            _, offset, _, size = variable
            variable = "push", offset, f"u{8 * size}", size  # by its bits, since a NaN equals nothing
        value = evaluate(variable, Given(own, None, {}, 0))
        if all(evaluate(variable, Given(push, None, {}, 0)) == value for push in pushes):
            known[variable] = value
    given = recorded_given(dispatch)
    if not only_steady and "ArrayLength" in Module.parse(module_of(dispatch)).ops:
        known |= {("size", place): size for place, size in given.sizes.items()}
    for place, view in () if only_steady else given.views.items():
        known |= {("extent", place, axis): view.size[axis] for axis in range(view.axes) if view.dim}
    return known
