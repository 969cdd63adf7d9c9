"""One dispatch of a recording, and the sequence of them all."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, overload

from vkkit.errors import UnsupportedError, UsageError
from vkkit.files import PathLike
from vkkit.model.case import Case
from vkkit.model.kernel import Kernel
from vkkit.model.placement import ProgramGrid
from vkkit.recording.archive import Archive
from vkkit.recording.captures import Capture, Span, spans_of
from vkkit.recording.cases import Kept, Stated, recorded_case
from vkkit.recording.matching import (
    MATCHING,
    KeptSample,
    Original,
    SourceMatch,
    find_source,
    interface_difference,
    match_of,
)
from vkkit.recording.pages import Page
from vkkit.recording.pipelines import RecordedPipeline, binary_kernel, usage_of
from vkkit.recording.profile import name_of, reason_not_kept
from vkkit.recording.statements import ComputedReference, checked_statements, evaluate_reference, stated_types
from vkkit.recording.supplied import supplied_kernel, with_names
from vkkit.recording.views import DescriptorPlace, RecordedView, elements_of, views_of
from vkkit.recording.wire import Flag
from vkkit.results.tables import duration, listed
from vkkit.runtime.description import DeviceInfo
from vkkit.spirv.interface import Interface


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
    _supplied: Kernel | None = None  # by `with_source`
    _stated: Stated = field(default_factory=dict, hash=False)  # by each tensor's name in a stripped module
    _references: tuple[ComputedReference, ...] = field(default=(), compare=False)

    @property
    def device(self) -> DeviceInfo:
        """The device that the program ran it on."""
        with self._archive.reading():
            return self._archive.devices[pipeline_of(self).device]

    @property
    def origin(self) -> str | None:
        """Where its name is from, such as a symbol in a library. None if from a label, or from its code."""
        return pipeline_of(self).origin

    @cached_property
    def binary(self) -> Kernel:
        """The recorded SPIR-V, with the program's constants, settings and grid."""
        pipeline = pipeline_of(self)
        if not pipeline.module:
            raise UnsupportedError(f"dispatch {self.index} has no kernel: {pipeline.problem}")
        grid = ProgramGrid.of(pipeline.identity, self.groups)
        return binary_kernel(pipeline, module_of(self), self.name).replace(groups=grid)

    @cached_property
    def source_match(self) -> SourceMatch:
        """Whether its GLSL compiles to the recorded module. If not, both are run and compared."""
        if not pipeline_of(self).module:
            return SourceMatch("none", "the program gave no SPIR-V to hold a source against")
        if self._supplied:
            return match_of(_original(self), self._supplied, str(self._supplied.path or "the GLSL"))
        return find_source(_original(self), self._archive.sources)

    @cached_property
    def kernel(self) -> Kernel:
        """Its GLSL if that matches or came through `with_source`, set up like `binary`; else `binary`."""
        if self._supplied or not self._archive.sources.shaders:
            return self._supplied or self.binary
        match = self.source_match
        if match.kernel and match.kind in MATCHING:
            return match.kernel
        if match.kind != "none":  # The user may believe that the source is what runs.
            warnings.warn(f"the kernel of {self.name} stays the recorded binary: {match}", stacklevel=3)
        return self.binary

    @cached_property
    def case(self) -> Case:
        """Its real tensors, with what the program got as the reference. It must be `kept`."""
        kept = kept_of(self)
        case = recorded_case(kept, stated_types(kept, [self.name, *pipeline_of(self).aliases], self._stated))
        for reference in self._references:
            case = reference.applied(case, kept)
        return case

    def with_source(self, source: PathLike | None = None, **settings: Any) -> RecordedDispatch:
        """Give it GLSL. That becomes its `kernel`, whatever `source_match` then says of it.

        Parameters
        ----------
        source : str or Path, optional
            A file, or GLSL as text. By default, the text in a module that was compiled with ``-g``.
        **settings
            Other arguments of `Kernel`, such as `defines` and `include_dirs`. They override the program's.

        Returns
        -------
        RecordedDispatch
            A copy, whose case has the names in the GLSL.

        Raises
        ------
        CompileError, FileError, UsageError
            If the GLSL has errors or cannot be read, or a setting is invalid.

        Examples
        --------
        >>> recording.kept[0].with_source("scale.comp").kernel.path.name
        'scale.comp'
        """
        original = _original(self)
        kernel = supplied_kernel(source, original.spirv, self.binary.target, settings)
        return replace(self, _supplied=original.dressed(kernel).replace(**settings))

    def with_tensors(self, /, **tensors: tuple[Any, int | Sequence[int]]) -> RecordedDispatch:
        """State the types and shapes of its tensors, which a recording cannot see. Their bytes stay the same.

        Parameters
        ----------
        **tensors : (type, shape)
            By a name in its case, or as `binding0`. Each must fill its binding. One size may be -1.

        Returns
        -------
        RecordedDispatch
            A copy, whose case has those tensors.

        Raises
        ------
        UsageError
            If there is no such tensor, or the type and the shape do not fit its bytes.

        Examples
        --------
        >>> recording.kept[0].with_tensors(binding0=("f32", (4, -1))).case.arguments["src"]
        Tensor(f32, shape=(4, 25))
        """
        return replace(self, _stated={**self._stated, **checked_statements(kept_of(self), tensors)})

    def with_reference(self, reference: Callable[..., Any]) -> RecordedDispatch:
        """Check it against NumPy, in place of what the program got.

        Parameters
        ----------
        reference : function
            Its parameters name values of the case, as they were before the dispatch. Tensors come as arrays,
            with floats and blocks as float64. It returns the only output, or a dict of outputs by name.

        Returns
        -------
        RecordedDispatch
            A copy, whose case expects those results. Any other output keeps the recorded one.

        Raises
        ------
        UsageError
            If the function names something that the case lacks, or its result does not fit an output.

        Examples
        --------
        >>> vkkit.check(recording.kept[0].with_reference(lambda src, k: src * k)).ok
        True
        """
        worked_out = evaluate_reference(reference, self.case, kept_of(self))
        return replace(self, _references=(*self._references, worked_out))

    def __repr__(self) -> str:
        time = (
            "in flight" if self.in_flight else "not timed" if self.time_us is None else duration(self.time_us)
        )
        grid = " x ".join(map(str, self.groups))
        return f"<dispatch {self.index}: {self.name}, {grid} groups, {time}{', kept' * self.kept}>"


def named_dispatches(indices: Sequence[int], most: int = 5) -> str:
    """Such as "dispatches 3, 4 and 9"."""
    more = [f"{len(indices) - most:,} more"] if len(indices) > most else []
    return f"dispatch{'es' * (len(indices) > 1)} {listed([*indices[:most], *more])}"


def archive_of(dispatch: RecordedDispatch) -> Archive:
    return dispatch._archive


def pipeline_of(dispatch: RecordedDispatch) -> RecordedPipeline:
    page, position = dispatch._archive.find(dispatch.index)
    return dispatch._archive.pipelines[int(page.rows["pipeline"][position])]


def with_kernel(dispatch: RecordedDispatch, kernel: Kernel) -> RecordedDispatch:
    """A copy that runs this kernel as the program would. It raises UnsupportedError if that does not fit."""
    original = _original(dispatch)
    dressed = original.dressed(kernel)
    if difference := interface_difference(original, dressed):
        raise UnsupportedError(f"the recording is of another interface ({difference})")
    return replace(dispatch, _supplied=dressed)


def bindings_of(
    dispatch: RecordedDispatch,
) -> tuple[dict[DescriptorPlace, Span], dict[DescriptorPlace, RecordedView]]:
    """The span of each descriptor, and the view of each that has one, even if it is not kept."""
    page, position = dispatch._archive.find(dispatch.index)
    ranges = page.ranges_of(position)
    spans = dict(zip(elements_of(ranges), spans_of(ranges), strict=True))
    return spans, views_of(ranges, dispatch._archive.views)


def arguments_of(dispatch: RecordedDispatch) -> tuple[bytes, tuple[object, ...]]:
    """Its push constants, and the size and the view of each descriptor."""
    page, position = dispatch._archive.find(dispatch.index)
    spans, views = bindings_of(dispatch)
    sizes = tuple((element, span.size, views.get(element)) for element, span in spans.items())
    return page.bytes_of(position, "push"), sizes


def module_of(dispatch: RecordedDispatch) -> bytes:
    """The SPIR-V that the program gave to the driver."""
    return dispatch._archive.module(pipeline_of(dispatch).module)


def interface_of(dispatch: RecordedDispatch) -> Interface:
    """The recorded module's interface, with the names that its `kernel` has for things."""
    recorded, kernel = dispatch.binary.compile().interface, dispatch.kernel
    return recorded if kernel is dispatch.binary else with_names(recorded, kernel.compile().interface)


def kept_of(dispatch: RecordedDispatch) -> Kept:
    """What is kept of it, under the names of its `kernel`."""
    return replace(kept_as_recorded(dispatch), interface=interface_of(dispatch))


def kept_as_recorded(dispatch: RecordedDispatch) -> Kept:
    """What is kept of it, whatever sources it has."""
    archive = dispatch._archive
    page, position = archive.find(dispatch.index)
    with archive.reading():
        capture = page.capture_of(position)
    if capture is None:
        advice = f"take one that is, or record with keep=range({dispatch.index}, {dispatch.index + 1})"
        raise UsageError(
            f"the tensors of dispatch {dispatch.index} were not kept: {dispatch.problem or advice}."
        )
    return with_contents(dispatch, capture, archive.tensor)


def with_contents(dispatch: RecordedDispatch, capture: Capture, read: Callable[[str, int], bytes]) -> Kept:
    """Any dispatch that has a kernel, as if these were its kept tensors."""
    page, position = dispatch._archive.find(dispatch.index)
    (spans, views), spirv, pipeline = bindings_of(dispatch), module_of(dispatch), pipeline_of(dispatch)
    return Kept(
        pipeline=pipeline.identity,
        spirv=spirv,
        binary=dispatch.binary,
        subgroup_size=pipeline.subgroup_size or dispatch.device.subgroup_size,
        usage=usage_of(spirv, pipeline.entry_point),
        interface=dispatch.binary.compile().interface,
        groups=dispatch.groups,
        push=page.bytes_of(position, "push"),
        bindings=spans,
        views=views,
        capture=capture,
        read=read,
    )


def _original(dispatch: RecordedDispatch) -> Original:
    pipeline = pipeline_of(dispatch)

    def find_sample() -> KeptSample | None:
        kept = [dispatch] if dispatch.kept else flagged(dispatch._archive, "capture_size", 0xFFFFFFFF)
        if (found := next((one for one in kept if pipeline_of(one) == pipeline), None)) is None:
            return None
        known = kept_as_recorded(found)
        changed = any(one.after not in (None, one.before) for one in known.capture.regions)
        return KeptSample(found.index, found.groups, recorded_case(known, {}), changed)

    binary = dispatch.binary  # which refuses a pipeline that has no module
    return Original(pipeline, module_of(dispatch), binary, find_sample)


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
            problem=None if kept else reason_not_kept(pipeline, flags, archive.refusals),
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
