"""A push-constant block as a C++ struct, with every gap spelled out and every offset asserted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from vkkit.errors import UnsupportedError
from vkkit.spirv.interface import Array, Member, Pointer, Scalar, Struct, Type

_INDENT = "    "
# The keywords of C++20 that GLSL does not reserve.
_KEYWORDS = """
    alignas alignof and and_eq auto bitand bitor catch char char8_t char16_t char32_t co_await co_return
    co_yield compl concept const_cast consteval constexpr constinit decltype delete dynamic_cast explicit
    export friend mutable new noexcept not not_eq nullptr operator or or_eq private protected register
    reinterpret_cast requires signed static_assert static_cast thread_local throw try typeid typename virtual
    wchar_t xor xor_eq
"""


def push_struct(name: str, members: Sequence[Member]) -> str:
    """The struct and its assertions. Under `#pragma pack(4)`, its size is the number of bytes to push."""
    if not members:
        return ""
    block = Struct(name, tuple(members))
    size = -(-block.size // 4) * 4
    claims = [f"offsetof({name}, {path}) == {offset}" for path, offset in _offsets(block, "", 0)]
    claims.append(f"sizeof({name}) == {size}")
    asserts = [f'static_assert({claim}, "the layout differs from the shader\'s");' for claim in claims]
    return "\n".join([f"struct {name} {{", *_body(block, size), "};", *asserts, ""])


def _identifier(name: str) -> str:
    return name + "_" if name in _KEYWORDS.split() else name


def _scalar_name(declared: Scalar | Pointer) -> str:
    """The C++ type of a scalar. A float of under 32 bits becomes an unsigned integer that holds its bits."""
    kind = declared.name if isinstance(declared, Scalar) else "u64"
    sign = "" if kind[0] == "i" else "u"
    return {"f32": "float", "f64": "double"}.get(kind, f"{sign}int{8 * declared.size}_t")


def _in_memory_order(declared: Type) -> Type:
    """A row-major matrix as an array of its rows. Any other type is returned as it is."""
    match declared:
        case Array(Array(Scalar() as scalar, rows, down), columns, across) if down > across:
            return Array(Array(scalar, columns, across), rows, down)
    return declared


def _cpp_size(declared: Type) -> int:
    """The size in C++, where the last element of an array has its padding too."""
    declared = _in_memory_order(declared)
    if isinstance(declared, Array):
        return (declared.count or 0) * declared.stride
    if isinstance(declared, Struct):
        return max(member.offset + _cpp_size(member.type) for member in declared.members)
    return declared.size


def _body(struct: Struct, size: int) -> list[str]:
    """The lines that declare the members, with padding between them and up to `size` bytes."""
    lines, end = [], 0
    members = sorted(struct.members, key=lambda member: member.offset)
    for member, limit in zip(members, [*(member.offset for member in members[1:]), None], strict=True):
        if member.offset > end:
            lines.append(f"uint8_t _gap{end}[{member.offset - end}];")
        lines += _declaration(member.type, _identifier(member.name), _cpp_size(member.type))
        end = member.offset + _cpp_size(member.type)
        if limit is not None and end > limit:
            raise UnsupportedError(f"the member after {member.name} lies in the padding of its last element")
    if size > end:
        lines.append(f"uint8_t _gap{end}[{size - end}];")
    return [_INDENT + line for line in lines]


def _declaration(declared: Type, declarator: str, room: int) -> list[str]:
    """The lines that declare one member of `room` bytes. An array's stride can make that exceed its type."""
    declared = _in_memory_order(declared)
    if isinstance(declared, Struct):
        return ["struct {", *_body(declared, room), f"}} {declarator};"]
    if isinstance(declared, Array):
        return _declaration(declared.element, f"{declarator}[{room // declared.stride}]", declared.stride)
    spare = f"[{room // declared.size}]" if room > declared.size else ""
    return [f"{_scalar_name(declared)} {declarator}{spare};"]


def _offsets(struct: Struct, prefix: str, base: int) -> Iterator[tuple[str, int]]:
    """The dotted name and the offset of each member, nested ones included."""
    for member in struct.members:
        path = prefix + _identifier(member.name)
        yield path, base + member.offset
        if isinstance(member.type, Struct):
            yield from _offsets(member.type, path + ".", base + member.offset)
