"""Answering the layer's connections, each on a thread of its own."""

from __future__ import annotations

import contextlib
import io
import threading
from collections.abc import Callable, Sequence

from vkkit.recording import wire
from vkkit.recording.endpoint import Connection, Endpoint

Handler = Callable[[wire.Kind, list[bytes]], Sequence[bytes] | None]


class Listener:
    """Serves the layer for the length of a `with` block. No two handlers run at once.

    At the block's end, what has been sent already is handled. A process that the program left behind is not
    waited for.
    """

    def __init__(self, new_handler: Callable[[], Handler]) -> None:
        self.error: Exception | None = None
        self.failed = threading.Event()
        self._new_handler, self._one_at_a_time = new_handler, threading.Lock()
        self._servers: list[threading.Thread] = []

    def __enter__(self) -> Listener:
        self._endpoint = Endpoint()
        self.address = self._endpoint.address
        self._acceptor = self._start(self._accept)
        return self

    def __exit__(self, *_: object) -> None:
        self._endpoint.stop()
        self._acceptor.join()
        for thread in self._servers:
            thread.join()
        self._endpoint.close()

    def _start(self, work: Callable[..., None], *arguments: object) -> threading.Thread:
        def run() -> None:
            try:
                work(*arguments)
            except Exception as error:
                self.error = self.error or error
                self.failed.set()

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def _accept(self) -> None:
        while connection := self._endpoint.accept():
            self._servers.append(self._start(self._serve, connection))

    def _serve(self, connection: Connection) -> None:
        with io.BufferedReader(connection, 1 << 18) as stream, contextlib.suppress(ConnectionError):
            with self._one_at_a_time:
                handle = self._new_handler()
            while message := wire.receive(stream):
                with self._one_at_a_time:
                    reply = handle(*message)
                if reply is not None:
                    connection.send(wire.answer(reply))
