"""Options that several subcommands take, and printing their results."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import click

from vkkit.runtime.backends import AUTO, BACKENDS

_TIMED_OUT = 124
FILE = click.Path(dir_okay=False, path_type=Path)

backend = click.option(
    "--backend", default=AUTO, show_default=True, help=f"One of {AUTO}, {', '.join(BACKENDS)}."
)
device = click.option("--device", "device_name", metavar="NAME", help="Part of the device's name.")
mode = click.option(
    "--mode", type=click.Choice(["warm", "cold"]), default="warm", help="The state of the GPU's caches."
)
seed = click.option("--seed", default=0, show_default=True, help="The seed of the family's values.")
timeout = click.option("--timeout", default=30.0, show_default=True, help="Seconds for one dispatch.")
env = click.option(
    "--env", multiple=True, metavar="NAME=VALUE", help="Add to the program's environment. May be repeated."
)
cards = click.option(
    "--card", "cards", multiple=True, metavar="CHIP", help="Also compile for this AMD chip, such as navi21."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
save = click.option(
    "--save",
    multiple=True,
    type=FILE,
    help="Write the result: .json, .md, .csv, .png, .svg or .pdf. May be repeated.",
)


def for_verbs(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of a subcommand that runs a verb: --backend, --device, --seed, --save and --json."""
    return backend(device(seed(save(as_json(command)))))


def shell_status(returncode: int, timed_out: bool = False) -> int:
    """A program's status as a shell gives it: 128 plus the signal that ended it, or that of `timeout`."""
    return _TIMED_OUT if timed_out else 128 - returncode if returncode < 0 else returncode


def finish(
    result: Any, ok: bool, as_json: bool, save: Sequence[Path] = (), failure: int = 1, text: str = ""
) -> NoReturn:
    """Print and save a result, and exit with 0 if `ok` or else `failure`. `vkkit.read` opens its JSON."""
    click.echo(json.dumps({"ok": ok, **json.loads(result.json())}) if as_json else text or repr(result))
    for path in save:
        result.save(path)
    raise click.exceptions.Exit(0 if ok else failure)
