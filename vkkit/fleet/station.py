"""The machine that has the device: listing its devices, and running an errand on one under a watchdog."""

from __future__ import annotations

import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vkkit.errors import Error, SetupError, StoppedError
from vkkit.fleet.member import HUNG, UNSUPPORTED, FleetDevice, NoResult, Stalled
from vkkit.fleet.watching import in_background, watched
from vkkit.progress import Reporter
from vkkit.runtime.device import Device, each_once

Errand = Callable[[Device, Reporter, Any], Any]  # the last argument is the call's cargo
Listing = list[tuple[FleetDevice, NoResult | None]]  # each device, and why it cannot be used

_IDLE_SECONDS = 60.0  # then a device that no errand uses gives its memory back
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@dataclass(frozen=True)
class Order:
    """An errand for one device."""

    errand: Errand
    backend: str
    name: str
    stall_seconds: float  # an errand that reports no progress for this long counts as hung


class _IdleDevices:
    """Devices with workers of their own, so that ending one errand disturbs no other.

    They are kept between errands, with their pipelines and tensors.
    """

    def __init__(self) -> None:
        self._idle: dict[tuple[str, str], list[tuple[Device, threading.Timer]]] = defaultdict(list)

    def take(self, backend: str, name: str) -> Device:
        try:
            device, closing = self._idle[backend, name].pop()
        except IndexError:
            return Device(backend, name)
        closing.cancel()
        closing.join()
        return device

    def give_back(self, device: Device, name: str) -> None:
        closing = threading.Timer(_IDLE_SECONDS, device.close)
        closing.daemon = True
        closing.start()
        self._idle[device.backend, name].append((device, closing))


_devices = _IdleDevices()


def list_devices(backends: Sequence[str], part: str) -> Listing:
    """This machine's devices whose names contain `part`."""
    host = socket.gethostname()
    here = FleetDevice(host, _machine=_BOOT_ID.read_text().strip() if _BOOT_ID.exists() else host)
    listing: Listing = []
    for wanted in backends:
        try:
            found = [(backend, name) for backend, name in each_once(wanted) if part.lower() in name.lower()]
        except SetupError as error:
            listing.append((replace(here, backend=wanted), NoResult(UNSUPPORTED, str(error))))
            continue
        for backend, name in found:
            member, device = replace(here, backend=backend, name=name), _devices.take(backend, name)
            try:
                listing.append((replace(member, info=device.info), None))
            except Error as error:
                listing.append((member, NoResult(UNSUPPORTED, str(error))))
            _devices.give_back(device, name)
    return listing


def attend(order: Order, cargo: Any, is_cancelled: Callable[[], bool]) -> Any:
    """Run the errand, and return what it returns. Raises Stalled if it stalls, as a family's `make` may."""
    device, abandoned = _devices.take(order.backend, order.name), threading.Event()
    moved = time.monotonic()

    def progress(_: object) -> None:
        nonlocal moved
        moved = time.monotonic()
        if abandoned.is_set():
            raise StoppedError("stopped")

    def watch() -> None:
        if is_cancelled():
            raise StoppedError("stopped")
        if time.monotonic() - moved > order.stall_seconds:
            advice = "If one case takes that long, give the fleet more patience"
            raise Stalled(HUNG, f"it made no progress for {order.stall_seconds:.3g} s. {advice}")

    work = in_background(lambda: order.errand(device, progress, cargo))
    try:
        return watched(work, watch)
    finally:
        if work.done():
            _devices.give_back(device, order.name)
        else:
            abandoned.set()
            device.close()
            work.add_done_callback(lambda _: device.close())  # it may yet start another worker
