"""What the browser may ask for."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from vkkit.workbench.loop import Loop, error_text
from vkkit.workbench.page import history_html
from vkkit.workbench.studies import Studies
from vkkit.workbench.views import Views


class Requests:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        # Questions may take a while, so they wait in line apart from the keystrokes.
        self.background = ThreadPoolExecutor(1, thread_name_prefix="vkkit-views")
        studies = Studies(loop)
        views = Views(loop, studies)
        self._questions: dict[str, Callable[..., Any]] = {
            "show": views.show,
            "export": views.export,
            "difference": views.difference,
            "conflict": views.conflict,
            "page": lambda: history_html(loop.subject.given.name, loop.journal, loop.trial),
            "devices": loop.list_devices,
        }
        self._commands: dict[str, Callable[..., Any]] = {
            "hello": loop.channel.repeat,
            "edit": self._edit,
            "set": loop.set,
            "live": self._live,
            "study": studies.start,
            "stop": loop.stop,
            "pin": loop.pin,
            "dismiss": lambda: loop.channel.publish(notice=None),
            "save": self._on_desk(self._save),
            "copy": self._copy,
            "revert": self._on_desk(loop.desk.revert),
            "restore": self._on_desk(loop.desk.restore),
            "resolve": self._on_desk(loop.desk.resolve),
        }

    def receive(self, message: dict[str, Any]) -> None:
        if message["method"] in self._questions:
            self.background.submit(self._answer, self._questions, message)
        else:
            self._answer(self._commands, message)

    def _answer(self, methods: dict[str, Callable[..., Any]], message: dict[str, Any]) -> None:
        try:
            self._loop.channel.answer(message["request"], methods[message["method"]](**message["arguments"]))
        except Exception as error:  # the browser shows it; nobody would see a traceback here
            self._loop.channel.answer(message["request"], error=error_text(error))

    def _edit(self, edits: list[dict[str, Any]], run: bool) -> None:
        with self._loop.changing(run) as desk:
            for edit in edits:
                desk.write(**edit)

    def _save(self, library: bool = False) -> None:
        """The page asks about the library's files by itself, so that they are left is no error here."""
        desk = self._loop.desk
        for document in desk.documents:
            if document.path and (library or not document.in_library):
                document.save()

    def _copy(self, path: str) -> None:
        with self._loop.lock:
            first, *others = self._loop.desk.save_copy(path, overwrite=False)
        beside = ", ".join(str(other.relative_to(first.parent)) for other in others)
        self._loop.channel.publish(notice={"text": f"Saved {first}" + f", with {beside}" * bool(others)})

    def _live(self, on: bool) -> None:
        self._loop.live = on
        with self._loop.changing(run=on):
            pass

    def _on_desk(self, action: Callable[..., None]) -> Callable[..., None]:
        def command(**arguments: Any) -> None:
            with self._loop.changing():
                action(**arguments)
            self._loop.channel.publish(notice=None)

        return command
