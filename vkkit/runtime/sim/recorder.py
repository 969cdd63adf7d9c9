"""Recording faults, traces and line counts of one dispatch in an `Observed`, as a `Watch` asks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from vkkit.runtime.observation import (
    Assignment,
    Fault,
    Invocation,
    Liberty,
    LineCounts,
    Load,
    Observed,
    Site,
    Watch,
    Write,
)
from vkkit.runtime.sim.grid import Batch, DispatchGrid
from vkkit.runtime.sim.lanes import (
    NEVER_WRITTEN,
    Array,
    Mask,
    Scalar,
    Undefined,
    Value,
    data_of,
    in_lane,
    origin_of,
    signed,
)
from vkkit.runtime.sim.origins import KINDS, Origins, Provenance, Rank, kind_of, rank_of
from vkkit.runtime.sim.pointee import Pointee
from vkkit.runtime.sim.types import Type

MAX_FAULTS = 64
MAX_EVENTS = 20_000  # writes to one element, or assignments by one invocation
_SHOWN_SCALARS = 64
_PROMISE = ". If the host clears such lanes, say so with vkkit.image(..., unused=0)"
# The findings for values that were fetched, and not computed.


class Recorder:
    def __init__(self, grid: DispatchGrid, watch: Watch, observed: Observed) -> None:
        self.watch, self.observed, self.grid = watch, observed, grid
        self.followed: int | None = None  # the lane of `Watch.follow`, if it is in this batch
        self.printed_lines = self.printed_bytes = 0
        self._step = watch.steps[grid.step] if watch.steps else None
        self._noted: set[object] = set()
        self.origins = Origins(watch.accepted)
        self.blocks_run: set[Hashable] = set()
        self.ways_taken: set[tuple[Hashable, int]] = set()  # each block with the one that followed it
        # For each block: its lines, and its runs by invocations, by subgroups, and by divergent subgroups.
        self._runs: dict[Hashable, tuple[Sequence[Site], Array]] = {}

    def begin(self, batch: Batch) -> None:
        self._batch, self.followed = batch, None
        self._steered: Scalar = np.int64(0)  # under `Watch.follows_range`, the origins of the branches taken
        if not self.watch.follows_range:  # or else origins stay in buffers, and outlive their batch
            self.origins.forget_operands()
        wanted = self.watch.follow
        if wanted and wanted.step == self.grid.step:
            lane = self.grid.number(wanted) - batch.first
            self.followed = lane if 0 <= lane < batch.size else None

    def invocation(self, lane: int) -> Invocation:
        return self.grid.invocation(self._batch.first + lane)

    def is_new(self, *key: object) -> bool:
        """Whether `key` is seen for the first time, and there is room for another fault."""
        counted = (one for one in self.observed.faults if (one.kind, one.site) not in self.watch.accepted)
        new = key not in self._noted and sum(1 for _ in counted) < MAX_FAULTS
        self._noted.add(key)
        return new

    def fault(
        self, kind: str, site: Site, lane: int, text: str, other: Site | None = None, **figures: Any
    ) -> None:
        """Report a fault, once for each kind and pair of lines. `text` follows the name of the invocation."""
        if self.is_new(kind, frozenset((site, other))) or kind == "timeout":
            who = self.invocation(lane)
            self.observed.faults.append(Fault(kind, f"{who} {text}", site, who, other, figures))

    def caution(self, site: Site, lane: int, text: str) -> None:
        """Note what is no fault by one specification but is by another, once for each line."""
        if self.is_new("caution", site):
            who = self.invocation(lane)
            self.observed.cautions.append(Fault("caution", f"{who} {text}", site, who))

    def origin(self, site: Site, text: str, number: Scalar = 0) -> Scalar:
        """The origin for a value that comes from nowhere at `site`. `text` says why, with {} for `number`."""
        return self.origins.unwritten(site, text, number)

    def name_unwritten(self, scalar: Undefined, site: Site, text: str, number: Scalar) -> Undefined:
        """Make the load at `site` the origin in those lanes of `scalar` that are NEVER_WRITTEN."""
        here = self.origin(site, text, number)
        return Undefined(scalar.data, np.where(scalar.origin == NEVER_WRITTEN, here, scalar.origin))

    def discarded(self, buffer: int, site: Site, lane: int, text: str) -> None:
        """Note the first store that missed an image. `buffer` is the handle of its memory."""
        index, who = self.watch.written.get(buffer), self.invocation(lane)
        if index is not None:
            self.observed.discarded.setdefault(index, Fault("discarded", f"{who} {text}", site, who))

    def use(
        self, site: Site, mask: Mask, scalar: Scalar, how: str, steers: bool = False, stores: bool = False
    ) -> Scalar:
        """Return a scalar's plain data, and report a fault if it is undefined in an active lane.

        The use of an unused lane is only a suspicion, unless it `stores` the value where it is a result.
        """
        origins = origin_of(scalar)
        if self.watch.follows_range:
            self._steered = np.maximum(self._steered, origins * mask.bits) if steers else self._steered
        elif data_of(scalar) is not scalar:
            unused = rank_of(origins) == Rank.UNUSED_LANE
            for where, certain in (((origins != 0) & ~unused, True), (unused, stores)):
                if (lane := mask.first(where)) is not None:
                    cause = self.origins.cause(int(in_lane(origins, lane)))
                    deed = f"then {how} at {site_text(site, cause.site)}"
                    self._undefined(cause, lane, deed, site, in_lane(data_of(scalar), lane), certain)
        return data_of(scalar)

    def trap(self, mask: Mask, origins: Array) -> None:
        """Report an operation that is a fault even if its result is never used."""
        if (lane := mask.first(origins != 0)) is not None:
            self._undefined(self.origins.cause(int(origins[lane])), lane, "does so")

    def _undefined(
        self,
        cause: Provenance,
        lane: int,
        deed: str,
        use: Site | None = None,
        used: Any = None,
        certain: bool = True,
    ) -> None:
        """Report an undefined value, once for each line at which one arises."""
        kind = kind_of(cause.rank)
        # What is computed from specialization constants has no line of its own.
        site = use if use and cause.site.line is None else cause.site
        if not self.is_new(kind, site, certain):
            return
        who, figures = self.invocation(lane), {}
        message = f"{cause.text}; {who} {deed}"
        if kind == "undefined":
            figures = {"operands": cause.operands, **({} if used is None else {"used": used.item()})}
            message += self._source_of_non_finite(cause)
        elif cause.texel:
            figures = {**cause.texel, "index": cause.operands}
        if cause.rank == Rank.UNUSED_LANE:
            message += _PROMISE
        if cause.rank == Rank.STRAY:  # the read has had a caution, which this replaces
            self.observed.cautions = [one for one in self.observed.cautions if one.site != site]
        found = self.observed.faults if certain else self.observed.suspicions
        found.append(Fault(kind, message, site, who, use, figures))

    def _source_of_non_finite(self, cause: Provenance) -> str:
        """A sentence on where this dispatch first made an infinity or NaN such as one of the operands."""
        kinds = {"NaN" if np.isnan(x) else "infinity" for x in cause.operands if not np.isfinite(float(x))}
        for event in self.observed.non_finite:
            if event.kind in kinds and event.invocation and event.invocation.step == self.grid.step:
                place = site_text(event.site, cause.site)
                return f". The first {event.kind} arose at {place}, from {event.message}"
        return ""

    def non_finite(self, site: Site, mask: Mask, name: str, operands: Sequence[Value], result: Value) -> None:
        """Note where an operation made an infinity from finite operands, or a NaN from others than NaN."""
        by_component = all(len(value) in (1, len(result)) for value in operands)
        for i, scalar in enumerate(result):
            given = [value[i % len(value)] for value in operands] if by_component else sum(operands, ())
            given, made = list(map(data_of, given)), data_of(scalar)
            for kind, new in (
                ("infinity", np.isinf(made) & (sum(~np.isfinite(x) for x in given) == 0)),
                ("NaN", np.isnan(made) & (sum(map(np.isnan, given)) == 0)),
            ):
                lane = mask.first(new & (origin_of(scalar) == 0))
                if lane is not None and self.is_new(kind, site):
                    shown = ", ".join(f"{float(in_lane(x, lane)):.9g}" for x in given[:8])
                    who = self.invocation(lane)
                    self.observed.non_finite.append(Fault(kind, f"{name}({shown}) in {who}", site, who))

    def is_largest_change(self, liberty: Liberty, site: Site, change: float) -> bool:
        known = self.observed.liberties.get((liberty, site))
        return bool(change > (known.figures["change"] if known else 0))

    def took(self, liberty: Liberty, site: Site, lane: int, text: str, figures: dict[str, Any]) -> None:
        self.observed.liberties[liberty, site] = Fault(
            liberty, text, site, self.invocation(lane), None, figures
        )

    def _cause_of_store(self, site: Site, lane: int, origin: int) -> Fault | None:
        """What went wrong on the way to the value that was stored, or else to a branch before it."""
        origin = origin or in_lane(self._steered, lane)
        if not origin or (cause := self.origins.cause(int(origin))).rank in KINDS:
            return None
        return Fault(
            "cause", cause.text, cause.site, self.invocation(lane), site, {"operands": cause.operands}
        )

    def wrote_element(self, site: Site, lanes: Sequence[int], origin: int) -> None:
        if lanes and self.watch.follows_range:
            self.observed.cause = self._cause_of_store(site, lanes[-1], origin)
        if self.followed in lanes:
            self.observed.store = len(self.observed.assignments)
            self.observed.loads_before_store = len(self.observed.loads)
        room = MAX_EVENTS - len(self.observed.writes)
        self.observed.writes += [Write(self.invocation(lane), *site, self._step) for lane in lanes[:room]]

    def loaded(self, site: Site, mask: Mask, buffer: int, at: Array, values: Array) -> None:
        """Add a load to the followed invocation's trace, if it is active. `mask` packs the arrays."""
        lane = self.followed
        if lane is not None and mask.bits[lane] and len(self.observed.loads) < MAX_EVENTS:
            packed = int(np.searchsorted(mask.lanes, lane))
            self.observed.loads.append(
                Load(site, buffer, int(in_lane(at, packed)), in_lane(values, packed).tobytes())
            )

    def assigned(self, site: Site, mask: Mask, pointee: Pointee, indices: Value, value: Value) -> None:
        """Add a store to the followed invocation's trace, if that invocation is active."""
        lane = self.followed
        if lane is not None and mask.bits[lane] and len(self.observed.assignments) < MAX_EVENTS:
            scalars = zip(pointee.type.scalar_types, value[:_SHOWN_SCALARS], strict=False)
            numbers = [_number(declared, scalar, lane) for declared, scalar in scalars]
            shown = numbers[0] if pointee.type.dtype else numbers
            self.observed.assignments.append(
                Assignment(*site, pointee.text(indices, lane), shown, pointee.variable)
            )

    def line(self, site: Site) -> LineCounts:
        if (key := (self.grid.step, site)) not in self.observed.lines:
            self.observed.lines[key] = LineCounts(*site, step=self._step)
        return self.observed.lines[key]

    def count_block(self, block: Hashable, sites: Sequence[Site], mask: Mask) -> None:
        active, present = (
            found.bits.reshape(-1, self.grid.subgroup_size).sum(axis=1)
            for found in (mask, self._batch.everyone)
        )
        counts = self._runs.setdefault(block, (sites, np.zeros(3, int)))[1]
        counts += mask.count, np.count_nonzero(active), np.count_nonzero((active > 0) & (active < present))

    def end(self) -> None:
        """Turn the counts of blocks into counts of lines.

        A line that spans several blocks, such as a loop's header, takes its executions from the busiest and
        its divergence from the most divergent.
        """
        by_site = defaultdict(list)
        for sites, counts in self._runs.values():
            for site in sites:
                by_site[site].append(counts.tolist())
        for site, runs in by_site.items():
            executions, share = max(runs)[0], max(divided / subgroups for _, subgroups, divided in runs)
            line = self.line(site)
            total = line.executions + executions
            line.divergence = (line.divergence * line.executions + share * executions) / total
            line.executions = total


def site_text(site: Site, beside: Site) -> str:
    """Name `site`, with its file only if that differs from the file of `beside`."""
    return str(site) if site.file in (None, beside.file) else f"{site} of {PurePath(site.file or '').name}"


def _number(declared: Type, scalar: Scalar, lane: int) -> Any:
    """One lane's value as a Python number, or None if it is undefined."""
    if in_lane(origin_of(scalar), lane):
        return None
    value = in_lane(data_of(scalar), lane)
    if value.dtype.kind in "ub":
        return (signed(value) if declared.signed else value).item()
    return float(str(value))  # the shortest digits that name it in its own type
