"""`vkkit tune`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

import vkkit
from vkkit.cli import options, targets


@click.command("tune")
@click.argument("target")
@click.argument("space", nargs=-1, required=True, metavar="NAME=VALUE,VALUE...")
@targets.size
@options.mode
@click.option("--budget", default=60.0, show_default=True, help="Seconds for the search.")
@click.option("--fresh", is_flag=True, help="Measure again what an earlier search has stored.")
@options.timeout
@options.for_verbs
def command(
    target: str,
    space: tuple[str, ...],
    sizes: tuple[str, ...],
    fresh: bool,
    backend: str,
    device_name: str | None,
    seed: int,
    save: tuple[Path, ...],
    as_json: bool,
    **settings: Any,
) -> None:
    """Search for the fastest settings of TARGET: a library op's name, file.py:name, or run.vkrec:INDEX."""
    found = targets.load_target(target)
    values = {
        key: list(map(targets.literal, text.split(","))) for key, text in targets.assignments(space).items()
    }
    cases = targets.chosen_cases(found, sizes, seed)
    settings.update(resume=not fresh, progress=sys.stderr.isatty(), device=vkkit.device(backend, device_name))
    tuning = vkkit.tune(found, cases, values, seed=seed, **settings)
    options.finish(tuning, tuning.ok, as_json, save)
