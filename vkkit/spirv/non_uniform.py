"""Which uses of an array of descriptors a module marks with `nonuniformEXT`."""

from __future__ import annotations

from collections import defaultdict

from vkkit.spirv.module import DECORATION, Module

# For each instruction that passes a descriptor on, its operands that may be one.
_SOURCES = {
    **dict.fromkeys(("Load", "CopyObject", "Image", "ImageTexelPointer"), slice(2, 3)),
    **dict.fromkeys(("AccessChain", "InBoundsAccessChain"), slice(2, 3)),
    "SampledImage": slice(2, 4),
}


def marked_non_uniform(module: Module) -> set[int]:
    """The ids that are decorated NonUniform, and those that they are made from.

    Vulkan wants the decoration on the last of these. Compilers put it wherever the source has it.
    """
    number = DECORATION.number("NonUniform")
    waiting = [words[0] for _, words in module.all("Decorate") if words[1] == number]
    sources: dict[int, list[int]] = defaultdict(list)
    for op, words in module.code if waiting else ():
        if op in _SOURCES:
            sources[words[1]] += words[_SOURCES[op]]
        elif op == "FunctionCall":
            parameters = (one.words[1] for one in module.functions[words[2]] if one.op == "FunctionParameter")
            for parameter, argument in zip(parameters, words[3:], strict=True):
                sources[parameter].append(argument)
    marked = set()
    while waiting:
        if (value := waiting.pop()) not in marked:
            marked.add(value)
            waiting += sources[value]
    return marked
