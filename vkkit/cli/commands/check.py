"""`vkkit check`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, NoReturn

import click

import vkkit
from vkkit.checking.blind_spots import without_rare_blanks
from vkkit.checking.coverage import Coverage, joined_coverage
from vkkit.cli import COULD_NOT_RUN, options, surveys, targets
from vkkit.recording.archive import is_archive
from vkkit.runtime.backends import AUTO

_FINDINGS_SHOWN = 3


@dataclass
class _Tally:
    """The counts and findings of one target on one back end. Its fields are those of --json."""

    target: str
    device: str
    backend: str
    passed: int = 0
    failed: int = 0
    skipped: list[dict[str, Any]] = field(default_factory=list)  # sizes, and why the back end refused them
    findings: list[vkkit.Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    coverage: Coverage | None = None

    def __str__(self) -> str:
        verdict = "FAIL" if self.failed else "PASS" if self.passed else "SKIP"
        counts = {"passed": self.passed, "failed": self.failed, "skipped": len(self.skipped)}
        told = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
        if self.warnings:
            told += f", {len(self.warnings)} warning{'s' * (len(self.warnings) > 1)}"
        reasons = dict.fromkeys(case["reason"] for case in self.skipped)
        details = [
            *map(str, self.findings[:_FINDINGS_SHOWN]),
            *(f"warning: {text}" for text in self.warnings[:_FINDINGS_SHOWN]),
            *(f"skipped: {reason}" for reason in reasons),
            *[f"coverage: {self.coverage}"] * bool(self.coverage and not self.failed),
        ]
        return "\n     ".join([f"{verdict} {self.target:<20} {self.backend:<7} {told}", *details])


@dataclass(frozen=True)
class _TargetChecker:
    sizes: Sequence[str]
    large: bool
    seed: int
    timeout: float

    def tally(self, name: str, target: Any, device: vkkit.Device) -> tuple[_Tally, list[vkkit.Report]]:
        """Check a target. An op goes case by case, because a back end may have only some of its types."""
        tally, reports = _Tally(name, device.name, device.backend), []
        if self.sizes or not hasattr(target, "suite"):
            cases = targets.chosen_cases(target, self.sizes, self.seed)
            reports.append(vkkit.check(target, cases, device=device, timeout=self.timeout, seed=self.seed))
        else:
            for sizes in target.suite(large=self.large, device=device):
                case = target.family.at(seed=self.seed, **sizes)
                try:
                    reports.append(vkkit.check(target, case, device=device, timeout=self.timeout))
                except vkkit.UnsupportedError as refusal:
                    tally.skipped.append({"sizes": dict(case.sizes), "reason": str(refusal)})
            checked = without_rare_blanks([report.cases[0] for report in reports])
            reports = [replace(report, cases=(case,)) for report, case in zip(reports, checked, strict=True)]
        tally.passed = sum(case.ok for report in reports for case in report.cases)
        tally.failed = sum(not case.ok for report in reports for case in report.cases)
        tally.findings = [finding for report in reports for finding in report.findings]
        tally.warnings = [text for report in reports for text in report.warnings]
        tally.coverage = joined_coverage(report.coverage for report in reports)
        return tally, reports


def _require_enough_ran(tallies: Sequence[_Tally], backend: str) -> None:
    """Exit with COULD_NOT_RUN if nothing passed, or if no back end was named and some case ran on none."""
    if any(tally.failed for tally in tallies):
        return
    refused: dict[str, set[str]] = {}
    for tally in tallies:
        here = {str(case["sizes"]) for case in tally.skipped}
        refused[tally.target] = refused.get(tally.target, here) & here
    if not any(tally.passed for tally in tallies) or (backend == AUTO and any(refused.values())):
        names = ", ".join(name for name, cases in refused.items() if cases)
        click.echo(f"vkkit: {tallies[0].device} could not run all the cases of {names}", err=True)
        raise click.exceptions.Exit(COULD_NOT_RUN)


def _check_one(checker: _TargetChecker, name: str, device: vkkit.Device) -> vkkit.Report:
    """One report of all the target's cases."""
    tally, reports = checker.tally(name, targets.load_target(name), device)
    if tally.skipped:
        click.echo(tally, err=True)
    _require_enough_ran([tally], device.backend)
    worst = next((report for report in reports if not report.ok), reports[0])
    return replace(
        worst, cases=tuple(case for report in reports for case in report.cases), coverage=tally.coverage
    )


def _check_recording(
    file: Path, budget: float | None, as_json: bool, save: Sequence[Path], given: dict[str, Any]
) -> NoReturn:
    recording, named = targets.read_recording(file), given["backend"] != AUTO or given["device_name"]
    device = vkkit.device(given["backend"], given["device_name"]) if named else None
    report = vkkit.check(recording, device=device, timeout=given["timeout"], budget=budget)
    options.finish(report, report.ok, as_json, save, 1 if report.findings else COULD_NOT_RUN)


def _back_ends(device: vkkit.Device) -> list[vkkit.Device]:
    """The device itself if its back end was named, or else the same GPU through each driver back end."""
    if device.backend != AUTO:
        return [device]
    return [found for found in vkkit.devices() if found.name == device.name]


def _survey(
    fleet: vkkit.Fleet, names: Sequence[str], sizes: Sequence[str], seed: int, timeout: float, **_: Any
) -> vkkit.Survey:
    """Ops go through their suites, as they do on one device."""
    loaded = [targets.load_target(name) for name in names]
    common: dict[str, Any] = {"seed": seed, "timeout": timeout, "progress": surveys.shows_progress()}
    if not sizes and all(isinstance(target, vkkit.Op) for target in loaded):
        return fleet.sweep(loaded, **common)
    if loaded[1:]:
        raise click.UsageError("a fleet checks one target, or else several ops on their whole suites")
    return fleet.check(loaded[0], targets.chosen_cases(loaded[0], sizes, seed), **common)


@click.command("check")
@click.argument("names", metavar="[TARGET]...", nargs=-1)
@click.option(
    "--all", "everything", is_flag=True, help="Every library op, on every back end that can run it."
)
@click.option(
    "--large/--no-large", default=None, help="The library's huge cases.  [default: only with --all]"
)
@click.option("--budget", type=float, help="Seconds for the replays of a recording.  [default: 120]")
@targets.size
@options.backend
@options.device
@options.seed
@options.timeout
@options.as_json
@options.save
@surveys.with_fleet
def command(
    names: Sequence[str], everything: bool, large: bool | None, as_json: bool, save: list[Path], **given: Any
) -> None:
    """Compare shaders with their references.

    A TARGET is a library op's name, file.py:name, or run.vkrec:INDEX. One target gives a full report, and
    several give a line each. A whole recording, run.vkrec, is replayed to find the first dispatch that goes
    wrong.
    """
    if everything == bool(names):
        raise click.UsageError("give either targets or --all")
    if fleet := given.pop("fleet"):
        surveys.refuse(large=large)
        surveys.finish(_survey(fleet, names or vkkit.ops.names(), **given), as_json, save)
    if save and len(names) != 1:
        raise click.UsageError("--save takes the report of one target")
    budget = given.pop("budget")
    if any(name.lower().endswith(".vkrec") or is_archive(Path(name)) for name in names):
        if len(names) > 1 or given["sizes"]:
            raise click.UsageError("a recording is checked alone, and takes no --size")
        _check_recording(Path(names[0]), budget, as_json, save, given)
    if budget is not None:
        raise click.UsageError("--budget is for a recording")
    device = vkkit.device(given.pop("backend"), given.pop("device_name"))
    checker = _TargetChecker(large=everything if large is None else large, **given)
    if len(names) == 1:
        report = _check_one(checker, names[0], device)
        options.finish(report, report.ok, as_json, save)

    loaded = {name: targets.load_target(name) for name in names or vkkit.ops.names()}
    devices = _back_ends(device) if everything else [device]
    # A device may lack what a tuned shader needs. The op still runs there, so that is no failure.
    tuned = {op.tuned.name: op.tuned for op in loaded.values() if everything and op.tuned}
    tallies = []
    exact = [found for found in devices if found.abilities.exact]
    for (name, target), where in [*product(loaded.items(), devices), *product(tuned.items(), exact)]:
        tally, _ = checker.tally(name, target, where)
        click.echo(tally, err=as_json)
        tallies.append(tally)
    _require_enough_ran([tally for tally in tallies if tally.target in loaded], device.backend)
    passed, failed = sum(tally.passed for tally in tallies), sum(tally.failed for tally in tallies)
    if as_json:
        click.echo(json.dumps({"ok": not failed, "targets": list(map(asdict, tallies))}, default=str))
    else:
        skipped = sum(len(tally.skipped) for tally in tallies)
        click.echo(
            f"{passed:,} cases passed, {failed:,} failed and {skipped:,} were skipped on {device.name}"
        )
    raise click.exceptions.Exit(1 if failed else 0)
