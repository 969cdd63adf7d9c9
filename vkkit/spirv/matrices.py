"""A module's KHR cooperative matrices and their products, with specialization constants applied."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from vkkit.errors import UnsupportedError
from vkkit.spirv.constants import ConstantValues
from vkkit.spirv.module import Instruction, Module

WORKGROUP_SCOPE, SUBGROUP_SCOPE = 2, 3
USE_A, USE_B, USE_ACCUMULATOR = range(3)
_FLOAT_ENCODINGS = {0: "bf16", 4214: "f8_e4m3", 4215: "f8_e5m2"}  # by SPIR-V's FP Encoding
_SATURATING = 0x10  # in a product's operands, after one bit for each matrix whose integers are signed


class MatrixType(NamedTuple):
    component: str  # such as "f16" or "i8"
    scope: int
    rows: int
    columns: int
    use: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns} {self.component}"


class MatrixProduct(NamedTuple):
    """result = a * b + c. The instruction decides whether integers are signed, whatever their types say."""

    a: MatrixType
    b: MatrixType
    c: MatrixType
    result: MatrixType
    saturating: bool


def matrix_types(module: Module, constants: Mapping[int, int]) -> dict[int, MatrixType]:
    """Each matrix type by its id, except those whose size or component vkkit cannot work out."""
    values, found = ConstantValues(module, constants), {}
    for _, (result, component, *operands) in module.all("TypeCooperativeMatrixKHR"):
        try:
            name = _component_name(module.globals[component])
            found[result] = MatrixType(name, *map(values.scalar, operands))
        except UnsupportedError:
            continue
    return found


def matrix_products(module: Module, types: Mapping[int, MatrixType]) -> Iterator[MatrixProduct]:
    """Each multiply-add whose four matrices are all of `types`."""
    for _, (_, result, a, b, c, *optional) in module.all("CooperativeMatrixMulAddKHR"):
        # A value that comes from an instruction newer than our tables has no known type.
        ids, flags = [module.value_types.get(value, 0) for value in (a, b, c, result)], sum(optional[:1])
        if all(one in types for one in ids):
            left, right, addend, total = (with_sign(types[one], flags >> i & 1) for i, one in enumerate(ids))
            yield MatrixProduct(left, right, addend, total, bool(flags & _SATURATING))


def matrix_pointers(module: Module) -> set[int]:
    """The ids of the pointers through which matrices are loaded or stored."""
    return {
        words[position]
        for verb, position in (("Load", 2), ("Store", 0))
        for kind in ("KHR", "TensorNV")
        for _, words in module.all(f"CooperativeMatrix{verb}{kind}")
    }


def with_sign(matrix: MatrixType, signed: int) -> MatrixType:
    """The type with signed or unsigned components. A matrix of floats is returned as it is."""
    if matrix.component[0] not in "iu":
        return matrix
    return matrix._replace(component=("i" if signed else "u") + matrix.component[1:])


def _component_name(declared: Instruction) -> str:
    op, (_, bits, *rest) = declared
    if op == "TypeInt":
        return f"{'i' if rest[0] else 'u'}{bits}"
    if op == "TypeFloat" and (not rest or rest[0] in _FLOAT_ENCODINGS):
        return _FLOAT_ENCODINGS[rest[0]] if rest else f"f{bits}"
    raise UnsupportedError("vkkit does not know this type of component")
