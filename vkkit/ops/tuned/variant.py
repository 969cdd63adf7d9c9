"""Tuned: the fast form of an op, for the devices and tensors that suit it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vkkit.errors import UnsupportedError
from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.model.kernel import Kernel
from vkkit.runtime.device import DeviceLike


@dataclass(frozen=True, eq=False, repr=False)
class Tuned:
    """Every verb takes it. Its kernel refuses a case or a device that it does not suit, and says why."""

    name: str
    kernel: Runnable
    family: Family  # of cases that suit it
    _edges: Sequence[Mapping[str, Any]] = ()
    _large: Sequence[Mapping[str, Any]] = ()

    def suite(self, *, large: bool = False, device: DeviceLike = None) -> list[dict[str, Any]]:
        """The sizes for `family.at` that `vkkit check` tries."""
        return [
            dict(sizes) for sizes in (*self.family.sample(), *self._edges, *(self._large if large else ()))
        ]

    def __repr__(self) -> str:
        return f"vkkit.ops.{self.name}"


def narrowed(family: Family, multiples: Mapping[str, int], **domains: Any) -> Family:
    """The family with other domains for some sizes, and with some rounded up to a multiple."""

    def make(draw: Draw, **sizes: Any) -> Case:
        rounded = {name: math.ceil(sizes[name] / step) * step for name, step in multiples.items()}
        return family.make(draw, **sizes | rounded)

    return Family(make, **{**family.sizes, **domains})


def need(holds: object, what: str) -> None:
    if not holds:
        raise UnsupportedError(f"the tuned shader needs {what}")


def need_features(a: Any, *features: str) -> None:
    need(a.device.backend != "wgpu", "the vulkan back end")
    missing = [feature for feature in features if feature not in a.device.features]
    need(not missing, f"{', '.join(missing)}, which {a.device.name} lacks")


def need_rows(a: Any, name: str, alignment: int) -> None:
    """Contiguous rows that each start at a multiple of `alignment` bytes."""
    tensor = getattr(a, name)
    kind = tensor.dtype
    steps = [stride for stride, count in zip(tensor.strides[:-1], tensor.shape, strict=False) if count > 1]
    starts = (elements // kind.block_size * kind.block_bytes for elements in (tensor.misalignment, *steps))
    need(tensor.size, f"{name} not to be empty")
    need(tensor.strides[-1] == 1, f"the rows of {name} to be contiguous")
    need(
        not any(start % alignment for start in starts),
        f"each row of {name} to be aligned to {alignment} bytes",
    )


def need_grid(a: Any, grid: Sequence[int]) -> None:
    counts = zip(grid, a.device.limits.workgroup_count, strict=False)
    need(all(count <= most for count, most in counts), "a grid that the device allows without folding")


def guarded(kernel: Kernel, require: Callable[[Any], None]) -> Kernel:
    """The kernel with TUNED defined. Whatever compiles it for a case runs `require` before all else."""

    def tuned(a: Any) -> int:
        if hasattr(a, "dst"):
            require(a)
        return 1

    made = kernel.replace(defines={"TUNED": tuned})
    return made.replace(defines=kernel.defines)


def subgroup_size(a: Any) -> int:
    return int(a.device.subgroup_size)


def in_whole_subgroups(kernel: Kernel) -> Kernel:
    """Some drivers choose a subgroup size for each shader, unless they are told one."""
    return kernel.replace(
        subgroup_size=lambda a: subgroup_size(a) if subgroup_size(a) in a.device.subgroup_sizes else None,
        full_subgroups=True,
    )
