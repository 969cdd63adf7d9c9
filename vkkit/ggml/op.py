"""GgmlOp: one of ggml's variants, with the reference that the library has for its operation."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

from vkkit.ggml.host import FLOAT_CONTROLS, Host
from vkkit.model.chain import Runnable, kernels_of
from vkkit.model.family import Family
from vkkit.ops.families import Sizes
from vkkit.ops.op import Declaration, Op
from vkkit.ops.operands import WEIGHTS
from vkkit.ops.precision import Reference
from vkkit.ops.problem import Problem, ProblemMaker
from vkkit.ops.requirements import DeviceRequirements
from vkkit.tensor.tensor import Tensor, empty

Allowance = Callable[[Reference, Problem], Reference]  # widens a tolerance for a variant's arithmetic


class GgmlOp(Op):
    """An `Op` that `Checkout.op` made from one of ggml's variants. It adds nothing to `Op`.

    Examples
    --------
    >>> op = vkkit.ggml.Checkout(checkout_folder).op("relu_f32")
    >>> isinstance(op, vkkit.ggml.GgmlOp), op([-1.0, 2.0]).tolist()
    (True, [0.0, 2.0])
    """


Recipe = Callable[..., GgmlOp]  # takes a Host, and the named groups of the pattern that its variants match


def ggml_op(
    host: Host,
    kernel: Runnable,
    problem_of: ProblemMaker,
    family: Family,
    typical: Sizes,
    edges: Sequence[Sizes] = (),
) -> GgmlOp:
    """The variant as an op. It requires of a device whatever the host chose for the checkout's device."""
    if host.device.kind == "cpu":
        typical = {name: min(size, max(family.sizes[name])) for name, size in typical.items()}
    steps = kernels_of(kernel)
    features = {FLOAT_CONTROLS[control] for step in steps for control in step.float_controls}
    features |= {"computeFullSubgroups" for step in steps if step.full_subgroups}
    size = next((step.subgroup_size for step in steps if isinstance(step.subgroup_size, int)), None)
    requires = DeviceRequirements(bool(features), tuple(sorted(features)), host.matrix_shapes, size)
    notes = f"\n\nNotes\n-----\nThis is ggml's {host.name}, set up for {host.device.name}."
    declaration = Declaration(problem_of, edges, typical=typical, notes=notes)
    return GgmlOp(host.name, kernel, family, declaration, requires=requires)


def adapted(problem_of: ProblemMaker, result: str, allowance: Allowance | None = None) -> ProblemMaker:
    """A library op's problem, with the variant's type of result and the error of its arithmetic."""

    @wraps(problem_of)
    def problem(*arguments: Any, **named: Any) -> Problem:
        call = inspect.signature(problem_of).bind(*arguments, **named)
        # ggml has more block types than the library. To a reference, their values are all that counts.
        foreign = {
            name: value
            for name, value in call.arguments.items()
            if isinstance(value, Tensor) and value.dtype.quantized and value.dtype not in WEIGHTS
        }
        call.arguments.update({name: tensor.numpy() for name, tensor in foreign.items()})
        stated = problem_of(*call.args, **call.kwargs)

        def reference() -> Reference:
            # ggml leaves the rounding of most stores to the driver.
            found = replace(stated.reference(), nearest=False)
            return allowance(found, stated) if allowance else found

        return replace(
            stated,
            arguments={**stated.arguments, **foreign},
            result=empty(stated.result.shape, result),
            reference=reference,
            bytes_read=None if foreign else stated.bytes_read,
        )

    return problem
