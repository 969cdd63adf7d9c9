"""What carries errands to devices, and the crew that needs no server."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

from vkkit.errors import StoppedError
from vkkit.fleet.member import FleetDevice, gpu_of
from vkkit.fleet.station import Listing, Order, attend, list_devices
from vkkit.fleet.watching import TICK_SECONDS

Carrier = Callable[[FleetDevice, Order, threading.Event], Any]  # the event is set to stop the errand


class Crew(Protocol):
    def list_devices(self, backends: Sequence[str], part: str) -> Listing: ...

    def loaded_with(self, cargo: Any) -> Carrier:
        """A function that runs an order with this cargo. It raises what the errand raises, or Lost."""

    def turn(self, device: FleetDevice, stopped: threading.Event) -> AbstractContextManager[None]:
        """Wait until nothing else is being timed on the device's GPU, and keep it so."""


_turns: dict[str, threading.Lock] = {}  # by GPU, for all local fleets of this process


class LocalCrew:
    """Runs errands in threads of this process, so nothing is pickled."""

    def list_devices(self, backends: Sequence[str], part: str) -> Listing:
        return list_devices(backends, part)

    def loaded_with(self, cargo: Any) -> Carrier:
        return lambda _, order, stopped: attend(order, cargo, stopped.is_set)

    @contextmanager
    def turn(self, device: FleetDevice, stopped: threading.Event) -> Iterator[None]:
        lock = _turns.setdefault(gpu_of(device), threading.Lock())
        while not lock.acquire(timeout=TICK_SECONDS):
            if stopped.is_set():
                raise StoppedError("stopped")
        try:
            yield
        finally:
            lock.release()
