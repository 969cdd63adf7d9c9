"""`vkkit lab`."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import click

import vkkit
from vkkit.errors import FileError
from vkkit.files import write_atomically


@click.command("lab", context_settings={"ignore_unknown_options": True})
@click.option(
    "--folder",
    default="vkkit-tutorials",
    show_default=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the tutorials go.",
)
@click.option("--copy-only", is_flag=True, help="Do not start JupyterLab.")
@click.argument("jupyter_options", nargs=-1, type=click.UNPROCESSED)
def command(folder: Path, copy_only: bool, jupyter_options: tuple[str, ...]) -> None:
    """Copy the tutorials to a folder and open them in JupyterLab. A file that is there already is kept."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder {folder}: {error.strerror}") from None
    tutorials = _tutorials()
    missing = [tutorial for tutorial in tutorials if not os.path.lexists(folder / tutorial.name)]
    for tutorial in missing:
        write_atomically(folder / tutorial.name, tutorial.read_bytes())
    click.echo(f"{folder}: copied {len(missing)} tutorials, kept {len(tutorials) - len(missing)} of yours")
    if copy_only:
        return
    # Unlike a file argument, the default URL also applies to the address that JupyterLab prints.
    first = f"--LabApp.default_url=/lab/tree/{tutorials[0].name}"
    jupyter = [sys.executable, "-m", "jupyterlab", first, *jupyter_options]
    os.chdir(folder)
    if sys.platform == "win32":  # there, exec returns to the prompt while JupyterLab still runs
        raise click.exceptions.Exit(subprocess.call(jupyter))
    os.execv(sys.executable, jupyter)


def _tutorials() -> list[Path]:
    """The notebooks, then the modules that they import: in an installed package, or beside a checkout's."""
    package = Path(vkkit.__file__).parent
    folder = package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"
    return [*sorted(folder.glob("*.ipynb")), *sorted(folder.glob("*.py"))]
