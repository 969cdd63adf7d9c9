"""The options that send a subcommand to a fleet, and printing its survey."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, NoReturn

import click

import vkkit
from vkkit.cli import COULD_NOT_RUN, options
from vkkit.runtime.backends import AUTO


def with_fleet(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options that choose a fleet. The command gets `fleet`, which is None without them."""

    @click.option("--scheduler", metavar="ADDRESS", help="Run on every device of this Dask cluster.")
    @click.option(
        "--workers", type=click.IntRange(1), metavar="N", help="Wait for N of its workers, or fail."
    )
    @click.option("--all-devices", is_flag=True, help="Run on every device of this machine.")
    @wraps(function)
    def command(scheduler: str | None, workers: int | None, all_devices: bool, **given: Any) -> None:
        if workers and scheduler is None:
            raise click.UsageError("--workers needs --scheduler")
        fleet = None
        if scheduler is not None or all_devices:
            client = None if scheduler is None else _client(scheduler, workers)
            fleet = vkkit.Fleet(client, backend=given.get("backend", AUTO), name=given.get("device_name"))
        function(fleet=fleet, **given)

    return command


def _client(address: str, workers: int | None) -> Any:
    if importlib.util.find_spec("distributed") is None:
        raise vkkit.SetupError('--scheduler needs Dask. Install it: pip install "vkkit[dask]"')
    from vkkit.fleet.cluster import connect, require_workers

    client = click.get_current_context().with_resource(connect(address))
    if workers:
        require_workers(client, workers)
    return client


def shows_progress() -> bool:
    return sys.stderr.isatty()


def finish(survey: vkkit.Survey, as_json: bool, save: Sequence[Path] = (), text: str = "") -> NoReturn:
    """Exit with 1 if any device found a fault, or else with 2 if any gave no pass."""
    from vkkit.fleet.survey import has_failure

    options.finish(survey, survey.ok, as_json, save, 1 if has_failure(survey) else COULD_NOT_RUN, text)


def refuse(**given: object) -> None:
    """Raise if any of these options, which mean nothing to a fleet, was given."""
    for name in (name for name, value in given.items() if value):
        raise click.UsageError(f"--{name.replace('_', '-')} does not go with --scheduler or --all-devices")
