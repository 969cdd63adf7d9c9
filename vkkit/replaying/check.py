"""The check of a whole recording, in four passes that share a budget."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from vkkit.checking.accuracy import Accuracy
from vkkit.checking.finding import Finding, amended
from vkkit.checking.judging import without_arrays
from vkkit.checking.report import CaseReport
from vkkit.errors import UsageError
from vkkit.progress import Progress, Reporter
from vkkit.recording.dispatch import RecordedDispatch, kept_of, module_of, named_dispatches, pipeline_of
from vkkit.recording.pipelines import is_robust_for_images
from vkkit.recording.recording import Recording, file_of, how_it_ended
from vkkit.replaying.barriers import scan_barriers
from vkkit.replaying.conditioning import allowing_for_conditioning
from vkkit.replaying.conflicts import Confirmer
from vkkit.replaying.nans import nan_finding, written_nans
from vkkit.replaying.repeats import is_recorded_on
from vkkit.replaying.replay import CANNOT_REPLAY, CLOSE, DIFFERS, SAME, Compared, Replay
from vkkit.replaying.result import NOT_RUN, RecordingReport, Replayed
from vkkit.results.tables import printable
from vkkit.runtime.device import (
    Device,
    DeviceLike,
    as_device,
    direct_devices,
    direct_if_auto,
    shared_direct_device,
    simulator_beside,
)

DEFAULT_BUDGET = 120.0
_DRIVER, _SIMULATOR = "driver", "simulator"
_WORK_SHARE, _LEAST_WORK = 1 / 60, 0.5  # of the budget, for one run on the simulator
_REASONS_SHOWN, _FINDINGS_KEPT = 12, 100
_NO_TIME = "the budget was spent"


@dataclass
class _Notes:
    """What is known of one dispatch so far."""

    findings: list[Finding] = field(default_factory=list)
    compared: dict[str, Compared] = field(default_factory=dict)  # by place


def check_recording(
    recording: Recording, device: DeviceLike, timeout: float, budget: float, advance: Reporter
) -> RecordingReport:
    checker = _RecordingChecker(recording, device, timeout, budget, advance)
    checker.find_missing_barriers(checker.deadline(0.25))
    checker.find_first_nan(checker.deadline(0.33))
    if driver := checker.driver:
        checker.replay_all(_DRIVER, checker.deadline(0.67), lambda replay: replay.on_driver(driver, timeout))
    checker.replay_all(
        _SIMULATOR, checker.deadline(1), lambda replay: replay.on_simulator(checker.beside, checker.work)
    )
    return checker.report()


def _driver_for(recording: Recording, device: DeviceLike) -> Device | None:
    """The one that was asked for, or else the best other than the program's, or else that."""
    if device is not None:
        chosen = direct_if_auto(as_device(device))
        if not chosen.abilities.exact:
            raise UsageError(f"a recording is replayed as it is, but {chosen.backend} translates its shaders")
        return chosen if chosen.abilities.driver else None
    found = direct_devices()
    return next(
        (one for one in found if not is_recorded_on(one, recording.device)), found[0] if found else None
    )


class _RecordingChecker:
    def __init__(
        self, recording: Recording, device: DeviceLike, timeout: float, budget: float, advance: Reporter
    ) -> None:
        self._recording, self._timeout, self._budget, self._advance = recording, timeout, budget, advance
        self._archive, self._kept = file_of(recording), recording.kept
        self.driver, self.work = _driver_for(recording, device), max(_WORK_SHARE * budget, _LEAST_WORK)
        self.beside = self.driver or (shared_direct_device() if device is None else as_device(device))
        self._started, self._runs = time.monotonic(), 0
        self._notes: dict[int, _Notes] = defaultdict(_Notes)
        self._skipped: dict[tuple[str, str], list[int]] = defaultdict(list)  # by what, and why
        self._gaps: list[str] = []
        self._warnings: list[str] = []

    def deadline(self, share: float) -> float:
        """When a pass ends that may take this share of the time that is left."""
        now = time.monotonic()
        return now + share * (self._started + self._budget - now)

    def _in_time(self, stage: str, deadline: float) -> bool:
        now, self._runs = time.monotonic(), self._runs + 1
        self._advance(Progress(min(1.0, (now - self._started) / self._budget), stage, self._runs))
        return now < deadline

    def _skip(self, what: str, why: object, index: int) -> None:
        self._skipped[what, str(why).partition("\n")[0].rstrip(".")].append(index)

    def _add(self, dispatch: RecordedDispatch, findings: Sequence[Finding]) -> None:
        known = self._notes[dispatch.index].findings
        seen = {(found.kind, found.tensor) for found in known}
        new = (found for found in findings if (found.kind, found.tensor) not in seen)
        known += (amended(found, dispatch=dispatch.index, step=dispatch.name) for found in new)

    def find_missing_barriers(self, deadline: float) -> None:
        scan = scan_barriers(self._archive, deadline)
        dispatches, what = (
            self._recording.dispatches,
            "a barrier before {}, where an earlier one binds the same bytes",
        )
        confirmer = Confirmer(dispatches, self.beside, self.work)
        self._gaps += scan.gaps
        for suspect in scan.suspects:
            if self._notes[suspect.second].findings:
                continue
            try:
                if not self._in_time("barriers", deadline):
                    self._skip(what, _NO_TIME, suspect.second)
                elif found := confirmer.finding(suspect):
                    self._add(dispatches[suspect.second], [found])
            except CANNOT_REPLAY as error:
                self._skip(what, error, suspect.second)

    def find_first_nan(self, deadline: float) -> None:
        warned = False
        for dispatch in self._kept:
            if not self._in_time("NaNs", deadline):
                self._skip("NaNs in {}", _NO_TIME, dispatch.index)
                continue
            try:
                replay = Replay(kept_of(dispatch))
                if not (nans := written_nans(replay)):
                    continue
                if found := nan_finding(replay, nans, self.driver, self.beside, self._timeout, self.work):
                    return self._add(dispatch, [found])
            except CANNOT_REPLAY as error:
                self._skip("NaNs in {}", error, dispatch.index)
                continue
            if not warned:
                warned = True
                advice = f". To find where they arise, record with keep=range({dispatch.index + 1})"
                self._warnings.append(
                    f"dispatch {dispatch.index} ({dispatch.name}) writes NaNs to {nans.field}, but its "
                    f"inputs hold NaN or -inf already{advice * (self._kept.index(dispatch) < dispatch.index)}"
                )

    def replay_all(self, place: str, deadline: float, replay: Callable[[Replay], Compared]) -> None:
        """Those with findings come first, and then one of each kernel and shape."""
        firsts, what = {row["kept"] for row in self._recording.rows}, f"{{}} on the {place}"
        order = sorted(
            self._kept, key=lambda one: (not self._notes[one.index].findings, one.index not in firsts)
        )
        for dispatch in order:
            if not self._in_time(f"the {place}", deadline):
                self._skip(what, _NO_TIME, dispatch.index)
                continue
            try:
                compared = replay(again := Replay(kept_of(dispatch)))
            except CANNOT_REPLAY as error:
                self._skip(what, str(error).removeprefix(f"{dispatch.name} "), dispatch.index)
                continue
            compared = allowing_for_conditioning(again, compared, self.beside, self.work)
            self._note(dispatch, place, compared)
            if compared.caveat:
                self._skip(f"the result of {what}", compared.caveat, dispatch.index)
            elif compared.in_part:
                self._skip(f"the middle of the grid of {what}", "it is too large", dispatch.index)

    def _note(self, dispatch: RecordedDispatch, place: str, compared: Compared) -> None:
        self._add(dispatch, compared.findings)
        self._warnings += (
            f"dispatch {dispatch.index} ({dispatch.name}): {text}" for text in compared.warnings
        )
        # Only what differs first keeps its arrays, which hold the whole tensors.
        first = compared.verdict == DIFFERS and not any(
            one.verdict == DIFFERS
            for index, notes in self._notes.items()
            if index < dispatch.index
            for one in notes.compared.values()
        )
        if not first:
            slim = without_arrays(CaseReport({}, None, dispatch.device, (), compared.outputs))
            compared = replace(compared, outputs=slim.outputs)
        self._notes[dispatch.index].compared[place] = compared

    def report(self) -> RecordingReport:
        recording, info = self._recording, (self.driver or simulator_beside(self.beside)).info
        faulty = sorted(index for index, notes in self._notes.items() if notes.findings)
        cases = [
            CaseReport(
                {"dispatch": index},
                None,
                info,
                _causes_first(self._notes[index].findings),
                _wrong(self._notes[index]),
            )
            for index in faulty[:_FINDINGS_KEPT]
        ]
        if more := faulty[_FINDINGS_KEPT:]:
            self._warnings.append(f"the findings of {named_dispatches(more)} are left out")
        verdicts = {one.verdict for notes in self._notes.values() for one in notes.compared.values()}
        return RecordingReport(
            device=info,
            cases=tuple(cases) or (CaseReport({}, None, info, ()),),
            program=printable(Path(recording.command[0]).name) if recording.command else "the program",
            count=len(recording.dispatches),
            replays=tuple(map(self._replayed, self._kept)),
            not_tried=tuple(self._not_tried()),
            warnings=(*self._ending(), *dict.fromkeys(self._warnings)),
            inconclusive=not faulty and verdicts.isdisjoint({SAME, CLOSE}),
        )

    def _replayed(self, dispatch: RecordedDispatch) -> Replayed:
        compared = self._notes[dispatch.index].compared
        driver, simulator = (
            one.verdict + ", in part" * one.in_part if (one := compared.get(place)) else NOT_RUN
            for place in (_DRIVER, _SIMULATOR)
        )
        excess = max(
            (found.excess for one in compared.values() for found in one.outputs.values()), default=0.0
        )
        return Replayed(dispatch.index, dispatch.name, driver, simulator, excess)

    def _ending(self) -> Iterator[str]:
        recording = self._recording
        if ending := how_it_ended(recording):
            yield f"the program did not end well{ending.replace(';', ':', 1)}"
        if flying := recording.in_flight:
            indices = [one.index for one in flying]
            yield f"in flight as it ended: {named_dispatches(indices)}. Suspect the first, {flying[0].name}"

    def _not_tried(self) -> Iterator[str]:
        recording = self._recording
        yield "whether the program computes the right thing: each reference is its own recorded result"
        if self.driver is None:
            yield "any driver: only the simulator replayed it"
        elif is_recorded_on(self.driver, recording.device):
            alone = ", since this machine has no other" * (len(direct_devices()) < 2)
            yield f"another device: it was replayed on the one that recorded it{alone}"
        refused = sum(one["count"] for one in recording.left_out)
        if count := len(recording.dispatches) - len(self._kept) - refused:
            yield f'the values of {count:,} dispatch{"es" * (count > 1)} that were not kept; see keep="all"'
        reasons = [
            f"{one['count']:,} of {one['kernel']}, from dispatch {one['first']} on: {one['reason']}"
            for one in recording.left_out
        ]
        yield from _first_few(reasons)
        yield from _first_few(
            [
                f"{what.format(named_dispatches(sorted(set(indices))))}: {why}"
                for (what, why), indices in self._skipped.items()
            ]
        )
        used = {pipeline_of(one): one for one in self._kept}
        if any(
            not one.robust and is_robust_for_images(one, module_of(its))
            for one, its in used.items()
            if one.robust_images
        ):
            yield "stray accesses to the buffers of a shader that reads images: only its images are robust"
        yield from self._gaps


def _first_few(reasons: Sequence[str]) -> list[str]:
    more = len(reasons) - _REASONS_SHOWN
    return [*reasons[:_REASONS_SHOWN], *[f"other dispatches, for {more:,} more such reasons"] * (more > 0)]


def _causes_first(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """A read out of bounds finds other bytes in a replay, so a difference then says nothing."""
    strays = any(found.kind == "out-of-bounds-read" for found in findings)
    telling = (found for found in findings if not (strays and found.kind == "mismatch"))
    return tuple(sorted(telling, key=lambda found: found.kind == "mismatch"))


def _wrong(notes: _Notes) -> dict[str, Accuracy]:
    outputs = (pair for one in reversed(notes.compared.values()) for pair in one.outputs.items())
    return {name: found for name, found in outputs if not found.ok}
