"""`vkkit hunt`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import vkkit
from vkkit.cli import COULD_NOT_RUN, options, surveys, targets


@click.command("hunt")
@click.argument("target")
@click.option("--budget", default=10.0, show_default=True, help="Seconds to search for.")
@click.option("--timeout", type=float, help="Seconds for one dispatch.  [default: two fifths of the budget]")
@click.option(
    "--limits",
    multiple=True,
    metavar="PROFILE",
    help="A limit profile that must hold, or all. May be repeated.",
)
@click.option("--save-case", type=options.FILE, help="Write the failing case, if there is one.")
@options.for_verbs
@surveys.with_fleet
def command(
    target: str,
    save_case: Path | None,
    fleet: vkkit.Fleet | None,
    backend: str,
    device_name: str | None,
    as_json: bool,
    save: Sequence[Path],
    **settings: Any,
) -> None:
    """Search for a case on which a shader fails, and shrink it.

    TARGET is a library op's name, file.py:name, or run.vkrec:INDEX.
    """
    if fleet:
        survey = fleet.hunt(targets.load_target(target), progress=surveys.shows_progress(), **settings)
        failed = [one for one in survey.results if isinstance(one, vkkit.Hunt) and one.findings]
        if save_case and failed:
            failed[0].save_case(save_case)
        surveys.finish(survey, as_json, save)
    device = vkkit.device(backend, device_name)
    found = vkkit.hunt(targets.load_target(target), device=device, **settings)
    if save_case and found.findings:
        found.save_case(save_case)
    options.finish(found, found.ok, as_json, save, COULD_NOT_RUN if found.inconclusive else 1)
