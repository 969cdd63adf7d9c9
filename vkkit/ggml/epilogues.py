"""What ggml's mat-vec shaders may add to a product, or multiply it by, before they store it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.ops.operands import floats
from vkkit.ops.precision import ULP, Reference, wide
from vkkit.ops.problem import Problem, ProblemMaker
from vkkit.tensor.tensor import Shape
from vkkit.tensor.types import Array

# The bits of `fusion_flags`. Each says what to do with the first or the second fused buffer.
_ADD_FIRST, _ADD_SECOND, _SCALE_BY_FIRST, _SCALE_BY_SECOND = 1, 2, 4, 8
FUSED_TENSORS = ("bias", "second_bias", "scale")


def _fused_tensors(a: Any) -> list[Any]:
    return [*(getattr(a, name) for name in FUSED_TENSORS if hasattr(a, name)), None, None]


FUSED_BUFFERS = {"data_fuse0": lambda a: _fused_tensors(a)[0], "data_fuse1": lambda a: _fused_tensors(a)[1]}


def fusion_flags(a: Any) -> int:
    bias, second_bias, scale = (hasattr(a, name) for name in FUSED_TENSORS)
    return (
        _ADD_FIRST * bias
        | _ADD_SECOND * second_bias
        | (_SCALE_BY_SECOND if bias else _SCALE_BY_FIRST) * scale
    )


def _taking(problem: Problem, name: str, value: Any, shape: Shape) -> Problem:
    tensor = floats(name, value)
    if tensor.shape != shape:
        raise UsageError(f"{name} must have the shape {shape}, not {tensor.shape}")
    read = None if problem.bytes_read is None else problem.bytes_read + tensor.nbytes
    return replace(problem, arguments={**problem.arguments, name: tensor}, bytes_read=read)


def _then(problem: Problem, addend: Array | float = 0, factor: Array | float = 1) -> Problem:
    def reference() -> Reference:
        found = problem.reference()
        atol = (found.atol + found.rtol * np.abs(found.values)) * np.abs(factor)
        return replace(found, values=found.values * factor + addend, rtol=ULP, atol=atol)

    return replace(problem, reference=reference)


def with_biases(product: ProblemMaker) -> ProblemMaker:
    def problem_of(w: Any, x: Any, bias: Any = None, second_bias: Any = None) -> Problem:
        """The library's `mul_mat_vec`, and up to two fused additions.

        Parameters
        ----------
        bias : array_like or Tensor, optional
            Of the result's shape. In a llama model it is the residual.
        second_bias : array_like or Tensor, optional
            Another, which is added after that.
        """
        problem = product(w, x)
        for name, value in zip(
            FUSED_TENSORS, [v for v in (bias, second_bias) if v is not None], strict=False
        ):
            problem = _taking(problem, name, value, problem.result.shape)
            problem = _then(problem, addend=wide(problem.arguments[name]))
        return problem

    return problem_of


def with_expert_weights(product: ProblemMaker) -> ProblemMaker:
    def problem_of(w: Any, x: Any, ids: Any, bias: Any = None, scale: Any = None) -> Problem:
        """The library's `mul_mat_vec_id`, with a fused addition and then a fused product.

        Parameters
        ----------
        ids : array_like of int
            The expert of each slot, of shape (1, slots).
        bias : array_like or Tensor, optional
            A row for each expert, of shape (experts, rows).
        scale : array_like or Tensor, optional
            A factor for each slot, of the shape of `ids`.
        """
        problem = product(w, x, ids)
        picks = problem.arguments["ids"].numpy()
        if bias is not None:
            problem = _taking(problem, "bias", bias, problem.arguments["w"].shape[:2])
            problem = _then(problem, addend=wide(problem.arguments["bias"])[picks])
        if scale is not None:
            problem = _taking(problem, "scale", scale, picks.shape)
            problem = _then(problem, factor=wide(problem.arguments["scale"])[..., None])
        return problem

    return problem_of
