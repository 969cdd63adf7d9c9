"""Answering the layer while a program is recorded: executions are noted, and chosen tensors stored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vkkit.glsl.compile import load_binary
from vkkit.recording import wire
from vkkit.recording.captures import CopyPlan
from vkkit.recording.collector import Collector, Process, Replacer, Reply
from vkkit.recording.history import Execution, ExecutionLog, Spooled, indirect_grid, memory_number
from vkkit.recording.keeping import Candidate, Claim, Keeper
from vkkit.recording.pages import capture_text
from vkkit.recording.pipelines import RecordedPipeline, Usage, usage_of
from vkkit.recording.views import view_problem, views_of, writes_texels_twice
from vkkit.recording.wire import Flag
from vkkit.tensor.types import Array

NOT_FOLLOWED = Flag.OFFSET_GRID | Flag.CONDITIONAL | Flag.LATE_BINDING | Flag.LOST_BINDING
NOT_FOLLOWED |= Flag.OPEN_ARRAY | Flag.ALIASED
_MAX_REFUSALS = (1 << 32) // Flag.FIRST_REFUSAL - 1
# Takes the id of the process, a pipeline and its SPIR-V, and gives the pipeline with its name and origin.
Namer = Callable[[int, RecordedPipeline, bytes], RecordedPipeline]
# Takes bytes, and gives their digest and how much the file has grown.
Store = Callable[[memoryview], tuple[str, int]]


class _CommandLog(NamedTuple):
    spooled: Spooled
    dispatch_count: int
    first_stamp: int  # which word holds the start of its first dispatch, or 0
    captures: dict[
        int, tuple[int, int]
    ]  # by piece: which of the log's dispatches it is of, and its grid's word


class RunRecorder(Collector):
    timing = True

    def __init__(
        self,
        history: ExecutionLog,
        keeper: Keeper,
        store: Store,
        namer: Namer,
        replacer: Replacer | None = None,
    ) -> None:
        super().__init__(replacer)
        self._history, self._keeper, self._store, self._namer = history, keeper, store, namer
        self.keeps = bool(keeper.selection)
        self.modules: dict[str, bytes] = {}
        self.refusals: list[str] = []  # each reason why a dispatch's views could not be kept
        self._usages: list[Usage] = []  # of each pipeline
        self._numbers: dict[RecordedPipeline, int] = {}  # by the pipeline as the layer describes it
        self._logs: dict[tuple[int, int], _CommandLog] = {}
        self._running: dict[tuple[int, int], tuple[Execution, _CommandLog]] = {}
        self._by_log: dict[tuple[int, int], list[tuple[int, int]]] = {}  # the keys in `_running`
        self._queues: dict[tuple[int, int], tuple[int, int]] = {}  # each one's number, and waits so far
        self._dispatch_count = 0

    def _enrol(self, process: Process, pipeline: RecordedPipeline, spirv: bytes) -> tuple[int, int]:
        if pipeline not in self._numbers:
            usage = usage_of(spirv, pipeline.entry_point) if spirv else Usage()
            named = self._namer(process.pid, pipeline, spirv)
            self.modules[pipeline.module] = spirv
            self._usages.append(usage)
            self.pipelines.append(replace(named, problem=pipeline.problem or usage.problem))
            self._numbers[pipeline] = len(self.pipelines)
        number = self._numbers[pipeline]
        known, usage = self.pipelines[number - 1], self._usages[number - 1]
        wishes = wire.WISH_KEEP * (self.keeps and not known.problem)
        return number, wishes | wire.WISH_ADDRESSES * usage.by_address | wire.WISH_LABELS * (not known.name)

    def on_keep(self, process: Process, parts: list[bytes]) -> Reply:
        log, once, index, addresses_taken = wire.numbers(parts[0])
        shape, number, flags = np.frombuffer(parts[1], wire.COMMAND)[0].item()[:3]
        if flags & NOT_FOLLOWED:
            return []
        pipeline, usage = self.pipelines[number - 1], self._usages[number - 1]
        ranges = np.frombuffer(parts[2], wire.RANGE).copy()
        if refusal := self._refusal(pipeline, ranges):
            return [wire.packed([0, 0, True, refusal * Flag.FIRST_REFUSAL])]
        name = pipeline.name or wire.text(parts[4]) or pipeline.label
        indirect = bool(flags & Flag.INDIRECT)
        candidate = Candidate(name, (number, shape), (process.number, log), bool(once), index, indirect)
        if (answer := self._keeper.decline(candidate)) is not None:
            return [wire.packed([0, 0, answer.settled])]
        ranges["memory"] = memory_number(process.number, ranges["memory"])
        if writes_texels_twice(ranges, self.views, usage.written):
            return [wire.packed([0, 0, False, Flag.WRITTEN_TWICE])]
        plan = CopyPlan(ranges, parts[3], usage)
        answer = self._keeper.claim(Claim(candidate, plan, addresses_taken if usage.loads_addresses else -1))
        numbers = [answer.number, plan.size, answer.settled, Flag.OVER_LIMIT * answer.over_limit]
        return [wire.packed(numbers), b"".join(map(wire.packed, plan.copies))]

    def _refusal(self, pipeline: RecordedPipeline, ranges: Array) -> int:
        """Which of the refusals these bindings have, counted from 1, or 0 if they can be kept."""
        if not ranges["view"].any():
            return 0
        interface = load_binary("its SPIR-V", self.modules[pipeline.module], pipeline.entry_point).interface
        if (problem := view_problem(interface, views_of(ranges, self.views))) is None:
            return 0
        if problem not in self.refusals and len(self.refusals) >= _MAX_REFUSALS - 1:
            problem = "one of its images or samplers is of a kind that is not followed"
        if problem not in self.refusals:
            self.refusals.append(problem)
        return self.refusals.index(problem) + 1

    def on_log(self, process: Process, parts: list[bytes]) -> None:
        commands = np.frombuffer(parts[1], wire.COMMAND)
        dispatches = commands[commands["flags"] & Flag.BARRIER == 0]
        captures = {
            int(dispatches["piece"][at]): (at, int(dispatches["grid"][at]))
            for at in np.flatnonzero(dispatches["piece"]).tolist()
        }
        first_stamp = int(dispatches["start"][0]) if len(dispatches) else 0
        log = _CommandLog(self._history.put(*parts[1:4]), len(dispatches), first_stamp, captures)
        self._logs[process.number, wire.numbers(parts[0])[0]] = log

    def on_submit(self, process: Process, parts: list[bytes]) -> None:
        number, log_number, device, queue, followed, waits, host_waits, bits, addresses = wire.numbers(
            parts[0]
        )
        log = self._logs[process.number, log_number]
        queue_number, waits_before = self._queues.get((device, queue), (len(self._queues), host_waits))
        self._queues[device, queue] = queue_number, host_waits
        execution = Execution(
            log=log.spooled,
            first_index=self._dispatch_count,
            process=process.number,
            device=device,
            queue=queue_number,
            after_wait=bool(waits) or host_waits != waits_before,
            followed=bool(followed),
            microseconds_per_tick=self.opened[device - 1].nanoseconds_per_tick / 1000,
            tick_mask=(1 << bits) - 1,
            addresses_taken=addresses,
        )
        self._dispatch_count += log.dispatch_count
        self._history.executions.append(execution)
        self._running[process.number, number] = execution, log
        self._by_log.setdefault((process.number, log_number), []).append((process.number, number))

    def _execution(self, process: Process, parts: list[bytes]) -> tuple[Execution, _CommandLog]:
        return self._running[process.number, wire.numbers(parts[0])[0]]

    def on_cancel(self, process: Process, parts: list[bytes]) -> None:
        execution, log = self._execution(process, parts)
        execution.cancelled = True
        self._dispatch_count -= log.dispatch_count

    def on_mixed(self, process: Process, parts: list[bytes]) -> None:
        self._execution(process, parts)[0].followed = False

    def on_results(self, process: Process, parts: list[bytes]) -> None:
        execution, log = self._execution(process, parts)
        execution.results = self._history.put(parts[1], parts[2])
        if log.first_stamp and all(
            progress == wire.COMPLETE for progress in memoryview(parts[1]).cast("I")[::3]
        ):
            execution.first_tick = memoryview(parts[2]).cast("Q")[log.first_stamp - 1] & execution.tick_mask

    def _offered(
        self, process: Process, parts: list[bytes]
    ) -> tuple[Execution, Claim, int, tuple[int, ...] | None]:
        """A capture's execution and claim, its dispatch's index, and its grid if that is indirect."""
        execution, log = self._execution(process, parts)
        _, piece, number, _ = wire.numbers(parts[0])
        position, grid_at = log.captures[piece]
        grid = indirect_grid(self._history.words(execution)[0], grid_at) if grid_at else None
        return execution, self._keeper.claims[number - 1], execution.first_index + position, grid

    def on_offer(self, process: Process, parts: list[bytes]) -> Reply:
        execution, claim, index, grid = self._offered(process, parts)
        _, piece, _, progress = wire.numbers(parts[0])
        flags, text = (execution.notes or {}).get(piece, (0, b""))
        # An execution that stalled is offered more than once. What it had then is replaced by the whole.
        if text:
            return [wire.packed([bool(flags & Flag.NO_OUTPUTS) and progress == wire.COMPLETE])]
        usable = execution.followed and (grid is not None or not claim.candidate.indirect)
        if not (usable and self._keeper.wants(claim.candidate, index, grid)):
            return []
        flags = Flag.OVER_LIMIT * (not self._keeper.has_room(claim.plan.size))
        flags |= Flag.NEW_ADDRESSES * (claim.addresses_taken not in (-1, execution.addresses_taken))
        if flags:
            execution.notes = {**(execution.notes or {}), piece: (flags, b"")}
        return [wire.packed([not flags])]

    def on_capture(self, process: Process, parts: list[bytes]) -> None:
        execution, claim, _, grid = self._offered(process, parts)
        _, piece, _, progress = wire.numbers(parts[0])

        def store(data: memoryview) -> str:
            name, growth = self._store(data)
            self._keeper.stored_bytes += growth
            return name

        text = capture_text(claim.plan.captured(parts[1], progress, store))
        if execution.notes is None:
            execution.notes = {}
        execution.notes[piece] = Flag.NO_OUTPUTS * (progress != wire.COMPLETE), text
        if progress == wire.COMPLETE:
            self._keeper.kept(claim.candidate, grid)

    def on_release(self, process: Process, parts: list[bytes]) -> None:
        key = process.number, wire.numbers(parts[0])[0]
        self._logs.pop(key, None)
        for running in self._by_log.pop(key, ()):
            del self._running[running]
        self._keeper.release(key)
