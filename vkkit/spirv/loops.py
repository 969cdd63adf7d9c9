"""Loops that cannot end. A driver may drop one or cut it short, so running the shader need not show it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from vkkit.spirv.access import pointer_operands
from vkkit.spirv.module import STORAGE_CLASS, Instruction, Module, well_formed

_CONSEQUENCE = "One driver may drop it or cut it short, and another will hang"
_NO_EXIT = f"this loop has no way out. {_CONSEQUENCE}"
_FIXED_EXIT = f"nothing in this loop changes the condition that would end it. {_CONSEQUENCE}"
ENDLESS_MESSAGES = _NO_EXIT, _FIXED_EXIT
# Operations whose operands are all ids, and whose result depends on nothing else.
_PURE = re.compile(
    r"([IUS]|FOrd|FUnord|Logical)(Equal|NotEqual|(Less|Greater)Than(Equal)?)|Logical(And|Or|Not)"
    r"|[IF](Add|Sub|Mul)|[USF](Div|Mod)|Shift\w+|Bitwise\w+|Bitcast|AccessChain"
)
# No other invocation can change a variable of these classes.
_UNSHARED = {"Function", "Input", "PushConstant"}
Blocks = dict[int, list[Instruction]]  # by label


class EndlessLoop(NamedTuple):
    file: str | None  # None if the module has no debug information, as is the line
    line: int | None
    message: str


@lru_cache(maxsize=64)
def endless_loops(spirv: bytes) -> tuple[EndlessLoop, ...]:
    """The loops of an unoptimised module that never end once they have gone round. It misses subtler ones."""
    with well_formed():
        module = Module.parse(spirv)
        files = {found.words[0]: found.text(1) for found in module.all("String")}
        loops = []
        for function in module.functions.values() if "LoopMerge" in module.ops else ():
            for header, message in _endless_in(module, function):
                place = next((words for op, words in reversed(header) if op == "Line"), None)
                loops.append(
                    EndlessLoop(files[place[0]] if place else None, place[1] if place else None, message)
                )
        return tuple(loops)


def _endless_in(module: Module, function: list[Instruction]) -> Iterator[tuple[list[Instruction], str]]:
    """Yield the header block of each endless loop, and why it is one."""
    blocks: Blocks = {}
    block: list[Instruction] = []
    merges = {}  # the merge block of each loop, by its header
    for instruction in function[:-1]:
        if instruction.op == "Label":
            block = blocks[instruction.words[0]] = []
        elif instruction.op == "LoopMerge":
            merges[block[0].words[0]] = instruction.words[0]
        block.append(instruction)
    if not merges:
        return
    following = {label: _successors(module, block) for label, block in blocks.items()}
    live = _reached(following, list(blocks)[:1])
    preceding: dict[int, set[int]] = {label: set() for label in live}
    for label in live:
        for successor in following[label]:
            preceding[successor].add(label)
    roots = _unshared_roots(module, function)
    for header, merge in merges.items():
        if header not in live:
            continue
        # The blocks that can come back to the header without leaving the loop.
        inside = _reached(following, following[header], merge)
        if header not in inside:
            continue
        cycle = _reached({label: preceding[label] & inside for label in inside}, [header])
        exits = [label for label in cycle if not following[label] <= cycle]
        changing = _changing_values(roots, [block for label, block in blocks.items() if label in cycle])
        # An exit that is tested in every round, and always alike, is taken in the first or never.
        within = {label: following[label] & cycle for label in cycle}
        if all(
            _terminator(blocks[label]).words[0] not in changing
            and header not in _reached(within, within[header], label)
            for label in exits
        ):
            yield blocks[header], _FIXED_EXIT if exits else _NO_EXIT


def _terminator(block: list[Instruction]) -> Instruction:
    return next(found for found in reversed(block) if found.op not in ("Line", "NoLine"))


def _successors(module: Module, block: list[Instruction]) -> set[int]:
    """The labels that the block can branch to. A condition that is a constant leaves only one."""
    op, words = _terminator(block)
    if op == "BranchConditional":
        constant = module.globals[words[0]].op if words[0] in module.globals else ""
        return {"ConstantTrue": {words[1]}, "ConstantFalse": {words[2]}}.get(constant, set(words[1:3]))
    if op == "Switch":
        width = module.globals[module.value_types[words[0]]].words[1]
        return set(words[1 :: 3 if width > 32 else 2])
    return {words[0]} if op == "Branch" else set()


def _reached(edges: Mapping[int, set[int]], starts: Iterable[int], avoided: int | None = None) -> set[int]:
    """The starts and all that they lead to, by paths that do not enter `avoided`."""
    reached: set[int] = set()
    waiting = list(starts)
    while waiting:
        if (label := waiting.pop()) != avoided and label not in reached:
            reached.add(label)
            waiting += edges[label]
    return reached


def _unshared_roots(module: Module, function: list[Instruction]) -> dict[int, int]:
    """The variable that each pointer leads into, where no other invocation can change it."""
    roots = {}
    for op, words in (*module.globals.values(), *function):
        if op == "Variable" and STORAGE_CLASS.name(words[2]) in _UNSHARED:
            roots[words[1]] = words[1]
        elif op == "AccessChain" and words[2] in roots:
            roots[words[1]] = roots[words[2]]
    return roots


def _changing_values(roots: Mapping[int, int], cycle: list[list[Instruction]]) -> set[int]:
    """The ids of the values that may differ from one round of a loop to the next."""
    code = [instruction for block in cycle for instruction in block]
    writers = (found for found in code if found.op not in ("Load", "AccessChain"))
    written = {roots[word] for found in writers for word in pointer_operands(found) if word in roots}
    changing: set[int] = set()
    for found in code:  # in the order of the module, where a value comes before its uses
        if found.op == "Load":
            fixed = found.words[2] in roots and roots[found.words[2]] not in written
            fixed = fixed and found.words[2] not in changing
        else:
            fixed = bool(_PURE.fullmatch(found.op)) and changing.isdisjoint(found.words[2:])
        if not fixed and found.result is not None:
            changing.add(found.result)
    return changing
