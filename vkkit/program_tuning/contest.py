"""Finding the fastest right shader for one hotspot, on its recorded tensors and with cold caches."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vkkit.errors import Error, StoppedError, UsageError
from vkkit.ggml.drop_ins import DropIn, drop_ins
from vkkit.model.case import Case
from vkkit.model.kernel import Kernel
from vkkit.program_tuning.own_constants import Neighbours, agrees_on_other_values
from vkkit.recording.dispatch import RecordedDispatch, interface_of, module_of
from vkkit.runtime.device import Device
from vkkit.spirv.module import Module
from vkkit.tensor.tensor import Tensor
from vkkit.timing.compare import compare
from vkkit.timing.comparison import Entry
from vkkit.tuning.tune import Tuner

_ORIGINAL = "the recorded shader"
_NO_CANDIDATE = "no drop-in shader fits, and no other constant gave its result"
_UNIFORM = "no drop-in shader fits, and other constants might hold only for these values of its uniform block"
_NO_TIME = "no drop-in shader fits, and its share of the budget ran out"
_COARSE_OPS = (
    "SDot",
    "UDot",
    "SUDot",
    "SDotAccSat",
    "UDotAccSat",
    "SUDotAccSat",
    "CooperativeMatrixMulAddKHR",
)
# A sum in f16 over some ten thousand terms is off by up to about this share of a typical result.
_COARSE_ATOL, _COARSE_RTOL = 2**-4, 2**-5
COARSE = "held only to 3% plus 6% of the RMS, as the recorded result is from f16 sums or 8-bit values"


class Finalist(NamedTuple):
    kernel: Kernel
    when: Callable[[Any], Any] | None  # None for the recorded shader with other constants
    entry: Entry  # against the recorded shader


@dataclass(frozen=True)
class ColdContest:
    dispatch: RecordedDispatch
    device: Device
    deadline: float  # by time.monotonic; the search ends there, but the finalists are still timed
    timeout: float
    resume: bool
    tick: Callable[..., object]

    def best(self) -> tuple[Finalist | None, str]:
        """The fastest candidate if it beats the recorded shader, and a note on it or on why there is none."""
        dispatch, binary = self.dispatch, self.dispatch.binary
        constants: dict[Any, Any] = dict(binary.constants)
        offered = drop_ins(dispatch.name, interface_of(dispatch), constants, self.device.info)
        coarse = bool(offered) and _is_coarse(module_of(dispatch))
        case = _within_coarse(dispatch.case) if coarse else dispatch.case
        finalists = [
            found for i, one in enumerate(offered) for found in self._drop_in(one, case, len(offered) - i)
        ]
        # A patch cannot see a uniform block, so it could not keep other constants to the values checked here.
        has_uniform = any(binding.kind == "uniform" for binding in interface_of(dispatch).bindings)
        if has_uniform and not offered:
            return None, _UNIFORM
        finalists += () if has_uniform else self._own_constants()
        timed = [one for one in finalists if one.entry.speedup]
        best = max(timed, key=lambda one: one.entry.speedup or (), default=None)
        if best and best.entry.verdict == "faster":
            return best, COARSE if coarse and best.when else ""
        if best and best.entry.speedup:
            gain = best.entry.speedup.value
            return (
                None,
                f"at best, {best.kernel.name}: {best.entry.verdict} when cold ({gain:.2f}x)",
            )
        problems = (
            f"{one.kernel.name} is wrong: {one.entry.problems[0]}" for one in finalists if one.entry.problems
        )
        return None, next(problems, _NO_CANDIDATE if self._has_time() else _NO_TIME)

    def _has_time(self) -> bool:
        return time.monotonic() < self.deadline

    def _against_original(
        self, kernel: Kernel, when: Callable[[Any], Any] | None, case: Case
    ) -> Iterator[Finalist]:
        self.tick()
        with _unless_unusable():
            kernels = {_ORIGINAL: self.dispatch.binary, "new": kernel}
            result = compare(kernels, case, mode="cold", device=self.device, timeout=self.timeout)
            original, entry = result.cases[0].entries
            if original.problems:
                raise NotRepeatable(original.problems[0])
            yield Finalist(kernel, when, entry)

    def _drop_in(self, drop_in: DropIn, case: Case, turns_left: int) -> Iterator[Finalist]:
        """With its default settings, and then with the best that a search finds."""

        def grid(a: Any) -> Any:
            if not drop_in.when(a):
                raise UsageError("it does not hold for this dispatch with these settings")
            return drop_in.kernel.groups(a) if callable(drop_in.kernel.groups) else drop_in.kernel.groups

        guarded = drop_in.kernel.replace(groups=grid)
        yield from self._against_original(guarded, drop_in.when, case)
        if drop_in.space and (seconds := (self.deadline - time.monotonic()) / (turns_left + 0.5)) > 0:
            with _unless_unusable():
                tuner = Tuner(guarded, case, drop_in.space, "cold", self.device, self.timeout, 0)
                tuning = tuner.conclude(tuner.explore(drop_in.constraints, seconds, self.resume, self.tick))
                if tuning.ok and isinstance(tuning.best, Kernel):
                    yield from self._against_original(tuning.best, drop_in.when, case)

    def _own_constants(self) -> Iterator[Finalist]:
        """Climb from the recorded constants, one change at a time, for as long as that gains."""
        original, case = self.dispatch.binary, self.dispatch.case
        neighbours, kernel, gain = Neighbours(case, self.device), original, 1.0
        tried = {(repr(sorted(original.constants.items())), original.groups)}
        while kernel.constants and self._has_time() and (written := neighbours.written_by_one_group(kernel)):
            before = kernel
            for changed in neighbours.of(before, written, self.deadline):
                if (key := (repr(sorted(changed.constants.items())), changed.groups)) in tried:
                    continue
                tried.add(key)
                for found in self._against_original(
                    changed.replace(name="its own, with other constants"), None, case
                ):
                    speedup = found.entry.speedup
                    if speedup and speedup.verdict == "faster" and speedup.value > gain:
                        if agrees_on_other_values(original, changed, case, self.device, self.timeout):
                            kernel, gain = changed, speedup.value
                            yield found
                    elif speedup and speedup.verdict != "faster":
                        yield found
            if kernel is before:
                return


class NotRepeatable(Exception):
    """The recorded shader does not give the recorded result here, so nothing can be checked against that."""


@contextlib.contextmanager
def _unless_unusable() -> Iterator[None]:
    """A candidate that cannot be compiled or dispatched here is no candidate."""
    try:
        yield
    except StoppedError:
        raise
    except Error:
        return


def _is_coarse(spirv: bytes) -> bool:
    module = Module.parse(spirv)

    def is_half(type_id: int) -> bool:
        op, words = module.globals[type_id]
        return is_half(words[1]) if op == "TypeVector" else op == "TypeFloat" and words[1] == 16

    return not module.ops.isdisjoint(_COARSE_OPS) or any(is_half(words[0]) for _, words in module.all("FAdd"))


def _within_coarse(case: Case) -> Case:
    """The case with a tolerance for the recorded result's own error, by the elements that it made."""
    for name, reference in case.expected.items():
        if isinstance(reference, Tensor) and reference.dtype in ("f16", "f32"):
            values, before = reference.numpy(), case.arguments[name]
            made = values[
                np.isfinite(values) & (values != before.numpy() if isinstance(before, Tensor) else True)
            ]
            typical = float(np.sqrt(np.mean(np.square(made, dtype=np.float64)))) if made.size else 0.0
            case = case.within(rtol=_COARSE_RTOL, atol=_COARSE_ATOL * typical, output=name)
    return case
