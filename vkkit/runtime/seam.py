"""The interface between a session and a back end: what a back end is told, and what it must answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from vkkit.errors import Error
from vkkit.native import how_to_install
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.job import Bindings, Copy, Fill, Program, Range, Triple
from vkkit.runtime.observation import Observed, Watch

WINDOW_BYTES = 16 << 20  # of memory that is shared with the worker; the most that one read or write carries
LAYER = "VK_LAYER_KHRONOS_validation"
DEVICE_KINDS = ("other", "integrated", "discrete", "virtual", "cpu")  # by VkPhysicalDeviceType
# The layer's tasks: checking the module and the API calls; that and each access by the shader; printing.
CALLS, ACCESSES, PRINTF = "calls", "accesses", "printf"
HOW_TO_INSTALL = (
    "vkkit needs Vulkan 1.2. Install your GPU's own driver, or else a free one with the loader: "
    f"{how_to_install('driver')}."
)


@dataclass(frozen=True)
class WorkerSettings:
    """What is fixed for the life of a worker."""

    backend: str
    name: str | None = None
    layer: str | None = None  # the validation layer's task: CALLS, ACCESSES or PRINTF
    robust: bool = False  # for the whole device, where it cannot be set for each pipeline
    staged: bool = False  # copy through a staging buffer even where memory is unified
    variables: tuple[tuple[str, str], ...] = ()  # set in the worker's environment


class Launch(NamedTuple):
    """A job's dispatch, with handles in place of its program and of its buffers' indices."""

    pipeline: int
    bindings: Bindings
    push: bytes
    groups: Triple
    indirect: Range | None = None


Command = Launch | Copy | Fill


class Pass(NamedTuple):
    """Commands that run in order. A timed pass has a timestamp before the first and after the last."""

    commands: tuple[Command, ...]
    timed: bool = False


class Submitted(NamedTuple):
    """What a back end answers when it has run some passes."""

    microseconds: list[float]  # of each timed pass
    observed: Observed


def durations(ticks: Sequence[int], valid_bits: int | None, microseconds_per_tick: float) -> list[float]:
    """Microseconds between each pair of timestamps. The counter may wrap between the two.

    `valid_bits` is None where the API does not tell it. Vulkan allows 36 to 64, and sets the other bits to
    zero. A timestamp from just before a wrap has its highest valid bit set, and so shows the width.
    """

    def elapsed(start: int, end: int) -> int:
        return (end - start) % (1 << (valid_bits or max(start, end).bit_length()))

    return [elapsed(*pair) * microseconds_per_tick for pair in zip(ticks[::2], ticks[1::2], strict=True)]


class OutOfMemory(Error):
    """The device has no room for a buffer."""


class DeviceLost(Error):
    """The back end can do no more; its process must be replaced."""


class Backend(Protocol):
    """What a worker calls. Buffers and pipelines go by handles that the caller picks."""

    info: DeviceInfo
    names: list[str]  # of all the devices that it could have opened
    unusable: Sequence[str] = ()  # a sentence on each device that it could not
    # ("validation" or "printf", text), or ("lost", "") for lines past the limit. The caller empties it.
    messages: list[tuple[str, str]]

    def allocate(self, handle: int, size: int) -> int:
        """Returns the buffer's device address, or 0 where there are none."""

    def free(self, handle: int) -> None: ...

    def write(self, handle: int, offset: int, data: memoryview) -> None: ...

    def read(self, handle: int, offset: int, into: memoryview) -> None: ...

    def prepare(self, handle: int, program: Program) -> dict[str, float]:
        """Make a pipeline, or raise UnsupportedError. Returns the driver's statistics, if it gives any."""

    def discard(self, handle: int) -> None: ...

    def submit(self, passes: Sequence[Pass], watch: Watch | None) -> Submitted:
        """Run the commands with barriers between them. Only a back end that `observes` gets a `watch`."""
