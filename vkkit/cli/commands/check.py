"""`vkkit check`."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import click

import vkkit
from vkkit.cli import COULD_NOT_RUN, options, targets

_FINDINGS_SHOWN = 3


@dataclass
class _Tally:
    """One target on one back end."""

    target: str
    device: str
    backend: str
    passed: int = 0
    failed: int = 0
    skipped: list[dict[str, Any]] = field(default_factory=list)  # sizes, and why the back end refused them
    findings: list[vkkit.Finding] = field(default_factory=list)

    def add(self, report: vkkit.Report) -> None:
        self.passed += sum(case.ok for case in report.cases)
        self.failed += sum(not case.ok for case in report.cases)
        self.findings += report.findings

    def __str__(self) -> str:
        verdict = "FAIL" if self.failed else "PASS" if self.passed else "SKIP"
        counts = {"passed": self.passed, "failed": self.failed, "skipped": len(self.skipped)}
        told = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
        reasons = dict.fromkeys(case["reason"] for case in self.skipped)
        details = [*map(str, self.findings[:_FINDINGS_SHOWN]), *(f"skipped: {reason}" for reason in reasons)]
        return "\n     ".join([f"{verdict} {self.target:<20} {self.backend:<7} {told}", *details])


@dataclass(frozen=True)
class _Checker:
    sizes: Sequence[str]
    large: bool
    seed: int
    timeout: float

    def reports(
        self, target: Any, device: vkkit.Device, skipped: list[dict[str, Any]]
    ) -> Iterator[vkkit.Report]:
        """A library op goes case by case, because a back end may have only some of its types."""
        if self.sizes or not hasattr(target, "suite"):
            cases = targets.chosen_cases(target, self.sizes, self.seed)
            yield vkkit.check(target, cases, device=device, timeout=self.timeout, seed=self.seed)
            return
        for sizes in target.suite(large=self.large, device=device):
            case = target.family.at(seed=self.seed, **sizes)
            try:
                yield vkkit.check(target, case, device=device, timeout=self.timeout)
            except vkkit.UnsupportedError as refusal:
                skipped.append({"sizes": dict(case.sizes), "reason": str(refusal)})


def _require_enough_ran(tallies: Sequence[_Tally], backend: str) -> None:
    """A refusal is not a pass. Only a back end that was asked for by name may leave cases out."""
    if any(tally.failed for tally in tallies):
        return
    refused: dict[str, set[str]] = {}
    for tally in tallies:
        here = {str(case["sizes"]) for case in tally.skipped}
        refused[tally.target] = refused.get(tally.target, here) & here
    if not any(tally.passed for tally in tallies) or (backend == "auto" and any(refused.values())):
        names = ", ".join(name for name, cases in refused.items() if cases)
        click.echo(f"vkkit: {tallies[0].device} could not run all the cases of {names}", err=True)
        raise click.exceptions.Exit(COULD_NOT_RUN)


def _check_one(checker: _Checker, name: str, device: vkkit.Device) -> vkkit.Report:
    tally = _Tally(name, device.name, device.backend)
    reports = list(checker.reports(targets.load_target(name), device, tally.skipped))
    for report in reports:
        tally.add(report)
    if tally.skipped:
        click.echo(tally, err=True)
    _require_enough_ran([tally], device.backend)
    worst = next((report for report in reports if not report.ok), reports[0])
    return replace(worst, cases=tuple(case for report in reports for case in report.cases))


def _check_many(
    checker: _Checker, loaded: Mapping[str, Any], devices: Sequence[vkkit.Device]
) -> Iterator[_Tally]:
    for name, target in loaded.items():
        for device in devices:
            tally = _Tally(name, device.name, device.backend)
            for report in checker.reports(target, device, tally.skipped):
                tally.add(report)
            yield tally


def _back_ends(device: vkkit.Device) -> list[vkkit.Device]:
    """For "auto", each real back end that reaches the same device."""
    if device.backend != "auto":
        return [device]
    return [found for found in vkkit.devices() if found.name == device.name]


@click.command("check")
@click.argument("names", metavar="[TARGET]...", nargs=-1)
@click.option(
    "--all", "everything", is_flag=True, help="Every library op, on every back end that can run it."
)
@click.option(
    "--large/--no-large", default=None, help="The library's huge cases.  [default: only with --all]"
)
@targets.size
@options.backend
@options.device
@options.seed
@options.timeout
@options.as_json
@options.save
def command(
    names: Sequence[str],
    everything: bool,
    large: bool | None,
    sizes: Sequence[str],
    backend: str,
    device_name: str | None,
    seed: int,
    timeout: float,
    as_json: bool,
    save: Sequence[Path],
) -> None:
    """Compare shaders with their references.

    A TARGET is a library op's name, or file.py:name. One target gives a full report, and several give a
    line each.
    """
    if everything == bool(names):
        raise click.UsageError("give either targets or --all")
    if save and len(names) != 1:
        raise click.UsageError("--save takes the report of one target")
    checker = _Checker(sizes, everything if large is None else large, seed, timeout)
    device = vkkit.device(backend, device_name)
    if len(names) == 1:
        report = _check_one(checker, names[0], device)
        options.finish(report, report.ok, as_json, save)

    loaded = {name: targets.load_target(name) for name in names or vkkit.ops.names()}
    devices = _back_ends(device) if everything else [device]
    # A device may lack what a tuned shader needs. The op still runs there, so that is no failure.
    tuned = {op.tuned.name: op.tuned for op in loaded.values() if everything and op.tuned}
    tallies = []
    for tally in itertools.chain(
        _check_many(checker, loaded, devices),
        _check_many(checker, tuned, [found for found in devices if found.backend != "wgpu"]),
    ):
        click.echo(tally, err=as_json)
        tallies.append(tally)
    _require_enough_ran([tally for tally in tallies if tally.target in loaded], backend)
    passed, failed = sum(tally.passed for tally in tallies), sum(tally.failed for tally in tallies)
    if as_json:
        click.echo(json.dumps({"ok": not failed, "targets": list(map(asdict, tallies))}, default=str))
    else:
        skipped = sum(len(tally.skipped) for tally in tallies)
        click.echo(
            f"{passed:,} cases passed, {failed:,} failed and {skipped:,} were skipped on {device.name}"
        )
    raise click.exceptions.Exit(1 if failed else 0)
