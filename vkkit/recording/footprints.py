"""Running a recorded dispatch on the simulator, to see which bytes it touches."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vkkit.errors import UnsupportedError
from vkkit.model.case import Case
from vkkit.model.kernel import Kernel
from vkkit.model.plan import Plan, planner
from vkkit.runtime.device import Device, simulator_beside
from vkkit.runtime.execute import Outcome, RunOptions, execute
from vkkit.runtime.observation import AllowedLiberties, Watch
from vkkit.tensor.tensor import Tensor
from vkkit.tensor.types import Array

LOADS, STORES, ATOMICS = range(3)
MAX_SIMULATED_BYTES = 256 << 20
# The limit on work ends a run at the same point on every machine. The clock is only a last resort.
_SECONDS_FOR_WORK, _LEAST_SECONDS = 20, 60.0


@dataclass(frozen=True)
class Simulation:
    """A run on the simulator. If it was not whole, its footprints are a part of the true ones."""

    outcome: Outcome[Plan]
    workgroups: tuple[range, ...]  # empty for all

    @property
    def finished(self) -> bool:
        return self.outcome.observed.finished

    @property
    def whole(self) -> bool:
        return self.finished and not self.workgroups

    def touched(self, name: str, *kinds: int) -> Array:
        """For each byte of a tensor, whether such an access reached it, through any binding or address."""
        placed = self.outcome.job.placed[name]
        size, edges = placed.operand.layout.nbytes, self.outcome.observed.footprints.get(placed.buffer)
        mask = np.zeros(size, bool)
        for kind in kinds if edges else ():
            assert edges
            lengths = np.diff((edges[kind] - placed.start).clip(0, size), prepend=0, append=size)
            mask |= np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
        return mask


def simulate(
    binary: Kernel,
    case: Case,
    beside: Device,
    work: float,
    workgroups: tuple[range, ...] = (),
    liberties: AllowedLiberties | None = None,
) -> Simulation:
    """Run a case whose tensors are all scratch. `work` is about the seconds after which to give up."""
    size = sum(one.nbytes for one in case.arguments.values() if isinstance(one, Tensor))
    if size > MAX_SIMULATED_BYTES:
        raise UnsupportedError(
            f"its tensors have more than {MAX_SIMULATED_BYTES >> 20} MiB, too much to simulate"
        )
    watch = Watch(
        work=work, footprints=True, workgroups=workgroups, liberties=liberties or AllowedLiberties()
    )
    options = RunOptions(max(_SECONDS_FOR_WORK * work, _LEAST_SECONDS), watch=watch)
    return Simulation(execute(planner(binary, case), simulator_beside(beside), options), workgroups)
