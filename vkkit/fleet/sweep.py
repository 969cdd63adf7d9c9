"""Putting many ops through their suites on one device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from vkkit.checking.blind_spots import without_rare_blanks
from vkkit.checking.check import check
from vkkit.checking.coverage import Coverage, coverage_of
from vkkit.checking.finding import Finding
from vkkit.checking.judging import without_arrays
from vkkit.checking.report import reached_by
from vkkit.errors import Error, StoppedError, UnsupportedError
from vkkit.model.case import Case, with_origin
from vkkit.model.chain import Runnable
from vkkit.model.family import Family
from vkkit.progress import Reporter
from vkkit.results.result import Result
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import Device

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FINDINGS_SHOWN, _OPS_SHOWN = 3, 40
_WORST_FIRST = ("FAIL", "ERROR", "SKIP", "PASS")
Suite = Iterable[tuple[Runnable, Case]]


@dataclass(frozen=True)
class OpVerdict:
    """How one op did on its suite.

    Attributes
    ----------
    name : str
        The op, or ggml's variant.
    status : str
        "PASS" or "FAIL"; "SKIP" if the device refused any case; "ERROR" if the op could not be tried.
    cases : int
        How many cases ran.
    reason : str
        The cause of a "SKIP" or an "ERROR", or what a verdict on recorded cases rests on.
    findings : tuple of Finding
        All that the shader did wrong.
    warnings : tuple of str
        What limits what a pass shows, as in a report.
    coverage : Coverage or None
        The lines and branches that the suite ran, if the simulator ran it.

    Examples
    --------
    >>> (sweep,) = vkkit.Fleet(name="llvmpipe").sweep([vkkit.ops.arange]).results
    >>> sweep.verdicts[0].name, sweep.verdicts[0].status
    ('arange', 'PASS')
    """

    name: str
    status: str
    cases: int = 0
    reason: str = ""
    findings: tuple[Finding, ...] = ()
    warnings: tuple[str, ...] = ()
    coverage: Coverage | None = None

    def __str__(self) -> str:
        told = self.reason or f"{self.cases} case{'s' * (self.cases != 1)}"
        told += f"; {self.coverage}" if self.coverage and not self.findings else ""
        lines = [f"{self.status:<5} {self.name}: {told}", *map(str, self.findings[:_FINDINGS_SHOWN])]
        return "\n      ".join(lines)


def suite_of(kernel: Runnable, family: Family, suite: Iterable[Mapping[str, Any]], seed: int) -> Suite:
    """Make the cases one at a time. One with awkward values has their name among its sizes."""
    for sizes in suite:
        case = family.at(seed=seed, **sizes)
        yield kernel, with_origin(case, {**case.sizes, **sizes}, seed)


def check_suite(
    name: str,
    open_suite: Callable[[], Suite],
    device: Device,
    timeout: float,
    progress: Reporter | None = None,
) -> OpVerdict:
    """Check case by case, because a device may have only some of an op's types."""
    checked, status, reason = [], "PASS", ""
    try:
        for kernel, case in open_suite():
            try:
                (report,) = check(kernel, case, device=device, timeout=timeout, progress=progress).cases
            except UnsupportedError as refusal:
                status, reason = "SKIP", reason or str(refusal)
                continue
            checked.append(without_arrays(report))
            if any(finding.kind == "timeout" for finding in report.findings):
                break
    except StoppedError:
        raise
    except Exception as error:  # one op's fault must not end a sweep
        status = "SKIP" if isinstance(error, UnsupportedError) else "ERROR"
        reason = str(error) if isinstance(error, Error) else repr(error)
    findings = tuple(finding for report in checked for finding in report.findings)
    warnings = dict.fromkeys(text for report in without_rare_blanks(checked) for text in report.warnings)
    status, coverage = "FAIL" if findings else status, coverage_of(map(reached_by, checked))
    return OpVerdict(name, status, len(checked), reason, findings, tuple(warnings), coverage)


@dataclass(frozen=True, repr=False)
class Sweep(Result):
    """How each op did on one device: that device's result of `Fleet.sweep`. It is true if all passed.

    Attributes
    ----------
    device : DeviceInfo
        The device. Like ones may have run some of the ops.
    verdicts : tuple of OpVerdict
        One for each op.

    Examples
    --------
    >>> vkkit.Fleet(name="llvmpipe").sweep([vkkit.ops.arange]).results[0]
    1 PASS...
    """

    device: DeviceInfo
    verdicts: tuple[OpVerdict, ...]
    _format = "vkkit.Sweep"

    @property
    def ok(self) -> bool:
        """Whether every op passed all of its suite."""
        return bool(self.verdicts) and all(verdict.status == "PASS" for verdict in self.verdicts)

    def __bool__(self) -> bool:
        return self.ok

    def plot(self) -> Figure:
        """Draw how many ops had each status.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> vkkit.Fleet(name="llvmpipe").sweep([vkkit.ops.arange]).results[0].plot().get_suptitle()
        '1 PASS...'
        """
        from vkkit.fleet.figure import counts_figure

        return counts_figure(self._headline()[0], self._footer(), self._counts())

    def _counts(self) -> dict[str, int]:
        counts = Counter(verdict.status for verdict in self.verdicts)
        return {status: counts[status] for status in _WORST_FIRST if counts[status]}

    def _not_passed(self) -> list[OpVerdict]:
        others = (verdict for verdict in self.verdicts if verdict.status != "PASS")
        return sorted(others, key=lambda verdict: _WORST_FIRST.index(verdict.status))

    def _headline(self) -> list[str]:
        counts = ", ".join(f"{count:,} {status}" for status, count in self._counts().items())
        cases = sum(verdict.cases for verdict in self.verdicts)
        warned = sum(bool(verdict.warnings) for verdict in self.verdicts)
        others = self._not_passed()
        return [
            f"{counts} in {cases:,} cases" + f", {warned:,} with warnings" * bool(warned),
            *map(str, others[:_OPS_SHOWN]),
            *([f"... and {len(others) - _OPS_SHOWN:,} more in .verdicts"] if others[_OPS_SHOWN:] else []),
        ]

    def _table(self) -> list[dict[str, Any]]:
        return [
            {"op": one.name, "status": one.status, "cases": one.cases}
            | {"reason": one.findings[0].message if one.findings else one.reason}
            for one in self.verdicts
        ]

    def _shown(self) -> list[dict[str, Any]]:
        return []
