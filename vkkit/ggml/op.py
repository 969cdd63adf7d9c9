"""GgmlOp: one of ggml's variants, with the reference that the library has for its operation."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any

from vkkit.ggml.host import Host
from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.model.family import Family
from vkkit.ops.op import Op, Sizes
from vkkit.ops.operands import WEIGHTS
from vkkit.ops.precision import Reference
from vkkit.ops.problem import Problem
from vkkit.tensor.tensor import Tensor, empty

Pose = Callable[..., Problem]
Allowance = Callable[[Reference, Problem], Reference]


@dataclass(frozen=True, eq=False, repr=False)
class GgmlOp(Op):
    _host: Host = field(kw_only=True)
    _typical: Sizes = field(kw_only=True)

    @property
    def name(self) -> str:
        return self._host.name

    def typical(self, seed: int = 0, **sizes: Any) -> Case:
        """A case to time. Sizes that are left out are a model's, cut to the family's on a CPU driver."""
        usual = dict(self._typical)
        if self._host.device.kind == "cpu":
            usual = {name: min(size, max(self.family.sizes[name])) for name, size in usual.items()}
        return self.family.at(seed=seed, **{**usual, **sizes})

    def __repr__(self) -> str:
        return f"{self.usage}, from {self.kernel.name}, for {self._host.device.name}\n{self.__doc__}"


Recipe = Callable[..., GgmlOp]  # takes a Host, and the named groups of its pattern


def ggml_op(
    host: Host, kernel: Runnable, pose: Pose, family: Family, typical: Sizes, edges: Sequence[Sizes] = ()
) -> GgmlOp:
    return GgmlOp(kernel, pose, family, (), _edges=edges, _host=host, _typical=typical)  # type: ignore[arg-type]


def adapted(pose: Pose, result: str, allowance: Allowance | None = None) -> Pose:
    """A library op's problem, with the variant's type of result and the error of its arithmetic."""

    @wraps(pose)
    def problem(*arguments: Any, **named: Any) -> Problem:
        call = inspect.signature(pose).bind(*arguments, **named)
        # ggml has more block types than the library. To a reference, their values are all that counts.
        foreign = {
            name: value
            for name, value in call.arguments.items()
            if isinstance(value, Tensor) and value.dtype.quantized and value.dtype not in WEIGHTS
        }
        call.arguments.update({name: tensor.numpy() for name, tensor in foreign.items()})
        posed = pose(*call.args, **call.kwargs)
        return replace(
            posed,
            arguments={**posed.arguments, **foreign},
            result=empty(posed.result.shape, result),
            reference=lambda: allowance(posed.reference(), posed) if allowance else posed.reference(),
            bytes_read=None if foreign else posed.bytes_read,
        )

    return problem
