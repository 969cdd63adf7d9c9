"""One shader that is open in a workbench: its journal, its edit loop, and the thread that watches both."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar

from vkkit.errors import FileError
from vkkit.workbench import journal_folder
from vkkit.workbench.channel import Channel
from vkkit.workbench.draft_requests import DraftRequests
from vkkit.workbench.edit_loop import EditLoop
from vkkit.workbench.inputs import Inputs
from vkkit.workbench.journal import Journal
from vkkit.workbench.requests import Requests
from vkkit.workbench.tabs.history import journal_label

_TICK_SECONDS = 0.1
_TICKS_BETWEEN_SEARCHES = 10  # for an include that has just been made
_QUIET_SECONDS = 2.0  # before the static result is drawn again, which takes the processor for a while
_EXIT_SECONDS = 10.0  # for a family's `make`, which cannot be stopped and may never return


class OpenShader:
    """It runs from the moment that it is made. `on_quiet` is called often while the device has no work."""

    _journals_in_use: ClassVar[set[Path]] = set()

    def __init__(
        self, inputs: Inputs, cell: str | None, channel: Channel, live: bool, on_quiet: Callable[[], object]
    ) -> None:
        self.closed, self._on_quiet = threading.Event(), on_quiet
        journal, notice = self._open_journal(inputs, cell, channel)
        self.loop = EditLoop(inputs, journal, channel, live)
        if self.loop.editor.resumed:
            notice = {"text": "Your unsaved changes from last time are back.", "revert": True}
        space = {name: ", ".join(map(str, values)) for name, values in inputs.space.items()}
        channel.publish(notice=notice, name=inputs.given.name, space=space)
        if inputs.recorded:
            channel.publish(origin=inputs.recorded.origin())
        self.requests = Requests(self.loop, DraftRequests(self.loop, self._path, self._journals_in_use))
        self.loop.refresh(run=True, store=False)
        # Not a daemon: at exit Python waits for the watcher, which waits for the other threads. A thread that
        # is ended by force inside the compiler or NumPy would abort the process.
        threading.Thread(target=self._watch, name="vkkit-watcher", daemon=False).start()

    def _open_journal(
        self, inputs: Inputs, cell: str | None, channel: Channel
    ) -> tuple[Journal, dict[str, Any] | None]:
        """The journal, and a notice if it cannot be stored, or another has a draft that may be missed."""
        owner, in_use = journal_folder.owner_of(inputs, cell), self._journals_in_use
        self._path = journal_folder.choose(inputs, owner, in_use)
        in_use.add(self._path)
        try:
            journal = Journal(self._path)
            journal.save_note("owner", asdict(owner))
        except FileError as error:
            return Journal(None), {"text": f"Edits will not outlast this notebook's kernel: {error}"}
        channel.publish(journal=self._path.stem)
        # A cell that opens a recording has a draft for each kernel, and its profile marks them.
        by_cell = inputs.recorded is None
        if journal.empty and (earlier := journal_folder.left_behind(owner, self._path, in_use, by_cell)):
            text = f"History has an earlier draft that was not saved: {journal_label(earlier)}."
            return journal, {"text": text, "history": {"journal": earlier.name}}
        return journal, None

    def close(self) -> None:
        if not self.closed.is_set():
            self.closed.set()
            self.loop.stop()
            self.loop.journal.detach()
            self._journals_in_use.discard(self._path)

    def _watch(self) -> None:
        """Until closed: enforce deadlines, poll the files and look again. Then clean up."""
        loop = self.loop
        for tick in itertools.count(1):
            if self.closed.wait(_TICK_SECONDS):
                break
            if not threading.main_thread().is_alive():
                loop.stop()
                break
            loop.thread.enforce_deadlines()
            with contextlib.suppress(FileError):  # a full disk is reported at the next edit
                loop.poll_files(find_includes=tick % _TICKS_BETWEEN_SEARCHES == 0)
            loop.look_again()
            loop.second_look.end_workers(only_idle=True)
            if loop.thread.idle_seconds > _QUIET_SECONDS:
                self._on_quiet()
        deadline = time.monotonic() + _EXIT_SECONDS
        while not loop.thread.await_idle(_TICK_SECONDS):
            loop.thread.enforce_deadlines()
            if not threading.main_thread().is_alive() and time.monotonic() > deadline:
                break
        loop.second_look.cancel(wait=True)
        loop.second_look.end_workers()
        loop.thread.end_workers()
        self.requests.background.shutdown(cancel_futures=True)
