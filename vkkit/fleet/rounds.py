"""One call of a verb on a fleet: a thread for each device, and teams of like devices that share the work."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from vkkit.errors import Error, ShaderError, UnsupportedError
from vkkit.fleet.answer import Answer, answer_of
from vkkit.fleet.crew import Crew
from vkkit.fleet.member import ERROR, FAIL, UNSUPPORTED, WAITING, FleetDevice, Lost, NoResult, Stalled
from vkkit.fleet.station import Errand, Order
from vkkit.fleet.watching import in_background
from vkkit.results.result import Result

_TRIES = 2  # of one piece, which may be what kills its workers


@dataclass(frozen=True)
class Call:
    """What all the errands of one call have in common."""

    crew: Crew
    cargo: Any
    stall_seconds: float
    timed: bool


class Courier:
    """Runs a call's errands. A timed one waits for its turn on the GPU."""

    def __init__(self, call: Call) -> None:
        self._call, self._carry = call, call.crew.loaded_with(call.cargo)
        self.stopped = threading.Event()

    def run(self, device: FleetDevice, errand: Errand) -> Any:
        call = self._call
        with call.crew.turn(device, self.stopped) if call.timed else contextlib.nullcontext():
            order = Order(errand, device.backend, device.name, call.stall_seconds)
            return self._carry(device, order, self.stopped)


class Team:
    """Like devices that share one result. A device that shares nothing is a team of one."""

    def __init__(self, devices: Sequence[FleetDevice], courier: Courier) -> None:
        self.devices, self._courier = list(devices), courier
        self.dropped: dict[FleetDevice, Exception] = {}  # each device that has dropped out, and why
        self.done = self.total = 0  # pieces

    def share(
        self, pieces: Mapping[Any, Errand], if_stalled: Callable[[Any, str], Any] | None = None
    ) -> dict[Any, Any]:
        """Do each piece once, and return what each gave, in order.

        A device that raises drops out, and another takes its piece. If none can, the piece is left out.
        With `if_stalled`, a stall is put down to the piece, and that gives its result from its key and why.
        """
        left, tries = deque(pieces), dict.fromkeys(pieces, 0)
        results: dict[Hashable, Any] = {}
        self.total += len(pieces)

        def do(device: FleetDevice, key: Hashable) -> Any:
            try:
                return self._courier.run(device, pieces[key])
            except Stalled as stall:
                if if_stalled is None:
                    raise
                return if_stalled(key, stall.outcome.reason)

        def work(device: FleetDevice, key: Hashable) -> None:
            while not self._courier.stopped.is_set():
                tries[key] += 1
                try:
                    results[key] = do(device, key)
                except (Exception, SystemExit) as error:  # a family's `make` is the user's code
                    self.dropped[device] = error if isinstance(error, Exception) else Error(repr(error))
                    left.extendleft([key] * (tries[key] < _TRIES))
                    return
                self.done += 1
                try:
                    key = left.popleft()
                except IndexError:
                    return

        while left and not self._courier.stopped.is_set():
            able = [device for device in self.devices if device not in self.dropped]
            firsts = [(device, left.popleft()) for device in able[: len(left)]]
            if not firsts:
                break
            wait([in_background(partial(work, *first)) for first in firsts])
        return {key: results[key] for key in pieces if key in results}

    def one(self, errand: Errand) -> Any:
        """What the errand gives on the first device that can do it, or None."""
        if not (found := self.share({0: errand})):
            self.give_up()
        return found.get(0)

    def give_up(self) -> None:
        """Drop the other devices too, because work that was left out leaves them with no result."""
        cause = next(reversed(self.dropped.values()), Error("the budget ended before anything was tried"))
        if isinstance(cause, Lost):
            cause = Error(f"the like devices that took a part of its work were lost: {cause.outcome.reason}")
        self.dropped |= {device: cause for device in self.devices if device not in self.dropped}

    def answers(self, work: Future[Any]) -> list[Answer]:
        """Each device's answer so far. `work` is the team's tactic."""
        result = work.result() if work.done() else NoResult(WAITING)
        lost = {device: _outcome_of(error) for device, error in list(self.dropped.items())}
        if len(lost) == len(self.devices) and self.done and isinstance(result, Result):
            found = " ".join(result._headline()[:2])
            lost = {
                device: replace(why, reason=f"{why.reason}. Up to then: {found}")
                for device, why in lost.items()
            }
        sharers = 1 if isinstance(result, NoResult) else len(self.devices) - len(lost)
        return [
            answer_of(device, lost[device]) if device in lost else answer_of(device, result, sharers)
            for device in self.devices
        ]


Tactic = Callable[[Team], Any]  # gets a team to make its result; None if all have dropped out


def _outcome_of(error: Exception) -> NoResult:
    """What a device's row says of an exception."""
    match error:
        case Lost():
            return error.outcome
        case UnsupportedError():
            return NoResult(UNSUPPORTED, str(error))
        case ShaderError():
            return NoResult(FAIL, f"{error.kind}: {error}")
    return NoResult(ERROR, str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}")
