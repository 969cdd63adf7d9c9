"""`vkkit bench`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import vkkit
from vkkit.cli import options, surveys, targets


@click.command("bench")
@click.argument("target")
@targets.size
@options.mode
@click.option("--budget", type=float, help="Seconds for all cases, at most.  [default: 0.5 for each case]")
@click.option(
    "--precision", default=0.005, show_default=True, help="Stop when the median is known to this share."
)
@click.option("--against", type=options.FILE, help="Exit 1 if slower than this saved timing.")
@click.option(
    "--drift", type=click.FloatRange(0), help="Relative noise between runs.  [default: 0.02, CPU 0.25]"
)
@click.option("--no-check", is_flag=True, help="Time the kernel without checking it first.")
@options.timeout
@options.for_verbs
@surveys.with_fleet
def command(
    target: str,
    sizes: tuple[str, ...],
    against: Path | None,
    drift: float | None,
    no_check: bool,
    fleet: vkkit.Fleet | None,
    backend: str,
    device_name: str | None,
    seed: int,
    timeout: float,
    save: tuple[Path, ...],
    as_json: bool,
    **sampling: Any,
) -> None:
    """Check and time TARGET: a library op's name, file.py:name, or run.vkrec:INDEX."""
    found = targets.load_target(target)
    cases = targets.chosen_cases(found, sizes, seed)
    if fleet:
        surveys.refuse(against=against)
        common: dict[str, Any] = {"timeout": timeout, "seed": seed, "progress": surveys.shows_progress()}
        if not no_check and not (checked := fleet.check(found, cases, **common)):
            from vkkit.fleet.fleet import passed_in

            click.echo("vkkit: a device that did not pass is not timed, unless you give --no-check", err=True)
            fleet = passed_in(checked, fleet) or surveys.finish(checked, as_json)
        surveys.finish(fleet.bench(found, cases, **common, **sampling), as_json, save)
    saved = vkkit.read(against) if against else None
    device = vkkit.device(backend, device_name)
    if not no_check:
        report = vkkit.check(found, cases, device=device, timeout=timeout, seed=seed)
        if not report:
            options.finish(report, False, as_json)
        for text in report.warnings:
            click.echo(f"warning: {text}", err=True)
    timing = vkkit.bench(found, cases, device=device, timeout=timeout, seed=seed, **sampling)
    if saved is None:
        options.finish(timing, True, as_json, save)
    comparison = timing.against(saved, drift=drift)
    for path in save:
        (timing if path.suffix.lower() == ".json" else comparison).save(path)
    options.finish(comparison, all(row["verdict"] != "slower" for row in comparison.rows), as_json)
