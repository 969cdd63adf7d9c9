"""What a module is translated into, and what the translation of one instruction may ask."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from vkkit.runtime.observation import Site
from vkkit.runtime.sim.lanes import Mask, Value
from vkkit.runtime.sim.types import Type, Types
from vkkit.spirv.constants import ConstantValues
from vkkit.spirv.float_controls import declared_controls
from vkkit.spirv.module import Module

if TYPE_CHECKING:
    from vkkit.runtime.sim.machine import Machine

Step = Callable[["Machine"], Any]  # gives the instruction's Value, if it has one
Exit = Callable[["Machine"], Sequence[tuple[int, Mask | None]]]  # gives the lanes for each next block


@dataclass
class Block:
    steps: list[tuple[int, Step]]  # with the id of each result, or 0
    exit: Exit
    sites: tuple[Site, ...]
    loop: Site | None  # the head of the innermost loop around it


@dataclass
class Function:
    parameters: list[int] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)  # each construct comes before its merge block


class Level(NamedTuple):
    """An index that is only known when the shader runs."""

    length: int  # 0 for a runtime array
    scalars: int  # in each element
    stride: int


class Place(NamedTuple):
    """All that is known in advance of a pointer. Its Value is what it points into, then its indices."""

    type: Type
    storage: str
    path: str  # as in the source, with {} for each index
    scalar: int = 0  # of the first element, with every index at 0
    byte: int = 0
    levels: tuple[Level, ...] = ()


class Declarations:
    """The facts about a module's ids, which grow as it is translated."""

    def __init__(self, module: Module, specialization: dict[int, int]) -> None:
        self.module = module
        self.constants = ConstantValues(module, specialization)
        self.types = Types(module, self.constants)
        self.float_controls = set(declared_controls(module))
        self.type_of: dict[int, Type] = {}
        self.places: dict[int, Place] = {}
        self.literals: dict[int, Value] = {}
        self.functions: dict[int, Function] = {}

    def name(self, target: int) -> str:
        return self.module.name(target).replace("{", "{{").replace("}", "}}")


@dataclass(frozen=True)
class Op:
    """One instruction. `operands` are the words after its result, if it has one."""

    name: str
    type_id: int
    result: int
    operands: tuple[int, ...]
    site: Site
    known: Declarations

    @property
    def type(self) -> Type:
        return self.known.types[self.type_id]

    @property
    def dtype(self) -> Any:
        return self.type.dtypes[0]

    def operand_type(self, position: int) -> Type:
        return self.known.type_of[self.operands[position]]

    def constant(self, position: int) -> int:
        return self.known.constants.scalar(self.operands[position])


Translator = Callable[[Op], Step]
