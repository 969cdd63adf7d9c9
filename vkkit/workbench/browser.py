"""A workbench on a whole recording: the profile, and the one kernel of it that is open.

That kernel's messages travel inside the workbench's, as {"inner": key, "message": ...}. Each kernel that is
opened gets a new key, so that a late message never reaches another kernel.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import vkkit
from vkkit.errors import UsageError
from vkkit.workbench import journal_folder
from vkkit.workbench.channel import Channel
from vkkit.workbench.inputs import Inputs
from vkkit.workbench.marks import error_text
from vkkit.workbench.open_shader import OpenShader
from vkkit.workbench.profile import ProfileTable

Message = dict[str, Any]


class RecordingBrowser:
    """One kernel is open at a time, as each has workers and tensors. Journals keep the others' drafts."""

    def __init__(
        self,
        table: ProfileTable,
        inputs_for: Callable[[vkkit.RecordedDispatch], Inputs],
        cell: str | None,
        channel: Channel,
        live: bool,
    ) -> None:
        self.table, self._inputs_for, self._cell, self._live = table, inputs_for, cell, live
        self.channel = channel
        self.shader: OpenShader | None = None
        self._key, self._visits = 0, itertools.count(1)
        # Of kernels that were left with unsaved texts, which a journal lacks if a cell wrote them or it has
        # no file. By the kernel's name and identity, and then by document: the saved text, and that text.
        self._left: dict[tuple[str, str], dict[str, tuple[str | None, str]]] = {}
        self._edited_before = journal_folder.unsaved_titles(cell)
        self.channel.publish(profile=table.summary, opened=None)

    @property
    def dispatch(self) -> vkkit.RecordedDispatch | None:
        recorded = self.shader.loop.inputs.recorded if self.shader else None
        return recorded.dispatch if recorded else None

    def open(self, dispatch: vkkit.RecordedDispatch) -> None:
        """Show a dispatch in the profile's place. If it cannot be opened, the last one stays."""
        before = self.shader
        if self.dispatch is not dispatch:
            inputs = self._inputs_for(dispatch)
            self.close()
            self._key += 1
            live = before.loop.live if before else self._live
            self.shader = shader = OpenShader(
                inputs, self._cell, self.channel.inner(self._key), live, lambda: None
            )
            self._bring_back(shader)
            if before and before.requests.studies.program and shader.requests.studies.program:
                shader.requests.studies.use_command(before.requests.studies.program.command)
        self.channel.publish(opened={"key": self._key, "index": dispatch.index, "visit": next(self._visits)})

    def close(self) -> None:
        if self.shader:
            self._note_unsaved(self.shader)
            self.shader.close()

    def _note_unsaved(self, shader: OpenShader) -> None:
        with shader.loop.lock:
            unsaved = {d.name: (d.saved, d.text) for d in shader.loop.editor.documents if d.unsaved}
        self._left[_key_of(shader)] = unsaved

    def _bring_back(self, shader: OpenShader) -> None:
        with shader.loop.changing(store=False) as editor:
            for name, (saved, text) in self._left.get(_key_of(shader), {}).items():
                document = editor.opened.get(name)
                if document and document.saved == saved and not document.unsaved:
                    document.change_from_cell(text)

    def receive(self, message: Message) -> None:
        if "inner" not in message:
            self._answer(message)
        elif self.shader and message["inner"] == self._key:
            self.shader.requests.receive(message["message"])
        else:
            error = "another kernel has been opened since"
            self.channel.inner(message["inner"]).answer(message["message"]["request"], error=error)

    def _answer(self, message: Message) -> None:
        methods: dict[str, Callable[..., Any]] = {
            "hello": self.channel.send_state,
            "rows": self._rows,
            "open": self.open_index,
        }
        try:
            self.channel.answer(message["request"], methods[message["method"]](**message["arguments"]))
        except Exception as error:  # the browser shows it; nobody would see a traceback here
            self.channel.answer(message["request"], error=error_text(error))

    def open_index(self, index: int) -> None:
        if self.dispatch and self.dispatch.index == index:
            return self.open(self.dispatch)
        try:
            dispatch = self.table.recording.dispatches[index]
        except (IndexError, TypeError) as error:
            raise UsageError(f"cannot open {index!r}: {error}") from None
        self.open(dispatch)

    def _rows(self, search: str, count: int) -> Message:
        if self.shader:
            self._note_unsaved(self.shader)
        edited = {name for (name, _), unsaved in self._left.items() if unsaved}
        unopened = self._edited_before - {name for name, _ in self._left}
        return self.table.rows(search, count, edited | unopened)


def _key_of(shader: OpenShader) -> tuple[str, str]:
    return shader.loop.inputs.given.name, shader.loop.inputs.identity
