"""A SPIR-V binary as a list of instructions, and back."""

from __future__ import annotations

import json
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from vkkit.errors import Error, FileError

MAGIC = 0x07230203
_TABLES = json.loads((Path(__file__).parent / "generated/names.json").read_bytes())
_RESULT_POSITION: dict[str, int] = _TABLES["result_position"]


class SpirvEnum:
    """The names and numbers of one SPIR-V enumeration. An unknown number is named by its digits."""

    def __init__(self, title: str) -> None:
        self._names: dict[int, list[str]] = {int(key): names for key, names in _TABLES[title].items()}
        self._numbers = {name: number for number, names in self._names.items() for name in names}

    def name(self, number: int) -> str:
        return self._names[number][0] if number in self._names else str(number)

    def number(self, name: str) -> int:
        return self._numbers[name] if name in self._numbers else int(name)

    def aliases(self, name: str) -> list[str]:
        return self._names.get(self.number(name), [name])


OP = SpirvEnum("Op")
_OP_NAMES = {int(number): names[0] for number, names in _TABLES["Op"].items()}
BUILT_IN = SpirvEnum("BuiltIn")
CAPABILITY = SpirvEnum("Capability")
DECORATION = SpirvEnum("Decoration")
EXECUTION_MODE = SpirvEnum("ExecutionMode")
STORAGE_CLASS = SpirvEnum("StorageClass")


class Instruction(NamedTuple):
    op: str  # without the "Op"
    words: tuple[int, ...]  # the operands

    @property
    def result(self) -> int | None:
        """The id that the instruction defines, if any."""
        position = _RESULT_POSITION.get(self.op)
        return None if position is None else self.words[position]

    def text(self, start: int) -> str:
        """The literal string that begins at operand `start`."""
        words = self.words[start:]
        return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")


def string_words(text: str) -> tuple[int, ...]:
    """A literal string as operands: UTF-8, ended and padded with zeros."""
    data = text.encode(errors="replace")
    return struct.unpack(f"<{len(data) // 4 + 1}I", data.ljust(len(data) // 4 * 4 + 4, b"\0"))


@contextmanager
def well_formed() -> Iterator[None]:
    """Turn the errors that a wrong id or a missing operand causes inside the block into a FileError."""
    try:
        yield
    except Error:
        raise
    except (LookupError, ValueError, TypeError, ArithmeticError, RecursionError, struct.error) as error:
        raise FileError(f"the SPIR-V is malformed ({error!r}); spirv-val will say where") from error


Decorations = dict[str, tuple[int, ...]]  # the operands of each, by its name


class Module:
    """A module's instructions, with tables that are made on first use. To change it, make a new one."""

    def __init__(self, header: tuple[int, ...], instructions: Iterable[Instruction]) -> None:
        self.header = header  # magic, version, generator, id bound, 0
        self.instructions = list(instructions)

    @classmethod
    @lru_cache(maxsize=6)  # each compile is reflected, searched for loops and read for its tolerance
    def parse(cls, data: bytes) -> Module:
        if len(data) < 20 or len(data) % 4 or int.from_bytes(data[:4], "little") != MAGIC:
            raise FileError("not SPIR-V: it must be whole little-endian words that start with 0x07230203")
        words = struct.unpack(f"<{len(data) // 4}I", data)
        instructions, at, size = [], 5, len(words)
        while at < size:
            number, end = words[at] & 0xFFFF, at + (words[at] >> 16)
            if not at < end <= size:
                raise FileError(f"the SPIR-V is cut short or damaged at word {at:,}")
            # This takes half the time of `Instruction(OP.name(number), ...)`, and runs at every edit.
            name = _OP_NAMES.get(number) or str(number)
            instructions.append(tuple.__new__(Instruction, (name, words[at + 1 : end])))
            at = end
        if not instructions or instructions[-1].op not in ("FunctionEnd", "ExtInst", "NoLine", "Line"):
            raise FileError("the SPIR-V is cut short: its last function does not end")
        return cls(words[:5], instructions)

    def __bytes__(self) -> bytes:
        words = list(self.header)
        for op, operands in self.instructions:
            words.append((len(operands) + 1) << 16 | OP.number(op))
            words.extend(operands)
        return struct.pack(f"<{len(words)}I", *words)

    def head_bytes(self) -> int:
        """The size of the header and the declarations, which is where the first function begins."""
        return 4 * (len(self.header) + sum(len(words) + 1 for _, words in self.declarations))

    @property
    def version(self) -> tuple[int, int]:
        return self.header[1] >> 16 & 0xFF, self.header[1] >> 8 & 0xFF

    @cached_property
    def _by_op(self) -> dict[str, list[Instruction]]:
        found = defaultdict(list)
        for instruction in self.instructions:
            found[instruction.op].append(instruction)
        return dict(found)

    @property
    def ops(self) -> frozenset[str]:
        return frozenset(self._by_op)

    def all(self, op: str) -> list[Instruction]:
        """Every instruction with this opcode, in order."""
        return self._by_op.get(op, [])

    @cached_property
    def _first_function(self) -> int:
        return next((i for i, found in enumerate(self.instructions) if found.op == "Function"), 0)

    @cached_property
    def globals(self) -> dict[int, Instruction]:
        """Types, constants and module-level variables, by id."""
        return {result: found for found in self.declarations if (result := found.result) is not None}

    @cached_property
    def value_types(self) -> dict[int, int]:
        """The id of each value's type."""
        return {words[1]: words[0] for op, words in self.instructions if _RESULT_POSITION.get(op) == 1}

    @property
    def declarations(self) -> list[Instruction]:
        """Everything before the first function."""
        return self.instructions[: self._first_function]

    @property
    def code(self) -> list[Instruction]:
        """Everything from the first function on."""
        return self.instructions[self._first_function :]

    @cached_property
    def functions(self) -> dict[int, list[Instruction]]:
        """The instructions of each function, by its id."""
        code = self.code
        starts = [i for i, found in enumerate(code) if found.op == "Function"]
        return {code[start].words[1]: code[start:end] for start, end in pairwise([*starts, len(code)])}

    @cached_property
    def _names(self) -> dict[tuple[int, int | None], str]:
        return {
            **{(found.words[0], None): found.text(1) for found in reversed(self.all("Name"))},
            **{(found.words[0], found.words[1]): found.text(2) for found in self.all("MemberName")},
        }

    def name(self, target: int, member: int | None = None) -> str:
        """The debug name of an id or of one member of a struct type, or "" if it has none."""
        return self._names.get((target, member), "")

    def aliases(self, target: int) -> tuple[str, ...]:
        """An id's names after its first. `const uint M = N;` only gives the constant N one more."""
        return tuple(found.text(1) for found in self.all("Name") if found.words[0] == target)[1:]

    @cached_property
    def _decorations(self) -> dict[tuple[int, int | None], Decorations]:
        found: dict[tuple[int, int | None], Decorations] = defaultdict(dict)
        for _, words in self.all("Decorate"):
            found[words[0], None][DECORATION.name(words[1])] = words[2:]
        for _, words in self.all("MemberDecorate"):
            found[words[0], words[1]][DECORATION.name(words[2])] = words[3:]
        return dict(found)

    def decorations(self, target: int, member: int | None = None) -> Decorations:
        return self._decorations.get((target, member), {})

    def place(self, variable: int) -> tuple[int, int]:
        """The descriptor set and binding of a variable."""
        decorations = self.decorations(variable)
        return decorations.get("DescriptorSet", (0,))[0], decorations["Binding"][0]

    @property
    def execution_modes(self) -> list[tuple[str, tuple[int, ...]]]:
        """The name and operands of each execution mode."""
        found = self.all("ExecutionMode") + self.all("ExecutionModeId")
        return [(EXECUTION_MODE.name(words[1]), words[2:]) for _, words in found]

    def spec_id(self, constant: int) -> int | None:
        """The `constant_id` of a specialization constant, or None for any other constant."""
        return next(iter(self.decorations(constant).get("SpecId", ())), None)

    @property
    def workgroup_sizes(self) -> list[int]:
        """The ids of the constants that are decorated as the WorkgroupSize built-in."""
        built_in = (BUILT_IN.number("WorkgroupSize"),)
        return [result for result in self.globals if self.decorations(result).get("BuiltIn") == built_in]

    @property
    def capabilities(self) -> tuple[str, ...]:
        return tuple(CAPABILITY.name(found.words[0]) for found in self.all("Capability"))

    @property
    def extensions(self) -> tuple[str, ...]:
        return tuple(found.text(0) for found in self.all("Extension"))
