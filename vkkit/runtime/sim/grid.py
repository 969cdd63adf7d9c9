"""How a dispatch's invocations map to lanes, and the built-in variables that tell them so."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from vkkit.runtime.job import Triple
from vkkit.runtime.observation import Invocation
from vkkit.runtime.sim.lanes import Array, Mask, Value


def _coordinates(index: Any, extent: Triple) -> tuple[Any, Any, Any]:
    return index % extent[0], index // extent[0] % extent[1], index // (extent[0] * extent[1])


def _index(at: Triple, extent: Triple) -> int:
    return (at[2] * extent[1] + at[1]) * extent[0] + at[0]


@dataclass(frozen=True)
class DispatchGrid:
    """The shape of a dispatch. Invocations are numbered: workgroup index * `stride` + local index."""

    step: int  # the position of the dispatch in its chain
    groups: Triple
    local_size: Triple
    subgroup_size: int
    padded: bool  # lanes that never run fill up the last subgroup of each workgroup

    @cached_property
    def workgroup_size(self) -> int:
        return math.prod(self.local_size)

    @cached_property
    def subgroups(self) -> int:
        return -(-self.workgroup_size // self.subgroup_size)

    @cached_property
    def stride(self) -> int:
        return self.subgroups * self.subgroup_size if self.padded else self.workgroup_size

    def invocation(self, number: int) -> Invocation:
        group, local = divmod(int(number), self.stride)
        return Invocation(_coordinates(group, self.groups), _coordinates(local, self.local_size), self.step)

    def number(self, invocation: Invocation) -> int:
        group = _index(invocation.workgroup, self.groups)
        return group * self.stride + _index(invocation.local, self.local_size)


class Batch:
    """Consecutive workgroups that run together. Lane 0 is the invocation numbered `first`."""

    def __init__(self, grid: DispatchGrid, first_group: int, groups: int) -> None:
        self.grid, self.first_group, self.groups = grid, first_group, groups
        self.first, self.size = first_group * grid.stride, groups * grid.stride
        self.local = self.tiled(np.arange(grid.stride))  # the local index of each lane
        self.everyone = Mask(self.local < grid.workgroup_size, groups * grid.workgroup_size)

    def tiled(self, by_local_index: Array) -> Array:
        """Repeat an array by local index for each workgroup, which gives an array by lane."""
        return np.tile(by_local_index.astype(np.uint32), self.groups)

    @cached_property
    def group(self) -> Array:
        """Each lane's workgroup, counted within the batch."""
        return np.arange(self.groups).repeat(self.grid.stride)

    @cached_property
    def _subgroup(self) -> Array:
        numbers: Array = self.group * self.grid.subgroups + self.local // self.grid.subgroup_size
        return numbers

    def instances(self, workgroups: bool) -> Array:
        """Each lane's workgroup, or else its subgroup, counted within the batch."""
        return self.group if workgroups else self._subgroup

    @cached_property
    def in_subgroup(self) -> Array:
        """Each lane's gl_SubgroupInvocationID."""
        return self.local % np.uint32(self.grid.subgroup_size)

    @cached_property
    def local_id(self) -> Value:
        ids = _coordinates(np.arange(self.grid.stride), self.grid.local_size)
        return tuple(self.tiled(axis) if axis.any() else np.uint32(0) for axis in ids)

    @cached_property
    def workgroup_id(self) -> Value:
        ids = _coordinates(np.arange(self.groups, dtype=np.uint32) + self.first_group, self.grid.groups)
        return tuple(axis[0] if (axis == axis[0]).all() else axis.repeat(self.grid.stride) for axis in ids)


def ballot_words(bits: Array) -> Value:
    """From rows of up to 128 flags to the four words of a ballot for each row."""
    padded = np.zeros((len(bits), 128), bool)
    padded[:, : bits.shape[1]] = bits
    return tuple(np.packbits(padded, axis=1, bitorder="little").view("<u4").T)


def _relative_mask(compare: np.ufunc) -> Callable[[Batch], Value]:
    """A built-in such as SubgroupLtMask: the ballot of `compare(other id, own id)`."""

    def built_in(batch: Batch) -> Value:
        ids = np.arange(batch.grid.subgroup_size)
        return tuple(word[batch.in_subgroup] for word in ballot_words(compare(ids, ids[:, None])))

    return built_in


def _uniform(numbers: Sequence[int]) -> Value:
    return tuple(map(np.uint32, numbers))


def _global_id(batch: Batch) -> Value:
    axes = zip(batch.workgroup_id, _uniform(batch.grid.local_size), batch.local_id, strict=True)
    return tuple(np.add(np.multiply(group, size), local) for group, size, local in axes)


BUILT_INS: dict[str, Callable[[Batch], Value]] = {
    "NumWorkgroups": lambda batch: _uniform(batch.grid.groups),
    "WorkgroupId": lambda batch: batch.workgroup_id,
    "LocalInvocationId": lambda batch: batch.local_id,
    "GlobalInvocationId": _global_id,
    "LocalInvocationIndex": lambda batch: (batch.local,),
    "SubgroupSize": lambda batch: _uniform([batch.grid.subgroup_size]),
    "NumSubgroups": lambda batch: _uniform([batch.grid.subgroups]),
    "SubgroupId": lambda batch: (batch.local // np.uint32(batch.grid.subgroup_size),),
    "SubgroupLocalInvocationId": lambda batch: (batch.in_subgroup,),
    "SubgroupEqMask": _relative_mask(np.equal),
    "SubgroupGeMask": _relative_mask(np.greater_equal),
    "SubgroupGtMask": _relative_mask(np.greater),
    "SubgroupLeMask": _relative_mask(np.less_equal),
    "SubgroupLtMask": _relative_mask(np.less),
}
