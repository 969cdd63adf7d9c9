"""What a hunt has tried, what it has had to leave, and what it can only warn of."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from vkkit.checking.judging import without_arrays
from vkkit.checking.report import CaseReport, severity
from vkkit.errors import Error
from vkkit.hunting.places import DRIVER, SIMULATOR, Place
from vkkit.hunting.probe import Domains, Probe
from vkkit.hunting.profiles import Misfit
from vkkit.results.tables import listed

_MOST_REFUSALS = 6


class Log:
    def __init__(self) -> None:
        self.runs: Counter[str] = Counter()  # by place
        self.drives = False  # whether there is a driver, and it has refused nothing
        self.rounded = 0  # runs that were outside their tolerance by rounding alone
        self.worst: CaseReport | None = None  # of those that pass
        self.refusals: dict[str, list[Error]] = {}  # by place
        self._stalled: set[str] = set()
        self._warnings: list[str] = []
        self._probes: list[Probe] = []
        self._subgroup_sizes: set[int] = set()
        self._skipped: dict[str, str] = {}  # what, and an example
        self._misfits: dict[tuple[str, str], dict[str, Misfit]] = defaultdict(dict)

    def ran(self, probe: Probe, place: Place, report: CaseReport) -> None:
        self.runs[place.name] += 1
        self._probes.append(probe)
        if place.simulated and report.device:
            self._subgroup_sizes.add(report.device.subgroup_size)
        if report.ok and (self.worst is None or severity(report) > severity(self.worst)):
            self.worst = without_arrays(report) if probe.edge else report

    def given_up(self, place: Place) -> bool:
        """Not at the first refusal: other sizes may make another shader."""
        refusing = not self.runs[place.name] and len(self.refusals.get(place.name, ())) >= _MOST_REFUSALS
        return refusing or place.name in self._stalled

    def stalled(self, driver: Place) -> None:
        """If it has yet to end a case, each further one would cost as much for nothing."""
        if not self.runs[driver.name]:
            self._stalled.add(driver.name)
            self.drives = False

    def warn(self, text: str) -> None:
        self._warnings.append(text)

    def skip(self, what: str, example: str = "") -> None:
        self._skipped.setdefault(what, example)

    def refused(self, place: str, error: Error) -> None:
        self.refusals.setdefault(place, []).append(error)
        self.drives &= place != DRIVER

    def misfit(self, misfit: Misfit) -> None:
        known = self._misfits[misfit.step, misfit.unit]
        known[misfit.profile] = max(known.get(misfit.profile, misfit), misfit, key=lambda found: found.need)

    def all_warnings(self) -> Iterator[str]:
        told = {}  # a local size along one axis is a number of invocations too, and is told once
        for by_profile in self._misfits.values():
            worst = max(by_profile.values(), key=lambda misfit: misfit.need)
            limits = listed(misfit.limit for misfit in by_profile.values())
            told[worst.step, worst.need, limits] = f"{worst.problem}; {limits}"
        yield from told.values()
        yield from self._warnings

    def tried(self, domains: Domains) -> Iterator[str]:
        sizes = f" at subgroup size {listed(sorted(self._subgroup_sizes))}"
        places = (
            f"{count:,} on {place}" + sizes * (place == SIMULATOR) for place, count in self.runs.items()
        )
        yield "runs: " + "; ".join(places)
        for name, domain in domains.items():
            values = [probe.sizes[name] for probe in self._probes]
            count = len(set(map(repr, values)))
            if isinstance(domain, tuple):
                yield f"{name}: {count:,} value{'s' * (count != 1)} from {min(values):,} to {max(values):,}"
            else:
                yield f"{name}: {count:,} of its {len(domain):,} choices"
        if edges := dict.fromkeys(probe.edge for probe in self._probes if probe.edge):
            yield f"values: {', '.join(['uniform', *edges])}"
        if self.rounded:
            yield f"{self.rounded:,} of the runs exceeded the tolerance by no more than rounding explains"

    def not_tried(self, domains: Domains) -> Iterator[str]:
        for place, (error, *_) in self.refusals.items():
            yield f"{'some cases on ' * bool(self.runs[place])}{place}: {error}"
        for what, example in self._skipped.items():
            yield f"{what}, such as {example}" if example else what
        for name, domain in domains.items():
            if (
                isinstance(domain, tuple)
                and (top := max(probe.sizes[name] for probe in self._probes)) < domain[1]
            ):
                yield f"{name} above {top:,}"
