"""GgmlOp: one of ggml's variants, with the reference that the library has for its operation."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any

from vkkit.errors import UnsupportedError, UsageError
from vkkit.ggml.host import FLOAT_CONTROLS, Host
from vkkit.hunting.vendors import vendor_info
from vkkit.model.chain import Chain, Runnable, kernels_of
from vkkit.model.family import Family
from vkkit.model.kernel import Kernel
from vkkit.ops.families import Sizes
from vkkit.ops.op import Declaration, Op
from vkkit.ops.operands import WEIGHTS
from vkkit.ops.precision import ULP, Reference
from vkkit.ops.problem import Problem, ProblemMaker
from vkkit.ops.requirements import DeviceRequirements
from vkkit.runtime.description import DeviceInfo
from vkkit.tensor.tensor import Tensor, empty

Allowance = Callable[[Reference, Problem], Reference]  # widens a tolerance for a variant's arithmetic
# Uniform values never hit 0 or the ends of their range, where a formula is most often wrong.
_AWKWARD = ({"edge": "sparse"}, {"edge": "ends"})
_MATRIX_FEATURES = {"_cm1": "VK_KHR_cooperative_matrix", "_cm2": "VK_NV_cooperative_matrix2"}


@dataclass(frozen=True, eq=False, repr=False)
class GgmlOp(Op):
    """An `Op` that `Checkout.op` made from one of ggml's variants.

    Examples
    --------
    >>> op = vkkit.ggml.Checkout(checkout_folder).op("relu_f32")
    >>> isinstance(op, vkkit.ggml.GgmlOp), op([-1.0, 2.0]).tolist()
    (True, [0.0, 2.0])
    """

    _made_for: Callable[[DeviceInfo], GgmlOp] | None = field(default=None, kw_only=True)

    def for_vendor(self, vendor: str) -> GgmlOp:
        """Set the variant up as ggml's host does on another maker's GPU. `hunt` does so for its `limits`.

        Parameters
        ----------
        vendor : str
            "amd", "intel", "nvidia", "apple", "adreno" or "mali".

        Returns
        -------
        GgmlOp
            With that card's constants and subgroup size, which the simulator can run.

        Raises
        ------
        UsageError
            There is no such vendor.
        UnsupportedError
            ggml would not run the variant on that card.

        Examples
        --------
        >>> op = vkkit.ggml.Checkout(checkout_folder).op("mul_mat_vec_q4_k_f32_f32_subgroup")
        >>> op.for_vendor("amd").requires.subgroup_size
        64
        """
        card = vendor_info(vendor)
        for suffix, feature in _MATRIX_FEATURES.items():
            if suffix in self.name and feature not in card.features:
                raise UnsupportedError(f"{self.name} needs {feature}, which {card.name} lacks")
        return self._made_for(card) if self._made_for else self


def remakable(op: GgmlOp, made_for: Callable[[DeviceInfo], GgmlOp]) -> GgmlOp:
    """A copy whose `for_vendor` calls this function."""
    return replace(op, _made_for=made_for)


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
    declaration = Declaration(problem_of, [*edges, *_AWKWARD], typical=typical, notes=notes)
    return GgmlOp(host.name, kernel, family, declaration, requires=requires)


def users_op(
    host: Host, family: Family, set_up: Callable[[Kernel, DeviceInfo], Runnable] | None, typical: Sizes
) -> GgmlOp:
    """The op that `Checkout.with_op` has been given the parts of."""

    def problem_of() -> Problem:
        """An op that was added with a family alone."""
        raise UsageError("it has only the cases of its family; give one of them to vkkit.run")

    kernel = set_up(host.kernel, host.device) if set_up else host.kernel
    if not isinstance(kernel, Kernel | Chain):
        raise UsageError(f"set_up must return a Kernel or a Chain, not {type(kernel).__name__}")
    return ggml_op(host, kernel, problem_of, family, typical)


def rounding_of(host: Host, result: str) -> Allowance:
    """Unless the host asks for the nearest, Vulkan lets a conversion to f16 round either way."""

    def allowance(reference: Reference, _: Problem) -> Reference:
        if result == "f16" and not host.rounds_to_nearest:
            return replace(reference, rtol=max(reference.rtol, ULP))
        return replace(reference, nearest=True)

    return allowance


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
            result=stated.result if isinstance(stated.result, Tensor) else empty(stated.result.shape, result),
            reference=reference,
            bytes_read=None if foreign else stated.bytes_read,
        )

    return problem
