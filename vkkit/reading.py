"""The verb `read`."""

from __future__ import annotations

from typing import Any

from vkkit.checking.report import Report
from vkkit.files import PathLike
from vkkit.hunting.result import Hunt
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
}


def read(path: PathLike) -> Any:
    """Read a result that was saved as .json.

    A file holds no functions and no whole tensors. A kernel that had a function needs it set again before
    it runs, and a report has its error figures but not its `arrays()`.

    Parameters
    ----------
    path : str or Path
        The file, from this version of vkkit or any earlier one.

    Returns
    -------
    Report, Hunt, Timing, Comparison, Tuning or Roofline
        Whichever was saved.

    Raises
    ------
    FileError
        If the file is missing, damaged, not a result, or in a later format.

    Examples
    --------
    >>> vkkit.check(kernel, case).save("report.json")
    >>> vkkit.read("report.json").ok
    True
    """
    return read_result(path, CLASSES)
