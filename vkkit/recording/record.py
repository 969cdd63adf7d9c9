"""The verb `record`."""

from __future__ import annotations

import contextlib
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vkkit.errors import FileError
from vkkit.files import PathLike, writing_atomically
from vkkit.recording.archive import SUFFIX, Archive, ArchiveWriter
from vkkit.recording.history import ExecutionLog
from vkkit.recording.keeping import DEFAULT_LIMIT, Keep, Keeper, Selection, limit_of, selection_of
from vkkit.recording.launch import CommandLine, Ended, launch_of, run_with_layer
from vkkit.recording.naming import PipelineNamer
from vkkit.recording.pages import Page
from vkkit.recording.pipelines import RecordedPipeline
from vkkit.recording.profile import Profiler, name_of
from vkkit.recording.recorder import RunRecorder
from vkkit.recording.recording import Recording, recording_in, summary_of
from vkkit.recording.sources import SourcesLike, sources_of
from vkkit.recording.trust import remember_command
from vkkit.recording.wire import Flag
from vkkit.runtime.foreign import NO_DEVICE

_OUTPUT_STORED = 1_000_000  # characters


def record(
    command: CommandLine,
    path: PathLike,
    *,
    env: Mapping[str, Any] | None = None,
    cwd: PathLike | None = None,
    keep: Keep = "first",
    limit: float | str = DEFAULT_LIMIT,
    timeout: float | None = None,
    capture: bool = True,
    sources: SourcesLike = (),
) -> Recording:
    """Run a Vulkan program unchanged, time each of its dispatches, and keep the tensors of some.

    The file is written however the program ends: by a crash, a lost device, the timeout or an interrupt too.
    **It holds the program's tensors, and so its weights and its data.**

    Parameters
    ----------
    command : list of str
        The program and its arguments. No shell runs it.
    path : str or Path
        The file to write, by convention a ``.vkrec``. Under any other name, only a recording is replaced.
    env : dict, optional
        Variables to add to this process's environment. They are stored in the file.
    cwd : str or Path, optional
        The folder to run in.
    keep : str, int, range or list of those
        Whose tensors to keep. "first" is the first dispatch of each kernel and shape; there are also "all"
        and "none". Any other text takes every dispatch whose name contains it, or matches it if it has a
        wildcard. A number, a range, or text such as "100:200" takes dispatches by their index.
    limit : int or str
        The most bytes of tensors to store, such as "500MB". `Recording.left_out` lists the rest.
    timeout : float, optional
        Seconds after which the program is stopped.
    capture : bool
        Whether to store what the program prints. If False, it shares this process's input and output.
    sources : Checkout, path, or list of those
        Where its shaders come from, as for `Recording.with_sources`. The file gets only their names.

    Returns
    -------
    Recording
        Its `returncode` says whether the program succeeded.

    Raises
    ------
    FileError
        If the program cannot be started, or the file cannot be written.
    SetupError
        If vkkit was installed without its layer, as it is on systems other than Linux.

    Examples
    --------
    >>> recording = vkkit.record(program, "run.vkrec")
    >>> [dispatch.kept for dispatch in recording.dispatches]
    [True]
    """
    launch = launch_of(command, env, cwd, timeout, capture)
    remember_command(launch.command, launch.env, launch.folder)
    keeper = Keeper(selection_of(keep), limit_of(limit))
    opened = sources_of(sources)
    _refuse_other_files(Path(path).expanduser())
    with (
        writing_atomically(path) as draft,
        zipfile.ZipFile(draft, "w") as file,
        tempfile.TemporaryFile(dir=draft.parent) as spool,
    ):
        writer, history = ArchiveWriter(file), ExecutionLog(spool)
        recorder = RunRecorder(history, keeper, writer.add_tensor, PipelineNamer(opened))
        ended = run_with_layer(launch, recorder.new_handler)
        profiler = Profiler(recorder.pipelines, recorder.refusals)
        writer.add_pages(_with_reasons(history.pages(), keeper.selection, recorder.pipelines), profiler)
        time_on = Counter[int]()
        for row in profiler.profile:
            time_on[recorder.pipelines[row.pipeline].device] += 1 + int(row.total_us)
        busiest = [recorder.devices[number] for number, _ in time_on.most_common(1)]
        recording = Recording(
            command=launch.command,
            env=dict(launch.env),
            folder=launch.folder,
            returncode=ended.returncode,
            ending=_ending(ended, recorder.lost),
            seconds=ended.seconds,
            stdout=ended.stdout[-_OUTPUT_STORED:],
            stderr=ended.stderr[-_OUTPUT_STORED:],
            device=[*busiest, *recorder.devices, NO_DEVICE][0],
        )
        summary, tables = summary_of(recording, profiler, writer), (recorder.views, recorder.refusals)
        writer.finish(summary, recorder.devices, recorder.pipelines, recorder.modules, *tables)
    if ended.stopped_by == "interrupt" and capture:
        raise KeyboardInterrupt(f"the recording so far is in {path}")
    archive = Archive(Path(path).expanduser())
    return recording_in(archive.with_sources(opened, archive.pipelines))


def _refuse_other_files(path: Path) -> None:
    """A slip such as `vkkit record -o model.gguf` must not cost the user that file."""
    with contextlib.suppress(OSError, ValueError):
        if path.suffix.lower() == SUFFIX or not path.is_file() or not path.stat().st_size:
            return
        try:
            Archive(path)
        except FileError:
            raise FileError(
                f"{path} is not a recording, so it is not replaced; name a {SUFFIX} file"
            ) from None


def _ending(ended: Ended, lost: bool) -> str:
    return "device lost" if lost else ended.stopped_by or ("signal" if ended.returncode < 0 else "exit")


def _with_reasons(
    pages: Iterator[Page], selection: Selection, pipelines: Sequence[RecordedPipeline]
) -> Iterator[Page]:
    """Flag the dispatches that a range missed, and clear those that were copied only in case it took them."""
    first = 0
    for page in pages:
        indices = first + np.arange(len(page.dispatch_rows))
        for one in selection.ranges:
            inside = (indices >= one.start) & (indices < one.stop) & ((indices - one.start) % one.step == 0)
            positions = page.dispatch_rows[inside]
            page.rows["flags"][positions[page.rows["capture_size"][positions] == 0]] |= Flag.MISSED
        flags = page.rows["flags"]
        if selection.ranges and not selection.each_shape:
            positions = page.dispatch_rows
            for at in positions[
                flags[positions] & (Flag.OVER_LIMIT | Flag.MISSED) == Flag.OVER_LIMIT
            ].tolist():
                if not selection.names(name_of(pipelines[page.rows["pipeline"][at]], page, at)):
                    flags[at] ^= Flag.OVER_LIMIT
        first += len(indices)
        yield page
