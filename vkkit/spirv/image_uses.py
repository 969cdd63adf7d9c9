"""What a shader's code does with each of its images and samplers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from vkkit.spirv.module import STORAGE_CLASS, Module

# The result of each stands for the image that is its first operand.
_PASSES_ON = {
    *("Load", "CopyObject", "AccessChain", "InBoundsAccessChain", "CompositeExtract"),
    *("Image", "ImageTexelPointer"),
}
_USES = {"ImageRead": "read", "ImageFetch": "read", "ImageGather": "gather", "ImageTexelPointer": "atomic"}
_OFFSETS = 0x8 | 0x10  # the image operands ConstOffset and Offset


class ImageUses(NamedTuple):
    """Each table is by id."""

    variables: dict[int, set[int]]  # for a pointer or a value: the image and sampler variables it may be
    # For a variable: "read", "write", "atomic", "gather", "sample", and with the last "shift" if a sample has
    # an offset or a projection.
    uses: dict[int, set[str]]
    sampled: dict[int, set[int]]  # for a sampler's variable: those of the images that it is combined with


def _flows(module: Module) -> Iterator[tuple[int, int]]:
    """Pairs of ids, of which the second may be whatever the first is."""
    for function, code in module.functions.items():
        for op, words in code:
            if op in _PASSES_ON:
                yield words[2], words[1]
            elif op in ("SampledImage", "Select", "Phi"):
                yield from ((source, words[1]) for source in words[2:])
            elif op == "Store":
                yield words[1], words[0]
            elif op == "ReturnValue":
                yield words[0], function
            elif op == "FunctionCall":
                callee = module.functions[words[2]]
                parameters = (one.words[1] for one in callee if one.op == "FunctionParameter")
                yield from zip(words[3:], parameters, strict=True)
                yield words[2], words[1]


@lru_cache(maxsize=4)
def image_uses(module: Module) -> ImageUses:
    """Follow each image and sampler from its variable to the instructions that use it."""
    opaque = STORAGE_CLASS.number("UniformConstant")
    roots = [words[1] for op, words in module.globals.values() if op == "Variable" and words[2] == opaque]
    found = ImageUses(defaultdict(set), defaultdict(set), defaultdict(set))
    if not roots:
        return found
    targets = defaultdict(list)
    for source, target in _flows(module):
        targets[source].append(target)
    for root in roots:
        waiting = [root]
        while waiting:
            if root not in found.variables[value := waiting.pop()]:
                found.variables[value].add(root)
                waiting += targets[value]
    for op, words in module.code:
        if op == "SampledImage":
            for variable in found.variables[words[3]]:
                found.sampled[variable] |= found.variables[words[2]]
        elif op == "ImageWrite":
            for variable in found.variables[words[0]]:
                found.uses[variable].add("write")
        elif use := "sample" if op.startswith("ImageSample") else _USES.get(op):
            shifts = use == "sample" and ("Proj" in op or any(mask & _OFFSETS for mask in words[4:5]))
            for variable in found.variables[words[2]]:
                found.uses[variable] |= {use, "shift"} if shifts else {use}
    return found
