"""One call of an op, stated without regard to any shader."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case, brief
from vkkit.ops.operands import FLOATS
from vkkit.ops.precision import Reference
from vkkit.tensor.tensor import Empty, Layout, Tensor, blocks_of, empty, view


@dataclass(frozen=True)
class Problem:
    """The arguments of one call, the shape of its result, and its reference. It says nothing of a shader."""

    arguments: Mapping[str, Any]  # tensors, and the parameters that every shader for the op must read
    result: Empty | Tensor  # a Tensor if the op updates only a part of it
    reference: Callable[[], Reference]  # only cases need it, so calls do not pay for it
    flops: float = 0
    bytes_read: int | None = None  # if not the whole of every input
    given: Mapping[str, Any] = field(default_factory=dict)  # parameters that a shader may do without
    in_place: bool = False  # whether the result may overwrite x
    bytes_written: int | None = None  # if not the whole result

    def call(self, dst: Any = None) -> Case:
        """The case to run, with no reference."""
        return Case(**self.arguments, dst=self._destination(dst)).given(**self.given)

    def case(self, dst: Any = None) -> Case:
        """The case with its reference, tolerance, bytes and FLOPs."""
        call = self.call(dst)
        output = call.arguments["dst"]
        with np.errstate(all="ignore"):
            reference = self.reference()
            values, tolerance = reference.stored_as(output.dtype)
        whole = sum(value.nbytes for value in self.arguments.values() if isinstance(value, Layout))
        written = output.nbytes if self.bytes_written is None else self.bytes_written
        moved = written + (whole if self.bytes_read is None else self.bytes_read)
        case = call.expect(dst=values).within(**tolerance).work(bytes=moved, flops=self.flops or None)
        return case.judged(dst=reference.judge) if reference.judge else case

    def _destination(self, dst: Any) -> Layout:
        if dst is None:
            return self.result
        if isinstance(self.result, Tensor):
            raise UsageError("this op updates its table, so it takes no dst")
        output = dst if isinstance(dst, Empty) else self._overwritten(view(dst))
        types = FLOATS if self.result.dtype in FLOATS else (self.result.dtype,)
        if output.shape != self.result.shape or output.dtype not in types:
            raise UsageError(
                f"dst must be {' or '.join(types)} of shape {self.result.shape}, not {brief(output)}"
            )
        return output

    def _overwritten(self, dst: Tensor) -> Tensor:
        """The input that `dst` is. Invocations would race if it overlapped any input in another way."""
        inputs = [value for value in self.arguments.values() if isinstance(value, Tensor)]
        same = [tensor for tensor in inputs if _footprint(tensor) == _footprint(dst)]
        if not same or not self.in_place:
            allowed = ", or an input to update in place" if self.in_place else ": this op cannot run in place"
            raise UsageError(f"dst must be a vkkit.empty(...){allowed}")
        if any(
            np.shares_memory(blocks_of(tensor), blocks_of(dst)) for tensor in inputs if tensor not in same
        ):
            raise UsageError("dst overlaps another input, so it cannot be updated in place")
        return same[0]


ProblemMaker = Callable[..., Problem]  # checks the arguments of a call, and states its problem


def like_x(
    arguments: Mapping[str, Any], reference: Callable[[], Reference], flops: int, **given: Any
) -> Problem:
    """A problem whose result has the shape and type of x, and may overwrite it. `flops` is per element."""
    x = arguments["x"]
    return Problem(arguments, empty(x.shape, x.dtype), reference, flops * x.size, given=given, in_place=True)


def _footprint(tensor: Tensor) -> tuple[Any, ...]:
    """A key that is equal for two tensors if they are the same elements of the same memory."""
    steps = [stride for stride, count in zip(tensor.strides, tensor.shape, strict=True) if count > 1]
    return tensor.dtype, tensor.shape, tensor.size and (blocks_of(tensor).ctypes.data, steps)
