"""What the tuned forms of ops share: how one is declared, and how it refuses what does not suit it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from vkkit.errors import UnsupportedError
from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.model.kernel import Kernel
from vkkit.ops.families import Sizes, crossed
from vkkit.ops.op import Declaration, Op, problem_maker
from vkkit.ops.requirements import DeviceRequirements, require_met


def tuned_op(
    plain: Op,
    kernel: Runnable,
    requires: DeviceRequirements,
    family: Family,
    probe: Sizes,
    edges: Sequence[Sizes],
    large: Sequence[Sizes],
) -> Op:
    """The tuned form of `plain`. Its family and all its sizes make only cases that suit the kernel."""
    declaration = Declaration(problem_maker(plain), [*crossed(family, probe), *edges], large)
    types = tuple(map(str, family.sizes["dtype"]))
    return Op(f"{plain.name}.tuned", kernel, family, declaration, types, requires)


def narrowed(family: Family, multiples: Mapping[str, int], **domains: Any) -> Family:
    """The family with other domains for some sizes, and with some rounded up to a multiple."""

    def make(draw: Draw, **sizes: Any) -> Case:
        rounded = {name: math.ceil(sizes[name] / step) * step for name, step in multiples.items()}
        return family.make(draw, **sizes | rounded)

    return Family(make, **{**family.sizes, **domains})


def need(holds: object, what: str) -> None:
    if not holds:
        raise UnsupportedError(f"the tuned shader needs {what}")


def in_aligned_rows(tensor: Any, alignment: int) -> bool:
    """Whether a tensor's rows are contiguous, and each starts at a multiple of `alignment` bytes."""
    kind = tensor.dtype
    steps = [stride for stride, count in zip(tensor.strides[:-1], tensor.shape, strict=False) if count > 1]
    starts = (elements // kind.block_size * kind.block_bytes for elements in (tensor.misalignment, *steps))
    return tensor.strides[-1] == 1 and not any(start % alignment for start in starts)


def need_rows(a: Any, name: str, alignment: int) -> None:
    """Refuse a tensor that is empty, or not `in_aligned_rows`."""
    tensor = getattr(a, name)
    need(tensor.size, f"{name} not to be empty")
    need(tensor.strides[-1] == 1, f"the rows of {name} to be contiguous")
    need(in_aligned_rows(tensor, alignment), f"each row of {name} to be aligned to {alignment} bytes")


def need_grid(a: Any, grid: Sequence[int]) -> None:
    counts = zip(grid, a.device.limits.workgroup_count, strict=False)
    need(all(count <= most for count, most in counts), "a grid that the device allows without folding")


def guarded(kernel: Kernel, requires: DeviceRequirements, check_case: Callable[[Any], None]) -> Kernel:
    """The kernel with TUNED defined, which refuses a device or a case that does not suit it.

    Verbs see only an op's kernel, and evaluate its defines first and in order. So the checks run while
    the first define is evaluated, before any function that takes them for granted.
    """

    def check_then_define(a: Any) -> int:
        if hasattr(a, "dst"):  # a compile with no case has nothing to check
            require_met(requires, a.device, "the tuned shader")
            check_case(a)
        return 1

    return kernel.replace(defines={"TUNED": check_then_define}).replace(defines=kernel.defines)
