"""Which source lines compile to other instructions in one module than in another.

The text would not tell: an edit to a macro or a constant changes lines far away, and one to a comment none.
"""

from __future__ import annotations

from difflib import SequenceMatcher
from typing import NamedTuple

from vkkit.spirv.module import Instruction, Module

Line = tuple[str, int]
# These give their line no code of its own.
NO_CODE = ("Variable", "Branch", "LoopMerge", "SelectionMerge", "Unreachable")
_NOT_COMPARED = ("Variable", "Label", "Function", "FunctionParameter", "FunctionEnd")
# For each instruction that ends in literals: how many of its words come before them.
_LEADING_IDS = {
    **dict.fromkeys(("TypeInt", "TypeFloat", "SelectionMerge"), 1),
    **dict.fromkeys(("Constant", "SpecConstant", "TypeVector", "TypeMatrix", "Store", "LoopMerge"), 2),
    **dict.fromkeys(("Load", "CompositeExtract", "ArrayLength", "BranchConditional"), 3),
    "CooperativeMatrixStoreTensorNV": 3,
    **dict.fromkeys(("CompositeInsert", "VectorShuffle", "CooperativeMatrixStoreKHR"), 4),
    **dict.fromkeys(("SDot", "UDot", "SUDot"), 4),
    **dict.fromkeys(("SDotAccSat", "UDotAccSat", "SUDotAccSat", "CooperativeMatrixLoadTensorNV"), 5),
    **dict.fromkeys(("CooperativeMatrixLoadKHR", "CooperativeMatrixMulAddKHR"), 5),
}
_REDUCTIONS = ("Add", "Mul", "Min", "Max", "And", "Or", "Xor", "BitCount")
# For each that has one literal among its ids: its position.
_ONE_LITERAL = {"ExtInst": 3, "SpecConstantOp": 2, "TypePointer": 1, "CooperativeMatrixReduceNV": 3}


class LineChanges(NamedTuple):
    changed: frozenset[Line]  # in the new module
    removed: frozenset[Line]  # in the old one, whether or not other code has taken their place


def line_changes(old: bytes | None, new: bytes) -> LineChanges:
    """Both need line numbers, and must not be optimised. With no `old`, all lines are new."""
    before, after = _pieces(old) if old else [], _pieces(new)
    matcher = SequenceMatcher(None, [one[1] for one in before], [one[1] for one in after], autojunk=False)
    changed, removed = set(), set()
    for tag, start, stop, first, last in matcher.get_opcodes():
        if tag != "equal":
            changed |= {line for line, _ in after[first:last]}
            removed |= {line for line, _ in before[start:stop]}
    return LineChanges(frozenset(changed), frozenset(removed))


def _pieces(spirv: bytes) -> list[tuple[Line, int]]:
    """Each run of code from one line, with a hash of what it does. A `break` counts for the line before."""
    module = Module.parse(spirv)
    files = {found.words[0]: found.text(1) for found in module.all("String")}
    meanings, line = _Meanings(module), None
    pieces: list[tuple[Line, int]] = []
    for instruction in module.code:
        op, words = instruction
        if op in ("Line", "NoLine"):
            line = (files[words[0]], words[1]) if words else None
            continue
        meaning = meanings.of(instruction)
        if op in _NOT_COMPARED:
            continue
        if line and op not in NO_CODE and (not pieces or pieces[-1][0] != line):
            pieces.append((line, meaning))
        elif pieces:
            pieces[-1] = pieces[-1][0], hash((pieces[-1][1], meaning))
    return pieces


class _Meanings:
    """Hashes of instructions that do not depend on how ids are numbered."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._by_id: dict[int, int] = {}
        for _, (merge, continuing, *_) in module.all("LoopMerge"):
            self._by_id |= {merge: hash("break"), continuing: hash("continue")}
        for _, words in module.all("Function"):
            self._by_id[words[1]] = hash(module.name(words[1]))
        for declaration in module.globals.values():
            self.of(declaration)

    def of(self, instruction: Instruction) -> int:
        """Instructions must be given in order."""
        (op, words), result = instruction, instruction.result
        if op in ("Label", "Function", "String", "ExtInstImport"):
            return 0
        if op in ("Variable", "FunctionParameter", "TypeStruct") and result:
            # By name, so that a member which is added to a block does not change each use of the others.
            decorations = self._module.decorations(result)
            meaning = hash((op, self._module.name(result), decorations.get("Binding")))
        else:
            operands = [self._operand(op, at, word) for at, word in enumerate(words)]
            meaning = hash((op, self._module.spec_id(result) if result else None, *operands))
        if result:
            self._by_id[result] = meaning
        return meaning

    def _operand(self, op: str, position: int, word: int) -> int | str | None:
        """A literal is given as text, because Python hashes some integers alike."""
        return str(word) if _is_literal(op, position) else self._by_id.get(word)


def _is_literal(op: str, position: int) -> bool:
    if op == "Switch":
        return position >= 2 and position % 2 == 0
    if op.startswith("GroupNonUniform") and op.endswith(_REDUCTIONS) and "Shuffle" not in op:
        return position == 3
    return position == _ONE_LITERAL.get(op) or position >= _LEADING_IDS.get(op, 1 << 16)
