"""The verb `edit`, and the widget that it gives."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import anywidget
import traitlets

import vkkit
from vkkit.arguments import DEFAULT_TIMEOUT, positive
from vkkit.errors import FileError, UsageError
from vkkit.files import PathLike, write_atomically
from vkkit.model.chain import Runnable, as_runnable
from vkkit.model.family import Cases
from vkkit.runtime.device import DeviceLike, as_device
from vkkit.workbench import notebook
from vkkit.workbench.channel import Channel
from vkkit.workbench.desk import Desk
from vkkit.workbench.journal import Journal
from vkkit.workbench.loop import Loop
from vkkit.workbench.page import history_html, static_html
from vkkit.workbench.requests import Requests
from vkkit.workbench.subject import Subject

_STATIC = Path(__file__).parent / "static"
_TICK_SECONDS = 0.1
_TICKS_BETWEEN_SEARCHES = 10  # for an include that has just been made
_QUIET_SECONDS = 2.0  # before the static result is drawn again, which takes the processor for a while
_FIRST_RESULT_SECONDS = 5.0
_EXIT_SECONDS = 10.0  # for a family's `make`, which cannot be stopped and may never return


def edit(
    kernel: Any,
    cases: Cases | None = None,
    *,
    sizes: Mapping[str, Any] | None = None,
    seed: int = 0,
    tensors: Mapping[str, Any] | None = None,
    space: Mapping[Any, Sequence[Any]] | None = None,
    baseline: Any = None,
    device: DeviceLike = None,
    timeout: float = DEFAULT_TIMEOUT,
    live: bool = True,
) -> Workbench:
    """An editor that checks and times a kernel, a chain or a library op at every change.

    A family starts at `sizes` and `seed`, and can be fed from `tensors`, such as `vkkit.load(model)`.
    `space` gives the values that the sliders and the tuner offer. Each edit is timed against `baseline`,
    another kernel or op, until a revision is pinned. With `live=False`, only Ctrl+Enter runs.
    """
    for name, given in (("sizes", sizes), ("tensors", tensors), ("space", space)):
        if given is not None and not isinstance(given, Mapping):
            raise UsageError(f"{name}= takes a dict by name, not {type(given).__name__}")
    for name, values in (space or {}).items():
        if not isinstance(values, list | tuple | range) or not values:
            raise UsageError(f"space= takes a list of values for {name}, not {values!r}")
    chosen = as_device(device)
    subject = Subject(kernel, cases, sizes or {}, seed, tensors or {})
    return Workbench(
        subject,
        space=space or {},
        baseline=None if baseline is None else as_runnable(baseline),
        device=chosen,
        timeout=positive("timeout", timeout),
        live=live,
    )


class Workbench(anywidget.AnyWidget):
    """What `edit` gives. Every verb takes it in place of its present kernel."""

    _esm = _STATIC / "workbench.js"
    _css = _STATIC / "workbench.css"
    # Only a page that loads reads this. From then on it gets patches.
    _state = traitlets.Any().tag(sync=True, to_json=lambda _, widget: widget._channel.state)
    _open: ClassVar[dict[Path, Workbench]] = {}  # by journal

    def __init__(self, subject: Subject, **options: Any) -> None:
        self._closed = threading.Event()
        self._channel = Channel(self.send)
        super().__init__()
        self._marker = f"vkkit-static-{self.model_id}"
        self._static: list[str] = []  # ids of displays
        self._drawn: object = None  # what the static result shows
        journal, notice = self._open_journal(subject)
        desk = Desk(subject, journal)
        if desk.resumed:
            notice = {"text": "Your unsaved changes from last time are back.", "revert": True}
        self._channel.publish(notice=notice, marker=self._marker, name=subject.given.name)
        self._loop = Loop(subject, desk, journal, self._channel, **options)
        self._requests = Requests(self._loop)
        self.on_msg(lambda _, message, buffers: self._requests.receive(message))
        self._loop.run()
        # Python waits for this thread at exit, and it waits for the others. Ending one by force inside
        # the compiler or NumPy would abort the process.
        threading.Thread(target=self._watch, name="vkkit-watcher", daemon=False).start()

    def _open_journal(self, subject: Subject) -> tuple[Journal, dict[str, Any] | None]:
        """A cell that is run again closes the workbenches that it made before, and takes their place."""
        self._cell, self._execution = notebook.running_cell()
        for other in list(self._open.values()):
            if self._cell and other._cell == self._cell and other._execution != self._execution:
                other.close()
        identity = notebook.identity(subject)
        paths = (notebook.journal_path(identity, rank) for rank in itertools.count())
        self._path = next(path for path in paths if path not in self._open)
        self._open[self._path] = self
        try:
            return Journal(self._path), None
        except FileError as error:
            return Journal(None), {"text": f"Edits will not outlast this notebook's kernel: {error}"}

    @property
    def kernel(self) -> Runnable:
        """With the editor's text and the controls' values."""
        with self._loop.lock:
            return self._loop.kernel(self._loop.desk.draft)

    @property
    def family(self) -> vkkit.Family | None:
        return self._loop.subject.family

    @property
    def case(self) -> vkkit.Case:
        """The case in sight."""
        return self._loop.settled().case

    @property
    def report(self) -> vkkit.Report:
        """The result of `kernel`. It waits for a run in progress, and raises what kept it from running."""
        return self._loop.settled().final

    @property
    def timing(self) -> vkkit.Timing | None:
        """None if the shader crashed, hung or was stopped."""
        return self._loop.settled().timing

    @property
    def source(self) -> str:
        """The main shader's text. Assigning to it is an edit."""
        with self._loop.lock:
            return self._loop.desk.documents[0].text

    @source.setter
    def source(self, text: str) -> None:
        with self._loop.changing(remember=False) as desk:
            desk.replace_source(text)

    def set(self, values: Mapping[Any, Any] | None = None, /, **names: Any) -> None:
        """Move controls by their labels. None puts one back."""
        self._loop.wait_for_constants()
        self._loop.set({**(values or {}), **names}, remember=False)

    def pin(self, revision: int | None = None) -> None:
        """Make a revision the baseline; by default the present one."""
        self._loop.pin(self._loop.settled().revision if revision is None else revision)

    def save(self, path: PathLike | None = None, *, library: bool = False) -> None:
        """Write every edited file back; those of vkkit's own library only with `library=True`.

        With `path`, write a copy of the shader there instead, and copies of edited includes beside it.
        """
        with self._loop.changing() as desk:
            if path is None:
                desk.save(library)
            else:
                desk.save_copy(path, overwrite=True)

    def export(self, path: PathLike) -> None:
        """Write the whole history as one HTML page."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise UsageError(
                f"the history is a page, so {path} must end in .html. For a plot, use report.save()"
            )
        with contextlib.suppress(vkkit.Error):  # a broken draft has a history too
            self._loop.settled()
        loop = self._loop
        write_atomically(path, history_html(loop.subject.given.name, loop.journal, loop.trial).encode())

    def close(self) -> None:
        """End its workers and stop watching files. Its edits and history stay for the next `edit`."""
        if not self._closed.is_set():
            self._closed.set()
            self._loop.stop()
            self._loop.journal.detach()
            self._open.pop(self._path)
        super().close()

    def __repr__(self) -> str:
        return f"Workbench({self._loop.subject.given.name})"

    def _ipython_display_(self) -> None:
        notebook.show((self._repr_mimebundle_() or [{}])[0])
        # Where nobody watches, as under nbconvert, this is the only chance to record a result.
        self._loop.wait(_FIRST_RESULT_SECONDS)
        self._static.append(uuid.uuid4().hex)
        notebook.show(self._static_bundle(), self._static[-1])

    def _static_bundle(self) -> dict[str, str]:
        self._drawn = trial, problem = self._loop.latest()
        plain = problem or (repr(trial.final) if trial else "Not yet run.")
        return {"text/html": static_html(trial, problem, self._marker), "text/plain": plain}

    def _redraw(self) -> None:
        bundle = self._static_bundle()
        for place in self._static:
            notebook.show(bundle, place, update=True)

    def _watch(self) -> None:
        loop = self._loop
        for tick in itertools.count(1):
            if self._closed.wait(_TICK_SECONDS):
                break
            if not threading.main_thread().is_alive():
                loop.stop()
                break
            loop.runner.tick()
            with contextlib.suppress(FileError):  # a full disk is reported at the next edit
                loop.follow_files(search=tick % _TICKS_BETWEEN_SEARCHES == 0)
            if self._static and loop.runner.idle_seconds > _QUIET_SECONDS and self._drawn != loop.latest():
                self._drawn = loop.latest()
                self._requests.background.submit(self._redraw)
        deadline = time.monotonic() + _EXIT_SECONDS
        while not loop.runner.wait(_TICK_SECONDS):
            loop.runner.tick()
            if not threading.main_thread().is_alive() and time.monotonic() > deadline:
                break
        loop.runner.release()
        self._requests.background.shutdown(cancel_futures=True)
