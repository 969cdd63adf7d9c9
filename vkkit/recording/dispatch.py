"""One dispatch of a recording, and the sequence of them all."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, overload

from vkkit.errors import UnsupportedError, UsageError
from vkkit.model.case import Case
from vkkit.model.kernel import Kernel
from vkkit.recording.archive import Archive
from vkkit.recording.captures import spans_of
from vkkit.recording.cases import Kept, Stated, recorded_case
from vkkit.recording.pages import Page
from vkkit.recording.pipelines import RecordedPipeline, binary_kernel, usage_of
from vkkit.recording.profile import name_of, reason_not_kept
from vkkit.recording.wire import Flag
from vkkit.results.tables import duration
from vkkit.runtime.description import DeviceInfo


@dataclass(frozen=True, repr=False)
class RecordedDispatch:
    """One dispatch of a recorded program. Every verb that takes a kernel and a case takes this for both.

    Attributes
    ----------
    index : int
        Its place in ``recording.dispatches``.
    name : str
        The name of its kernel.
    groups : tuple of int
        Its grid, in workgroups.
    time_us : float or None
        Its time on the device, or None if it was not seen to finish.
    kept : bool
        Whether the recording has its tensors.
    in_flight : bool
        Whether it was submitted, and had not been seen to finish when the program ended.
    problem : str or None
        Why its tensors could not be kept, or None if they are kept or were not asked for.

    Examples
    --------
    >>> dispatch = recording.dispatches[0]
    >>> dispatch.groups, dispatch.kept, vkkit.check(dispatch).ok
    ((1, 1, 1), True, True)
    """

    index: int
    name: str
    groups: tuple[int, int, int]
    time_us: float | None
    kept: bool
    in_flight: bool
    problem: str | None
    _archive: Archive
    _stated: Stated = field(default_factory=dict, hash=False)

    @property
    def device(self) -> DeviceInfo:
        """The device that the program ran it on."""
        with self._archive.reading():
            return self._archive.devices[pipeline_of(self).device]

    @cached_property
    def kernel(self) -> Kernel:
        """Its shader, with the program's constants, settings and grid."""
        pipeline = pipeline_of(self)
        if not pipeline.module:
            raise UnsupportedError(f"dispatch {self.index} has no kernel: {pipeline.problem}")
        return binary_kernel(pipeline, module_of(self), self.name).replace(groups=self.groups)

    @cached_property
    def case(self) -> Case:
        """Its real tensors, with what the program got as the reference. It must be `kept`."""
        return recorded_case(kept_of(self), self._stated)

    def __repr__(self) -> str:
        time = (
            "in flight" if self.in_flight else "not timed" if self.time_us is None else duration(self.time_us)
        )
        grid = " x ".join(map(str, self.groups))
        return f"<dispatch {self.index}: {self.name}, {grid} groups, {time}{', kept' * self.kept}>"


def archive_of(dispatch: RecordedDispatch) -> Archive:
    return dispatch._archive


def pipeline_of(dispatch: RecordedDispatch) -> RecordedPipeline:
    page, position = dispatch._archive.find(dispatch.index)
    return dispatch._archive.pipelines[int(page.rows["pipeline"][position])]


def module_of(dispatch: RecordedDispatch) -> bytes:
    """The SPIR-V that the program gave to the driver."""
    return dispatch._archive.module(pipeline_of(dispatch).module)


def kept_of(dispatch: RecordedDispatch) -> Kept:
    archive = dispatch._archive
    page, position = archive.find(dispatch.index)
    with archive.reading():
        capture = page.capture_of(position)
    if capture is None:
        advice = f"take one that is, or record with keep=range({dispatch.index}, {dispatch.index + 1})"
        raise UsageError(
            f"the tensors of dispatch {dispatch.index} were not kept: {dispatch.problem or advice}."
        )
    ranges, spirv = page.ranges_of(position), module_of(dispatch)
    return Kept(
        spirv=spirv,
        usage=usage_of(spirv, pipeline_of(dispatch).entry_point),
        interface=dispatch.kernel.compile().interface,
        groups=dispatch.groups,
        push=page.bytes_of(position, "push"),
        bindings=dict(zip(ranges[["set", "binding"]].tolist(), spans_of(ranges), strict=True)),
        capture=capture,
        read=archive.tensor,
    )


def _dispatches_in(
    archive: Archive, page: Page, first: int, positions: Sequence[int]
) -> Iterator[RecordedDispatch]:
    """The dispatches at these positions of a page, of which the first has the index `first`."""
    columns = (
        page.rows[key][positions].tolist()
        for key in ("pipeline", "groups", "time_us", "capture_size", "flags")
    )
    for index, (position, number, groups, time_us, kept, flags) in enumerate(
        zip(positions, *columns, strict=True), first
    ):
        pipeline = archive.pipelines[number]
        yield RecordedDispatch(
            index=index,
            name=name_of(pipeline, page, position),
            groups=tuple(groups),
            time_us=None if math.isnan(time_us) else time_us,
            kept=bool(kept),
            in_flight=bool(flags & Flag.IN_FLIGHT),
            problem=None if kept else reason_not_kept(pipeline, flags),
            _archive=archive,
        )


class Dispatches(Sequence[RecordedDispatch]):
    """A recording's dispatches, which are read from its file as they are asked for."""

    def __init__(self, archive: Archive, count: int) -> None:
        self._archive, self._count = archive, count

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> RecordedDispatch: ...
    @overload
    def __getitem__(self, index: slice) -> list[RecordedDispatch]: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[one] for one in range(self._count)[index]]
        if not -self._count <= operator.index(index) < self._count:
            raise IndexError(f"there is no dispatch {index}; the recording has {self._count:,}")
        index = operator.index(index) % self._count
        page, position = self._archive.find(index)
        return next(_dispatches_in(self._archive, page, index, [position]))

    def __iter__(self) -> Iterator[RecordedDispatch]:
        for first, page in self._archive.pages():
            yield from _dispatches_in(self._archive, page, first, page.dispatch_rows.tolist())

    def __repr__(self) -> str:
        more = [f"... and {self._count - 10:,} more"] if self._count > 10 else []
        return "\n".join([*map(repr, self[:10]), *more]) or "<no dispatches>"


def flagged(archive: Archive, column: str, mask: int) -> Iterator[RecordedDispatch]:
    """The dispatches that have any of these bits in one column of the table."""
    for first, page in archive.pages():
        for at in (page.rows[column][page.dispatch_rows] & mask).nonzero()[0].tolist():
            yield from _dispatches_in(archive, page, first + at, [int(page.dispatch_rows[at])])
