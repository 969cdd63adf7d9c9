"""The part of a running batch that a load or store needs."""

from dataclasses import dataclass

from vkkit.runtime.sim.grid import Batch
from vkkit.runtime.sim.lanes import Mask
from vkkit.runtime.sim.ordering import MemoryOrder
from vkkit.runtime.sim.recorder import Recorder


@dataclass
class RunState:
    batch: Batch
    mask: Mask  # the lanes that execute the current instruction
    order: MemoryOrder
    recorder: Recorder
