"""What a shader asks of its host, as plain data."""

from __future__ import annotations

from dataclasses import dataclass

_GLSL_NAMES = {"f32": "float", "f64": "double", "i32": "int", "u32": "uint", "bf16": "bfloat16_t"}
_GLSL_STEMS = {"f": "float", "i": "int", "u": "uint"}


@dataclass(frozen=True)
class Scalar:
    name: str  # a tensor type such as "f32" or "u8", or "bool"
    size: int

    def __str__(self) -> str:
        sized = self.name[1:].isdigit() and f"{_GLSL_STEMS[self.name[0]]}{self.name[1:]}_t"
        return _GLSL_NAMES.get(self.name) or sized or self.name


@dataclass(frozen=True)
class Array:
    """An array, a vector, or a matrix as an array of its columns."""

    element: Type
    count: int | None  # None: as long as the buffer
    stride: int  # bytes

    @property
    def size(self) -> int:
        return (self.count - 1) * self.stride + self.element.size if self.count else 0

    def __str__(self) -> str:
        base, bracket, inner = str(self.element).partition("[")
        return f"{base}[{'' if self.count is None else self.count}]{bracket}{inner}"


@dataclass(frozen=True)
class Member:
    name: str
    offset: int
    type: Type

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


@dataclass(frozen=True)
class Struct:
    name: str
    members: tuple[Member, ...]

    @property
    def size(self) -> int:
        return max((member.offset + member.type.size for member in self.members), default=0)

    def __str__(self) -> str:
        return self.name or "struct"


@dataclass(frozen=True)
class Pointer:
    """A buffer reference."""

    target: Type | None  # None where the type refers to itself
    size: int = 8

    def __str__(self) -> str:
        return f"{self.target or 'buffer'}&"


Type = Scalar | Array | Struct | Pointer


@dataclass(frozen=True)
class Block:
    """One declaration on a binding. Several give different views of the same bytes."""

    instance: str
    type: Struct
    written: bool

    @property
    def names(self) -> tuple[str, ...]:
        """The names that stand for the whole buffer."""
        members = self.type.members
        sole = members[0].name if len(members) == 1 and members[0].offset == 0 else ""
        return tuple(filter(None, (sole, self.instance, self.type.name)))


@dataclass(frozen=True)
class Binding:
    set: int
    binding: int
    kind: str  # "storage" or "uniform"
    blocks: tuple[Block, ...]
    asks_length: bool  # the shader calls .length() on it
    count: int | None = 1  # other than 1 for an array of buffers

    @property
    def written(self) -> bool:
        """Whether any instruction can write to it, whatever its qualifiers say."""
        return any(block.written for block in self.blocks)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for block in self.blocks for name in block.names))

    @property
    def place(self) -> str:
        return f"set {self.set}, binding {self.binding}" if self.set else f"binding {self.binding}"

    def __str__(self) -> str:
        views = (
            f"{block.type.name} {{ {'; '.join(map(str, block.type.members))} }} {block.instance}".strip()
            for block in self.blocks
        )
        role = "uniform" if self.kind == "uniform" else "written" if self.written else "read"
        return f"{self.place} ({role}): {' | '.join(views)}"


@dataclass(frozen=True)
class Constant:
    """A specialization constant. One id may be declared twice, with two defaults."""

    id: int
    name: str
    type: Scalar
    default: bool | int | float


@dataclass(frozen=True)
class Interface:
    entry_point: str
    bindings: tuple[Binding, ...]
    push_constants: tuple[Member, ...]
    constants: tuple[Constant, ...]
    local_size: tuple[int, int, int]
    local_size_ids: tuple[int | None, ...]  # the constant behind each dimension
    shared_bytes: int
    capabilities: tuple[str, ...]
    extensions: tuple[str, ...]
    prints: bool  # it calls debugPrintfEXT

    @property
    def push_bytes(self) -> int:
        return -(-Struct("", self.push_constants).size // 4) * 4

    def __str__(self) -> str:
        lines = [str(binding) for binding in self.bindings]
        if self.push_constants:
            lines.append(f"push constants: {', '.join(map(str, self.push_constants))}")
        lines += [
            f"constant {c.id}: {c.type} {c.name or '(unnamed)'}, default {c.default}" for c in self.constants
        ]
        lines.append("local size: " + " x ".join(map(str, self.local_size)))
        if self.shared_bytes:
            lines.append(f"shared memory: {self.shared_bytes:,} bytes")
        lines.append("capabilities: " + ", ".join(self.capabilities))
        return "\n".join(lines)
