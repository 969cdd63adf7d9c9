"""The browser's requests, and the function that answers each."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from vkkit.workbench.draft_requests import DraftRequests
from vkkit.workbench.edit_loop import EditLoop
from vkkit.workbench.marks import error_text
from vkkit.workbench.program import parsed_command
from vkkit.workbench.static_html import history_html
from vkkit.workbench.studies import Studies
from vkkit.workbench.views import Views

# These may take a while, so a thread of their own answers them. All others run at once, and in order.
_SLOW = ("show", "export", "difference", "conflict", "page", "devices", "journals")


def _by_tab(history: Callable[..., Any], others: Callable[..., Any]) -> Callable[..., Any]:
    """History shows journals, and every other tab the last evaluation."""
    return lambda tab, **options: history(**options) if tab == "history" else others(tab, **options)


class Requests:
    def __init__(self, loop: EditLoop, drafts: DraftRequests) -> None:
        self._loop = loop
        self.background = ThreadPoolExecutor(1, thread_name_prefix="vkkit-views")
        self.studies = studies = Studies(loop)
        views = Views(loop, studies)
        self._methods: dict[str, Callable[..., Any]] = {
            "show": _by_tab(history=drafts.revisions, others=views.show),
            "export": _by_tab(history=drafts.table, others=views.export),
            "difference": drafts.difference,
            "journals": drafts.journals,
            "open": drafts.open,
            "prune": drafts.prune,
            "delete": drafts.delete,
            "recover": drafts.recover,
            "conflict": views.conflict,
            "page": lambda: history_html(loop.inputs.given.name, loop.journal, loop.evaluation),
            "devices": loop.list_devices,
            "hello": loop.channel.send_state,
            "edit": self._edit,
            "set": loop.set,
            "live": self._live,
            "study": studies.start,
            "command": lambda line, folder: studies.use_command(parsed_command(line, folder)),
            "save_patch": studies.save_patch,
            "stop": loop.stop,
            "pin": loop.pin,
            "dismiss": lambda: loop.channel.publish(notice=None),
            "save": self._as_change(loop.editor.save),
            "copy": drafts.copy,
            "copy_path": drafts.copy_path,
            "recreate": self._as_change(lambda name: loop.editor.opened[name].save()),
            "close": self._as_change(loop.editor.close_missing),
            "revert": self._as_change(loop.editor.revert),
            "restore": self._as_change(loop.editor.restore),
            "resolve": self._as_change(loop.editor.resolve),
        }

    def receive(self, message: dict[str, Any]) -> None:
        if message["method"] in _SLOW:
            self.background.submit(self._answer, message)
        else:
            self._answer(message)

    def _answer(self, message: dict[str, Any]) -> None:
        try:
            value = self._methods[message["method"]](**message["arguments"])
            self._loop.channel.answer(message["request"], value)
        except Exception as error:  # the browser shows it; nobody would see a traceback here
            self._loop.channel.answer(message["request"], error=error_text(error))

    def _edit(self, edits: list[dict[str, Any]], run: bool) -> None:
        with self._loop.changing(run) as editor:
            for edit in edits:
                revision, document = editor.write(**edit), editor.opened[edit["name"]]
                if revision is not None and not document.conflict:  # a conflict has its own banner
                    text = (
                        f"Typing has replaced a change to {document.label} that was made at the same time, "
                        f"as by a cell or another page. That text is revision {revision}."
                    )
                    self._loop.channel.publish(notice={"text": text, "history": {"revision": revision}})

    def _live(self, on: bool) -> None:
        self._loop.live = on
        self._loop.refresh(run=on)

    def _as_change(self, action: Callable[..., None]) -> Callable[..., None]:
        """A command that calls a method of the editor, runs the new draft, and clears the notice."""

        def command(**arguments: Any) -> None:
            with self._loop.changing():
                action(**arguments)
            self._loop.channel.publish(notice=None)

        return command
