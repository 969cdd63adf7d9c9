"""Translated code (functions, blocks and actions), and the instructions that translators are given."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from vkkit.runtime.observation import Site
from vkkit.runtime.sim.lanes import Mask, Value
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.pointee import Pointee
from vkkit.runtime.sim.types import Type, Types
from vkkit.spirv.constants import ConstantValues
from vkkit.spirv.float_controls import declared_controls
from vkkit.spirv.matrices import matrix_pointers
from vkkit.spirv.module import Module
from vkkit.spirv.non_uniform import marked_non_uniform

Action = Callable[[Machine], Any]  # executes one instruction, and returns its result if it has one
Terminator = Callable[[Machine], Sequence[tuple[int, Mask | None]]]  # returns each next block with its lanes
# Estimated seconds for each action, and for each lane in it. They make up `Observed.work`.
_ACTION_WORK, _LANE_WORK = 4e-6, 2e-9


def charge(m: Machine, actions: int) -> None:
    """Count an action that costs as much as so many ordinary ones."""
    m.recorder.observed.work += actions * (_ACTION_WORK + _LANE_WORK * m.batch.size)


class StopRun(Exception):
    """The run ends early: its time is up, or the invocation that it follows is done."""


@dataclass(eq=False)
class BasicBlock:
    actions: list[tuple[int, Action]]  # each with its result id, or 0
    terminator: Terminator
    sites: tuple[Site, ...]  # the source lines that it executes
    loop: Site | None  # the header of the innermost loop around it
    branch: Site  # where its terminator is
    ways: tuple[int, ...]  # the blocks that a conditional branch or a switch chooses among


@dataclass
class Function:
    parameters: list[int]
    blocks: list[BasicBlock]  # each construct comes before its merge block

    def run(self, m: Machine) -> None:
        """Always run the earliest block that has lanes waiting, so that lanes reconverge at merge blocks."""
        entered, values, watch, observed = m.mask, m.values, m.recorder.watch, m.recorder.observed
        ran, taken = m.recorder.blocks_run, m.recorder.ways_taken
        waiting, action_work = {0: entered}, _ACTION_WORK + _LANE_WORK * m.batch.size
        while waiting:
            at = min(waiting)
            block, m.mask = self.blocks[at], waiting.pop(at)
            observed.blocks += 1
            observed.work += action_work * (len(block.actions) + 1)
            if observed.work > watch.work or time.monotonic() > m.deadline:
                site, where = (block.loop, "in this loop") if block.loop else (Site(), "running")
                lane = int(m.mask.lanes[0])
                m.recorder.fault("timeout", site, lane, f"was still {where} when the time was up")
                raise StopRun
            if watch.profile:
                m.recorder.count_block(block, block.sites, m.mask)
            for result, action in block.actions:
                values[result] = action(m)
            ran.add(block)
            for target, lanes in block.terminator(m):
                if lanes:
                    if block.ways:
                        taken.add((block, target))
                    waiting[target] = waiting[target].join(lanes) if target in waiting else lanes
        m.mask = entered


class TranslationContext:
    """What is known about a module's ids. Translators add to it as they go."""

    def __init__(
        self, module: Module, specialization: dict[int, int], subgroup_size: int, invocations: int
    ) -> None:
        """Only cooperative matrices depend on `subgroup_size`, and on a workgroup's `invocations`."""
        self.module, self.subgroup_size = module, subgroup_size
        self.constants = ConstantValues(module, specialization)
        self.types = Types(module, self.constants, subgroup_size, invocations)
        self.float_controls = set(declared_controls(module))
        self.explicit_model = "VulkanMemoryModel" in module.capabilities  # or else GLSL's memory model
        self.variable_pointers = any(name.startswith("VariablePointers") for name in module.capabilities)
        self.non_uniform = marked_non_uniform(module)
        self.matrix_pointers = matrix_pointers(module)
        # A matrix reads and writes any array as its own components, so cells must be as small as those.
        self.matrix_components = [self.types[words[1]] for _, words in module.all("TypeCooperativeMatrixKHR")]
        self.type_of: dict[int, Type] = {}
        self.pointees: dict[int, Pointee] = {}
        self.literals: dict[int, Value] = {}  # the constants that need no computing
        self.shared_types: dict[int | None, list[Type]] = defaultdict(list)  # by `pointers.shared_key`
        self.functions: dict[int, Function] = {}

    def name(self, target: int) -> str:
        """The debug name of an id, with its braces escaped for `str.format`."""
        return self.module.name(target).replace("{", "{{").replace("}", "}}")


@dataclass(frozen=True)
class SpirvOp:
    """One instruction. `operands` are the words after its result, if it has one."""

    name: str
    type_id: int
    result: int
    operands: tuple[int, ...]
    site: Site
    context: TranslationContext

    @property
    def type(self) -> Type:
        return self.context.types[self.type_id]

    @property
    def dtype(self) -> Any:
        return self.type.dtypes[0]

    def operand_type(self, position: int) -> Type:
        return self.context.type_of[self.operands[position]]

    @property
    def toward_zero(self) -> bool:
        """Whether an execution mode makes floats of the result's width round toward zero."""
        declared = ("RoundingModeRTZ", 8 * self.dtype.itemsize) in self.context.float_controls
        return declared and self.dtype.kind == "f"  # the mode does not govern bf16

    def constant(self, position: int) -> int:
        return self.context.constants.scalar(self.operands[position])


Translator = Callable[[SpirvOp], Action]
