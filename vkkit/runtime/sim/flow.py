"""Translating one function: the order of its blocks, its branches, and values that cross them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from vkkit.runtime.observation import Site
from vkkit.runtime.sim.code import Action, BasicBlock, Function, SpirvOp, Terminator, TranslationContext
from vkkit.runtime.sim.lanes import Mask, Scalar, Value
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.pointers import declare
from vkkit.runtime.sim.types import refuse
from vkkit.runtime.sim.variables import Variable
from vkkit.spirv.line_changes import NO_CODE

_MERGES = ("LoopMerge", "SelectionMerge")
# An action computes all lanes at once, and replaces its last result. So a value that lanes get at different
# times is stored under their mask in a hidden variable. The key is a kind and an id: a "phi", a function's
# "result", or the "last" value that an id had in a loop.
HiddenKey = tuple[str, int]


class _Loop(NamedTuple):
    header: int  # the position of a block
    merge: int
    site: Site


def _cases(op: SpirvOp) -> list[tuple[int, int]]:
    """A switch's literals and their labels."""
    words, rest = -(-op.operand_type(0).size // 4), op.operands[2:]
    starts = range(0, len(rest), words + 1)
    literals = (sum(word << 32 * i for i, word in enumerate(rest[at : at + words])) for at in starts)
    return list(zip(literals, rest[words :: words + 1], strict=True))


def _successors(body: Sequence[SpirvOp]) -> list[int]:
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


def _structured_order(bodies: dict[int, list[SpirvOp]]) -> list[int]:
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


def _store_hidden(key: HiddenKey, source: int) -> tuple[int, Action]:
    """An action, with no result id, that stores the value of `source` in the active lanes."""

    def store(m: Machine) -> None:
        value = m.values[source]
        if key not in m.hidden:
            m.hidden[key] = Variable((None,) * len(value))
        for at, scalar in enumerate(value):
            m.hidden[key].put(at, m.mask, scalar)

    return 0, store


def _load_hidden(key: HiddenKey) -> Action:
    return lambda m: m.hidden[key].whole(m.mask) if key in m.hidden else None


class FunctionTranslator:
    """Orders the blocks of a function and links them. `translate` deals with all but control flow."""

    def __init__(
        self, header: SpirvOp, ops: Sequence[SpirvOp], translate: Callable[[SpirvOp], Action | None]
    ) -> None:
        self._header, self._translate = header, translate
        self._parameters = [op for op in ops if op.name == "FunctionParameter"]
        bodies: dict[int, list[SpirvOp]] = {}
        for op in ops[len(self._parameters) :]:
            if op.name == "Label":
                body = bodies[op.result] = []
            else:
                body.append(op)
        self._position = {label: i for i, label in enumerate(_structured_order(bodies))}
        self._bodies = [bodies[label] for label in self._position]
        # For each block: the phis that it gives a value to, each with the id of that value.
        self._phi_inputs: list[list[tuple[int, int]]] = [[] for _ in self._bodies]
        for op in (op for body in self._bodies for op in body if op.name == "Phi"):
            for source, label in zip(op.operands[::2], op.operands[1::2], strict=True):
                if label in self._position:
                    self._phi_inputs[self._position[label]].append((op.result, source))
        self._loops = [
            _Loop(at, self._position[op.operands[0]], op.site)
            for at, body in enumerate(self._bodies)
            for op in body[-2:]
            if op.name == "LoopMerge"
        ]
        self._used_after_loops = list(self._find_uses_after_loops())
        self._escaping = {used for ids in self._used_after_loops for used in ids}  # from their loops

    def _loop_around(self, at: int) -> _Loop | None:
        return next((loop for loop in reversed(self._loops) if loop.header <= at < loop.merge), None)

    def _find_uses_after_loops(self) -> Iterator[list[int]]:
        """For each block, the ids that it uses from loops that have ended.

        Lanes leave a loop in different iterations, and each needs the value from its own last one. A literal
        operand that equals such an id is counted too, which costs nothing but time.
        """
        valid_until: dict[int, int] = {}
        for at, body in enumerate(self._bodies):
            words = {word for op in body if op.name != "Phi" for word in op.operands}
            words |= {source for _, source in self._phi_inputs[at]}
            yield [word for word in words if valid_until.get(word, at + 1) <= at]
            if loop := self._loop_around(at):
                valid_until |= {op.result: loop.merge for op in body if op.result}

    def function(self) -> Function:
        for op in self._parameters:
            declare(op)
        blocks = [self._block(at, body) for at, body in enumerate(self._bodies)]
        phis = {phi for inputs in self._phi_inputs for phi, _ in inputs}
        keys = {"result": {self._header.result}, "phi": phis, "last": self._escaping}
        hidden = [(kind, result) for kind, ids in keys.items() for result in ids]

        def enter(m: Machine) -> None:
            for key in hidden:  # from the previous call
                m.hidden.pop(key, None)

        blocks[0].actions[:0] = [(0, enter), (0, self._trace_parameters)]
        return Function([op.result for op in self._parameters], blocks)

    def _trace_parameters(self, m: Machine) -> None:
        """Record the arguments as assignments, if the debugger follows an invocation."""
        if m.recorder.followed is None:
            return
        for op in self._parameters:
            pointee = op.context.pointees.get(op.result)
            if pointee and pointee.storage == "Function":
                value = m.values[op.result][0].whole(m.mask)
                m.recorder.assigned(self._header.site, m.mask, pointee, (), value)

    def _block(self, at: int, body: Sequence[SpirvOp]) -> BasicBlock:
        *inner, last = body
        actions = [(used, _load_hidden(("last", used))) for used in self._used_after_loops[at]]
        for op in inner:
            action = _phi(op) if op.name == "Phi" else None if op.name in _MERGES else self._translate(op)
            if action:
                actions.append((op.result, action))
                if op.result in self._escaping:
                    actions.append(_store_hidden(("last", op.result), op.result))
        actions += [_store_hidden(("phi", phi), source) for phi, source in self._phi_inputs[at]]
        if last.name == "ReturnValue":
            actions.append(_store_hidden(("result", self._header.result), last.operands[0]))
        counted = (op for op in body if op.name not in NO_CODE and op.site.line)
        loop = self._loop_around(at)
        sites = tuple(dict.fromkeys(op.site for op in counted))
        ways = tuple(dict.fromkeys(self._position[label] for label in self._choices(last)))
        return BasicBlock(actions, self._terminator(last), sites, loop and loop.site, last.site, ways)

    def _choices(self, op: SpirvOp) -> list[int]:
        """The labels that a terminator chooses among. `while (true)` chooses nothing."""
        if op.name not in ("BranchConditional", "Switch"):
            return []
        fixed = op.context.module.globals.get(op.operands[0])
        return [] if fixed and fixed.op.startswith("Constant") else _successors([op])

    def _terminator(self, op: SpirvOp) -> Terminator:
        def condition(m: Machine) -> Scalar:
            return m.recorder.use(op.site, m.mask, m.values[op.operands[0]][0], "branches on it", steers=True)

        match op.name:
            case "Return" | "ReturnValue":
                return lambda m: ()
            case "Unreachable":
                return lambda m: _unreachable(m, op.site)
            case "Branch":
                target = self._position[op.operands[0]]
                return lambda m: ((target, m.mask),)
            case "BranchConditional":
                targets = [self._position[label] for label in op.operands[1:3]]
                return lambda m: tuple(zip(targets, m.mask.split(condition(m)), strict=True))
            case "Switch":
                modulus = 1 << 8 * op.operand_type(0).size
                cases = [(literal % modulus, self._position[label]) for literal, label in _cases(op)]
                default = self._position[op.operands[1]]
                return lambda m: _switch(m.mask, condition(m), cases, default)
        raise refuse(f"Op{op.name}")


def _unreachable(m: Machine, site: Site) -> tuple[()]:
    m.recorder.fault("undefined", site, int(m.mask.lanes[0]), "reaches code that is marked as unreachable")
    return ()


def _switch(mask: Mask, selector: Scalar, cases: Sequence[tuple[int, int]], default: int) -> list[Any]:
    found = []
    rest: Mask | None = mask
    for literal, target in cases:
        if rest:
            chosen, rest = rest.split(np.equal(selector, literal))
            found.append((target, chosen))
    return [*found, (default, rest)]


def _phi(op: SpirvOp) -> Action:
    declare(op)
    return _load_hidden(("phi", op.result))


def call_function(m: Machine, context: TranslationContext, callee: int, arguments: Sequence[Any]) -> Value:
    function = context.functions[callee]
    m.values.update(zip(function.parameters, arguments, strict=True))
    function.run(m)
    return _load_hidden(("result", callee))(m) or ()


def function_call(op: SpirvOp) -> Action:
    callee, *arguments = op.operands
    return lambda m: call_function(m, op.context, callee, [m.values[argument] for argument in arguments])
