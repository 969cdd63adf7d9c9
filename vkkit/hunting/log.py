"""What a hunt has tried, what it has had to leave, and what it can only warn of."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from vkkit.checking.check import without_arrays
from vkkit.checking.report import CaseReport
from vkkit.errors import Error
from vkkit.hunting.probe import Probe, Sizes
from vkkit.hunting.profiles import Misfit
from vkkit.hunting.sizes import Domains, growth
from vkkit.runtime.device import Device


def listed(things: Iterable[object]) -> str:
    words = [str(thing) for thing in things]
    return " and ".join([", ".join(words[:-1]), words[-1]] if words[1:] else words)


def _place(device: Device) -> str:
    if device.backend == "sim":
        return "the simulator"
    return "the validation layer" if device._settings.layer else "the driver"


class Log:
    def __init__(self) -> None:
        self.runs: Counter[str] = Counter()  # by place
        self.rounded = 0  # runs that were outside their tolerance by rounding alone
        self.worst: CaseReport | None = None  # of those that pass
        self.warnings: list[str] = []
        self.refusals: dict[str, Error] = {}  # by place
        self._probes: list[Probe] = []
        self._costs: list[tuple[Sizes, float]] = []
        self._subgroup_sizes: set[int] = set()
        self._skipped: dict[str, str] = {}  # what, and an example
        self._misfits: dict[tuple[str, str], dict[str, Misfit]] = defaultdict(dict)

    @property
    def on_driver(self) -> bool:
        return bool(self.runs["the driver"])

    def ran(self, probe: Probe, device: Device, report: CaseReport, seconds: float) -> None:
        self.runs[_place(device)] += 1
        self._probes.append(probe)
        if _place(device) == "the driver":
            self._costs += [(probe.sizes, seconds)] * report.ok
        elif device.backend == "sim" and report.device:
            self._subgroup_sizes.add(report.device.subgroup_size)
        if report.ok and (self.worst is None or report._severity > self.worst._severity):
            self.worst = without_arrays(report) if probe.edge else report

    def forecast(self, probe: Probe, power: int = 1) -> float:
        """Seconds that a probe takes on the driver at the most, if cost grows with that power of each size."""
        costs = (seconds * growth(sizes, probe.sizes) ** power for sizes, seconds in self._costs)
        return min(costs, default=math.inf)

    def skip(self, what: str, example: str = "") -> None:
        self._skipped.setdefault(what, example)

    def refused(self, device: Device, error: Error) -> None:
        self.refusals.setdefault(_place(device), error)

    def misfit(self, misfit: Misfit) -> None:
        known = self._misfits[misfit.step, misfit.unit]
        known[misfit.profile] = max(known.get(misfit.profile, misfit), misfit, key=lambda found: found.need)

    def all_warnings(self) -> Iterator[str]:
        for by_profile in self._misfits.values():
            worst = max(by_profile.values(), key=lambda misfit: misfit.need)
            yield f"{worst.problem}; {listed(misfit.limit for misfit in by_profile.values())}"
        yield from self.warnings

    def tried(self, domains: Domains) -> Iterator[str]:
        sizes = f" at subgroup size {listed(sorted(self._subgroup_sizes))}"
        places = (
            f"{count:,} on {place}" + sizes * (place == "the simulator") for place, count in self.runs.items()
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
            yield f"{self.rounded:,} of the runs exceeded the tolerance, but by no more than rounding explains"

    def not_tried(self, domains: Domains) -> Iterator[str]:
        for place, error in self.refusals.items():
            yield f"{'some cases on ' * bool(self.runs[place])}{place}: {error}"
        for what, example in self._skipped.items():
            yield f"{what}, such as {example}" if example else what
        for name, domain in domains.items():
            if (
                isinstance(domain, tuple)
                and (top := max(probe.sizes[name] for probe in self._probes)) < domain[1]
            ):
                yield f"{name} above {top:,}"
