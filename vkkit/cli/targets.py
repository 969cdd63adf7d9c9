"""From a target on the command line to a kernel and its cases."""

from __future__ import annotations

import ast
import contextlib
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

import vkkit
from vkkit.model.family import cases_for


class Target(NamedTuple):
    """A kernel and its cases from the user's file. Verbs take it as they take a library op."""

    name: str
    kernel: Any
    family: Any  # a Family, a Case or a list of them


def load_target(spelled: str) -> Any:
    """Load a library op ("NAME", "NAME.tuned"), the user's ("file.py:name"), or "run.vkrec:INDEX"."""
    file, colon, name = spelled.rpartition(":")
    if not colon and spelled.lower().endswith(".vkrec"):
        raise click.UsageError(f"name one dispatch, as {spelled}:INDEX; `vkkit show` lists those kept")
    if not colon:
        return _library_op(spelled)
    if not Path(file).is_file() and file.rpartition(":")[0].lower().endswith(".vkrec"):
        raise click.UsageError(
            f"{spelled} is a run of dispatches. Name one, or cut the file down: "
            f"vkkit show {spelled} --save part.vkrec"
        )
    if not Path(file).is_file():
        raise click.UsageError(f"there is no file {file}")
    if name.removeprefix("-").isdecimal():  # no Python name is a number
        return _recorded_dispatch(Path(file), int(name))
    sys.path.insert(0, str(Path(file).resolve().parent))
    with contextlib.redirect_stdout(sys.stderr):  # the file's own prints must not spoil --json
        names = runpy.run_path(file)
    if name not in names:
        raise click.UsageError(f"{file} defines no {name!r}")
    found = names[name]
    if isinstance(found, tuple) and len(found) == 2:
        return Target(name, *found)
    if hasattr(found, "kernel") and hasattr(found, "family"):
        return found
    for cases in ("family", "cases", "case"):
        if isinstance(found, vkkit.Kernel | vkkit.Chain) and cases in names:
            return Target(name, found, names[cases])
    raise click.UsageError(
        f"{name} must be a (kernel, cases) pair, an op, or a kernel in a file that defines `family` or `case`"
    )


def read_recording(file: Path) -> vkkit.Recording:
    found = vkkit.read(file)
    if not isinstance(found, vkkit.Recording):
        raise click.UsageError(f"{file} holds a {type(found).__name__}; only a recording has dispatches")
    return found


def _recorded_dispatch(file: Path, index: int) -> vkkit.RecordedDispatch:
    try:
        return read_recording(file).dispatches[index]
    except IndexError as error:
        raise click.UsageError(str(error)) from None


def _library_op(spelled: str) -> Any:
    name = spelled.removesuffix(".tuned")
    if name not in vkkit.ops.names():
        known = ", ".join(vkkit.ops.names())
        raise click.UsageError(f"{spelled!r} is neither file.py:name nor one of the ops: {known}")
    op = getattr(vkkit.ops, name)
    if name != spelled and op.tuned is None:
        raise click.UsageError(f"{name} has no tuned form")
    return op if name == spelled else op.tuned


def literal(text: str) -> Any:
    """The number or other Python literal that the text spells, or else the text itself."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def assignments(given: Sequence[str]) -> dict[str, str]:
    """NAME=VALUE arguments as a dict."""
    for text in given:
        if "=" not in text:
            raise click.UsageError(f"write {text!r} as NAME=VALUE")
    return dict(text.split("=", 1) for text in given)


size = click.option("--size", "sizes", multiple=True, metavar="NAME=VALUE", help="One case of the family.")


def chosen_cases(target: Any, sizes: Sequence[str], seed: int) -> Any:
    """The one case that --size selects, or else all the target's cases."""
    if not sizes:
        return cases_for(target, None)
    if not isinstance(getattr(target, "family", None), vkkit.Family):
        raise click.UsageError("--size needs a target with a family")
    return target.family.at(seed=seed, **{name: literal(text) for name, text in assignments(sizes).items()})
