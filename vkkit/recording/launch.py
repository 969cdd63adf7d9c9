"""Running a program with the layer switched on, and listening to the layer until the program ends."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from vkkit.arguments import positive
from vkkit.background import claiming
from vkkit.errors import FileError, SetupError, UsageError
from vkkit.files import PathLike
from vkkit.native import BUILT, SOCKET_VARIABLE, finding_drivers, registry_advice, with_paths
from vkkit.recording.listening import Handler, Listener
from vkkit.recording.signals import OWN_GROUP, Stop, passing_signals, stopping

_SYSTEMS_LIBRARY = {"win32": "vkkit_layer.dll", "darwin": "libvkkit_layer.dylib"}
LIBRARY = BUILT / _SYSTEMS_LIBRARY.get(sys.platform, "libvkkit_layer.so")
_LAYER = "VK_LAYER_VKKIT_record"

CommandLine = Sequence[PathLike] | PathLike
Tick = Callable[[], object] | None


@dataclass(frozen=True)
class ProgramRun:
    """A program, and how to run it."""

    command: tuple[str, ...]
    env: Mapping[str, str]  # added to the caller's environment
    folder: str
    timeout: float | None
    capture: bool


@dataclass(frozen=True)
class Ended:
    """How a program's run went."""

    returncode: int
    stdout: str
    stderr: str
    seconds: float
    stopped_by: str | None  # "timeout" or "interrupt"


def split_command(line: str) -> list[str]:
    """The words of a command line, with quotes as in a shell. On Windows a backslash is a part of a path."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""
    return list(words)


def launch_of(
    command: CommandLine,
    env: Mapping[str, Any] | None,
    cwd: PathLike | None,
    timeout: float | None,
    capture: bool,
) -> ProgramRun:
    """Check a verb's arguments. A command in one string is split into words, but no shell runs it."""
    try:
        listed = [command] if isinstance(command, os.PathLike) else command
        given = split_command(listed) if isinstance(listed, str) else list(listed)
        words = tuple(str(word) if isinstance(word, int | float) else os.fsdecode(word) for word in given)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"the command is a list of words, such as ['llama-bench', '-n', '16']: {error}"
        ) from None
    if not words:
        raise UsageError("the command is empty")
    if not isinstance(env, Mapping | None):
        raise UsageError(f"env is a dict of variables to add, not {type(env).__name__}")
    folder = Path(cwd or ".").expanduser().absolute()
    if not folder.is_dir():
        raise FileError(f"cannot run {words[0]} in {folder}, which is not a folder")
    added = {str(name): str(value) for name, value in (env or {}).items()}
    return ProgramRun(
        words, added, str(folder), None if timeout is None else positive("timeout", timeout), capture
    )


def run_with_layer(launch: ProgramRun, new_handler: Callable[[], Handler] | None, tick: Tick = None) -> Ended:
    """Run the program. Each of its processes that uses Vulkan gets a handler, and no two run at once.

    With no `new_handler`, the layer stays off. `tick` is called while the program runs. An error in it or in
    a handler stops the program, and is raised here.
    """
    environment = finding_drivers({**os.environ, **launch.env})
    if new_handler is None:
        return _run(launch, environment, threading.Event(), tick)
    if obstacle := layer_obstacle():
        raise SetupError(obstacle)
    with Listener(new_handler) as listener:
        ended = _run(launch, _with_layer(environment, listener.address), listener.failed, tick)
    if listener.error:
        raise listener.error
    return ended


def _manifest() -> Path:
    return LIBRARY.parent / "manifest" / "layer.json"


def layer_obstacle() -> str | None:
    """Why a program that is started from here would not get the layer, or None if it would."""
    if not (LIBRARY.exists() and _manifest().exists()):
        return (
            "found no recording layer, which `vkkit record` and patches need. It is built with the wheel: "
            "install vkkit again, or in a clone run tools/build_layer.py."
        )
    return registry_advice("the recording layer", layers=[_manifest()])


def _with_layer(environment: Mapping[str, str], address: str) -> dict[str, str]:
    # The loader ignores the second variable when the first is set.
    search = "VK_LAYER_PATH" if environment.get("VK_LAYER_PATH") else "VK_ADD_LAYER_PATH"
    # Ours is nearest the program, so a validation layer sees what it adds. Another vkkit's is left out.
    others = [name for name in environment.get("VK_INSTANCE_LAYERS", "").split(os.pathsep) if name]
    return with_paths(environment, search, [_manifest().parent]) | {
        "VK_INSTANCE_LAYERS": os.pathsep.join(dict.fromkeys([_LAYER, *others])),
        SOCKET_VARIABLE: address,
    }


def _run(launch: ProgramRun, environment: Mapping[str, str], failed: threading.Event, tick: Tick) -> Ended:
    with claiming(wait=True), tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        # A program whose output is captured gets a group of its own, so that all of it can be stopped.
        apart = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        options: dict[str, Any] = {**apart, **OWN_GROUP} if launch.capture else {}
        start = time.monotonic()
        try:
            process = subprocess.Popen(launch.command, cwd=launch.folder, env=environment, **options)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise FileError(f"cannot run {launch.command[0]}: {reason}") from None
        with stopping(process, launch.capture) as stop, passing_signals(process, launch.capture) as signals:
            stopped_by = _wait(process, stop, launch, failed, tick)
        seconds = time.monotonic() - start
        interrupted = "interrupt" if signals and process.returncode else None
        return Ended(process.returncode, _text(stdout), _text(stderr), seconds, stopped_by or interrupted)


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def _wait(
    process: subprocess.Popen[bytes], stop: Stop, launch: ProgramRun, failed: threading.Event, tick: Tick
) -> str | None:
    """Wait for the program, or stop it and say why."""
    deadline = time.monotonic() + (launch.timeout or float("inf"))
    first = signal.SIGTERM
    try:
        while not failed.is_set() and time.monotonic() < deadline:
            if tick:
                tick()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.02)
                return None
        return "timeout"
    except KeyboardInterrupt:
        first = signal.SIGINT
        return "interrupt"
    finally:
        if process.poll() is None:
            stop(first)
