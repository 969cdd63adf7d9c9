"""Other values for a recorded shader's own specialization constants.

Nothing says what a constant means, and a wrong value may send a shader out of bounds. So each value is first
tried on one workgroup in the simulator. How much that workgroup writes also tells which grid the value needs.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from vkkit.checking.case_run import run_case
from vkkit.checking.contents import stored_blocks
from vkkit.checking.judging import check_case
from vkkit.errors import Error
from vkkit.model.case import Case, placements_of, with_placements
from vkkit.model.kernel import Kernel
from vkkit.runtime.device import Device, simulator_beside
from vkkit.runtime.execute import RunOptions
from vkkit.tensor.tensor import Tensor, base_of, blocks_of, memory_key
from vkkit.tensor.types import Array, Bytes

_LARGEST = 1024
_SIMULATOR_SECONDS = 5.0
_OF_A_PART = ("unwritten",)  # what any one workgroup of a sound shader is found guilty of


class Neighbours:
    """Kernels that differ from a recorded one in one constant, which is doubled or halved."""

    def __init__(self, case: Case, device: Device) -> None:
        self._case, self._device = case, device

    def written_by_one_group(self, kernel: Kernel) -> int:
        """How many elements the first workgroup writes. It is 0 if the simulator objects, or cannot tell."""
        try:
            size = (
                kernel.subgroup_size
                if isinstance(kernel.subgroup_size, int)
                else self._device.info.subgroup_size
            )
            observer = simulator_beside(self._device, size)
            done = run_case(kernel.replace(groups=1), self._case, observer, RunOptions(_SIMULATOR_SECONDS))
        except Error:
            return 0
        if not done.outputs or any(finding.kind not in _OF_A_PART for finding in done.findings):
            return 0
        count = 0
        for name in self._case.expected:
            after, before = stored_blocks(done.outcome, name), self._case.arguments[name]
            if isinstance(before, Tensor):
                count += int(np.count_nonzero(_bits(after) != _bits(blocks_of(before))))
            else:
                count += after.size - int(np.count_nonzero(done.unwritten.get(name, False)))
        return count

    def of(self, kernel: Kernel, written: int, deadline: float) -> Iterator[Kernel]:
        """`written` is the kernel's `written_by_one_group`. `deadline` is by `time.monotonic`."""
        assert isinstance(kernel.groups, tuple)
        for number, value in kernel.constants.items():
            if type(value) is not int or not 0 < value <= _LARGEST or value & (value - 1):
                continue
            for other in (value * 2, value // 2):
                if time.monotonic() > deadline:
                    return
                changed = kernel.replace(constants={number: other})
                if not 0 < other <= _LARGEST or not (count := self.written_by_one_group(changed)):
                    continue
                scale = Fraction(written, count)
                axes = [axis for axis in range(3) if kernel.groups[axis] > 1] or [0]
                for axis in axes if scale in (2, Fraction(1, 2)) else axes[:1] * (scale == 1):
                    groups = list(kernel.groups)
                    groups[axis] = -int(-groups[axis] * scale // 1)
                    yield changed.replace(groups=tuple(groups))


def _bits(blocks: Array) -> Array:
    return np.ascontiguousarray(blocks).view(f"V{blocks.itemsize}")


def agrees_on_other_values(
    original: Kernel, changed: Kernel, case: Case, device: Device, timeout: float
) -> bool:
    """Whether the two also agree when the float inputs are drawn anew.

    A constant may switch off something that the recorded values happen not to need, such as a mask of zeros.
    """
    chance, arguments = np.random.default_rng(0), dict(case.arguments)
    holding_addresses = {
        one.holder for placement in placements_of(case).values() for one in placement.addresses
    }
    bases: dict[tuple[int, int], Bytes] = {}
    tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
    for name, tensor in tensors.items():
        base = bases.setdefault(memory_key(base_of(tensor)), base_of(tensor).copy())
        arguments[name] = copy = Tensor.from_bytes(
            base, tensor.dtype, tensor.shape, tensor.strides, tensor.offset
        )
        if tensor.dtype in ("f16", "bf16", "f32", "f64") and name not in {*case.expected, *holding_addresses}:
            blocks_of(copy)[...] = chance.random(tensor.shape, np.float32) + 0.25
    drawn = with_placements(Case(**arguments), placements_of(case))
    done = run_case(original, drawn.expect(**case.expected), device, RunOptions(timeout))
    if done.findings or not done.outputs:
        return False
    expected = {
        name: Tensor.from_bytes(stored_blocks(done.outcome, name).copy(), like.dtype, like.shape)
        for name, like in case.expected.items()
    }
    return not check_case(changed, drawn.expect(**expected), device, RunOptions(timeout)).findings
