"""The tab Program: running the recorded command with the draft in place of the program's shader."""

from __future__ import annotations

import itertools
import os
import re
import shlex
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import vkkit
from vkkit.errors import UsageError
from vkkit.patching.running import PatchedRun, time_by_row
from vkkit.recording.dispatch import archive_of, pipeline_of
from vkkit.recording.launch import split_command
from vkkit.recording.recording import recording_in
from vkkit.results.tables import duration, printable
from vkkit.workbench.device_thread import Task

_OUTPUT_SHOWN = 20_000  # characters, from the end of each stream


@dataclass(frozen=True)
class ProgramCommand:
    words: tuple[str, ...]
    env: Mapping[str, str]  # added to the notebook's
    folder: str

    @property
    def shown(self) -> dict[str, Any]:
        """All of it, with nothing that could hide or reorder a part. The page sends this back with Run."""
        return {
            "command": printable(shlex.join(self.words)),
            "env": [
                printable(f"{shlex.quote(name)}={shlex.quote(value)}") for name, value in self.env.items()
            ],
            "folder": printable(self.folder),
        }


def parsed_command(line: str, folder: str) -> ProgramCommand:
    """Words as a shell splits them, of which the first may be NAME=VALUE. No shell runs them."""
    try:
        words = split_command(line)
    except ValueError as error:
        raise UsageError(f"cannot read the command: {error}") from None
    assigned = list(itertools.takewhile(re.compile(r"[A-Za-z_]\w*=").match, words))
    if len(assigned) == len(words):
        raise UsageError("the command names no program")
    env = dict(word.split("=", 1) for word in assigned)
    return ProgramCommand(tuple(words[len(assigned) :]), env, os.path.abspath(os.path.expanduser(folder)))


class ProgramTab:
    """A recording may come from a stranger, so its command runs only as the page has shown it."""

    def __init__(self, dispatch: vkkit.RecordedDispatch) -> None:
        self._dispatch, recording = dispatch, recording_in(archive_of(dispatch))
        self.command = ProgramCommand(recording.command, recording.env, recording.folder or os.getcwd())
        self._recorded, self._cut = self.command, not recording.folder
        self._patch: tuple[int, vkkit.Patch] | None = None  # the last that ran, after its draft's serial

    @property
    def state(self) -> dict[str, Any]:
        own = self.command != self._recorded
        return {"shown": self.command.shown, "own": own, "cut": self._cut and not own}

    def run(self, serial: int, kernel: Any, task: Task, shown: Mapping[str, Any]) -> dict[str, Any]:
        """Run the program as it is, and then with the kernel."""
        command = self.command
        if shown != command.shown:
            raise UsageError("The command has changed since the page showed it. Read it, and press again.")
        task.report("making the patch")
        patch = vkkit.Patch().replace(self._dispatch, kernel)
        original = _run(vkkit.Patch(), command, task, "the original")
        edited = _run(patch, command, task, "the edit")
        self._patch = serial, patch
        return {
            "sides": [self._side(original), self._side(edited)],
            "replaced": edited.replaced,
            "same_output": original.stdout == edited.stdout,
            "notes": [printable(note) for note in edited.notes],
        }

    def _side(self, run: PatchedRun) -> dict[str, Any]:
        target = pipeline_of(self._dispatch)
        times = [
            us
            for one, _, _, us in time_by_row(run)
            if (one.module, one.constants) == (target.module, target.constants)
        ]
        return {
            "ending": f"killed by signal {-run.returncode}" if run.returncode < 0 else str(run.returncode),
            "failed": run.returncode != 0,
            "seconds": f"{run.seconds:.2f} s",
            "device": duration(run.device_us) if run.device_us else "",
            "kernel": duration(sum(times)) if any(times) else "",
            "stdout": _tail(run.stdout),
            "stderr": _tail(run.stderr),
        }

    def save_patch(self, serial: int, path: str, replace: bool) -> dict[str, Any]:
        """Write the patch that ran, if it is of this draft. A file in the way needs `replace`."""
        if self._patch is None or self._patch[0] != serial:
            raise UsageError("The program has not run with the text in the editor. Run it first.")
        target = Path(path).expanduser().absolute()
        if os.path.lexists(target) and not replace:
            return {"exists": True}
        self._patch[1].save(target)
        shown = self.command.shown
        words = [*shown["env"], "vkkit run --patch", shlex.quote(str(target)), "--", shown["command"]]
        return {"use": " ".join(words)}


def _run(patch: vkkit.Patch, command: ProgramCommand, task: Task, side: str) -> PatchedRun:
    started = time.monotonic()

    def progress(_: object) -> None:
        task.report("running the program", f"{time.monotonic() - started:.0f} s of {side}")

    # The page says if the patch matched nothing. A warning would land in whichever cell ran last.
    warnings.filterwarnings("ignore", module=re.escape(__name__))
    task.raise_if_cancelled()
    return patch.run(command.words, env=command.env, cwd=command.folder, timed=True, progress=progress)


def _tail(text: str) -> str:
    return "…" * (len(text) > _OUTPUT_SHOWN) + printable(text[-_OUTPUT_SHOWN:], lines=True)
