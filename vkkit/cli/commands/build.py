"""`vkkit build`."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

import click

from vkkit.build import CMAKE_DIR, build_folder
from vkkit.cli import options


def _print_cmake_dir(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        click.echo(CMAKE_DIR.as_posix())
        context.exit()


@click.command("build")
@click.option("--input-dir", required=True, metavar="DIR", help="The folder of *.comp shaders.")
@click.option("--output-dir", required=True, metavar="DIR", help="Where each NAME.spv goes.")
@click.option("--target-hpp", required=True, metavar="FILE", help="The header to write.")
@click.option("--target-cpp", required=True, metavar="FILE", help="The translation unit to write.")
@click.option("--split", is_flag=True, help="Give each shader a unit: SHADER.comp.cpp in the output folder.")
@click.option("--manifest", metavar="FILE", help="Variants, in TOML.  [default: shaders.toml, if there]")
@click.option("-I", "--include-dir", "include_dirs", multiple=True, metavar="DIR", help="May be repeated.")
@click.option("--glslc", metavar="PROGRAM", help="Compile with this program. libshaderc is much faster.")
@click.option("-g", "--debug", is_flag=True, help="Keep names, lines and source in the SPIR-V.")
@click.option("--push-structs", is_flag=True, help="Declare a struct NAME_push for each push block.")
@click.option("--clean/--no-clean", default=True, help="Delete the outputs of variants that are gone.")
@click.option("-j", "--jobs", type=click.IntRange(1), help="Parallel compiles.  [default: one a core]")
@click.option("--stamp", metavar="FILE", help="Touch this after each success, and write one depfile for it.")
@click.option(
    "--cmake-dir",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_cmake_dir,
    help="Print the folder of the CMake package, and exit.",
)
@options.as_json
def command(as_json: bool, **settings: Any) -> None:
    """Compile a folder of shaders, and embed them in C++."""
    build = build_folder(**settings)
    click.echo(json.dumps({"ok": True, **dataclasses.asdict(build)}, default=str) if as_json else repr(build))
