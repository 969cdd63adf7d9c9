"""`vkkit show`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import click

import vkkit
from vkkit.cli import options, targets
from vkkit.recording.archive import SUFFIX
from vkkit.recording.details import details_of, details_text, facts_of
from vkkit.recording.recording import chosen_range, grid_text
from vkkit.results.tables import duration, printable

_LINE = "{:>8}  {:>10}  {:<16}  {:<4}  {}"


@click.command("show")
@click.argument("spelled", metavar="FILE[:INDEX|:START:STOP]")
@click.option("--list", "listing", is_flag=True, help="List a recording's dispatches, in order of execution.")
@click.option("--disassembly", is_flag=True, help="Add the SPIR-V of the one dispatch.")
@options.as_json
@click.option(
    "--save",
    multiple=True,
    type=options.FILE,
    help=f"Write .json, .md, .csv, .png, .svg or .pdf, or the chosen dispatches to a {SUFFIX}. "
    "May be repeated.",
)
def command(spelled: str, listing: bool, disassembly: bool, as_json: bool, save: Sequence[Path]) -> None:
    """Print a recording's profile, some of its dispatches, or any other saved result.

    \b
    vkkit show run.vkrec                       kernels by their share of device time
    vkkit show run.vkrec:100:200               a line for each of those dispatches
    vkkit show run.vkrec:12                    its bindings, push constants and settings
    vkkit show run.vkrec:12 --save one.vkrec   that dispatch alone, for a bug report
    """
    file, chosen = _file_and_dispatches(spelled)
    if disassembly and not isinstance(chosen, int):
        raise click.UsageError("--disassembly needs one dispatch, such as run.vkrec:12")
    for path in save:
        if path.exists() and file.exists() and path.samefile(file):
            raise click.UsageError(f"--save would replace {file} itself; give another name")
    if chosen is None and not listing:
        result = vkkit.read(file)
        for path in save:
            result.save(path)
        if as_json and not hasattr(result, "json"):
            raise click.UsageError(f"a {type(result).__name__} has no form in JSON")
        click.echo(result.json() if as_json else printable(repr(result), lines=True))
        return

    recording = targets.read_recording(file)
    indices = chosen_range(recording, chosen)
    for path in save:
        recording.save(path, chosen)
        click.echo(f"wrote {path}", err=True)
    if isinstance(chosen, int) and not listing:
        details = details_of(recording.dispatches[chosen], disassembly)
        click.echo(json.dumps(details) if as_json else details_text(details))
    elif as_json or listing or not save:
        dispatches = islice(recording.dispatches, indices.start, indices.stop)
        lines = _json_lines(dispatches) if as_json else _text_lines(dispatches)
        while batch := list(islice(lines, 1000)):
            click.echo("\n".join(batch))


def _file_and_dispatches(spelled: str) -> tuple[Path, int | slice | None]:
    found = re.fullmatch(r"(.+?):(?:(-?\d+)|(-?\d+)?:(-?\d+)?)", spelled)
    if not found or Path(spelled).exists():
        return Path(spelled), None
    index, start, stop = (None if text is None else int(text) for text in found.groups()[1:])
    return Path(found[1]), slice(start, stop) if index is None else index


def _text_lines(dispatches: Iterator[Any]) -> Iterator[str]:
    yield _LINE.format("dispatch", "time", "groups", "kept", "kernel")
    for one in dispatches:
        time = "in flight" if one.in_flight else "" if one.time_us is None else duration(one.time_us)
        yield _LINE.format(one.index, time, grid_text(one.groups), "kept" * one.kept, one.name)


def _json_lines(dispatches: Iterator[Any]) -> Iterator[str]:
    """One JSON list, a line at a time, since it may have millions of entries."""
    yield "["
    for number, one in enumerate(dispatches):
        yield "," * bool(number) + json.dumps(facts_of(one))
    yield "]"
