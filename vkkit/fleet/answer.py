"""One device's part of a survey, and its verdict."""

from __future__ import annotations

from dataclasses import dataclass

from vkkit.checking.report import Report
from vkkit.fleet.member import ERROR, FAIL, UNSUPPORTED, FleetDevice, NoResult
from vkkit.fleet.sweep import Sweep
from vkkit.hunting.result import Hunt
from vkkit.timing.comparison import Comparison
from vkkit.timing.timing import Timing
from vkkit.tuning.tuning import Tuning

PASS, TIMED, INCONCLUSIVE = "pass", "timed", "inconclusive"
DeviceResult = Report | Hunt | Timing | Comparison | Tuning | Sweep | NoResult


@dataclass(frozen=True)
class Answer:
    """A file needs a type for each key, so each kind of result has a field. Exactly one is set."""

    device: FleetDevice
    sharers: int = 1  # the like devices that made the result together
    report: Report | None = None
    hunt: Hunt | None = None
    timing: Timing | None = None
    comparison: Comparison | None = None
    tuning: Tuning | None = None
    sweep: Sweep | None = None
    no_result: NoResult | None = None

    @property
    def result(self) -> DeviceResult:
        (found,) = (value for name in _FIELDS.values() if (value := getattr(self, name)) is not None)
        result: DeviceResult = found
        return result

    @property
    def status(self) -> str:
        """A finding makes it "fail". Else whatever the device could not do keeps it from being a pass."""
        match result := self.result:
            case NoResult():
                return result.status if result.status not in (PASS, TIMED) else ERROR
            case Timing():
                return TIMED
            case Hunt() if not result.findings:
                return UNSUPPORTED if result.refusal else INCONCLUSIVE if result.inconclusive else PASS
            case Tuning() if all(trial.status == UNSUPPORTED for trial in result.trials):
                return UNSUPPORTED
            case Sweep() if not result.ok:
                statuses = {verdict.status for verdict in result.verdicts}
                return FAIL if "FAIL" in statuses else ERROR if "ERROR" in statuses else UNSUPPORTED
        return PASS if result.ok else FAIL

    @property
    def ok(self) -> bool:
        return self.status in (PASS, TIMED)


_FIELDS = {
    Report: "report",
    Hunt: "hunt",
    Timing: "timing",
    Comparison: "comparison",
    Tuning: "tuning",
    Sweep: "sweep",
    NoResult: "no_result",
}


def answer_of(device: FleetDevice, result: DeviceResult, sharers: int = 1) -> Answer:
    return Answer(device, sharers, **{_FIELDS[type(result)]: result})  # type: ignore[arg-type]
