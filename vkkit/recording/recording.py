"""Recording: a program's run, as a result."""

from __future__ import annotations

import operator
import shlex
import signal
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.files import PathLike, writing_atomically
from vkkit.recording.archive import SUFFIX, Archive, ArchiveWriter
from vkkit.recording.chains import RecordedChain, recorded_chain
from vkkit.recording.dispatch import Dispatches, RecordedDispatch, archive_of, flagged
from vkkit.recording.naming import SourceNamer
from vkkit.recording.pages import Page
from vkkit.recording.profile import LeftOut, Profiler, ProfileRow, Unfinished
from vkkit.recording.sources import SourcesLike, sources_of
from vkkit.recording.wire import Flag
from vkkit.results.result import Result
from vkkit.results.tables import duration
from vkkit.runtime.description import DeviceInfo
from vkkit.storage.results import converter_for
from vkkit.storage.schema import RESULTS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS_SHOWN, _LINES_SHOWN = 25, 5


@dataclass(frozen=True, eq=False, repr=False)
class Recording(Result):
    """What a program dispatched. `vkkit.record` makes one, and `vkkit.read` opens it again.

    Attributes
    ----------
    command : tuple of str
        The program and its arguments.
    env : dict
        The variables that were added to its environment.
    folder : str
        The folder that it ran in.
    returncode : int
        Its exit status, or minus the signal that ended it.
    ending : str
        "exit", "signal", "timeout", "interrupt" or "device lost".
    seconds : float
        How long it ran.
    stdout, stderr : str
        The last million characters that it printed, if they were captured.
    device : DeviceInfo
        The device on which it spent most time.

    Examples
    --------
    >>> recording.returncode, len(recording.dispatches), recording.rows[0]["count"]
    (0, 1, 1)
    """

    command: tuple[str, ...]
    env: dict[str, str]
    folder: str
    returncode: int
    ending: str
    seconds: float
    stdout: str
    stderr: str
    device: DeviceInfo
    _profile: tuple[ProfileRow, ...] = ()
    _omissions: tuple[LeftOut, ...] = ()
    _unfinished: tuple[Unfinished, ...] = ()  # the first few
    _count: int = 0
    _kept_count: int = 0
    _kept_bytes: int = 0
    _unfinished_count: int = 0
    _archive: Archive | None = field(default=None, metadata={"transient": True})
    _format = "vkkit.Recording"

    @property
    def rows(self) -> list[dict[str, Any]]:
        """One dict for each kernel and shape, with the most time first.

        It has "kernel", "groups", "bytes" (in one dispatch's bindings), "count", "total_us", "mean_us",
        "share" (of all device time, from 0 to 1), and the indices of its "first" and first "kept" dispatch.
        """
        total = self.total_us
        return [
            {
                "kernel": row.kernel,
                "groups": row.groups,
                "bytes": row.bytes,
                "count": row.count,
                "total_us": row.total_us,
                "mean_us": row.total_us / row.timed if row.timed else None,
                "share": row.total_us / total if total else 0.0,
                "first": row.first,
                "kept": row.kept,
            }
            for row in self._profile
        ]

    @property
    def total_us(self) -> float:
        """The device time of all dispatches."""
        return sum(row.total_us for row in self._profile)

    @property
    def dispatches(self) -> Sequence[RecordedDispatch]:
        """Every dispatch, in order of execution."""
        return Dispatches(file_of(self), self._count)

    @property
    def kept(self) -> list[RecordedDispatch]:
        """The dispatches whose tensors the recording has."""
        return list(flagged(file_of(self), "capture_size", 0xFFFFFFFF)) if self._kept_count else []

    @property
    def in_flight(self) -> list[RecordedDispatch]:
        """The dispatches that were submitted, and not seen to finish. The first is the one to suspect."""
        return list(flagged(file_of(self), "flags", Flag.IN_FLIGHT)) if self._unfinished_count else []

    @property
    def left_out(self) -> list[dict[str, Any]]:
        """What could not be kept: a dict for each "kernel" and "reason", with "count" and "first"."""
        return [dict(vars(one)) for one in self._omissions]

    @property
    def path(self) -> Path | None:
        """The file that it was opened from, or None if that was a summary in JSON."""
        return self._archive.path if self._archive else None

    def with_sources(self, sources: SourcesLike) -> Recording:
        """Say where the program's shaders come from, so that each dispatch's kernel is their GLSL.

        Parameters
        ----------
        sources : Checkout, path, or list of those
            A ggml checkout, a manifest of ``vkkit build``, a folder of GLSL or ``.spv`` files, or one such
            file. They are tried in order, and replace any that were given before.

        Returns
        -------
        Recording
            A copy, in which the sources also name the kernels that had no name. The file is not changed.

        Raises
        ------
        FileError
            If a path is none of those.
        SetupError
            If a checkout has no built `vulkan-shaders-gen`.

        Examples
        --------
        >>> recording.with_sources("scale.comp").kept[0].source_match.kind in ("module", "results")
        True
        """
        old, opened = file_of(self), sources_of(sources)
        namer = SourceNamer(opened)
        pipelines = [namer(one, old.module(one.module)) if one.module else one for one in old.pipelines]
        archive = old.with_sources(opened, pipelines)

        def name(kernel: str, index: int) -> str:
            if pipelines == old.pipelines:
                return kernel
            page, position = archive.find(index)
            return pipelines[page.rows["pipeline"][position]].name or kernel

        with archive.reading():
            profile = tuple(
                replace(row, kernel=pipelines[row.pipeline].name or row.kernel) for row in self._profile
            )
        return replace(
            self,
            _archive=archive,
            _profile=profile,
            _omissions=tuple(replace(one, kernel=name(one.kernel, one.first)) for one in self._omissions),
            _unfinished=tuple(one._replace(kernel=name(one.kernel, one.index)) for one in self._unfinished),
        )

    def chain(self, dispatches: range | slice) -> RecordedChain:
        """Open a run of dispatches, such as one token, as a chain.

        Parameters
        ----------
        dispatches : range or slice
            Up to 5,000 that follow each other. All must be kept. Only a slice may reach past the last.

        Returns
        -------
        RecordedChain
            It has a `.kernel`, which is a Chain, and a `.case`. Every verb takes it for both.

        Raises
        ------
        UsageError
            If there are no such dispatches, or one of them is not kept.
        UnsupportedError
            If a copy or the host changed memory between two dispatches that share it.

        Examples
        --------
        >>> len(recording.chain(slice(None)).kernel.steps)
        1
        """
        return recorded_chain(self.dispatches, chosen_range(self, dispatches))

    def save(self, path: PathLike, dispatches: int | range | slice | RecordedDispatch | None = None) -> None:
        """Write the recording, a part of it, or its profile to a file.

        Parameters
        ----------
        path : str or Path
            .vkrec for a recording, .png, .svg or .pdf for the figure, .md or .csv for the table, or .json for
            all but the dispatches.
        dispatches : int, range, slice or RecordedDispatch, optional
            The only ones for a .vkrec to hold. They count from 0 there. Such a part has the program's name,
            but not its arguments, environment, folder or output.

        Raises
        ------
        UsageError
            If the extension is none of those, or there are no such dispatches.
        FileError
            If the file cannot be written.

        Examples
        --------
        >>> recording.save("one.vkrec", recording.dispatches[0])
        >>> len(vkkit.read("one.vkrec").dispatches)
        1
        """
        if Path(path).suffix.lower() == SUFFIX:
            _write_part(self, path, dispatches)
        elif dispatches is not None:
            raise UsageError(f"cannot save {path}: only a {SUFFIX} file holds dispatches")
        else:
            super().save(path)

    def plot(self) -> Figure:
        """Draw the kernels that take most of the device's time.

        Returns
        -------
        matplotlib.figure.Figure
            A bar for each kernel and shape.

        Examples
        --------
        >>> recording.plot().savefig("profile.png")
        """
        from vkkit.recording.figure import profile_figure

        return profile_figure(self._headline()[0], self._footer(), self.rows)

    def _headline(self) -> list[str]:
        program = Path(self.command[0]).name if self.command else "the program"
        counted = f"{self._count:,} dispatch{'es' * (self._count != 1)}"
        lines = [f"{program}: {counted}, {duration(self.total_us)} on the device{self._how_it_ended()}"]
        if self._unfinished:
            named = ", ".join(f"{one.index} ({one.kernel})" for one in self._unfinished[:_LINES_SHOWN])
            more = self._unfinished_count - _LINES_SHOWN
            lines.append(f"in flight: {named}" + (f" and {more:,} more" if more > 0 else ""))
        if not self._count:
            lines.append(_no_dispatches(self))
        elif not self._kept_count:
            lines.append("It holds no tensors.")
        elif self._archive is None:
            lines.append(
                f"This profile holds no tensors. Its {SUFFIX} file has those of {self._kept_count:,} "
                f"of the dispatches, {size_text(self._kept_bytes)}."
            )
        else:
            lines.append(
                f"It holds the tensors of {self._kept_count:,} of them, {size_text(self._kept_bytes)}: "
                "your weights and your data. Mind whom you give it to."
            )
        for one in self._omissions[:_LINES_SHOWN]:
            lines.append(
                f"not kept: {one.count:,} of {one.kernel}, from dispatch {one.first} on: {one.reason}"
            )
        if (more := len(self._omissions) - _LINES_SHOWN) > 0:
            lines.append(f"... and {more:,} more in .left_out")
        if untimed := self._count - self._unfinished_count - sum(row.timed for row in self._profile):
            lines.append(f"not timed: {untimed:,} dispatches")
        return lines

    def _how_it_ended(self) -> str:
        if self.ending == "signal":
            known = {one.value: one.name for one in signal.Signals}
            return f"; it was killed by {known.get(-self.returncode, f'signal {-self.returncode}')}"
        endings = {
            "timeout": f"; it was stopped after {self.seconds:.1f} s",
            "interrupt": "; it was interrupted",
            "device lost": "; the device was lost",
        }
        return endings.get(self.ending, f"; it exited with {self.returncode}" if self.returncode else "")

    def _table(self) -> list[dict[str, Any]]:
        return [row | {"groups": grid_text(row["groups"])} for row in self.rows]

    def _shown(self) -> list[dict[str, Any]]:
        rows = self.rows
        shown = [
            {
                "share": f"{row['share']:.1%}",
                "kernel": row["kernel"],
                "groups": grid_text(row["groups"]),
                "bytes": row["bytes"],
                "count": row["count"],
                "each": None if row["mean_us"] is None else duration(row["mean_us"]),
                "kept dispatch": None if row["kept"] is None else str(row["kept"]),
            }
            for row in rows[:_ROWS_SHOWN]
        ]
        if rest := rows[_ROWS_SHOWN:]:
            share, count = (sum(row[key] for row in rest) for key in ("share", "count"))
            shown.append({"share": f"{share:.1%}", "kernel": f"{len(rest):,} more in .rows", "count": count})
        return shown

    def _footer(self) -> str:
        return f"{self.device.name} ({self.device.driver})" if self.device.name else ""


def summary_lines(recording: Recording) -> list[str]:
    """What stands above its table: how the program ended, what is kept, and what is not."""
    return recording._headline()


def how_it_ended(recording: Recording) -> str:
    """A clause that starts with "; ", or "" if the program exited with 0."""
    return recording._how_it_ended()


def size_text(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 100_000 else f"{size:,} bytes"


def grid_text(groups: Sequence[int] | None) -> str:
    return "other shapes" if groups is None else " x ".join(map(str, groups))


def _no_dispatches(recording: Recording) -> str:
    last_words = recording.stderr.strip().splitlines()[-3:] if recording.returncode else []
    opened = "dispatched nothing" if recording.device.name else "opened no Vulkan device"
    hint = " llama.cpp uses a CPU driver only with GGML_VK_VISIBLE_DEVICES=0." * (
        "llama" in shlex.join(recording.command[:1])
    )
    return " ".join([f"It {opened}.{hint}", *(["It said:", *last_words] if last_words else [])])


def file_of(recording: Recording) -> Archive:
    if recording._archive is None:
        raise UsageError(
            f"this recording was read from JSON, which holds no dispatches; open its {SUFFIX} file"
        )
    return recording._archive


def summary_of(recording: Recording, profiler: Profiler, writer: ArchiveWriter) -> dict[str, Any]:
    """What a file says of itself, once its pages are written."""
    counted = replace(
        recording,
        _profile=profiler.profile,
        _omissions=profiler.left_out,
        _unfinished=tuple(profiler.unfinished),
        _count=profiler.count,
        _kept_count=profiler.kept_count,
        _kept_bytes=writer.tensor_bytes,
        _unfinished_count=profiler.unfinished_count,
    )
    stored: dict[str, Any] = converter_for(Recording, RESULTS[Recording._format]).unstructure(counted)
    return stored


def open_recording(path: PathLike) -> Recording:
    return recording_in(Archive(Path(path).expanduser()))


def recording_in(archive: Archive) -> Recording:
    with archive.reading():
        recording = converter_for(Recording, RESULTS[Recording._format]).structure(archive.summary, Recording)
        repr(recording)
    return replace(recording, _archive=archive)


def chosen_range(recording: Recording, dispatches: int | range | slice | RecordedDispatch | None) -> range:
    """The indices of some dispatches that follow each other."""
    everything = range(recording._count)
    if dispatches is None:
        return everything
    if isinstance(dispatches, RecordedDispatch):
        if archive_of(dispatches) != recording._archive:
            raise UsageError(f"{dispatches!r} is of another recording")
        dispatches = dispatches.index
    try:
        if isinstance(dispatches, range | slice):
            chosen = everything[dispatches.start : dispatches.stop : dispatches.step]
        else:
            chosen = range(start := everything[operator.index(dispatches)], start + 1)
    except (TypeError, IndexError, ValueError):
        chosen = range(0)
    # A slice ends where the recording does, as a list's would. A range names each of its indices.
    if not chosen or chosen.step != 1 or (isinstance(dispatches, range) and chosen != dispatches):
        raise UsageError(f"{dispatches!r} is no run of the recording's {len(everything):,} dispatches")
    return chosen


def _pages_within(archive: Archive, chosen: range) -> Iterator[Page]:
    for first, page in archive.pages(chosen.start):
        if first >= chosen.stop:
            return
        ends = np.append(page.dispatch_rows, len(page.rows))
        start = ends[chosen.start - first] if chosen.start > first else 0
        yield page.part(int(start), int(ends[min(chosen.stop - first, len(ends) - 1)]))


def _write_part(recording: Recording, path: PathLike, dispatches: Any) -> None:
    archive, chosen = file_of(recording), chosen_range(recording, dispatches)
    pipeline_numbers, view_numbers = set(), {0}
    for page in _pages_within(archive, chosen):
        pipeline_numbers.update(page.rows["pipeline"][page.dispatch_rows].tolist())
        view_numbers.update(np.unique(page.ranges["view"]).tolist())
    used, viewed = sorted(pipeline_numbers), sorted(view_numbers)
    pipelines = [archive.pipelines[number] for number in used]
    views = [archive.views[number - 1] for number in viewed[1:]]
    if dispatches is not None:
        name = tuple(Path(word).name for word in recording.command[:1])
        recording = replace(recording, command=name, env={}, folder="", stdout="", stderr="")
    with writing_atomically(path) as draft, zipfile.ZipFile(draft, "w") as file:
        writer, profiler = ArchiveWriter(file), Profiler(pipelines, archive.refusals)
        for page in _pages_within(archive, chosen):
            page.rows["pipeline"] = np.searchsorted(used, page.rows["pipeline"])
            page.ranges["view"] = np.searchsorted(viewed, page.ranges["view"])
            for position in np.flatnonzero(page.rows["capture_size"]).tolist():
                with archive.reading():
                    capture = page.capture_of(position)
                for span, *names in capture.regions if capture else ():
                    for stored in filter(None, names):
                        writer.add_tensor(memoryview(archive.tensor(stored, span.size)))
            writer.add_pages([page], profiler)
        modules = {one.module: archive.module(one.module) for one in pipelines if one.module}
        summary = summary_of(recording, profiler, writer)
        writer.finish(summary, archive.devices, pipelines, modules, views, archive.refusals)
