"""The record behind a hunt's `tried`, `not_tried` and `warnings`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from vkkit.checking.blind_spots import checks_values, without_rare_blanks
from vkkit.checking.finding import place_text
from vkkit.checking.judging import without_arrays
from vkkit.checking.report import CaseReport, reached_by, severity
from vkkit.errors import Error
from vkkit.hunting.cases import DRIVER, SIMULATOR, CaseKey, Domains, RunPlace
from vkkit.hunting.profiles import ExceededLimit
from vkkit.results.tables import listed, settings_text
from vkkit.runtime.observation import Reached, Site, add_reached

_MOST_REFUSALS = 6  # more than one, since other sizes may compile to a shader that is accepted
_NAMED_CHOICES = 6
_TELLING = 64  # elements; among hundreds of smaller cases, some get a warning by chance


class Log:
    def __init__(self) -> None:
        self.runs: Counter[str] = Counter()  # by place
        self.has_driver = False  # whether there is a driver, and it has refused nothing
        self.rounded = 0  # runs that were outside their tolerance by rounding alone
        self.on_worst_device = 0  # cases that were run as the worst conforming device
        self.met_tie: dict[
            Site, bool
        ] = {}  # for each line with a round(), whether one of them had a tie there
        self.worst: CaseReport | None = None  # the passing case with the largest error
        self.refusals: dict[str, list[Error]] = {}  # by place
        self.timed_out: set[str] = set()  # the places where a run was too slow, and not taken for a hang
        self._abandoned: set[str] = set()
        self.warnings: list[str] = []
        self._ordinary: list[CaseReport] = []  # with no outputs, and only for their warnings
        self._checked_values = False  # whether a run on uniform values had any to compare, or failed
        self.reached: Reached = {}  # by the simulated runs whose outputs were compared
        self._cautioned: set[tuple[str, Site]] = set()
        self._keys: list[CaseKey] = []
        self._simulated: list[CaseKey] = []
        self.subgroup_sizes: set[int] = set()  # in any place
        self._simulated_sizes: set[int] = set()
        self._skipped: dict[str, str] = {}  # what, and an example
        # For each step and unit, the largest need that exceeded each profile.
        self._exceeded: dict[tuple[str, str], dict[str, ExceededLimit]] = defaultdict(dict)

    def ran(self, key: CaseKey, place: RunPlace, report: CaseReport) -> None:
        self.runs[place.name] += 1
        self._keys.append(key)
        add_reached(self.reached, reached_by(report))
        if report.device:
            self.subgroup_sizes.add(report.device.subgroup_size)
        if place.simulated and report.device:
            self._simulated.append(key)
            self._simulated_sizes.add(report.device.subgroup_size)
        if report.caveat:
            self.skip(report.caveat)
        self._checked_values |= not report.ok or (not key.edge and checks_values(report))
        if not key.edge and any(output.size >= _TELLING for output in report.outputs.values()):
            self._ordinary.append(replace(report, outputs={}))
        if report.ok and (self.worst is None or severity(report) > severity(self.worst)):
            self.worst = without_arrays(report) if key.edge else report

    @property
    def inconclusive(self) -> bool:
        """Whether timeouts left the driver, or every place, with no finished run."""
        return (DRIVER in self.timed_out and not self.runs[DRIVER]) or bool(self.timed_out and not self.runs)

    def given_up(self, place: RunPlace) -> bool:
        refusing = not self.runs[place.name] and len(self.refusals.get(place.name, ())) >= _MOST_REFUSALS
        return refusing or place.name in self._abandoned

    def give_up_if_unused(self, driver: RunPlace) -> None:
        """Stop using a driver that is too slow to have finished any case."""
        if not self.runs[driver.name]:
            self._abandoned.add(driver.name)
            self.has_driver = False

    def without_cautions(self, report: CaseReport, cautions: dict[tuple[str, Site], str]) -> CaseReport:
        """Make the simulator's warnings the hunt's own, once for each line, however small the case."""
        self.warnings += [text for site, text in cautions.items() if site not in self._cautioned]
        self._cautioned.update(cautions)
        return replace(
            report, warnings=tuple(text for text in report.warnings if text not in cautions.values())
        )

    def skip(self, what: str, example: str = "") -> None:
        self._skipped.setdefault(what, example)

    def refused(self, place: str, error: Error) -> None:
        self.refusals.setdefault(place, []).append(error)
        if place == DRIVER:
            self.has_driver = False

    def exceeded(self, limit: ExceededLimit) -> None:
        known = self._exceeded[limit.step, limit.unit]
        known[limit.profile] = max(known.get(limit.profile, limit), limit, key=lambda one: one.need)

    def all_warnings(self) -> list[str]:
        texts = {}  # keyed without the unit, so that a local size in x is not repeated as invocations
        for by_profile in self._exceeded.values():
            worst = max(by_profile.values(), key=lambda one: one.need)
            limits = listed(one.limit for one in by_profile.values())
            texts[worst.step, worst.need, limits] = f"{worst.problem}; {limits}"
        warned = (case for case in without_rare_blanks(self._ordinary) if case.warnings)
        blind_spots = [
            f"{text} ({settings_text({**case.sizes, 'seed': case.seed})})" if case.seed is not None else text
            for case in islice(warned, 1)  # the others would say the same
            for text in case.warnings
        ]
        if self.runs and not (self._checked_values or self.rounded or blind_spots):
            blind_spots = ["every reference is empty, NaN or out of range, so no value was checked"]
        return [*texts.values(), *blind_spots, *self.warnings]

    def tried(self, domains: Domains) -> Iterator[str]:
        places = {place: f"{count:,} on {place}" for place, count in self.runs.items()}
        if SIMULATOR in places:
            places[SIMULATOR] += f" at subgroup size {listed(sorted(self._simulated_sizes))}"
        yield "runs: " + ("; ".join(places.values()) or "none that finished")
        for name, domain in domains.items():
            values = [key.sizes[name] for key in self._keys]
            count = len(set(map(repr, values)))
            if isinstance(domain, tuple):
                noun = "value" if count == 1 else "values"
                yield f"{name}: {count:,} {noun} from {min(values):,} to {max(values):,}"
            else:
                yield f"{name}: {count:,} of its {len(domain):,} choices"
        if edges := dict.fromkeys(key.edge for key in self._keys if key.edge):
            yield f"values: {', '.join(['uniform', *edges])}"
        if count := self.on_worst_device:
            yield f"{count:,} case{'s' * (count != 1)} as the worst conforming device computes"
        if self.rounded:
            yield f"{self.rounded:,} of the runs exceeded the tolerance by no more than rounding explains"

    def not_tried(self, domains: Domains) -> Iterator[str]:
        for place, (error, *_) in self.refusals.items():
            yield f"some cases on {place}: {error}" if self.runs[place] else f"{place}: {error}"
        for what, example in self._skipped.items():
            yield f"{what}, such as {example}" if example else what
        if untied := [place_text(*site) for site, met in self.met_tie.items() if not met]:
            yield f"a tie at {listed(untied)}, which a device may round either way. No case had one"
        anywhere = list(_left_out(domains, self._keys))
        yield from anywhere
        simulated = _left_out(domains, self._simulated) if self._simulated else ()
        if driver_only := [text for text in simulated if text not in anywhere]:
            yield f"on {SIMULATOR}, which alone sees races and undefined values: {'; '.join(driver_only)}"


def _left_out(domains: Domains, keys: Sequence[CaseKey]) -> Iterator[str]:
    """For each size, the top of its range or those of its choices that none of these cases has."""
    for name, domain in domains.items():
        values = [key.sizes[name] for key in keys]
        if isinstance(domain, tuple):
            if max(values) < domain[1]:
                yield f"{name} above {max(values):,}"
            continue
        tried = set(map(repr, values))
        if missing := [repr(choice) for choice in domain if repr(choice) not in tried]:
            more = len(missing) - _NAMED_CHOICES
            yield f"{name}={', '.join(missing[:_NAMED_CHOICES])}" + f" and {more:,} more" * (more > 0)
