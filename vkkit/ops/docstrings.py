"""An op's docstring: that of its problem function, completed with the parts that all ops share."""

from __future__ import annotations

import inspect
import re

import numpy as np

from vkkit.ops.problem import ProblemMaker

_SECTION = re.compile(r"\n\n(?:Parameters|Examples)\n-+\n")
_EXAMPLES = "\n\nExamples\n--------\n"
# For a parameter that the problem function's own docstring leaves out.
_PARAMETERS = {
    "x": "array_like or Tensor\n    Up to four axes; a row is the last. Integers and float64 become f32.",
    "y": "array_like or Tensor\n    The second operand. On each axis, the shorter of `x` and `y` repeats.",
    "w": "array_like or Tensor\n    The weights: floats, or blocks from `vkkit.quantize` or `vkkit.load`.",
    "eps": "float\n    A small number that keeps the divisor away from zero.",
    "dtype": 'str\n    The type of the result: "f32", "f16" or "bf16". None keeps that of `x`.',
    "dst": "optional\n    A `vkkit.empty(...)` with the result's type and layout, or an input to overwrite.",
    "device": "Device, DeviceInfo or str, optional\n    Where to run.",
    "timeout": "float\n    Seconds for the dispatch.",
}
_OUTCOMES = """

Returns
-------
numpy.ndarray
    The result in a new array, with bf16 as float32. The caller's arrays never change.

Raises
------
UsageError
    An argument is missing, or has the wrong type, shape or value.
UnsupportedError
    The device cannot run the shader on these tensors."""
_EXAMPLE_ARGUMENTS = {"x": [-1.5, 0.25, 1.0, 2.5], "y": [2.0, 4.0, -8.0, 0.5], "scalar": 1.0, "factor": 2.0}


def summary(problem_of: ProblemMaker) -> str:
    """What the op computes: the text before the first section."""
    return _SECTION.split(inspect.getdoc(problem_of) or "")[0]


def description(problem_of: ProblemMaker, signature: inspect.Signature) -> str:
    """The summary, every parameter of the signature, the result and the errors."""
    own = dict(re.findall(r"(?m)^(\w+) : (.*(?:\n    .*)*)", inspect.getdoc(problem_of) or ""))
    entries = (f"{name} : {own.get(name) or _PARAMETERS[name]}" for name in signature.parameters)
    return "\n".join([summary(problem_of), "\nParameters\n----------", *entries]) + _OUTCOMES


def example(name: str, problem_of: ProblemMaker) -> str:
    """The function's Examples section, or else a call on a short vector with the reference's result."""
    if written := (inspect.getdoc(problem_of) or "").partition(_EXAMPLES)[2]:
        return _EXAMPLES + written
    parameters = inspect.signature(problem_of).parameters.values()
    arguments = [_EXAMPLE_ARGUMENTS[p.name] for p in parameters if p.default is p.empty]
    # As f32, because checking any other type loads ml_dtypes, which would slow the first use of any op.
    problem = problem_of(*(np.asarray(argument, np.float32) for argument in arguments))
    result = np.round(problem.reference().values.astype(problem.result.dtype.storage), 3)
    return f"{_EXAMPLES}>>> print(vkkit.ops.{name}({', '.join(map(str, arguments))}).round(3))\n{result}"
