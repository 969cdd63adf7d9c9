"""`vkkit merge`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

import vkkit
from vkkit.cli import options, surveys


@click.command("merge")
@click.argument("files", nargs=-1, required=True, type=options.FILE)
@options.save
@options.as_json
def command(files: Sequence[Path], save: Sequence[Path], as_json: bool) -> None:
    """Put the JSON files of several machines into one table, in Markdown."""
    survey = vkkit.merge(files)
    surveys.finish(survey, as_json, save, text=survey.markdown().rstrip())
