"""The verb `read`."""

from __future__ import annotations

from typing import Any

from vkkit.checking.report import Report
from vkkit.files import PathLike
from vkkit.hunting.result import Hunt
from vkkit.results.result import Result
from vkkit.results.stored import parse
from vkkit.timing.comparison import Comparison
from vkkit.timing.roofline import Roofline
from vkkit.timing.timing import Timing
from vkkit.tuning.tuning import Tuning

_KINDS: tuple[type[Result], ...] = (Report, Hunt, Timing, Comparison, Tuning, Roofline)


def read(path: PathLike) -> Any:
    """A result that was saved as .json."""
    return parse(path, {kind.__name__: kind for kind in _KINDS})
