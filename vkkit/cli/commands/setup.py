"""`vkkit setup`."""

from __future__ import annotations

import click

from vkkit.fetching import fetch, is_fetched
from vkkit.native import fetched_folder


@click.command("setup")
@click.option("--again", is_flag=True, help="Fetch the newest versions, even if all is there.")
def command(again: bool) -> None:
    """Fetch a GLSL compiler, the Vulkan loader, the validation layer and lavapipe from conda-forge.

    They go into your cache folder, where vkkit finds them. This needs neither conda nor root.
    """
    if again or not is_fetched():
        click.echo("Fetching the Vulkan tools from conda-forge.", err=True)
    for package in fetch(again):
        click.echo(f"note: {package} is left out, since conda-forge has none that fits this machine.")
    click.echo(f"The Vulkan tools are in {fetched_folder()}. `vkkit doctor` tries them.")
