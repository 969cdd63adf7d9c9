"""The verb `read`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from vkkit.checking.report import Report
from vkkit.errors import UsageError
from vkkit.files import PathLike
from vkkit.fleet.survey import Survey
from vkkit.fleet.sweep import Sweep
from vkkit.hunting.result import Hunt
from vkkit.patching.patch import Patch
from vkkit.program_tuning.result import ProgramTuning
from vkkit.recording.archive import is_archive
from vkkit.recording.recording import Recording, open_recording
from vkkit.recording.sources import SourcesLike
from vkkit.replaying.result import RecordingReport
from vkkit.storage.results import read_result
from vkkit.timing.comparison import Comparison
from vkkit.timing.roofline import Roofline
from vkkit.timing.timing import Timing
from vkkit.tuning.tuning import Tuning

CLASSES: dict[str, type] = {
    "vkkit.Report": Report,
    "vkkit.Hunt": Hunt,
    "vkkit.Timing": Timing,
    "vkkit.Comparison": Comparison,
    "vkkit.Tuning": Tuning,
    "vkkit.Roofline": Roofline,
    "vkkit.Survey": Survey,
    "vkkit.Sweep": Sweep,
    "vkkit.Recording": Recording,
    "vkkit.RecordingReport": RecordingReport,
    "vkkit.Patch": Patch,
    "vkkit.ProgramTuning": ProgramTuning,
}


def read(path: PathLike, *, sources: SourcesLike | None = None) -> Any:
    """Read a recording, a patch, or a result that was saved as .json.

    A recording is read as far as it is used. A .json file holds no functions and no whole tensors: a kernel
    that had a function needs it set again before it runs,
    and a report has its error figures but not its `arrays()`.

    Parameters
    ----------
    path : str or Path
        The file, from this version of vkkit or any earlier one.
    sources : Checkout, path, or list of those, optional
        Where a recording's shaders come from, as for `Recording.with_sources`.

    Returns
    -------
    Report, Hunt, Timing, Comparison, Tuning, Roofline, Survey, Recording or Patch
        Whichever was saved.

    Raises
    ------
    FileError
        If the file is missing, damaged, not a result, or in a later format.
    UsageError
        If `sources` is given for anything but a recording.

    Examples
    --------
    >>> vkkit.check(kernel, case).save("report.json")
    >>> vkkit.read("report.json").ok
    True
    """
    result = open_recording(path) if is_archive(Path(path).expanduser()) else read_result(path, CLASSES)
    if sources is None:
        return result
    if not isinstance(result, Recording):
        raise UsageError(f"sources= is for a recording, but {path} holds a {type(result).__name__}")
    return result.with_sources(sources)
