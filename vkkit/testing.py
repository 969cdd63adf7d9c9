"""For your own test suites."""

from __future__ import annotations

from vkkit.checking.report import Report
from vkkit.errors import UsageError
from vkkit.storage.cases import load_case, save_case

__all__ = ["assert_ok", "load_case", "save_case"]


def assert_ok(report: Report) -> None:
    """Fail a test, with the whole report as the message, if `check` or `hunt` found anything.

    Parameters
    ----------
    report : Report or Hunt
        What `check` or `hunt` returned.

    Raises
    ------
    AssertionError
        If the report has a finding, or is an inconclusive hunt.
    UsageError
        If it is no report.

    Examples
    --------
    >>> vkkit.testing.assert_ok(vkkit.check(kernel, case))
    """
    __tracebackhide__ = True  # pytest then points at the caller
    if not isinstance(report, Report):
        raise UsageError(f"assert_ok takes the result of check or hunt, not {type(report).__name__}")
    if not report.ok:
        raise AssertionError(repr(report))
