"""Timing a whole program with and without a patch, in turns."""

from __future__ import annotations

import math
import numbers
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vkkit.errors import UsageError
from vkkit.patching.replacement import Replacement
from vkkit.patching.running import PatchedRun, dispatch_count, run_patched
from vkkit.progress import Progress, Reporter
from vkkit.recording.launch import ProgramRun
from vkkit.timing.comparison import PROGRAM, RATE, CaseComparison, Comparison, Entry
from vkkit.timing.measurement import Measurement
from vkkit.timing.side_by_side import take_blocks
from vkkit.timing.statistics import FEWEST_BLOCKS, paired_speedup

Reader = Callable[[str], float]
_UNCHECKED = "only the program's exit status was checked, and not its results"


@dataclass(frozen=True)
class Yardstick:
    """What a run is measured by: its device time, or a figure that a function reads from its output."""

    rate: Reader | None = None
    seconds: Reader | None = None

    def __post_init__(self) -> None:
        if (self.rate and self.seconds) or not all(
            one is None or callable(one) for one in (self.rate, self.seconds)
        ):
            raise UsageError("give either rate= or seconds=, as a function of the program's output")

    @property
    def clock(self) -> str:
        return RATE if self.rate else "the program's own figure" if self.seconds else "device"

    def microseconds(self, run: PatchedRun) -> float:
        if (read := self.rate or self.seconds) is None:
            if not run.device_us:
                raise UsageError("the program made no dispatch that could be timed")
            return run.device_us
        try:
            figure = read(run.stdout)
        except Exception as error:
            raise UsageError(
                f"the function raised {error!r} on this output:\n{run.stdout[-2000:]}"
            ) from error
        if not isinstance(figure, numbers.Real) or not 0 < float(figure) < math.inf:
            raise UsageError(f"the function must read a positive number from the output, but gave {figure!r}")
        return 1e6 / float(figure) if self.rate else 1e6 * float(figure)


class _PatchedRunFailed(Exception):
    pass


def failure_of(run: PatchedRun) -> str | None:
    last_words = " ".join(run.stderr.strip().splitlines()[-2:])
    how = "was stopped at the timeout" if run.timed_out else f"exited with {run.returncode}"
    return f"the program {how}. {last_words}".strip() if run.returncode or run.timed_out else None


def _require_equal_work(runs: dict[bool, list[PatchedRun]]) -> None:
    """A program that stops early on a wrong result takes less device time, and is not faster for it."""
    before, after = (sorted(map(dispatch_count, runs[patched])) for patched in (False, True))
    if after[-1] < before[0] or after[0] > before[-1]:
        raise _PatchedRunFailed(
            f"the program made {after[0]:,} dispatches, and {before[0]:,} without the patch, so it did other "
            "work. If that is to be expected, compare by rate="
        )


def compare_program(
    replacements: Sequence[Replacement],
    launch: ProgramRun,
    yardstick: Yardstick,
    budget: float,
    report: Reporter,
    runs: dict[bool, list[PatchedRun]],
) -> Comparison:
    """Each run is added to `runs`, under whether it was patched."""
    started, timed, order = time.monotonic(), yardstick.clock == "device", random.Random()

    def sample(patched: bool) -> float:
        count = len(runs[False]) + len(runs[True])
        share = min(count / (2 * FEWEST_BLOCKS + 2), (time.monotonic() - started) / budget, 1)
        run = run_patched(
            replacements if patched else (),
            launch,
            timed,
            lambda: report(Progress(share, "comparing", count)),
        )
        runs[patched].append(run)
        if (failure := failure_of(run)) and not patched:
            raise UsageError(f"with no patch, {failure}")
        if failure:
            raise _PatchedRunFailed(failure)
        if patched and not run.replaced:
            raise UsageError(f"there is nothing to compare. {run!r}")
        return yardstick.microseconds(run)

    def block() -> list[list[float]]:
        taken = {patched: sample(patched) for patched in order.sample([False, True], 2)}
        return [[taken[False]], [taken[True]]]

    first = sample(False)  # this and the next fill the caches of files and of compiled pipelines
    try:
        sample(True)
        blocks, stopped_by = take_blocks(block, lambda: time.monotonic() - started < budget)
        _require_equal_work(runs)
    except _PatchedRunFailed as failure:
        original = Entry("original", Measurement({}, (first,), 1, "budget", 0), None, (), yardstick.clock)
        patched = Entry("patched", None, None, (str(failure),), yardstick.clock)
    else:
        before, after = (Measurement({}, tuple(only for (only,) in one), 1, stopped_by, 0) for one in blocks)
        original = Entry("original", before, None, (), yardstick.clock)
        patched = Entry(
            "patched",
            after,
            paired_speedup(*blocks),
            (),
            yardstick.clock,
            (_UNCHECKED, *runs[True][-1].notes),
        )
    return Comparison({}, runs[True][-1].device, PROGRAM, (CaseComparison({}, (original, patched)),))
