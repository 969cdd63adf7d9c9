"""The cooperative-matrix products that a device offers, and a shader's matrices that fit none of them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from vkkit.runtime.vulkan.api import Commands, enum_name
from vkkit.spirv.matrices import (
    USE_A,
    USE_B,
    WORKGROUP_SCOPE,
    MatrixProduct,
    MatrixType,
    matrix_products,
    matrix_types,
    with_sign,
)
from vkkit.spirv.module import Module

_USES = ("A", "B", "accumulator")


class OfferedProduct(NamedTuple):
    """One VkCooperativeMatrixPropertiesKHR, or one VkCooperativeMatrixFlexibleDimensionsPropertiesNV."""

    m: int
    n: int
    k: int
    components: tuple[str, ...]  # of A, B, C and the result
    saturating: bool
    scope: int
    flexible: bool = False  # any multiples of m, n and k will do
    invocations: int = 0  # that the workgroup must have, or 0 if any number will do

    def has_size(self, matrix: MatrixType) -> bool:
        rows = self.k if matrix.use == USE_B else self.m
        columns = self.k if matrix.use == USE_A else self.n
        if self.flexible:
            return not matrix.rows % rows and not matrix.columns % columns
        return (matrix.rows, matrix.columns) == (rows, columns)

    def has_type(self, matrix: MatrixType) -> bool:
        """Whether one of its matrices is of this type. Only a product gives an integer its sign."""
        components = self.components[2:] if matrix.use > USE_B else self.components[matrix.use :][:1]
        typed = any(with_sign(matrix, signed).component in components for signed in (False, True))
        return typed and matrix.scope == self.scope and self.has_size(matrix)

    def computes(self, product: MatrixProduct) -> bool:
        return product.saturating == self.saturating and all(
            (matrix.component, matrix.scope) == (component, self.scope) and self.has_size(matrix)
            for matrix, component in zip(product[:4], self.components, strict=True)
        )

    def __str__(self) -> str:
        a, b, c, result = self.components
        return (
            f"{'multiples of ' * self.flexible}{self.m}x{self.n}x{self.k} of {a} * {b} + {c} to {result}"
            + ", saturating" * self.saturating
            + f", with {self.invocations} invocations" * bool(self.invocations)
        )


def offered_products(vk: Commands, physical: Any, features: Collection[str]) -> list[OfferedProduct]:
    """What the device lists, for the features that are enabled."""

    def listed(structure: str) -> Any:
        return vk.enumerate(f"GetPhysicalDevice{structure}", structure, physical)

    def common(entry: Any) -> tuple[tuple[str, ...], bool, int]:
        components = map(_component_name, (entry.AType, entry.BType, entry.CType, entry.ResultType))
        return tuple(components), bool(entry.saturatingAccumulation), entry.scope

    offers = []
    if "cooperativeMatrix" in features:
        for entry in listed("CooperativeMatrixPropertiesKHR"):
            offers.append(OfferedProduct(entry.MSize, entry.NSize, entry.KSize, *common(entry)))
    if "cooperativeMatrixFlexibleDimensions" in features:
        for entry in listed("CooperativeMatrixFlexibleDimensionsPropertiesNV"):
            sizes = entry.MGranularity, entry.NGranularity, entry.KGranularity
            invocations = entry.workgroupInvocations if entry.scope == WORKGROUP_SCOPE else 0
            offers.append(OfferedProduct(*sizes, *common(entry), True, invocations))
    return offers


def _component_name(component: int) -> str:
    """VK_COMPONENT_TYPE_SINT8_KHR is "i8"."""
    name = enum_name("VkComponentTypeKHR", component).removeprefix("VK_COMPONENT_TYPE_").rsplit("_", 1)[0]
    return name.replace("FLOAT", "f").replace("SINT", "i").replace("UINT", "u").lower()


def unoffered_matrices(
    module: Module, constants: Mapping[int, int], invocations: int, offers: Sequence[OfferedProduct]
) -> Iterator[tuple[str, int]]:
    """Yield a description and the scope of each product and each matrix type that no offer allows.

    These are the rules 10060, 10163, 10165 and 10166 of VUID-RuntimeSpirv.
    """
    # The workgroup's size must be listed, but the granularity may be that of another size. This is laxer than
    # the rules, since shaders such as ggml's declare fractions of a tile in branches that constants turn off.
    size_listed = any(offer.invocations == invocations for offer in offers)
    usable = [offer for offer in offers if size_listed or not offer.invocations]
    types = matrix_types(module, constants)
    for product in dict.fromkeys(matrix_products(module, types)):
        if not any(offer.computes(product) for offer in usable):
            a, b, c, result, saturating = product
            kind = "saturating " * saturating + "cooperative-matrix product"
            yield f"the {kind} {a} * {b} + {c.component} to {result.component}", result.scope
    for matrix in types.values():
        if not any(offer.has_type(matrix) for offer in usable):
            yield f"a cooperative matrix of {matrix} as {_USES[matrix.use]}", matrix.scope
