"""What a back end that observes is asked to look for in a run, and what was seen."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vkkit.runtime.job import Range, Triple

SUBGROUP_SIZES = (4, 8, 16, 32, 64, 128)
DEFAULT_SUBGROUP_SIZE = 32
MOST_PRINTED_LINES, MOST_PRINTED_BYTES = 1000, 64 << 10  # of one dispatch
MORE_PRINTED = "More lines were printed than are kept: the first 1,000 of a dispatch, within 64 KiB."


class Site(NamedTuple):
    """A place in the source. Both fields are None for a module without debug information."""

    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return "an unknown line" if self.line is None else f"line {self.line}"


@dataclass(frozen=True)
class Invocation:
    """One invocation of a dispatch.

    Attributes
    ----------
    workgroup, local : tuple of int
        Its `gl_WorkGroupID` and `gl_LocalInvocationID`.
    step : int
        Which of a chain's steps it belongs to, counted from 0.

    Examples
    --------
    >>> print(vkkit.debug(kernel, case).trace("dst", 7).invocation)
    invocation 7 of workgroup 0
    """

    workgroup: Triple
    local: Triple
    step: int = 0

    def __str__(self) -> str:
        local, group = (ids if any(ids[1:]) else ids[0] for ids in (self.local, self.workgroup))
        return f"invocation {local} of workgroup {group}"


class Liberty(enum.StrEnum):
    """A way in which Vulkan lets a device compute otherwise than the simulator usually does."""

    TIE = "tie"  # round() takes a half otherwise than to the even neighbour
    TRUNCATION = "truncation"  # a conversion to 16 bits that states no rounding mode goes toward zero
    FORMULA = "formula"  # a function is computed by the formula that it inherits its precision from
    ERROR = "error"  # a function or a quotient is as far off as it may be
    FUSION = "fusion"  # a product and a sum are fused, and fma() is not
    REARRANGEMENT = "rearrangement"  # (a + b) - a is b
    FINITE_ONLY = "finite-only"  # isnan() and isinf() are false
    FLUSHED_OPERAND = "flushed-operand"
    FLUSHED_RESULT = "flushed-result"
    MEDIUMP = "mediump"  # relaxed precision is 16 bits
    SAMPLER = "sampler"  # it takes a position to the nearest 256th of a texel


class TieBreak(enum.Enum):
    """Where `Liberty.TIE` takes a half. The first moves every tie, but its moves can cancel in a sum."""

    TO_ODD = enum.auto()
    AWAY_FROM_ZERO = enum.auto()
    UPWARD = enum.auto()


class AllowedLiberties(NamedTuple):
    kinds: frozenset[Liberty] = frozenset()
    exempt: frozenset[tuple[Liberty, Site]] = frozenset()
    sign: int = 1  # or -1; where a liberty can go two ways, this chooses
    tie_break: TieBreak = TieBreak.TO_ODD


@dataclass(frozen=True)
class Watch:
    """What to note in a run, beside the faults that are always noted."""

    work: float = math.inf  # end the run early once `Observed.work` reaches this
    liberties: AllowedLiberties = field(default_factory=AllowedLiberties)
    follows_range: bool = False  # find `Observed.cause`, and report no undefined values
    profile: bool = False  # count what each source line does
    footprints: bool = False  # note which bytes of each written buffer are touched
    workgroups: tuple[range, ...] = ()  # run only these, in ascending order; x counts fastest
    element: Range | None = None  # record each store to these bytes
    follow: Invocation | None = None  # record this invocation's assignments, and stop when it ends
    unused_lanes: float | None = None  # from -1 to 1: a share of a large value, read in place of their poison
    steps: tuple[str, ...] = ()  # in a chain, the name of each dispatch, for writes and line counts
    accepted: frozenset[tuple[str, Site]] = frozenset()  # kinds of fault at lines, which must hide no others

    # `execute` fills these in, from the device, the timeout and the job.
    subgroup_size: int = DEFAULT_SUBGROUP_SIZE
    seconds: float = math.inf
    written: dict[int, int] = field(default_factory=dict)  # by handle: each written buffer's index in the job
    tensors: tuple[Range, ...] = ()  # all that a buffer address may reach
    poison: dict[int, int] = field(default_factory=dict)  # by buffer: the word that unwritten elements hold


@dataclass(frozen=True)
class Fault:
    """Something wrong that the simulator or the validation layer saw."""

    kind: str
    message: str
    site: Site
    invocation: Invocation | None
    other: Site | None = None  # the other access of a race, or the use of an undefined value
    figures: dict[str, Any] = field(default_factory=dict)  # the numbers in the message


@dataclass(frozen=True)
class Write:
    """One store to a watched element.

    Attributes
    ----------
    invocation : Invocation
        The invocation that made it.
    file, line : str or None, int or None
        Where in the source.
    step : str or None
        The step, in a chain.

    Examples
    --------
    >>> vkkit.debug(kernel, case).writes("dst", 7)[0].invocation.local
    (7, 0, 0)
    """

    invocation: Invocation
    file: str | None
    line: int | None
    step: str | None = None


class Load(NamedTuple):
    """The followed invocation read a scalar from a buffer that the job writes."""

    site: Site
    buffer: int  # its index in the job
    offset: int
    data: bytes


@dataclass(frozen=True)
class Assignment:
    """A variable or an element took a value.

    Attributes
    ----------
    file, line : str or None, int or None
        Where in the source.
    name : str
        What was assigned, such as "sum" or "dst[3]".
    value : number, list or None
        A list for a vector or an aggregate. None stands for an undefined value.
    variable : str
        The name without its indices and what follows them, such as "dst".

    Examples
    --------
    >>> print(vkkit.debug(kernel, case).follow(local=3).assignments[0])
    line ...: i = 3
    """

    file: str | None
    line: int | None
    name: str
    value: Any
    variable: str = ""

    def __str__(self) -> str:
        return f"{Site(self.file, self.line)}: {self.name} = {self.value}"


@dataclass
class LineCounts:
    """What all invocations together did on one source line.

    Attributes
    ----------
    file, line : str or None, int or None
        The line.
    executions : int
        How often an invocation ran it.
    divergence : float
        The share of its runs by a subgroup in which some of the invocations were inactive.
    bytes_read, bytes_written : int
        Its traffic with buffers and images.
    shared_bytes : int
        Bytes of shared memory that it read and wrote.
    step : str or None
        The step, in a chain. Steps that share a file are counted apart.

    Examples
    --------
    >>> sum(line.bytes_written for line in vkkit.debug(kernel, case).lines)
    400
    """

    file: str | None
    line: int | None
    executions: int = 0
    divergence: float = 0.0
    bytes_read: int = 0
    bytes_written: int = 0
    shared_bytes: int = 0
    step: str | None = None


# The code of one source line: its file and number, its basic blocks, and the ways out of its branches.
LineCode = tuple[str | None, int, int, int]
Reached = dict[LineCode, int]  # for each line: a bit for each block that ran, and then for each way taken


def add_reached(total: Reached, more: Reached) -> None:
    for line, bits in more.items():
        total[line] = total.get(line, 0) | bits


@dataclass
class Observed:
    """What was seen in a run. On a driver, that is only what the validation layer says."""

    faults: list[Fault] = field(default_factory=list)
    cautions: list[Fault] = field(default_factory=list)  # which become warnings
    # Branches and indices that a texel's unused lane decided. Each is a fault if the results depend on it.
    suspicions: list[Fault] = field(default_factory=list)
    discarded: dict[int, Fault] = field(default_factory=dict)  # by buffer: the first store outside its image
    printed: list[str] = field(default_factory=list)  # by debugPrintfEXT; then MORE_PRINTED, if any were lost
    non_finite: list[Fault] = field(default_factory=list)  # of kind "NaN" or "infinity", in order of time
    writes: list[Write] = field(default_factory=list)  # to the watched element
    assignments: list[Assignment] = field(default_factory=list)  # by the followed invocation
    store: int | None = None  # how many assignments came before the last store to the watched element
    loads: list[Load] = field(default_factory=list)  # by the followed invocation
    loads_before_store: int | None = None
    # For each liberty and line, the largest change that it made.
    liberties: dict[tuple[Liberty, Site], Fault] = field(default_factory=dict)
    rounds_ties: set[Site] = field(default_factory=set)  # what ran of the lines that `Liberty.TIE` governs
    cause: Fault | None = None  # the overflow, underflow or undefined result behind the watched element
    lines: dict[tuple[int, Site], LineCounts] = field(default_factory=dict)  # by dispatch and line
    # For each place that widens a 32-bit integer to 64 bits: its largest value, as a share of the range.
    widened: dict[Site, float] = field(default_factory=dict)
    # By the buffer's index in the job, for its last dispatch: where runs of touched bytes start and end, in
    # turns, for loads, stores and atomics.
    footprints: dict[int, tuple[Any, ...]] = field(default_factory=dict)
    reached: Reached = field(default_factory=dict)  # it has the lines that never ran too
    finished: bool = True  # False if the run was ended early
    blocks: int = 0  # basic blocks that were run
    work: float = 0.0  # an estimate of the run's seconds that does not depend on the machine or its load
