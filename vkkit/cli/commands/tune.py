"""`vkkit tune`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import vkkit
from vkkit.cli import options, surveys, targets
from vkkit.runtime.backends import AUTO


@click.command("tune")
@click.argument("target")
@click.argument("space", nargs=-1, metavar="NAME=VALUE,VALUE... | [-- COMMAND...]")
@click.option("-o", "--output", type=options.FILE, help="For a recording: the .vkpatch to write.")
@click.option(
    "--export", type=click.Path(file_okay=False, path_type=Path), help="And a folder for its winners as GLSL."
)
@targets.size
@options.mode
@click.option("--budget", default=60.0, show_default=True, help="Seconds for the search.")
@click.option("--fresh", is_flag=True, help="Measure again what an earlier search has stored.")
@options.cards
@options.timeout
@options.for_verbs
@surveys.with_fleet
def command(
    target: str,
    space: tuple[str, ...],
    output: Path | None,
    export: Path | None,
    sizes: tuple[str, ...],
    fresh: bool,
    fleet: vkkit.Fleet | None,
    backend: str,
    device_name: str | None,
    seed: int,
    save: tuple[Path, ...],
    as_json: bool,
    **settings: Any,
) -> None:
    """Search for the fastest settings of TARGET: a library op's name, file.py:name, or run.vkrec:INDEX.

    If TARGET is a whole recording, search for a patch that makes the program faster. That runs the program,
    by the recorded command or by the one after --.
    """
    settings.update(resume=not fresh, progress=surveys.shows_progress())
    if Path(target).is_file():
        if fleet:
            raise click.UsageError("a whole program is tuned where it runs; give a fleet one dispatch")
        chosen = vkkit.device(backend, device_name) if device_name or backend != AUTO else None
        tuned = vkkit.tune(
            targets.read_recording(Path(target)), device=chosen, command=space or None, **settings
        )
        if output:
            tuned.patch.save(output)
        if export:
            tuned.export(export)
        options.finish(tuned, True, as_json, save)
    if not space or output or export:
        raise click.UsageError(
            "give a space, such as WG=64,128; -o and --export are for a recording that exists"
        )
    found = targets.load_target(target)
    values = {
        key: list(map(targets.literal, text.split(","))) for key, text in targets.assignments(space).items()
    }
    cases = targets.chosen_cases(found, sizes, seed)
    if fleet:
        surveys.finish(fleet.tune(found, cases, values, seed=seed, **settings), as_json, save)
    tuning = vkkit.tune(
        found, cases, values, device=vkkit.device(backend, device_name), seed=seed, **settings
    )
    options.finish(tuning, tuning.ok, as_json, save)
