"""From a recording to a patch."""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from vkkit.errors import Error, StoppedError, UsageError
from vkkit.patching.narrowing import narrowed
from vkkit.patching.patch import Patch
from vkkit.patching.replacement import Replacement, replacement_for
from vkkit.program_tuning.contest import ColdContest, NotRepeatable
from vkkit.program_tuning.hotspots import Hotspot, hotspots_of, known_values
from vkkit.program_tuning.result import ProgramTuning, TunedHotspot
from vkkit.program_tuning.whole_program import try_in_program
from vkkit.progress import Progress, Reporter
from vkkit.recording.launch import CommandLine, ProgramRun, launch_of
from vkkit.recording.recording import Recording
from vkkit.recording.trust import was_recorded_here
from vkkit.runtime.device import Device, DeviceLike, as_device
from vkkit.timing.sampler import timing_device

Searched = tuple[Hotspot, TunedHotspot, Replacement | None]


def program_of(recording: Recording, command: CommandLine | None) -> ProgramRun:
    """A file may come from anyone, so its command and variables are used only if this user gave them."""
    if was_recorded_here(recording.command, recording.env, recording.folder):
        return launch_of(command or recording.command, recording.env, recording.folder, None, True)
    if command is None:
        raise UsageError(
            "tuning runs the program, and this recording was not made here. Give the command as command=, or "
            f"after -- on the command line. The file says that it was: {shlex.join(recording.command)!r}"
        )
    return launch_of(command, None, None, None, True)


def device_for(recording: Recording, device: DeviceLike) -> Device:
    """The recorded device, unless another is given or this machine has none of that name."""
    try:
        return timing_device(as_device(recording.device) if device is None else device, [])
    except Error:
        return timing_device(device, [])


def search_cold(
    recording: Recording, device: Device, budget: float, timeout: float, resume: bool, report: Reporter
) -> Iterator[Searched]:
    """Each hotspot gets a share of the budget that is left, by its share of the time."""
    hotspots, deadline = hotspots_of(recording), time.monotonic() + budget
    for done, hotspot in enumerate(hotspots):
        dispatch, now = hotspot.dispatch, time.monotonic()
        rows = [row for row in recording.rows if dispatch.index in (row["first"], row["kept"])]
        row = TunedHotspot(dispatch.name, dispatch.groups, hotspot.share, rows[0]["mean_us"])
        if not dispatch.kept:
            yield (
                hotspot,
                replace(row, note=f"its tensors were not kept: {dispatch.problem or 'see keep='}"),
                None,
            )
            continue
        seconds = (deadline - now) * hotspot.share / sum(one.share for one in hotspots[done:])
        progress = Progress(done / len(hotspots), dispatch.name, done, len(hotspots))
        tick = partial(lambda now, *_: report(now), progress)
        try:
            best, note = ColdContest(dispatch, device, now + seconds, timeout, resume, tick).best()
            if best is None:
                yield hotspot, replace(row, note=note), None
                continue
            everywhere, _ = replacement_for(dispatch, best.kernel.snapshot(), best.when, lambda: device.info)
        except StoppedError:
            raise
        except NotRepeatable as error:
            yield (
                hotspot,
                replace(row, note=f"the recorded shader does not give its result here: {error}"),
                None,
            )
        except Error as error:
            yield hotspot, replace(row, note=str(error).partition("\n")[0]), None
        else:
            # Our own shaders are tested for all push constants. Other constants are checked for just these.
            here = narrowed(everywhere, known_values(hotspot, only_steady=best.when is not None))
            yield hotspot, replace(row, winner=best.kernel.name, cold=best.entry.speedup, note=note), here


def conclude(searched: list[Searched], launch: ProgramRun, device: Device, report: Reporter) -> ProgramTuning:
    """Drop the winners that do not win in the program, until the rest do, and the program is faster."""
    rows = [row for _, row, _ in searched]
    winners = {i: (hotspot, found) for i, (hotspot, _, found) in enumerate(searched) if found}
    speedup = None
    while winners and speedup is None:
        comparison, speedups = try_in_program(list(winners.values()), launch, report)
        whole = comparison.cases[0].entries[1]
        losers = {}
        for i, own in zip(winners, speedups, strict=True):
            rows[i] = replace(rows[i], in_program=own)
            if whole.problems:
                losers[i] = f"with the patch, {whole.problems[0]}"
            elif own is None or own.verdict != "faster":
                losers[i] = f"in the program it is {own.verdict}" if own else "it did not run in the program"
        if not losers and whole.verdict != "faster":
            losers = dict.fromkeys(winners, f"the whole program is {whole.verdict}")
        for i, note in losers.items():
            rows[i] = replace(rows[i], note=note)
            del winners[i]
        speedup = None if losers else whole.speedup
    patch = Patch(tuple(found for _, found in winners.values()))
    tuned = tuple(replace(row, patched=i in winners) for i, row in enumerate(rows))
    return ProgramTuning(patch, speedup, device.info, tuned)
