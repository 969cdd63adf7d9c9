"""What a shader asks of its host, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field

_GLSL_NAMES = {"f32": "float", "f64": "double", "i32": "int", "u32": "uint", "bf16": "bfloat16_t"}
_GLSL_STEMS = {"f": "float", "i": "int", "u": "uint"}


@dataclass(frozen=True)
class Scalar:
    """The type of a number or a bool.

    Attributes
    ----------
    name : str
        A tensor type such as "f32" or "u8", or "bool".
    size : int
        Its size in bytes.

    Examples
    --------
    >>> kernel.compile().interface.push_constants[0].type
    Scalar(name='u32', size=4)
    """

    name: str
    size: int

    def __str__(self) -> str:
        sized = self.name[1:].isdigit() and f"{_GLSL_STEMS[self.name[0]]}{self.name[1:]}_t"
        return _GLSL_NAMES.get(self.name) or sized or self.name


@dataclass(frozen=True)
class Array:
    """The type of an array, of a vector, or of a matrix as an array of its columns.

    Attributes
    ----------
    element : Scalar, Array, Struct or Pointer
        The type of each element.
    count : int or None
        The number of elements, or None if the array runs to the end of the buffer.
    stride : int
        Bytes from one element to the next.

    Examples
    --------
    >>> kernel.compile().interface.bindings[0].blocks[0].type.members[0].type
    Array(element=Scalar(name='f32', size=4), count=None, stride=4)
    """

    element: Type
    count: int | None
    stride: int

    @property
    def size(self) -> int:
        """Bytes up to the end of the last element, or 0 if `count` is None."""
        return (self.count - 1) * self.stride + self.element.size if self.count else 0

    def __str__(self) -> str:
        base, bracket, inner = str(self.element).partition("[")
        return f"{base}[{'' if self.count is None else self.count}]{bracket}{inner}"


@dataclass(frozen=True)
class Member:
    """One member of a struct or block.

    Attributes
    ----------
    name : str
        Its name in the source, or "" if the module has no names.
    offset : int
        Bytes from the start of the struct.
    type : Scalar, Array, Struct or Pointer
        Its type.

    Examples
    --------
    >>> [(member.name, member.offset) for member in kernel.compile().interface.push_constants]
    [('n', 0), ('k', 4)]
    """

    name: str
    offset: int
    type: Type

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


@dataclass(frozen=True)
class Struct:
    """The type of a struct or block.

    Attributes
    ----------
    name : str
        The type's name in the source, or "" if the module has no names.
    members : tuple of Member
        In the order of their declaration.

    Examples
    --------
    >>> [str(member) for member in kernel.compile().interface.bindings[0].blocks[0].type.members]
    ['float[] src']
    """

    name: str
    members: tuple[Member, ...]

    @property
    def size(self) -> int:
        """Bytes up to the end of the last member."""
        return max((member.offset + member.type.size for member in self.members), default=0)

    def __str__(self) -> str:
        return self.name or "struct"


@dataclass(frozen=True)
class Pointer:
    """The type of a buffer reference (GL_EXT_buffer_reference).

    Attributes
    ----------
    target : Scalar, Array, Struct, Pointer or None
        The type that it points to. It is None for a pointer inside another pointer's target.
    size : int
        Its size in bytes.

    Examples
    --------
    >>> source = '''#version 450
    ... #extension GL_EXT_buffer_reference : require
    ... layout(buffer_reference) buffer Row { float x[]; };
    ... layout(push_constant) uniform Parameters { Row row; };
    ... void main() { row.x[0] = 1; }'''
    >>> vkkit.Kernel(source=source).compile().interface.push_constants[0].type.target.name
    'Row'
    """

    target: Type | None
    size: int = 8

    def __str__(self) -> str:
        return f"{self.target or 'buffer'}&"


Type = Scalar | Array | Struct | Pointer


@dataclass(frozen=True)
class Block:
    """One buffer block of the source. Several blocks on one binding are views of the same bytes.

    Attributes
    ----------
    instance : str
        The name after the closing brace, or "".
    type : Struct
        The block's name and members.
    written : bool
        Whether any instruction can write through it.

    Examples
    --------
    >>> block = kernel.compile().interface.bindings[1].blocks[0]
    >>> block.names[0], block.written
    ('dst', True)
    """

    instance: str
    type: Struct
    written: bool

    @property
    def names(self) -> tuple[str, ...]:
        """The names by which a case can bind the buffer: of its only member, its instance and its type."""
        members = self.type.members
        sole = members[0].name if len(members) == 1 and members[0].offset == 0 else ""
        return tuple(filter(None, (sole, self.instance, self.type.name)))


@dataclass(frozen=True)
class ImageType:
    """The type of an image or of a texel buffer, as a shader declares it.

    Attributes
    ----------
    dim : str
        "1d", "2d", "3d", or "buffer" for a texel buffer.
    arrayed : bool
        Whether it has layers.
    numeric : str
        What the shader reads and writes: "float", "int" or "uint".
    format : str or None
        Its format qualifier, such as "rgba16f", if it has one.
    bits : int
        The width of the numbers that the shader reads and writes.

    Examples
    --------
    >>> source = "#version 450\\nlayout(binding = 0, r32ui) uniform uimage2D counts; void main() {}"
    >>> vkkit.Kernel(source=source).compile().interface.bindings[0].image
    ImageType(dim='2d', arrayed=False, numeric='uint', format='r32ui', bits=32)
    """

    dim: str
    arrayed: bool
    numeric: str
    format: str | None = None
    bits: int = 32

    @property
    def axes(self) -> int:
        """The number of coordinates, of which the layer is the last."""
        return {"2d": 2, "3d": 3}.get(self.dim, 1) + self.arrayed

    def __str__(self) -> str:
        kind = (
            "texel buffer" if self.dim == "buffer" else f"{self.dim.upper()}{' arrayed' * self.arrayed} image"
        )
        return f"a {kind} of {'64-bit ' * (self.bits == 64)}{self.numeric}s"


@dataclass(frozen=True)
class Binding:
    """One binding of a descriptor set.

    Attributes
    ----------
    set, binding : int
        The numbers of the set and of the binding.
    kind : str
        The descriptor type. For a buffer it is "storage" or "uniform". The others are "storage_image",
        "sampled_image", "combined_image" (with its sampler), "sampler", "storage_texel_buffer" and
        "uniform_texel_buffer".
    blocks : tuple of Block
        The blocks that are declared on it, if it is a buffer.
    asks_length : bool
        Whether the shader calls ``.length()`` on it.
    count : int or None
        The number of descriptors: 1, the length of an array of them, or None if that has no length.
    is_array : bool
        Whether it is an array of descriptors.
    image : ImageType or None
        The type of an image or of a texel buffer.
    variables : tuple of str
        The names of the images or samplers that are declared on it.
    uses : frozenset of str
        What the code does with an image or a sampler: "read", "write", "atomic", "sample" and "gather".
        A sample with an offset or a projection adds "shift".
    samples : tuple of tuple of int
        For a sampler, the set and the binding of each image that the code combines it with.

    Examples
    --------
    >>> [(one.place, one.names[0], one.written) for one in kernel.compile().interface.bindings]
    [('binding 0', 'src', False), ('binding 1', 'dst', True)]
    """

    set: int
    binding: int
    kind: str
    blocks: tuple[Block, ...]
    asks_length: bool
    count: int | None = 1
    is_array: bool = field(default=False, repr=False)
    image: ImageType | None = field(default=None, repr=False)
    variables: tuple[str, ...] = field(default=(), repr=False)
    uses: frozenset[str] = field(default=frozenset(), repr=False)
    samples: tuple[tuple[int, int], ...] = field(default=(), repr=False)

    @property
    def written(self) -> bool:
        """Whether any instruction can write to it, whatever its qualifiers say."""
        return any(block.written for block in self.blocks) or not self.uses.isdisjoint(("write", "atomic"))

    @property
    def names(self) -> tuple[str, ...]:
        """The names by which a case can bind it: those of all its blocks or variables."""
        return tuple(dict.fromkeys(name for block in self.blocks for name in block.names)) or self.variables

    @property
    def glsl_type(self) -> str:
        """The GLSL type of an image or a sampler, such as "usampler2DArray", or "" for a buffer."""
        if (image := self.image) is None:
            return "" if self.blocks else "sampler"
        prefix = {"float": "", "int": "i", "uint": "u"}[image.numeric] + "64" * (image.bits == 64)
        stem = "image" if "storage" in self.kind else "texture" if "sampled" in self.kind else "sampler"
        return f"{prefix}{stem}{image.dim.title()}{'Array' * image.arrayed}"

    @property
    def place(self) -> str:
        """Its set and binding in words, for messages."""
        return f"set {self.set}, binding {self.binding}" if self.set else f"binding {self.binding}"

    def __str__(self) -> str:
        views = (
            f"{block.type.name} {{ {'; '.join(map(str, block.type.members))} }} {block.instance}".strip()
            for block in self.blocks
        )
        role = "uniform" if self.kind == "uniform" else "written" if self.written else "read"
        qualifier = f"layout({self.image.format}) " if self.image and self.image.format else ""
        declared = " | ".join(views) or f"{qualifier}{self.glsl_type} {' | '.join(self.variables)}".strip()
        length = f"[{self.count or ''}]" if self.is_array else ""
        return f"{self.place} ({role}): {declared}{length}"


@dataclass(frozen=True)
class Constant:
    """A specialization constant. One id may be declared twice, with two defaults.

    Attributes
    ----------
    id : int
        Its ``constant_id``.
    name : str
        Its name in the source, or "" if it has none.
    type : Scalar
        Its type.
    default : bool, int or float
        Its value when the kernel does not set it.
    aliases : tuple of str
        Other names that set it, such as M after ``const uint M = N;``.

    Examples
    --------
    >>> source = "#version 450\\nlayout(constant_id = 3) const int TILE = 16; void main() {}"
    >>> vkkit.Kernel(source=source).compile().interface.constants
    (Constant(id=3, name='TILE', type=Scalar(name='i32', size=4), default=16),)
    """

    id: int
    name: str
    type: Scalar
    default: bool | int | float
    aliases: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Interface:
    """What a shader needs from its host, as read from its SPIR-V. It is ``kernel.compile().interface``.

    Attributes
    ----------
    entry_point : str
        The name of the entry point.
    bindings : tuple of Binding
        In order of set and binding.
    push_constants : tuple of Member
        The members of the push-constant block.
    constants : tuple of Constant
        The specialization constants, in order of id.
    local_size : tuple of int
        Invocations in a workgroup along x, y and z.
    local_size_ids : tuple of int or None
        For each axis, the id of the specialization constant that sets its size, or None.
    shared_bytes : int
        Bytes of shared memory that the shader uses.
    capabilities, extensions : tuple of str
        The SPIR-V capabilities and extensions that the module declares.
    prints : bool
        Whether the shader calls ``debugPrintfEXT``.

    Examples
    --------
    >>> interface = kernel.compile().interface
    >>> interface.local_size, interface.push_bytes, interface.capabilities
    ((256, 1, 1), 8, ('Shader',))
    """

    entry_point: str
    bindings: tuple[Binding, ...]
    push_constants: tuple[Member, ...]
    constants: tuple[Constant, ...]
    local_size: tuple[int, int, int]
    local_size_ids: tuple[int | None, ...]
    shared_bytes: int
    capabilities: tuple[str, ...]
    extensions: tuple[str, ...]
    prints: bool

    @property
    def push_bytes(self) -> int:
        """The size of the push constants in bytes, rounded up to a multiple of 4."""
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
