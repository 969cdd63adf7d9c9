"""GLSL that declares a module's interface, with the same bindings, offsets and strides, and does nothing."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from vkkit.spirv.interface import Array, Binding, Block, Interface, Member, Pointer, Scalar, Struct, Type

_VECTORS = {"f32": "vec", "i32": "ivec", "u32": "uvec", "f64": "dvec"}
_PLAIN = ("f32", "i32", "u32", "f64")
_SIZED = "GL_EXT_shader_explicit_arithmetic_types"
_WIDEST_ALIGNMENT = 32  # that of a dvec4
_MOST_PADDING_MEMBERS = 16


class _Declared(NamedTuple):
    """A type as GLSL spells it, with the size and the alignment that std430 gives it."""

    base: str
    brackets: str
    size: int
    alignment: int


class _NoSuchLayoutError(Exception):
    """std430 cannot put a member where the module has it."""


def skeleton(interface: Interface, with_names: bool = True) -> str:
    """The text after the #version line. A block that GLSL cannot lay out so is declared as plain words."""
    writer = _Writer(with_names)
    parts = [[writer.local_size(interface)], writer.constants(interface)]
    parts.append([line for one in interface.bindings for line in writer.binding(one)])
    parts.append([writer.push_block(interface)] if interface.push_constants else [])
    extensions = [f"#extension {name} : require" for name in sorted(writer.extensions)]
    paragraphs = [extensions, writer.types, *parts, ["void main() {", "", "}"]]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


class _Writer:
    def __init__(self, with_names: bool) -> None:
        self.extensions: set[str] = set()
        self.types: list[str] = []  # each after those that it uses
        self._with_names = with_names
        self._taken = {"main"}  # the names at global scope
        self._structs: dict[tuple[str, str], str] = {}  # the name of each, by its keyword and its members

    def _name(self, own: str, fallback: str, taken: set[str]) -> str:
        """The module's own name if that is an identifier, or else the fallback, made unique."""
        usable = self._with_names and re.fullmatch(r"(?!gl_|.*__)[A-Za-z_]\w{0,60}", own, re.ASCII)
        stem = own if usable else fallback
        name = next(
            one for one in (stem, *(f"{stem}_{n + 2}" for n in range(len(taken)))) if one not in taken
        )
        taken.add(name)
        return name

    def local_size(self, interface: Interface) -> str:
        axes = zip("xyz", interface.local_size_ids, interface.local_size, strict=True)
        sizes = [
            f"local_size_{axis} = {size}" if number is None else f"local_size_{axis}_id = {number}"
            for axis, number, size in axes
            if axis == "x" or number is not None or size != 1
        ]
        return f"layout({', '.join(sizes)}) in;"

    def constants(self, interface: Interface) -> list[str]:
        by_id = {one.id: one for one in sorted(interface.constants, key=lambda c: (c.id, bool(c.name)))}
        lines = []
        for one in by_id.values():
            if one.name or one.id not in interface.local_size_ids:
                kind = "bool" if one.type.name == "bool" else self._scalar(one.type).base
                value = str(one.default if math.isfinite(one.default) else 0).lower()
                value += "u" * (one.type.name == "u32" and one.default >= 1 << 31)
                name = self._name(one.name, f"constant{one.id}", self._taken)
                value = value if one.type.name in (*_PLAIN, "bool") else f"{kind}({value})"
                lines.append(f"layout(constant_id = {one.id}) const {kind} {name} = {value};")
        return lines

    def binding(self, binding: Binding) -> list[str]:
        place = f"set{binding.set}_" * bool(binding.set) + f"binding{binding.binding}"
        where = f"set = {binding.set}, " * bool(binding.set) + f"binding = {binding.binding}"
        length = f"[{binding.count or ''}]" * binding.is_array
        if binding.count is None:
            self.extensions.add("GL_EXT_nonuniform_qualifier")
        if binding.blocks:
            return [self._block(binding, block, place, where, length) for block in binding.blocks]
        name = self._name(next(iter(binding.variables), ""), place, self._taken)
        return [f"{self._image_qualifiers(binding, where)} uniform {binding.glsl_type} {name}{length};"]

    def _image_qualifiers(self, binding: Binding, where: str) -> str:
        image = binding.image
        if image and image.bits == 64:
            self.extensions |= {"GL_EXT_shader_image_int64", _SIZED}
        if binding.kind == "sampled_image":
            self.extensions.add("GL_EXT_samplerless_texture_functions")
        if not image or "storage" not in binding.kind:
            return f"layout({where})"
        access = " writeonly" if binding.uses == {"write"} else "" if binding.written else " readonly"
        if not image.format and access != " writeonly":
            self.extensions.add("GL_EXT_shader_image_load_formatted")
        return f"layout({', '.join(filter(None, (where, image.format)))}){access}"

    def _block(self, binding: Binding, block: Block, place: str, where: str, length: str) -> str:
        uniform = binding.kind == "uniform"
        instance = (
            self._name(block.instance, place, self._taken) if block.instance or uniform or length else ""
        )
        stem = "uniform" if uniform else place
        try:
            members = self._members(block.type, stem, set() if instance else self._taken)
        except _NoSuchLayoutError:
            words = f"uvec4 {{}}[{-(-block.type.size // 16)}];" if uniform else "uint {}[];"
            members = [words.format(self._name("", place, self._taken))]
        kind = "uniform" if uniform else "buffer" if binding.written else "readonly buffer"
        title = self._name(block.type.name, place.capitalize(), self._taken)
        return f"layout({where}) {kind} {title} {_braced(members)}{f' {instance}{length}'.rstrip()};"

    def push_block(self, interface: Interface) -> str:
        try:
            members = self._members(Struct("", interface.push_constants), "push", set())
        except _NoSuchLayoutError:
            members = [f"uint words[{interface.push_bytes // 4}];"]
        title, instance = self._name("", "Parameters", self._taken), self._name("", "p", self._taken)
        return f"layout(push_constant) uniform {title} {_braced(members)} {instance};"

    def _members(self, block: Struct, stem: str, taken: set[str]) -> list[str]:
        """A block's members. Unlike a struct's, they may state their offsets."""
        lines, end = [], 0
        for number, member in sorted(enumerate(block.members), key=lambda pair: pair[1].offset):
            found = self._member(member, end, _WIDEST_ALIGNMENT)
            fallback = stem + str(number) if stem.isalpha() else stem + f"_{number}" * bool(block.members[1:])
            name = self._name(member.name, fallback, taken)
            offset = f"layout(offset = {member.offset}) " * (member.offset != _aligned(end, found.alignment))
            lines.append(f"{offset}{found.base} {name}{found.brackets};")
            end = member.offset + found.size
        return lines

    def _member(self, member: Member, end: int, alignment: int) -> _Declared:
        found = self._type(member.type, math.gcd(alignment, member.offset))
        if member.offset < end or member.offset % found.alignment:
            raise _NoSuchLayoutError
        return found

    def _type(self, declared: Type, alignment: int) -> _Declared:
        """`alignment` is the most that every value of the type is known to have."""
        match declared:
            case Scalar():
                return self._scalar(declared)
            case Pointer(target=Struct() as target):
                self.extensions.add("GL_EXT_buffer_reference")
                members = self._members(target, "member", set())
                keyword = "layout(buffer_reference, buffer_reference_align = 4) buffer"
                return _Declared(self._define(keyword, target.name, "Reference", members), "", 8, 8)
            case Pointer():
                return _Declared("uvec2", "", 8, 8)
            case Struct():
                return self._struct(declared, alignment, 0)
            case Array():
                return self._array(declared, alignment)

    def _scalar(self, scalar: Scalar) -> _Declared:
        if scalar.name not in _PLAIN:
            self.extensions.add(_SIZED)
        # A type such as bf16 needs an extension that few compilers have, so it is given as its bits.
        spelled = scalar if scalar.name[1:].isdigit() else Scalar(f"u{8 * scalar.size}", scalar.size)
        return _Declared(str(spelled), "", scalar.size, scalar.size)

    def _array(self, array: Array, alignment: int) -> _Declared:
        element, count = array.element, array.count
        if isinstance(element, Scalar) and count in (2, 3, 4) and array.stride == element.size:
            # Reflection does not tell a vector from a short array.
            needed = element.size * (2 if count == 2 else 4)
            if alignment % needed == 0 and element.name[1:].isdigit():
                self._scalar(element)
                stem = _VECTORS.get(element.name, f"{element.name}vec")
                return _Declared(f"{stem}{count}", "", array.size, needed)
        alignment = math.gcd(alignment, array.stride)
        if isinstance(element, Struct):
            found = self._struct(element, alignment, array.stride)
        else:
            found = self._type(element, alignment)
        if _aligned(found.size, found.alignment) != array.stride:
            found = self._struct(Struct("", (Member("value", 0, element),)), alignment, array.stride)
        brackets = f"[{count or ''}]{found.brackets}"
        return _Declared(found.base, brackets, (count or 0) * array.stride, found.alignment)

    def _struct(self, struct: Struct, alignment: int, stride: int) -> _Declared:
        """With a `stride`, it is padded to that size."""
        lines: list[str] = []
        taken, end, widest = set[str](), 0, 1
        for number, member in sorted(enumerate(struct.members), key=lambda pair: pair[1].offset):
            found = self._member(member, end, alignment)
            if _aligned(end, found.alignment) != member.offset:
                lines += self._padding(end, member.offset, alignment, taken)
            lines.append(f"{found.base} {self._name(member.name, f'member{number}', taken)}{found.brackets};")
            end, widest = member.offset + found.size, max(widest, found.alignment)
        if stride and _aligned(end, widest) > stride:
            raise _NoSuchLayoutError
        if stride > _aligned(end, widest):
            lines += self._padding(end, stride, alignment, taken)
        name = self._define("struct", struct.name, "Element", lines)
        return _Declared(name, "", stride or _aligned(end, widest), widest)

    def _padding(self, start: int, stop: int, alignment: int, taken: set[str]) -> list[str]:
        """Scalars if they are few, since an array in a uniform block would have a stride of 16."""
        size = math.gcd(start, stop, alignment, 4)
        kind, count = self._scalar(Scalar(f"u{8 * size}", size)).base, (stop - start) // size
        if count > _MOST_PADDING_MEMBERS:
            return [f"{kind} {self._name('', 'padding', taken)}[{count}];"]
        return [f"{kind} {', '.join(self._name('', 'padding', taken) for _ in range(count))};"]

    def _define(self, keyword: str, own: str, fallback: str, members: list[str]) -> str:
        key = keyword, _braced(members)
        if key not in self._structs:
            self._structs[key] = name = self._name(own, fallback, self._taken)
            self.types.append(f"{keyword} {name} {key[1]};")
        return self._structs[key]


def _aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def _braced(members: list[str]) -> str:
    return "{\n    " + "\n    ".join(members) + "\n}" if members[1:] else f"{{ {''.join(members)} }}"
