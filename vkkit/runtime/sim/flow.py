"""Translating one function: the order of its blocks, its branches, and values that cross them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from vkkit.runtime.sim.code import Block, Exit, Function, Op, Step
from vkkit.runtime.sim.lanes import Mask
from vkkit.runtime.sim.pointers import declare
from vkkit.runtime.sim.types import refuse
from vkkit.runtime.sim.variables import Variable

if TYPE_CHECKING:
    from vkkit.runtime.sim.machine import Machine

_MERGES = ("LoopMerge", "SelectionMerge")
# A value that lanes get at different times is kept in a hidden variable: a "phi", a function's "result",
# or the "last" value of an id in a loop.
Hidden = tuple[str, int]


def _cases(op: Op) -> list[tuple[int, int]]:
    """A switch's literals and their labels."""
    words, rest = -(-op.operand_type(0).size // 4), op.operands[2:]
    starts = range(0, len(rest), words + 1)
    return [
        (sum(word << 32 * i for i, word in enumerate(rest[at : at + words])), rest[at + words])
        for at in starts
    ]


def _successors(body: Sequence[Op]) -> list[int]:
    """Merge and continue blocks come first, so that a depth-first search places them last."""
    last, merges = body[-1], [op for op in body[-2:] if op.name in _MERGES]
    found = [label for op in merges for label in op.operands[: 2 if op.name == "LoopMerge" else 1]]
    match last.name:
        case "Branch":
            return [*found, last.operands[0]]
        case "BranchConditional":
            return [*found, last.operands[2], last.operands[1]]
        case "Switch":
            return [*found, last.operands[1], *(label for _, label in reversed(_cases(last)))]
    return found


def _structured_order(bodies: dict[int, list[Op]]) -> list[int]:
    """Reverse postorder. It keeps each construct together, with a loop's continue block at its end."""
    entry = next(iter(bodies))
    seen, finished, stack = {entry}, [], [(entry, iter(_successors(bodies[entry])))]
    while stack:
        label = next((label for label in stack[-1][1] if label not in seen), None)
        if label is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(label)
            stack.append((label, iter(_successors(bodies[label]))))
    return finished[::-1]


def _keep(key: Hidden, source: int) -> tuple[int, Step]:
    def keep(m: Machine) -> None:
        value = m.values[source]
        if m.hidden[key] is None:
            m.hidden[key] = Variable([None] * len(value))
        for at, leaf in enumerate(value):
            m.hidden[key].put(at, m.mask, leaf)

    return 0, keep


def _recall(key: Hidden) -> Step:
    return lambda m: m.hidden[key] and m.hidden[key].whole(m.mask)


class FunctionTranslator:
    def __init__(self, header: Op, ops: Sequence[Op], translate: Callable[[Op], Step | None]) -> None:
        self._header, self._translate = header, translate
        self._parameters = [op for op in ops if op.name == "FunctionParameter"]
        bodies: dict[int, list[Op]] = {}
        for op in ops[len(self._parameters) :]:
            if op.name == "Label":
                body = bodies[op.result] = []
            else:
                body.append(op)
        self._position = {label: i for i, label in enumerate(_structured_order(bodies))}
        self._bodies = [bodies[label] for label in self._position]
        self._phi_inputs: list[list[tuple[int, int]]] = [[] for _ in self._bodies]
        for op in (op for body in self._bodies for op in body if op.name == "Phi"):
            for source, label in zip(op.operands[::2], op.operands[1::2], strict=True):
                if label in self._position:
                    self._phi_inputs[self._position[label]].append((op.result, source))
        self._loops = [
            (at, self._position[op.operands[0]], op.site)
            for at, body in enumerate(self._bodies)
            for op in body[-2:]
            if op.name == "LoopMerge"
        ]
        self._late_uses = list(self._uses_after_loops())
        self._escaping = {name for names in self._late_uses for name in names}

    def _uses_after_loops(self) -> Iterator[list[int]]:
        """For each block, the ids from loops that have ended. Each lane wants them from its own last round.

        A literal that equals such an id is counted too, which costs nothing but time.
        """
        ends: list[int] = []  # of the loops that are open
        valid_until: dict[int, int] = {}
        for at, body in enumerate(self._bodies):
            ends = [end for end in ends if end > at]
            ends += [self._position[op.operands[0]] for op in body[-2:] if op.name == "LoopMerge"]
            words = {word for op in body if op.name != "Phi" for word in op.operands}
            words |= {source for _, source in self._phi_inputs[at]}
            yield [word for word in words if valid_until.get(word, at + 1) <= at]
            if ends:
                valid_until |= {op.result: ends[-1] for op in body if op.result}

    def function(self) -> Function:
        for op in self._parameters:
            declare(op)
        blocks = [self._block(at, body) for at, body in enumerate(self._bodies)]
        phis = {name for inputs in self._phi_inputs for name, _ in inputs}
        keys = {"result": {self._header.result}, "phi": phis, "last": self._escaping}
        hidden = {(kind, name): None for kind, names in keys.items() for name in names}
        blocks[0].steps[:0] = [(0, lambda m: m.hidden.update(hidden)), (0, self._show_parameters)]
        return Function([op.result for op in self._parameters], blocks)

    def _show_parameters(self, m: Machine) -> None:
        if m.recorder.followed is None:
            return
        for op in self._parameters:
            place = op.known.places.get(op.result)
            if place and place.storage == "Function":
                value = m.values[op.result][0].whole(m.mask)
                m.recorder.assigned(self._header.site, m.mask, place, (), value)

    def _block(self, at: int, body: Sequence[Op]) -> Block:
        *inner, last = body
        steps = [(name, _recall(("last", name))) for name in self._late_uses[at]]
        for op in inner:
            step = _phi(op) if op.name == "Phi" else None if op.name in _MERGES else self._translate(op)
            if step:
                steps.append((op.result, step))
                if op.result in self._escaping:
                    steps.append(_keep(("last", op.result), op.result))
        steps += [_keep(("phi", name), source) for name, source in self._phi_inputs[at]]
        if last.name == "ReturnValue":
            steps.append(_keep(("result", self._header.result), last.operands[0]))
        counted = (op for op in body if op.name not in ("Variable", "Branch", *_MERGES) and op.site.line)
        heads = (site for start, end, site in reversed(self._loops) if start <= at < end)
        return Block(
            steps, self._exit(last), tuple(dict.fromkeys(op.site for op in counted)), next(heads, None)
        )

    def _exit(self, op: Op) -> Exit:
        def decided(m: Machine) -> Any:
            return m.recorder.use(op.site, m.mask, m.values[op.operands[0]][0], "branches on it")

        match op.name:
            case "Return" | "ReturnValue" | "Unreachable":
                return lambda m: ()
            case "Branch":
                target = self._position[op.operands[0]]
                return lambda m: ((target, m.mask),)
            case "BranchConditional":
                targets = [self._position[label] for label in op.operands[1:3]]
                return lambda m: tuple(zip(targets, m.mask.split(decided(m)), strict=True))
            case "Switch":
                modulus = 1 << 8 * op.operand_type(0).size
                cases = [(literal % modulus, self._position[label]) for literal, label in _cases(op)]
                default = self._position[op.operands[1]]
                return lambda m: _switch(m.mask, decided(m), cases, default)
        raise refuse(f"Op{op.name}")


def _switch(mask: Mask, selector: Any, cases: Sequence[tuple[int, int]], default: int) -> list[Any]:
    found = []
    rest: Mask | None = mask
    for literal, target in cases:
        if rest:
            chosen, rest = rest.split(np.equal(selector, literal))
            found.append((target, chosen))
    return [*found, (default, rest)]


def _phi(op: Op) -> Step:
    declare(op)
    return _recall(("phi", op.result))


def function_call(op: Op) -> Step:
    callee, *arguments = op.operands
    result = _recall(("result", callee))

    def call(m: Machine) -> Any:
        function = op.known.functions[callee]
        m.values.update(zip(function.parameters, [m.values[argument] for argument in arguments], strict=True))
        m.call(function)
        return result(m) or ()

    return call
