"""The gated linear units."""

from __future__ import annotations

import inspect
from dataclasses import replace
from functools import partial, wraps
from typing import Any

from vkkit import ops
from vkkit.errors import UsageError
from vkkit.ggml import push
from vkkit.ggml.host import PLANE, ROW, Host, Needs, folded
from vkkit.ggml.op import GgmlOp, Recipe, adapted, ggml_op
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.layouts import all_arranged, arranged_case, spread
from vkkit.ops.op import problem_maker
from vkkit.ops.operands import floats
from vkkit.ops.problem import Problem, ProblemMaker

_MODES = {"split": 2, "halves": 0, "swapped": 1}  # where the gate and the value lie, with ggml's numbers


def _with_halves(library: ProblemMaker) -> ProblemMaker:
    """The library's op, but a tensor with both gate and value stays whole. `swapped` has the gate last."""

    @wraps(library)
    def problem_of(x: Any, y: Any = None, *numbers: Any, swapped: bool = False, **named: Any) -> Problem:
        stated = library(x, y, *numbers, **named)
        gate, value = stated.arguments["x"], stated.arguments["y"]
        if gate.shape != value.shape:
            raise UsageError(f"in ggml x {gate.shape} and y {value.shape} must have one shape")
        if swapped:
            stated = library(value, gate, *numbers, **named)
        if y is not None:
            return replace(stated, given={"glu_mode": _MODES["split"]})
        arguments = {name: given for name, given in stated.arguments.items() if name != "y"}
        mode = {"glu_mode": _MODES["swapped" if swapped else "halves"]}
        return replace(stated, arguments=arguments | {"x": floats("x", x)}, given=mode)

    return problem_of


def _second(a: Any) -> Any:
    return getattr(a, "y", a.x)


def _second_stride(axis: int, a: Any) -> int:
    return push.strides_of(_second(a))[axis]


def _glu(host: Host, op: str, dtype: str) -> GgmlOp:
    library = problem_maker(getattr(ops, op))
    problem_of = _with_halves(adapted(library, dtype))
    needs = host.placement(dtype, "none")
    members = {**push.axes(0, "x"), **push.axes(2, "dst"), **push.divisions(2, "dst")}
    if host.declares("misalign_offsets"):
        members |= {f"nb1{axis}": partial(_second_stride, axis) for axis in range(4)}
    else:  # the result was tensor 1
        members |= push.axes(1, "dst")
    kernel = host.dispatch(
        buffers={"data_a": "x", "data_b": _second, "data_d": "dst"},
        push={
            **members,
            "N": lambda a: a.dst.size,
            "mode": "glu_mode",
            **{
                name: name if name in inspect.signature(library).parameters else 0
                for name in ("alpha", "limit")
            },
            "misalign_offsets": lambda a: (
                a.x.misalignment << 16 | _second(a).misalignment << 8 | a.dst.misalignment
            ),
        },
        tensors=dict.fromkeys(
            ("x", "y", "dst"), needs if host.declares("misalign_offsets") else Needs(dtype)
        ),
        groups=lambda a: folded(a.dst.size, ROW),
        robust=False,
    )

    def make(draw: Draw, n: int, layout: str, operands: str) -> Case:
        *outer, columns = spread(n, 4)
        shapes = [(*outer, columns)] * 2 if operands == "split" else [(*outer, 2 * columns)]
        inputs = all_arranged([draw(shape, dtype, -10, 10) for shape in shapes], layout)
        return arranged_case(problem_of(*inputs, swapped=operands == "swapped"), layout)

    family = Family(make, n=(1, 100_000), layout=needs.layouts, operands=list(_MODES))
    edges = [{"n": n} for n in (ROW, ROW + 1, PLANE, PLANE + 1)]
    return ggml_op(host, kernel, problem_of, family, {"n": 512 * 14_336}, edges)


RECIPES: dict[str, Recipe] = {
    r"(?P<op>reglu|swiglu(_oai)?|geglu(_erf|_quick)?)_(?P<dtype>f32|f16)(_rte)?": _glu
}
