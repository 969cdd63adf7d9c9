"""One run of a program under a patch."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from vkkit.patching.replacement import Replacement
from vkkit.patching.swapping import Swapper
from vkkit.recording.collector import Collector
from vkkit.recording.history import ExecutionLog
from vkkit.recording.keeping import Keeper, Selection
from vkkit.recording.launch import ProgramRun, run_with_layer
from vkkit.recording.pipelines import RecordedPipeline
from vkkit.recording.profile import Profiler
from vkkit.recording.recorder import RunRecorder
from vkkit.results.tables import duration
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.foreign import NO_DEVICE

RowTime = tuple[RecordedPipeline, tuple[int, ...] | None, int | None, float]  # groups, bytes, microseconds
_NO_DEVICE_SEEN = (
    "The patch did not run: the program opened no Vulkan device, or did so without vkkit's layer."
)


@dataclass(frozen=True, repr=False)
class PatchedRun:
    """How a program ran under a patch. `Patch.run` returns it.

    Attributes
    ----------
    returncode : int
        The program's exit status, or minus the signal that ended it.
    stdout, stderr : str
        What it printed, if that was captured.
    seconds : float
        How long it ran.
    timed_out : bool
        Whether it was stopped at the timeout.
    replaced : int
        How many dispatches ran a new shader.
    counts : tuple of int
        The same for each of the patch's replacements, in their order.
    notes : tuple of str
        Why a replacement ran for none or only some of its pipeline's dispatches; a line for each.
    device_us : float or None
        The time of all dispatches on the device, if the run was `timed`.
    device : DeviceInfo
        The device of the last pipeline that it used.

    Examples
    --------
    >>> dispatch = recording.dispatches[0]
    >>> run = vkkit.Patch().replace(dispatch, kernel).run(program)
    >>> run.returncode, run.replaced, run.stdout
    (0, 1, '9900.0\\n')
    """

    returncode: int
    stdout: str
    stderr: str
    seconds: float
    timed_out: bool
    replaced: int
    counts: tuple[int, ...]
    notes: tuple[str, ...]
    device_us: float | None
    device: DeviceInfo
    _row_us: tuple[RowTime, ...] = ()
    _dispatch_count: int = 0

    def __repr__(self) -> str:
        ran = f"{self.replaced:,} dispatch{'es' * (self.replaced != 1)} ran a new shader"
        ended = "was stopped" if self.timed_out else f"exited with {self.returncode}"
        on_device = "" if self.device_us is None else f", with {duration(self.device_us)} on the device"
        first = ran if self.replaced else "The patch matched nothing"
        return "\n".join([f"{first}; the program {ended} after {self.seconds:.2f} s{on_device}", *self.notes])


def time_by_row(run: PatchedRun) -> tuple[RowTime, ...]:
    """Of a timed run, by the program's own pipelines and grids, whatever ran in their place."""
    return run._row_us


def dispatch_count(run: PatchedRun) -> int:
    """How many dispatches a timed run made in all. It is 0 for a run that was not timed."""
    return run._dispatch_count


def run_patched(
    replacements: Sequence[Replacement],
    launch: ProgramRun,
    timed: bool,
    tick: Callable[[], object] | None = None,
) -> PatchedRun:
    """With no replacement and no timing, the layer stays off. `tick` is called while the program runs."""
    with tempfile.TemporaryFile() as spool, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # In a folder, since on Windows no other process could open a NamedTemporaryFile.
        swapper = Swapper(replacements, Path(folder, "counts"))
        history, collector = ExecutionLog(spool), Collector(swapper)
        if timed:
            keeper = Keeper(Selection(), 0)
            collector = RunRecorder(
                history, keeper, lambda _: ("", 0), lambda _, pipeline, __: pipeline, swapper
            )
        ended = run_with_layer(launch, collector.new_handler if timed or replacements else None, tick)
        if ended.stopped_by == "interrupt" and launch.capture:
            raise KeyboardInterrupt
        counts = swapper.counts()
        profiler = Profiler(collector.pipelines)
        for page in history.pages():
            profiler.add(page)
    rows = tuple(
        (collector.pipelines[row.pipeline], row.groups, row.bytes, row.total_us) for row in profiler.profile
    )
    notes = (_note(swapper, index, one, counts[index]) for index, one in enumerate(replacements))
    return PatchedRun(
        returncode=ended.returncode,
        stdout=ended.stdout,
        stderr=ended.stderr,
        seconds=ended.seconds,
        timed_out=ended.stopped_by == "timeout",
        replaced=sum(counts),
        counts=counts,
        notes=(_NO_DEVICE_SEEN,) if replacements and not collector.devices else tuple(filter(None, notes)),
        device_us=sum(row[-1] for row in rows) if timed else None,
        device=collector.devices[collector.pipelines[-1].device] if collector.pipelines else NO_DEVICE,
        _row_us=rows,
        _dispatch_count=profiler.count,
    )


def _note(swapper: Swapper, index: int, replacement: Replacement, count: int) -> str | None:
    name, target = replacement.kernel.name, replacement.target.name
    if index not in swapper.matched:
        return (
            f"{name} did not run: the program used no pipeline with the code and constants of the recorded "
            f"{target}. It may be another version, or have another model or device."
        )
    if index in swapper.declined:
        reason = swapper.declined[index]
        return f"{name} replaced {target} in {count:,} of its dispatches, and elsewhere not: {reason}"
    return None
