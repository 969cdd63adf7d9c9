"""`vkkit challenge`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import vkkit
from vkkit.cli import options, surveys
from vkkit.fleet.survey import with_host


@click.command("challenge")
@click.argument("file", type=options.FILE)
@click.option("-o", "--output", type=options.FILE, help="[default: FILE's name with .json, in this folder]")
@click.option("--host", default="", metavar="NAME", help="What to call this machine. By default, nothing.")
@click.option("--budget", type=float, help="Seconds for all cases on each device, at most.")
@options.timeout
@options.device
def command(file: Path, output: Path | None, host: str, device_name: str | None, **settings: Any) -> None:
    """Run FILE's kernels on every device here, and write the JSON to send back.

    The file holds shaders and tensors, and no Python.
    """
    if output and output.suffix.lower() != ".json":
        raise click.UsageError(f"the answer is JSON, so {output} must end in .json")
    if output and not output.expanduser().parent.is_dir():
        raise click.UsageError(f"there is no folder {output.parent} for the answer")
    survey = vkkit.Fleet(name=device_name).answer(file, progress=surveys.shows_progress(), **settings)
    survey, output = with_host(survey, host), output or _unused_name(file.stem)
    survey.save(output)
    click.echo(f"Send back {output}. It names your devices and drivers.", err=True)
    surveys.finish(survey, as_json=False)


def _unused_name(stem: str) -> Path:
    path, number = Path(f"{stem}.json"), 1
    while path.exists():
        path = Path(f"{stem}-{(number := number + 1)}.json")
    return path
