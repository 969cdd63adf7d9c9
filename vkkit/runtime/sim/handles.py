"""Pointers to images and samplers, and the values that are loaded from them.

Either is a *handle* of two scalars: the id of its variable, and an index if that is an array of descriptors.
So it passes through functions and loops like any value. A sampled image is two handles, the image's first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vkkit.runtime.sim.code import Action, SpirvOp
from vkkit.runtime.sim.descriptor_arrays import Choice
from vkkit.runtime.sim.lanes import Value, in_lane
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.types import HANDLE_SCALARS

STORAGE = "UniformConstant"


def variable(op: SpirvOp) -> Action:
    handle = np.uint32(op.result), np.uint32(0)
    return lambda m: handle


def element(op: SpirvOp, indices: Sequence[int]) -> Action:
    """An access chain. Vulkan has no arrays of arrays of descriptors, so it has one index at most."""
    base = op.operands[0]
    return lambda m: (m.values[base][0], *m.values[indices[0]]) if indices else m.values[base]


def load(op: SpirvOp) -> Action:
    """A combined descriptor serves as both the image and the sampler."""
    return lambda m: m.values[op.operands[0]] * (op.type.width // HANDLE_SCALARS)


def variable_of(m: Machine, handle: Value) -> int:
    """It is the same in all active lanes, since no instruction selects between images."""
    return int(in_lane(handle[0], int(m.mask.lanes[0])))


def through(m: Machine, op: SpirvOp, handle: Value, access: Callable[[Any, str], Value | None]) -> Value:
    """Call `access` with each descriptor that the handle stands for and its name, in its own lanes."""
    chosen, module = variable_of(m, handle), op.context.module
    bound, name = m.bindings[module.place(chosen)], op.context.name(chosen) or "an image"
    if not op.context.pointees[chosen].descriptors:
        return access(bound[0], name) or ()
    choice = Choice(m, op.site, name, len(bound), handle[1], writes=op.name == "ImageWrite")
    return choice.each(lambda at: access(bound[at], f"{name}[{at}]"), op.type.zeros if op.result else ())
