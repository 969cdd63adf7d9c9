"""`vkkit bench`."""

from __future__ import annotations

from pathlib import Path

import click

import vkkit
from vkkit.cli import options, targets


@click.command("bench")
@click.argument("target")
@targets.size
@options.mode
@click.option("--budget", default=0.5, show_default=True, help="Seconds for each case, at most.")
@click.option(
    "--precision", default=0.005, show_default=True, help="Stop when the median is known to this share."
)
@click.option(
    "--against",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Exit 1 if slower than this saved timing.",
)
@click.option(
    "--drift",
    type=click.FloatRange(0),
    help="The share by which runs differ anyway.  [default: 0.02, CPU 0.25]",
)
@click.option("--no-check", is_flag=True, help="Time the kernel without checking it first.")
@options.backend
@options.device
@options.seed
@options.timeout
@options.save
@options.as_json
def command(
    target: str,
    sizes: tuple[str, ...],
    mode: str,
    budget: float,
    precision: float,
    against: Path | None,
    drift: float | None,
    no_check: bool,
    backend: str,
    device_name: str | None,
    seed: int,
    timeout: float,
    save: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Check and time TARGET: a library op's name, or file.py:name."""
    found = targets.load_target(target)
    cases = targets.chosen_cases(found, sizes, seed)
    saved = vkkit.read(against) if against else None
    device = vkkit.device(backend, device_name)
    if not no_check and not (report := vkkit.check(found, cases, device=device, timeout=timeout, seed=seed)):
        options.finish(report, False, as_json)
    timing = vkkit.bench(
        found, cases, mode=mode, precision=precision, budget=budget, device=device, timeout=timeout, seed=seed
    )
    if saved is None:
        options.finish(timing, True, as_json, save)
    comparison = timing.against(saved, drift=drift)
    for path in save:
        (timing if path.suffix.lower() == ".json" else comparison).save(path)
    options.finish(comparison, all(row["verdict"] != "slower" for row in comparison.rows), as_json)
