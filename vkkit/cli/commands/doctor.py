"""`vkkit doctor`."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator
from typing import Any

import click

import vkkit
from vkkit.cli import COULD_NOT_RUN, options


def _device_lines(device: dict[str, Any]) -> Iterator[str]:
    limits, features = device["limits"], device["features"]
    facts = {
        "driver": f"{device['driver']} ({device['kind']})",
        "limits": f"subgroups of {device['subgroup_size']}, {limits['workgroup_invocations']:,} invocations, "
        f"{limits['workgroup_count'][0]:,} workgroups in x, {limits['shared_bytes']:,} bytes shared, "
        f"{limits['push_bytes']} bytes pushed, {limits['storage_range']:,} bytes in a binding",
        "has": ", ".join(name for name, present in features.items() if present),
        "lacks": ", ".join(name for name, present in features.items() if not present),
        "test": device["test"],
    }
    yield f"{device['name']} through {device['backend']}"
    for label, text in facts.items():
        yield from textwrap.wrap(text, 100, initial_indent=f"  {label:8}", subsequent_indent=" " * 10)


@click.command("doctor")
@options.as_json
def command(as_json: bool) -> None:
    """List devices, features and compilers, and say how to get what is missing."""
    found = vkkit.doctor()
    lines = [
        *(line for device in found["devices"] for line in _device_lines(device)),
        f"default device: {found['default'] or 'none'}",
        *(f"{name}: {place or 'missing'}" for name, place in (found["compilers"] | found["tools"]).items()),
        *(f"note: {text}" for text in found["advice"]),
    ]
    click.echo(json.dumps(found) if as_json else "\n".join(lines))
    raise click.exceptions.Exit(0 if found["ok"] else COULD_NOT_RUN)
