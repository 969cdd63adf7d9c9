"""`vkkit compare`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import vkkit
from vkkit.cli import options, surveys, targets


@click.command("compare")
@click.argument("names", metavar="BASELINE TARGET...", nargs=-1, required=True)
@targets.size
@options.mode
@click.option("--budget", type=float, help="Seconds for all cases, at most.")
@click.option("--save-challenge", type=options.FILE, help="Run nothing, but write a file for others to run.")
@options.cards
@options.timeout
@options.for_verbs
@surveys.with_fleet
def command(
    names: Sequence[str],
    sizes: Sequence[str],
    save_challenge: Path | None,
    fleet: vkkit.Fleet | None,
    backend: str,
    device_name: str | None,
    save: Sequence[Path],
    as_json: bool,
    **settings: Any,
) -> None:
    """Check targets, and time them against the first, on the cases of the last.

    Each is a library op's name, or file.py:name.
    """
    kernels = {name: targets.load_target(name) for name in names}
    if len(kernels) < max(2, len(names)):
        raise click.UsageError("give at least two targets, each only once")
    cases = targets.chosen_cases(kernels[names[-1]], sizes, settings["seed"])
    if fleet:
        surveys.refuse(save_challenge=save_challenge)
        survey = fleet.compare(kernels, cases, progress=surveys.shows_progress(), **settings)
        surveys.finish(survey, as_json, save)
    device = vkkit.device(backend, device_name)
    if save_challenge:
        vkkit.save_challenge(
            save_challenge, kernels, cases, mode=settings["mode"], seed=settings["seed"], device=device
        )
        click.echo(f"Wrote {save_challenge}. Anyone can run it with `vkkit challenge`.")
        return
    comparison = vkkit.compare(kernels, cases, device=device, **settings)
    options.finish(comparison, comparison.ok, as_json, save)
