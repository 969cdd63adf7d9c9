"""The `vkkit` command. Each module in `commands` is one subcommand, and is imported only when it is used."""

from __future__ import annotations

import importlib
import pkgutil
import traceback
from typing import Any

import click

import vkkit
from vkkit.cli import commands

COULD_NOT_RUN = 2


class _LazyGroup(click.Group):
    """Finds the subcommands in `commands`, and turns their exceptions into an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        """End with status 2 on any exception. Python's usual status, 1, would be taken for findings."""
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except vkkit.Error as error:
            from vkkit.results.tables import printable

            click.echo(f"vkkit: {printable(str(error), lines=True)}", err=True)
        except KeyboardInterrupt:
            click.echo("vkkit: interrupted", err=True)
        except Exception:
            traceback.print_exc()
        ctx.exit(COULD_NOT_RUN)


@click.group("vkkit", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(vkkit.__version__)
def main() -> None:
    """Check, time and build Vulkan compute shaders, and record the programs that run them.

    The exit status is 0 if all passed, 1 if there are findings, and 2 if the command could not run.
    A command that runs your program exits with that program's status.
    """
