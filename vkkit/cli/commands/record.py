"""`vkkit record`."""

from __future__ import annotations

from pathlib import Path

import click

import vkkit
from vkkit.cli import options, targets
from vkkit.results.tables import printable


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.option("-o", "--output", required=True, type=options.FILE, help="The recording to write: a .vkrec.")
@click.option(
    "--keep",
    multiple=True,
    default=["first"],
    metavar="WHICH",
    help="Whose tensors to keep: first (of each kernel and shape), all, none, a pattern of names, "
    "an index, or a range such as 100:200. May be repeated.  [default: first]",
)
@click.option("--limit", default="2GB", metavar="SIZE", show_default=True, help="The most tensors to store.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop the program after this long.")
@options.env
@click.option(
    "--sources",
    multiple=True,
    type=click.Path(path_type=Path),
    help="A ggml checkout, a build manifest or a folder of shaders, to name the kernels by. May be repeated.",
)
@click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def command(
    output: Path,
    keep: tuple[str, ...],
    limit: str,
    timeout: float | None,
    env: tuple[str, ...],
    sources: tuple[Path, ...],
    program: tuple[str, ...],
) -> None:
    """Run a Vulkan program, time its dispatches, and keep the tensors of some.

    The program keeps the terminal, and the exit status is its own. The file is written however the program
    ends. It holds the program's tensors, and so your weights and your data.
    """
    recording = vkkit.record(
        program,
        output,
        env=targets.assignments(env),
        keep=keep,
        limit=limit,
        timeout=timeout,
        capture=False,
        sources=sources,
    )
    click.echo(f"\n{recording!r}\nwrote {printable(str(output))}", err=True)
    raise click.exceptions.Exit(options.shell_status(recording.returncode, recording.ending == "timeout"))
