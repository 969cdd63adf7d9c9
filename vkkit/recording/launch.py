"""Running a program with the layer switched on, and listening to the layer until the program ends."""

from __future__ import annotations

import contextlib
import io
import json
import os
import shlex
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from vkkit.arguments import positive
from vkkit.background import claiming
from vkkit.errors import FileError, SetupError, UsageError
from vkkit.files import PathLike
from vkkit.native import finding_drivers, with_paths
from vkkit.recording import wire

NATIVE = Path(__file__).with_name("native")
LIBRARY = NATIVE / "libvkkit_layer.so"
_LAYER = "VK_LAYER_VKKIT_record"
_MAX_SOCKET_FOLDER = 80  # characters; a socket's whole path may have 107
_GRACE_SECONDS = 2.0  # for a program to end by itself once it is told to

CommandLine = Sequence[PathLike] | PathLike
Tick = Callable[[], object] | None
Handler = Callable[[wire.Kind, list[bytes]], Sequence[bytes] | None]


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
        given = shlex.split(listed) if isinstance(listed, str) else list(listed)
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
    if not LIBRARY.exists():
        raise SetupError(
            "vkkit's Vulkan layer is missing. It is built with the wheel, on Linux only: install vkkit again."
        )
    short = None if len(os.fsencode(tempfile.gettempdir())) < _MAX_SOCKET_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="vkkit-", dir=short) as folder:
        listener = _Listener(Path(folder, "socket"), new_handler)
        try:
            ended = _run(launch, _with_layer(environment, Path(folder)), listener.failed, tick)
        finally:
            listener.drain()
    if listener.error:
        raise listener.error
    return ended


def _with_layer(environment: Mapping[str, str], folder: Path) -> dict[str, str]:
    layer = {
        "name": _LAYER,
        "type": "GLOBAL",
        "library_path": str(LIBRARY),
        "api_version": "1.4.0",
        "implementation_version": "1",
        "description": "vkkit's recorder",
    }
    (folder / "layer.json").write_text(json.dumps({"file_format_version": "1.1.2", "layer": layer}))
    # The loader ignores the second variable when the first is set.
    search = "VK_LAYER_PATH" if environment.get("VK_LAYER_PATH") else "VK_ADD_LAYER_PATH"
    # Ours is nearest the program, so a validation layer sees what it adds. Another vkkit's is left out.
    others = [name for name in environment.get("VK_INSTANCE_LAYERS", "").split(os.pathsep) if name]
    return with_paths(environment, search, [folder]) | {
        "VK_INSTANCE_LAYERS": os.pathsep.join(dict.fromkeys([_LAYER, *others])),
        "VKKIT_SOCKET": str(folder / "socket"),
    }


class _Listener:
    """Accepts the layer's connections, and serves each on a thread of its own."""

    def __init__(self, path: Path, new_handler: Callable[[], Handler]) -> None:
        self.error: Exception | None = None
        self.failed = threading.Event()
        self._new_handler, self._one_at_a_time = new_handler, threading.Lock()
        self._served: list[tuple[socket.socket, threading.Thread]] = []
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(str(path))
        self._socket.listen(128)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):  # `drain` ends it so
            while True:
                connection = self._socket.accept()[0]
                thread = threading.Thread(target=self._serve, args=(connection,), daemon=True)
                self._served.append((connection, thread))
                thread.start()

    def _serve(self, connection: socket.socket) -> None:
        try:
            with self._one_at_a_time:
                handle = self._new_handler()
            with (
                connection,
                io.BufferedReader(socket.SocketIO(connection, "rb"), 1 << 18) as stream,
                contextlib.suppress(ConnectionError),
            ):
                while message := wire.receive(stream):
                    with self._one_at_a_time:
                        reply = handle(*message)
                    if reply is not None:
                        connection.sendall(wire.answer(reply))
        except Exception as error:
            self.error = self.error or error
            self.failed.set()

    def drain(self) -> None:
        """Handle what has been sent already. A process that the program left behind is not waited for."""
        self._socket.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._socket.close()
        for connection, thread in self._served:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RD)
            thread.join()


def _run(launch: ProgramRun, environment: Mapping[str, str], failed: threading.Event, tick: Tick) -> Ended:
    with claiming(wait=True), tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        # A program whose output is captured gets a session of its own, so that all of it can be stopped.
        apart = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        options: dict[str, Any] = {**apart, "start_new_session": True} if launch.capture else {}
        start = time.monotonic()
        try:
            process = subprocess.Popen(launch.command, cwd=launch.folder, env=environment, **options)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise FileError(f"cannot run {launch.command[0]}: {reason}") from None
        with _passing_signals(process, launch.capture) as signals:
            stopped_by = _wait(process, launch, failed, tick)
        seconds = time.monotonic() - start
        interrupted = "interrupt" if signals and process.returncode else None
        return Ended(process.returncode, _text(stdout), _text(stderr), seconds, stopped_by or interrupted)


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def _wait(
    process: subprocess.Popen[bytes], launch: ProgramRun, failed: threading.Event, tick: Tick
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
            _stop(process, first, whole_group=launch.capture)


def _stop(process: subprocess.Popen[bytes], first: int, whole_group: bool) -> None:
    for number, patience in ((first, _GRACE_SECONDS), (signal.SIGKILL, None)):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired, KeyboardInterrupt):
            os.killpg(process.pid, number) if whole_group else process.send_signal(number)
            process.wait(patience)
    process.wait()


@contextlib.contextmanager
def _passing_signals(process: subprocess.Popen[bytes], captured: bool) -> Iterator[list[int]]:
    """Let a program that shares our terminal decide what a signal means. Yields the signals that came.

    A chat program may take Ctrl-C to mean only "stop talking". The third in a row kills the program.
    """
    came: list[int] = []
    times: list[float] = []

    def pass_on(number: int, _: object) -> None:
        came.append(number)
        times.append(time.monotonic())
        if len(times) >= 3 and times[-1] - times[-3] < 5:
            process.kill()
        elif number != signal.SIGINT or not _in_foreground():  # else the terminal has sent it one too
            process.send_signal(number)

    passing = not captured and threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if passing else ()
    before = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield came
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
