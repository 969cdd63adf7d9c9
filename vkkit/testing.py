"""For your own test suites."""

from __future__ import annotations

from vkkit.checking.report import Report
from vkkit.errors import UsageError
from vkkit.hunting.saved import load_case, save_case

__all__ = ["assert_ok", "load_case", "save_case"]


def assert_ok(report: Report) -> None:
    """Raise an AssertionError that holds the whole report, if `check` or `hunt` found anything."""
    __tracebackhide__ = True  # pytest then points at the caller
    if not isinstance(report, Report):
        raise UsageError(f"assert_ok takes the result of check or hunt, not {type(report).__name__}")
    if not report.ok:
        raise AssertionError(repr(report))
