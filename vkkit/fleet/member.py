"""One device of a fleet, and what stands for its result when it has none."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from vkkit.runtime.description import DeviceInfo

# The ways in which a device may have no result.
FAIL, UNSUPPORTED, ERROR, WAITING = "fail", "unsupported", "error", "waiting"
DIED, HUNG, OTHER_VERSION = "died", "hung", "other version"


@dataclass(frozen=True)
class FleetDevice:
    """One device of one worker. A worker that could list no device has one entry, with no name.

    Attributes
    ----------
    host : str
        The name of its machine.
    worker : str
        The name of its Dask worker, or "" if there is none.
    backend, name : str
        The back end that reaches it, and its name as the driver gives it.
    info : DeviceInfo or None
        Its driver, limits and features, or None if it could not be opened.

    Examples
    --------
    >>> (device,) = vkkit.Fleet(name="llvmpipe").devices
    >>> device.backend, device.info.kind
    ('vulkan', 'cpu')
    """

    host: str
    worker: str = ""
    backend: str = ""
    name: str = ""
    info: DeviceInfo | None = field(default=None, repr=False)
    # Tells machines apart better than `host`, as containers on one kernel share their GPUs.
    _machine: str = field(default="", repr=False, compare=False, metadata={"transient": True})

    def __str__(self) -> str:
        place = self.host + f" (worker {self.worker})" * bool(self.worker)
        return " on ".join(filter(None, [self.name, place]))


def gpu_of(device: FleetDevice) -> str:
    """Equal for devices whose timings would disturb each other. All CPU drivers of a machine do."""
    return f"{device._machine}: {'CPU' if device.info and device.info.kind == 'cpu' else device.name}"


def kind_of(device: FleetDevice) -> Hashable:
    """Equal for like devices: one model, driver and back end, with the same features and limits."""
    if device.info is None:
        return device
    return replace(device.info, name=re.sub(r" #\d+$", "", device.name), memory_bytes=0)


@dataclass(frozen=True)
class NoResult:
    """Stands in `survey.results` for a device that gave no result. It is false.

    Attributes
    ----------
    status : str
        "died", "hung", "other version", "unsupported" or "error"; "fail" if the shader crashed, hung or
        exceeded a limit while it was timed; or "waiting" in a survey that is not finished.
    reason : str
        What happened.

    Examples
    --------
    >>> (result,) = vkkit.Fleet(name="llvmpipe").check(kernel.replace(subgroup_size=2), case).results
    >>> result.ok, result.status
    (False, 'unsupported')
    """

    status: str
    reason: str = ""

    @property
    def ok(self) -> bool:
        """Always False."""
        return False

    def __bool__(self) -> bool:
        return False


class Lost(Exception):
    """The worker is of no further use in this call: it died, hung, or has another version."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(status, reason)
        self.outcome = NoResult(status, reason)


class Stalled(Lost):
    """The errand hung, but its worker did not."""
