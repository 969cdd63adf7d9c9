"""`vkkit run`."""

from __future__ import annotations

from pathlib import Path

import click

import vkkit
from vkkit.cli import options


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--patch", "path", required=True, type=options.FILE, help="The .vkpatch file.")
@click.argument("words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def command(path: Path, words: tuple[str, ...]) -> None:
    """Run a program with a patch's shaders in place of its own.

    The exit status is the program's, or 2 if the program succeeded and the patch matched nothing.
    """
    patch = vkkit.read(path)
    if not isinstance(patch, vkkit.Patch):
        raise vkkit.FileError(f"{path} is a {type(patch).__name__}, not a patch")
    run = patch.run(words, capture=False)
    click.echo(f"vkkit: {run!r}", err=True)
    raise click.exceptions.Exit(options.shell_status(run.returncode) or (0 if run.replaced else 2))
