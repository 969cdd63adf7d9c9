"""Which step of a chain did what, as one run of its steps shows."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from vkkit.checking.contents import first_index, poisoned, stored_blocks, stored_values, stray_writes
from vkkit.checking.finding import Finding
from vkkit.checking.locating import fault_findings
from vkkit.checking.reruns import Reruns, StepRun, by_element, scratch_names
from vkkit.model.case import output_names
from vkkit.tensor.structs import field_arrays
from vkkit.tensor.tensor import Tensor
from vkkit.tensor.types import Array

NON_FINITE = {"NaN": np.isnan, "infinity": np.isinf}
_NOBODY = -1


@dataclass(frozen=True)
class Gap:
    """The elements of a scratch tensor that are unwritten when a step binds it. Steps are counted from 0."""

    tensor: str
    reader: int
    left_by: int | None  # None if no step before the reader can write the tensor
    count: int
    index: tuple[int, ...]  # of the first
    neighbour: tuple[int, ...] | None  # the nearest element that was written


class Ledger:
    """One run of the steps makes it. It holds two arrays for each tensor, however many steps write that."""

    def __init__(self, reruns: Reruns) -> None:
        self._reruns, self.plan = reruns, reruns.as_checked.job
        self.gaps: list[Gap] = []
        self.final: dict[str, Array] = {}  # the blocks of each written tensor, at the end
        self.writers: defaultdict[str, list[int]] = defaultdict(list)  # the steps that can write each tensor
        self.changed: list[set[str]] = []  # for each step, the tensors in which it did change something
        self.first_to_make: dict[str, int] = {}  # for each key of NON_FINITE
        self._stored_by: dict[str, Array] = {}  # for each block, the last step that changed it
        self._first_to_show: dict[tuple[object, ...], int] = {}
        self._holding: dict[str, set[str]] = {}  # the keys of NON_FINITE among each tensor's values
        self._outputs = set(output_names(self.plan.case) if reruns.case.expected else self.plan.written)
        self._scratch = set(scratch_names(self.plan))
        self._last_writer = {name: at for at, one in enumerate(self.plan.accesses) for name in one.written}
        for step, run in enumerate(reruns.steps_filled()):
            self._note_gaps(step)
            self._note_findings(step, run)
            self._note_non_finite(step, run)
            self._note_stores(step, run)

    def step_showing(self, finding: Finding) -> int | None:
        """The first step that makes this stray write, or gets this message from the validation layer."""
        return self._first_to_show.get(_identity(finding))

    def stored(self, name: str) -> Array:
        """A mask of the tensor's blocks that some step changed."""
        return np.asarray(self._stored_by[name] != _NOBODY)

    def writer_of(self, name: str, index: tuple[int, ...] | None) -> int | None:
        """The last step that changed this element or the nearest changed one, or else that could have."""
        if (owner := self.plan.placed.owner(name)) not in (name, None):  # for a field, go by its struct
            return self.writer_of(owner, index and index[: self.plan.placed[owner].operand.layout.ndim])
        if not self.writers[name]:
            return None
        near = index and self._nearest_stored(name, index)
        return (
            int(by_element(self.plan, name, self._stored_by[name])[near]) if near else self.writers[name][-1]
        )

    def _nearest_stored(self, name: str, index: tuple[int, ...]) -> tuple[int, ...] | None:
        """The last changed element up to `index`, or else the first one after it."""
        stored = by_element(self.plan, name, self.stored(name))
        if not stored.any():
            return None
        backwards = stored.ravel()[np.ravel_multi_index(index, stored.shape) :: -1]
        at = backwards.size - 1 - backwards.argmax() if backwards.any() else stored.argmax()
        return tuple(map(int, np.unravel_index(at, stored.shape)))

    def _note_gaps(self, step: int) -> None:
        for name in self.plan.accesses[step].bound:
            layout = self.plan.placed[name].operand.logical
            if name not in self._scratch or not layout.size:
                continue
            if not self.writers[name]:
                self.gaps.append(Gap(name, step, None, layout.size, (0,) * layout.ndim, None))
                continue
            missing = by_element(self.plan, name, ~self.stored(name))
            # A stored value may equal the number that the tensor started as. It is not poison too.
            if missing.any() and self._last_writer[name] < step:
                still = poisoned(self._reruns.as_checked, name)
                missing = missing & (False if still is None else still)
            if missing.any():
                index, count = first_index(missing), int(np.count_nonzero(missing))
                near = self._nearest_stored(name, index) if index else None
                self.gaps.append(Gap(name, step, self.writer_of(name, index), count, index, near))

    def _note_findings(self, step: int, run: StepRun) -> None:
        strays = (finding for finding, _ in stray_writes(run.outcome, self._outputs))
        for finding in (*strays, *fault_findings(run.outcome)):
            self._first_to_show.setdefault(_identity(finding), step)

    def _note_non_finite(self, step: int, run: StepRun) -> None:
        """A step makes a NaN if it stores one and none of its tensors held any. Likewise an infinity."""
        made = {
            name: _non_finite(stored_values(run.outcome, name)[by_element(self.plan, name, changed)])
            for name, changed in run.changed.items()
        }
        if new := set().union(*made.values()) - self.first_to_make.keys():
            given = set().union(*map(self._held_by, self.plan.accesses[step].bound))
            self.first_to_make |= dict.fromkeys(new - given, step)
        self._holding |= made

    def _held_by(self, name: str) -> set[str]:
        if name not in self._holding:
            layout = self.plan.placed[name].operand.layout
            self._holding[name] = _non_finite(layout.numpy()) if isinstance(layout, Tensor) else set()
        return self._holding[name]

    def _note_stores(self, step: int, run: StepRun) -> None:
        self.changed.append({name for name, changed in run.changed.items() if changed.any()})
        for name, changed in run.changed.items():
            self._stored_by[name] = np.where(changed, np.int32(step), self._stored_by.get(name, _NOBODY))
            self.final[name] = stored_blocks(run.outcome, name)
            self.writers[name].append(step)


def _identity(finding: Finding) -> tuple[object, ...]:
    return finding.kind, finding.tensor, finding.file, finding.line


def _non_finite(values: Array) -> set[str]:
    fields = field_arrays("", values).values()
    return {kind for kind, test in NON_FINITE.items() if any(test(field).any() for field in fields)}
