"""Whether a kept dispatch gives the program's bytes again, on the device that recorded it."""

from __future__ import annotations

from typing import NamedTuple

from vkkit.arguments import DEFAULT_TIMEOUT
from vkkit.checking.case_run import run_case
from vkkit.checking.contents import stored_blocks
from vkkit.recording.cases import recorded_case
from vkkit.recording.dispatch import RecordedDispatch, kept_of
from vkkit.replaying.replay import CANNOT_REPLAY
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import Device, direct_devices
from vkkit.runtime.execute import RunOptions
from vkkit.tensor.tensor import Tensor


class Repeated(NamedTuple):
    verdict: str  # "same", "varies", "differs" or "not replayed"
    reason: str = ""  # why it was not replayed


def is_recorded_on(device: Device, recorded: DeviceInfo) -> bool:
    """A program for an old version of Vulkan does not learn its driver's name."""
    info = device.info
    return info.name == recorded.name and (
        recorded.driver.startswith("driver 0x") or info.driver == recorded.driver
    )


def repeat(dispatch: RecordedDispatch, runs: int = 4, timeout: float = DEFAULT_TIMEOUT) -> Repeated:
    """Run the recorded binary up to `runs` times, with poison where it wrote.

    It is "same" if the first run gives the recorded bytes, "varies" if runs differ among themselves, and
    "differs" if all give the same other bytes.
    """
    device = next((one for one in direct_devices() if is_recorded_on(one, dispatch.device)), None)
    if device is None:
        return Repeated("not replayed", f"this machine has no {dispatch.device.name} with that driver")
    try:
        case, seen = recorded_case(kept_of(dispatch), {}), set()
        if not case.expected:
            return Repeated("not replayed", "it has no recorded result")
        recorded = tuple(one.tobytes() for one in case.expected.values() if isinstance(one, Tensor))
        for _ in range(runs):
            outcome = run_case(dispatch.binary, case, device, RunOptions(timeout)).outcome
            seen.add(tuple(stored_blocks(outcome, name).tobytes() for name in case.expected))
            if len(seen) > 1 or recorded in seen:
                return Repeated("varies" if len(seen) > 1 else "same")
    except CANNOT_REPLAY as error:
        return Repeated("not replayed", str(error))
    return Repeated("differs")
