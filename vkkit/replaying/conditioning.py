"""Telling a wrong result from that of a shader which magnifies rounding, as a sum that cancels does.

The simulator runs the dispatch as usual, and then with the errors that Vulkan allows a device. If those
runs lie about as far apart as the replay and the recording do, the difference proves nothing.
"""

from __future__ import annotations

import contextlib
import math
from functools import partial
from operator import attrgetter

from vkkit.checking.accuracy import Accuracy
from vkkit.recording.footprints import simulate
from vkkit.replaying.replay import CANNOT_REPLAY, NOT_COMPARED, Compared, Replay, result_bytes
from vkkit.runtime.device import Device
from vkkit.runtime.observation import AllowedLiberties, Liberty
from vkkit.tensor.types import tensor_type

_LAST_BITS = frozenset({Liberty.ERROR, Liberty.FUSION})
_MARGIN = 2  # each of two devices may be off, in opposite ways


def allowing_for_conditioning(replay: Replay, compared: Compared, beside: Device, work: float) -> Compared:
    """The comparison, with a warning in place of mismatches that rounding can explain."""
    wrong = [found for found in compared.outputs.values() if not found.ok]
    only_mismatches = {found.kind for found in compared.findings} == {"mismatch"}
    finite_floats = all(not tensor_type(one.dtype).integer and math.isfinite(one.max_abs) for one in wrong)
    if not (wrong and only_mismatches and finite_floats) or compared.in_part:
        return compared
    with contextlib.suppress(*CANNOT_REPLAY):
        spreads = _spreads(replay, beside, work)
        if all(_explains(spreads.get(one.name), one) for one in wrong):
            warnings = (
                f"it magnifies rounding: {one.name} differs from the recording by up to {one.max_abs:.3g}, "
                f"and the errors that Vulkan allows a device move it by {spreads[one.name].max_abs:.3g}"
                for one in wrong
            )
            caveat = "it differs, but no more than it may on two sound devices"
            return Compared(NOT_COMPARED, warnings=(*compared.warnings, *warnings), caveat=caveat)
    return compared


def _explains(spread: Accuracy | None, found: Accuracy) -> bool:
    """A few elements that are sensitive do not excuse all the others."""
    if spread is None:
        return False
    return found.max_abs <= _MARGIN * spread.max_abs and found.wrong <= _MARGIN * spread.wrong


def _spreads(replay: Replay, beside: Device, work: float) -> dict[str, Accuracy]:
    """How allowed errors move each output, for those that they move by more than rounding."""
    run = partial(simulate, replay.kept.binary, replay.case.scratch(**replay.given), beside, work)
    spreads: dict[str, Accuracy] = {}
    usual = run()
    for sign in (1, -1) if usual.whole else ():
        other = run(liberties=AllowedLiberties(_LAST_BITS, sign=sign))
        for one in replay.outputs if other.whole else ():
            results = (result_bytes(done.outcome, one) for done in (other, usual))
            for found in replay.differences(usual.outcome.job, one, *results):
                if not found.ok and math.isfinite(found.max_abs):
                    spreads[found.name] = max(
                        found, spreads.get(found.name, found), key=attrgetter("max_abs")
                    )
    return spreads
