"""All that a back end is told and must answer. It knows nothing of the layers above."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from vkkit.errors import Error, SetupError
from vkkit.native import how_to_install
from vkkit.runtime.description import DeviceInfo

WINDOW_BYTES = 16 << 20  # the most that one read or write carries
KINDS = ("discrete", "integrated", "virtual", "other", "cpu")  # in order of preference
HOW_TO_INSTALL = (
    "vkkit needs Vulkan 1.2. Install your GPU's own driver, or else a free one with the loader: "
    f"{how_to_install('driver')}."
)


@dataclass(frozen=True)
class Settings:
    """What is fixed for the life of a worker."""

    backend: str
    name: str | None = None
    layer: str | None = None  # the Khronos layer's task: "validate" or "printf"
    robust: bool = False  # for the whole device, where it cannot be set for each pipeline
    staged: bool = False  # copy through a staging buffer even where memory is unified


class Adapter(NamedTuple):
    name: str
    kind: str
    driver: str


def choose(adapters: Sequence[Adapter], wanted: str | None) -> tuple[int, list[str]]:
    """The index of the adapter to open, and a distinct name for each."""
    if not adapters:
        raise SetupError(f"found no Vulkan device. {HOW_TO_INSTALL}")
    names = []
    for i, adapter in enumerate(adapters):
        twins = sum(other.name == adapter.name for other in adapters[:i])
        names.append(f"{adapter.name} #{twins + 1}" if twins else adapter.name)

    def preference(i: int) -> tuple[object, ...]:
        _, kind, driver = adapters[i]
        # A system's lavapipe may stand beside a newer one in the environment.
        age = [-int(number) for number in re.findall(r"\d+", driver)] if kind == "cpu" else []
        return names[i] != wanted, KINDS.index(kind), age

    matches = [i for i, name in enumerate(names) if (wanted or "").lower() in name.lower()]
    if not matches:
        raise SetupError(f"no device has {wanted!r} in its name. There is: {'; '.join(names)}")
    return min(matches, key=preference), names


class Slot(NamedTuple):
    set: int
    binding: int
    kind: str  # "storage" or "uniform"
    writable: bool  # its buffer is written in this dispatch, through this slot or another


@dataclass(frozen=True)
class Program:
    """Everything that a pipeline is made from."""

    spirv: bytes = field(repr=False)
    entry_point: str
    constants: tuple[tuple[int, bytes], ...]
    local_size: tuple[int, int, int]
    shared_bytes: int
    slots: tuple[Slot, ...]
    push_bytes: int
    subgroup_size: int | None = None
    full_subgroups: bool = False
    robust: bool = False
    prints: bool = False
    glsl: str | None = field(default=None, repr=False)  # for naga's front end, in place of `spirv`


class Range(NamedTuple):
    buffer: int
    offset: int
    size: int


class Fill(NamedTuple):
    target: Range  # offset and size are multiples of 4
    word: int


class Copy(NamedTuple):
    source: int
    target: int
    size: int


class Launch(NamedTuple):
    pipeline: int
    ranges: tuple[Range, ...]
    push: bytes
    groups: tuple[int, int, int]


class Pass(NamedTuple):
    launches: tuple[Launch, ...]
    timed: bool = False


Command = Fill | Copy | Pass


def durations(ticks: Sequence[int], valid_bits: int, microseconds_per_tick: float) -> list[float]:
    """From pairs of timestamps. The counter may wrap between the two."""
    pairs = zip(ticks[::2], ticks[1::2], strict=True)
    return [(end - start) % (1 << valid_bits) * microseconds_per_tick for start, end in pairs]


class OutOfMemory(Error):
    """The device has no room for a buffer."""


class DeviceLost(Error):
    """The back end can do no more; its process must be replaced."""


class Backend(Protocol):
    """Buffers and pipelines go by handles that the caller picks."""

    info: DeviceInfo
    names: list[str]  # of all the devices that it could have opened
    messages: list[tuple[str, str]]  # ("validation" or "printf", text); the caller empties it

    def allocate(self, handle: int, size: int) -> int:
        """Returns the buffer's device address, or 0 where there are none."""

    def free(self, handle: int) -> None: ...

    def write(self, handle: int, offset: int, data: memoryview) -> None: ...

    def read(self, handle: int, offset: int, into: memoryview) -> None: ...

    def prepare(self, handle: int, program: Program) -> dict[str, float]:
        """Make a pipeline, or raise UnsupportedError. Returns the driver's statistics, if it gives any."""

    def discard(self, handle: int) -> None: ...

    def submit(self, commands: Sequence[Command]) -> list[float]:
        """Run each command and launch after the last has ended. Returns microseconds of each timed pass."""
