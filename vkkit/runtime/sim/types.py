"""SPIR-V types, flattened to scalars and laid out in bytes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from vkkit.errors import UnsupportedError
from vkkit.spirv.constants import ConstantValues
from vkkit.spirv.matrices import WORKGROUP_SCOPE
from vkkit.spirv.module import STORAGE_CLASS, Decorations, Module

DType = np.dtype[Any]
# By FPEncoding, the name of the type in ml_dtypes.
_ENCODINGS = {0: "bfloat16", 4214: "float8_e4m3fn", 4215: "float8_e5m2", 4225: "float4_e2m1fn"}
_MOST_MATRIX_ELEMENTS = 1 << 20
HANDLE_SCALARS = 2  # in an image or a sampler: see `handles`


def refuse(what: str) -> UnsupportedError:
    return UnsupportedError(f"the simulator does not support {what}")


def aligned(size: int) -> int:
    """Round up to a multiple of 8 bytes, at which any scalar can start."""
    return -(-size // 8) * 8


class CooperativeMatrix(NamedTuple):
    rows: int
    columns: int
    use: int
    workgroup: bool  # whether a workgroup shares it, and not a subgroup
    holders: int  # the invocations that do


@dataclass(frozen=True, eq=False)
class Type:
    """A scalar has a `dtype`; a vector, matrix or array has an `element`; a struct has `members`.

    Integers are held unsigned, as it is the instruction and not the type that gives them a sign.
    """

    dtype: DType | None = None
    signed: bool = False
    element: Type | None = None
    count: int = 0  # 0 for a runtime array
    stride: int = 0
    members: tuple[Type, ...] = ()
    offsets: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    coherent: tuple[bool, ...] = ()  # for each member
    matrix: CooperativeMatrix | None = None  # if the elements are one invocation's share of such a matrix
    parameters: tuple[int, ...] = ()  # of a tensor layout or view, after the number of its axes

    @cached_property
    def scalar_types(self) -> tuple[Type, ...]:
        if self.element:
            return self.element.scalar_types * self.count
        return (self,) if self.dtype else tuple(found for part in self.members for found in part.scalar_types)

    @cached_property
    def dtypes(self) -> tuple[DType, ...]:
        return tuple(scalar.dtype for scalar in self.scalar_types if scalar.dtype)

    @cached_property
    def scalar_offsets(self) -> tuple[int, ...]:
        """The byte offset of each scalar."""
        if self.element:
            parts = [(i * self.stride, self.element) for i in range(self.count)]
        else:
            parts = list(zip(self.offsets, self.members, strict=True))
        return (0,) if self.dtype else tuple(base + at for base, part in parts for at in part.scalar_offsets)

    @cached_property
    def zeros(self) -> tuple[np.generic, ...]:
        return tuple(dtype.type(0) for dtype in self.dtypes)

    @cached_property
    def size(self) -> int:
        """Bytes up to the end of the last scalar."""
        if self.element:
            return (self.count - 1) * self.stride + self.element.size if self.count else 0
        ends = (offset + part.size for offset, part in zip(self.offsets, self.members, strict=True))
        return self.dtype.itemsize if self.dtype else max(ends, default=0)

    @cached_property
    def width(self) -> int:
        """The number of scalars."""
        if self.element:
            return self.element.width * self.count
        return 1 if self.dtype else sum(part.width for part in self.members)

    @cached_property
    def smallest_scalar(self) -> int:
        """Bytes in the smallest scalar."""
        parts = (self.element,) if self.element else self.members
        return self.dtype.itemsize if self.dtype else min((part.smallest_scalar for part in parts), default=8)

    @cached_property
    def largest_scalar(self) -> int:
        parts = (self.element,) if self.element else self.members
        return self.dtype.itemsize if self.dtype else max((part.largest_scalar for part in parts), default=1)

    @property
    def padded_size(self) -> int:
        """The stride of an array of these, if the module states none: the least that keeps all aligned."""
        return self.size + -self.size % self.largest_scalar

    def part(self, index: int) -> tuple[Type, int]:
        """An element or member, and how many scalars come before it."""
        if self.element:
            return self.element, index * self.element.width
        return self.members[index], sum(member.width for member in self.members[:index])


def is_coherent(decorations: Decorations) -> bool:
    return "Coherent" in decorations or "Volatile" in decorations


class Types:
    def __init__(
        self, module: Module, constants: ConstantValues, subgroup_size: int, invocations: int
    ) -> None:
        self._module, self._constants = module, constants
        self._subgroup_size, self._invocations = subgroup_size, invocations
        self._built: dict[int, Type] = {}

    def __getitem__(self, type_id: int) -> Type:
        if type_id not in self._built:
            self._built[type_id] = self._build(type_id, {})
        return self._built[type_id]

    def pointer(self, type_id: int) -> tuple[str, int] | None:
        """The storage class and the id of what it points to, if the type is a pointer."""
        op, words = self._module.globals[type_id]
        return (STORAGE_CLASS.name(words[1]), words[2]) if op == "TypePointer" else None

    def _build(self, type_id: int, member: Decorations) -> Type:
        """`member` holds the matrix layout that an enclosing struct gives."""
        op, words = self._module.globals[type_id]
        match op:
            case "TypeVoid":
                return Type()
            case "TypeBool":
                return Type(np.dtype(bool))
            case "TypeInt":
                return Type(np.dtype(f"u{words[1] // 8}"), bool(words[2]))
            case "TypeFloat" if len(words) == 2:
                return Type(np.dtype(f"f{words[1] // 8}"))
            case "TypeFloat" if words[2] in _ENCODINGS:
                import ml_dtypes

                return Type(np.dtype(getattr(ml_dtypes, _ENCODINGS[words[2]])))
            case "TypePointer":  # a buffer address or a variable pointer
                return Type(np.dtype(np.uint64))
            case "TypeVector":
                return Type(element=self[words[1]], count=words[2], stride=self[words[1]].size)
            case "TypeMatrix":
                column = self[words[1]]
                (stride,) = member.get("MatrixStride", (column.padded_size,))
                if "RowMajor" in member:
                    column, stride = replace(column, stride=stride), column.stride
                return Type(element=column, count=words[2], stride=stride)
            case "TypeArray" | "TypeRuntimeArray":
                element = self._build(words[1], member)
                (stride,) = self._module.decorations(type_id).get("ArrayStride", (element.padded_size,))
                count = self._constants.scalar(words[2]) if op == "TypeArray" else 0
                return Type(element=element, count=count, stride=stride)
            case "TypeStruct":
                return self._struct(type_id, words[1:])
            case "TypeCooperativeMatrixKHR":
                return self._matrix(self[words[1]], *map(self._constants.scalar, words[2:]))
            case "TypeTensorLayoutNV" | "TypeTensorViewNV":  # `tensor_layouts` names their scalars
                axes, *parameters = map(self._constants.scalar, words[1:])
                count = 5 * axes + 1 if op == "TypeTensorLayoutNV" else 2 * axes + 4
                word = Type(np.dtype(np.uint32))
                return Type(element=word, count=count, stride=word.size, parameters=tuple(parameters))
            case "TypeImage" | "TypeSampler" | "TypeSampledImage":
                word = Type(np.dtype(np.uint32))
                return Type(
                    element=word, count=HANDLE_SCALARS << (op == "TypeSampledImage"), stride=word.size
                )
        raise refuse(f"floats of encoding {words[2]}" if op == "TypeFloat" else f"Op{op}")

    def _matrix(self, component: Type, scope: int, rows: int, columns: int, use: int) -> Type:
        if rows * columns > _MOST_MATRIX_ELEMENTS:
            raise refuse(f"a cooperative matrix of more than {_MOST_MATRIX_ELEMENTS:,} elements")
        holders = self._invocations if scope == WORKGROUP_SCOPE else self._subgroup_size
        matrix = CooperativeMatrix(rows, columns, use, scope == WORKGROUP_SCOPE, holders)
        return Type(
            element=component, count=-(-rows * columns // holders), stride=component.size, matrix=matrix
        )

    def _struct(self, type_id: int, member_ids: tuple[int, ...]) -> Type:
        members, offsets, end = [], [], 0
        for i, member_id in enumerate(member_ids):
            decorations = self._module.decorations(type_id, i)
            members.append(self._build(member_id, decorations))
            offsets.append(decorations.get("Offset", (aligned(end),))[0])
            end = offsets[-1] + members[-1].size
        names = tuple(self._module.name(type_id, i) or f"member{i}" for i in range(len(members)))
        coherent = tuple(is_coherent(self._module.decorations(type_id, i)) for i in range(len(members)))
        return Type(members=tuple(members), offsets=tuple(offsets), names=names, coherent=coherent)
