"""What each step of a chain leaves in the tensors that it writes, scratch included."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vkkit.checking.contents import poisoned, stored_values
from vkkit.checking.reruns import Reruns, by_element
from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.runtime.device import Device
from vkkit.runtime.execute import RunOptions
from vkkit.tensor.texels import Texels
from vkkit.tensor.types import Array, TensorType


@dataclass(frozen=True)
class StepOutput:
    """One tensor, or one field of its structs, as one step left it."""

    step: str
    tensor: str
    dtype: TensorType
    values: Array
    unwritten: Array  # a mask of the elements that no step has written so far
    texels: Texels | None  # if it is an image


def step_outputs(kernel: Runnable, case: Case, device: Device, timeout: float) -> list[StepOutput]:
    """In the order of the steps. It takes three runs of the chain."""
    reruns = Reruns(kernel, case, device, RunOptions(timeout))
    plan = reruns.as_checked.job
    changes = [run.changed for run in reruns.steps_filled()]
    stored: dict[str, Array] = {}
    found = []
    for outcome, dispatch, changed in zip(reruns.steps_as_checked(), plan.dispatches, changes, strict=True):
        for name, blocks in changed.items():
            stored[name] = stored.get(name, False) | by_element(plan, name, blocks)
            for field, placed in plan.placed[name].fields.items():
                values, poison = stored_values(outcome, field), poisoned(outcome, field)
                unwritten = np.zeros(values.shape, bool) if poison is None else poison
                if not plan.placed[name].operand.layout.dtype.struct:  # a step may store part of a struct
                    unwritten = np.asarray(unwritten & ~stored[name])
                kind, texels = placed.operand.logical.dtype, placed.operand.texels
                found.append(StepOutput(dispatch.label, field, kind, values, unwritten, texels))
    return found
