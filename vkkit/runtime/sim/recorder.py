"""Noting what happens in one dispatch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from vkkit.runtime.observation import Assignment, Fault, Invocation, LineCounts, Observed, Site, Watch, Write
from vkkit.runtime.sim.code import Block, Place
from vkkit.runtime.sim.grid import Batch, Grid
from vkkit.runtime.sim.lanes import Leaf, Mask, Value, data_of, in_lane, origin_of, signed
from vkkit.runtime.sim.types import Type

MAX_FAULTS = 64
MAX_EVENTS = 20_000  # writes to one element, or assignments by one invocation
_SHOWN_SCALARS = 64


class Recorder:
    def __init__(self, grid: Grid, watch: Watch, observed: Observed) -> None:
        self.watch, self.observed, self._grid = watch, observed, grid
        self.followed: int | None = None  # a lane
        self._noted: set[object] = set()
        self._origins: dict[tuple[Site, str], int] = {}
        # For each block: invocations, subgroups, and subgroups that were not whole.
        self._runs: dict[int, tuple[Block, Any]] = {}

    def begin(self, batch: Batch) -> None:
        self._batch, self.followed = batch, None
        wanted = self.watch.follow
        if wanted and wanted.step == self._grid.step:
            lane = self._grid.number(wanted) - batch.first
            self.followed = lane if 0 <= lane < batch.size else None

    def invocation(self, lane: int) -> Invocation:
        return self._grid.invocation(self._batch.first + lane)

    def is_new(self, *key: object) -> bool:
        """Each fault is told once, for the first invocation that commits it."""
        new = key not in self._noted and len(self.observed.faults) < MAX_FAULTS
        self._noted.add(key)
        return new

    def fault(self, kind: str, site: Site, lane: int, deed: str, other: Site | None = None) -> None:
        if self.is_new(kind, frozenset((site, other))) or kind == "timeout":
            who = self.invocation(lane)
            self.observed.faults.append(Fault(kind, f"{who} {deed}", site, who, other))

    def origin(self, site: Site, deed: str, number: Leaf = 0) -> Leaf:
        """A tag for an undefined value, which travels with it. `number` takes the place of {} in `deed`."""
        entry = self._origins.setdefault((site, deed), len(self._origins) + 1)
        return np.int64(entry << 32) | np.asarray(number).astype(np.uint32)

    def use(self, site: Site, mask: Mask, leaf: Leaf, how: str) -> Leaf:
        """The data of a leaf that has an effect now, so that it must be defined."""
        origins = origin_of(leaf)
        if data_of(leaf) is not leaf and (lane := mask.first(origins != 0)) is not None:
            entry, number = divmod(int(in_lane(origins, lane)), 1 << 32)
            source, deed = list(self._origins)[entry - 1]
            if self.is_new("uninitialised", source):
                who = self.invocation(lane)
                message = f"{deed.format(number)}; {who} then {how} at {site_text(site, source)}"
                self.observed.faults.append(Fault("uninitialised", message, source, who, site))
        return data_of(leaf)

    def non_finite(self, site: Site, mask: Mask, name: str, operands: Sequence[Value], result: Value) -> None:
        """Note where an operation made an infinity of finite numbers, or a NaN of anything else."""
        by_component = all(len(value) in (1, len(result)) for value in operands)
        for i, leaf in enumerate(result):
            given = [value[i % len(value)] for value in operands] if by_component else sum(operands, ())
            given, made = list(map(data_of, given)), data_of(leaf)
            for kind, new in (
                ("infinity", np.isinf(made) & (sum(~np.isfinite(x) for x in given) == 0)),
                ("NaN", np.isnan(made) & (sum(map(np.isnan, given)) == 0)),
            ):
                lane = mask.first(new & (origin_of(leaf) == 0))
                if lane is not None and self.is_new(kind, site):
                    shown = ", ".join(f"{float(in_lane(x, lane)):.9g}" for x in given[:8])
                    who = self.invocation(lane)
                    self.observed.non_finite.append(Fault(kind, f"{name}({shown}) in {who}", site, who))

    def wrote_element(self, site: Site, lanes: Sequence[int]) -> None:
        if self.followed in lanes:
            self.observed.store = len(self.observed.assignments)
        room = MAX_EVENTS - len(self.observed.writes)
        self.observed.writes += [Write(self.invocation(lane), *site) for lane in lanes[:room]]

    def assigned(self, site: Site, mask: Mask, place: Place, indices: Value, value: Value) -> None:
        lane = self.followed
        if lane is not None and mask.bits[lane] and len(self.observed.assignments) < MAX_EVENTS:
            numbers = [
                _number(*pair, lane) for pair in zip(place.type.scalars, value[:_SHOWN_SCALARS], strict=False)
            ]
            shown = numbers[0] if place.type.dtype else numbers
            self.observed.assignments.append(Assignment(*site, path_text(place, indices, lane), shown))

    def line(self, site: Site) -> LineCounts:
        if site not in self.observed.lines:
            self.observed.lines[site] = LineCounts(*site)
        return self.observed.lines[site]

    def ran(self, block: Block, mask: Mask) -> None:
        active, present = (
            found.bits.reshape(-1, self._grid.subgroup_size).sum(axis=1)
            for found in (mask, self._batch.everyone)
        )
        counts = self._runs.setdefault(id(block), (block, np.zeros(3, int)))[1]
        counts += mask.count, np.count_nonzero(active), np.count_nonzero((active > 0) & (active < present))

    def end(self) -> None:
        """A line that spans several blocks, such as a loop's head, takes its count from the busiest
        and its divergence from the most divergent."""
        by_site = defaultdict(list)
        for block, counts in self._runs.values():
            for site in block.sites:
                by_site[site].append(counts.tolist())
        for site, runs in by_site.items():
            executions, share = max(runs)[0], max(divided / subgroups for _, subgroups, divided in runs)
            line = self.line(site)
            total = line.executions + executions
            line.divergence = (line.divergence * line.executions + share * executions) / total
            line.executions = total


def site_text(site: Site, beside: Site) -> str:
    """With its file, if that is not the one that the message is about."""
    return str(site) if site.file in (None, beside.file) else f"{site} of {PurePath(site.file or '').name}"


def index_in(index: Leaf, lane: int) -> int:
    """SPIR-V takes every index as signed."""
    return int(signed(in_lane(data_of(index), lane)))


def path_text(place: Place, indices: Value, lane: int) -> str:
    return place.path.format(*(index_in(index, lane) for index in indices))


def _number(scalar: Type, leaf: Leaf, lane: int) -> Any:
    if in_lane(origin_of(leaf), lane):
        return None
    value = in_lane(data_of(leaf), lane)
    if value.dtype.kind in "ub":
        return (signed(value) if scalar.signed else value).item()
    return float(str(value))  # the shortest digits that name it in its own type
