"""What the simulator is asked to look for in a run, and what it saw."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vkkit.runtime.seam import Range

SUBGROUP_SIZES = (4, 8, 16, 32, 64, 128)
DEFAULT_SUBGROUP_SIZE = 32
Triple = tuple[int, int, int]


class Site(NamedTuple):
    """A place in the source. A module without debug information has none to give."""

    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return "an unknown line" if self.line is None else f"line {self.line}"


@dataclass(frozen=True)
class Invocation:
    workgroup: Triple
    local: Triple
    step: int = 0  # of a chain

    def __str__(self) -> str:
        local, group = (ids if any(ids[1:]) else ids[0] for ids in (self.local, self.workgroup))
        return f"invocation {local} of workgroup {group}"


@dataclass(frozen=True)
class Watch:
    subgroup_size: int = DEFAULT_SUBGROUP_SIZE
    seconds: float = math.inf
    work: float = math.inf  # at which the run ends, as it does when its seconds are up
    extents: tuple[tuple[int, ...], ...] = ()  # for each launch and range, its bytes without the guard zone
    tensors: tuple[Range, ...] = ()  # all that a buffer address may reach
    poison: dict[int, int] = field(default_factory=dict)  # by buffer: the word that unwritten elements hold
    truncates: bool = False  # conversions to f16 that state no rounding mode go toward zero
    profile: bool = False
    element: Range | None = None  # bytes whose writers are wanted
    follow: Invocation | None = None  # whose assignments are wanted; the run ends when it does


@dataclass(frozen=True)
class Fault:
    kind: str
    message: str
    site: Site
    invocation: Invocation
    other: Site | None = None  # the other access of a race, or the use of an undefined value


@dataclass(frozen=True)
class Write:
    invocation: Invocation
    file: str | None
    line: int | None


@dataclass(frozen=True)
class Assignment:
    """A variable or an element took a value: a number, a list of them, or None where it is undefined."""

    file: str | None
    line: int | None
    name: str
    value: Any

    def __str__(self) -> str:
        return f"{Site(self.file, self.line)}: {self.name} = {self.value}"


@dataclass
class LineCounts:
    """What all invocations together did on one source line."""

    file: str | None
    line: int | None
    executions: int = 0  # by invocations
    divergence: float = 0.0  # the share of its executions by subgroups in which some invocations sat out
    bytes_read: int = 0  # of storage buffers
    bytes_written: int = 0
    shared_bytes: int = 0  # read and written


@dataclass
class Observed:
    faults: list[Fault] = field(default_factory=list)
    non_finite: list[Fault] = field(default_factory=list)  # of kind "NaN" or "infinity", in order of time
    writes: list[Write] = field(default_factory=list)
    assignments: list[Assignment] = field(default_factory=list)
    store: int | None = None  # how many assignments came before the last store to the watched element
    truncated: list[Site] = field(default_factory=list)  # where that made a difference
    lines: dict[Site, LineCounts] = field(default_factory=dict)
    # Where 32 bits are widened to 64: the largest share of their range that they held.
    widened: dict[Site, float] = field(default_factory=dict)
    finished: bool = True
    blocks: int = 0  # that were run
    work: float = 0.0  # in nominal seconds, which do not depend on the machine or its load
