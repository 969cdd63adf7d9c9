"""How a program's descriptor shows its bytes to a shader: as texels, and through which sampler.

The layer gives each image a memory of its own, in which its texels lie densely. So a view of one level is a
span like any other, and only its format, size and sampler are left to tell.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from vkkit.model.placement import place_name
from vkkit.recording.captures import Span
from vkkit.spirv.image_formats import FORMAT_BY_VULKAN, IMAGE_FORMATS
from vkkit.spirv.interface import Binding, Interface
from vkkit.spirv.samplers import ADDRESS_MODES, BORDERS, FILTERS, Sampler
from vkkit.tensor.tensor import ImageSettings
from vkkit.tensor.texels import Texels
from vkkit.tensor.types import Array, tensor_type

_SHAPE, _SAMPLER = struct.Struct("<7I"), struct.Struct("<9I")  # the halves of the layer's View
# By the layer's ViewKind: the dimensions, and whether it has layers. The others are cube maps.
_KINDS = {
    1: ("buffer", False),
    2: ("1d", False),
    3: ("2d", False),
    4: ("3d", False),
    6: ("1d", True),
    7: ("2d", True),
}
# In the order of the bits of the layer's Obstacle.
_OBSTACLES = (
    "is a view of several mip levels",
    "is a view that swizzles its channels",
    "is multisampled",
    "is a 2D view of a 3D image",
    "is a view that an extension modifies",
    "is shared by queue families, in a layout that the recorder would have to change",
    "is an image that the recorder cannot copy from, such as a sparse, external or swapchain image",
    "has an anisotropic sampler",
    "has a sampler that compares",
    "has a sampler that an extension modifies",
)
_UNCOPYABLE = 1 << 6


class DescriptorPlace(NamedTuple):
    """Where one descriptor is bound."""

    set: int
    binding: int
    index: int = 0  # type: ignore[assignment]

    @property
    def place(self) -> tuple[int, int]:
        return self.set, self.binding

    @property
    def key(self) -> str:
        """What a placement and a patch call it. The first of an array goes by its binding's name."""
        return place_name(*self)


@dataclass(frozen=True)
class RecordedView:
    """An image, a texel buffer, a sampler, or an image with its sampler."""

    dim: str = ""  # as in `ImageType`, or "" for a sampler alone
    arrayed: bool = False
    format: str = ""  # a key of IMAGE_FORMATS, or "" if it is none of those
    size: tuple[int, int, int] = (0, 0, 0)  # texels along x, y and z; layers are the last axis that it has
    sampler: Sampler | None = None  # None also if `sampler_problem` says why
    problem: str | None = None  # why no case can hold its texels
    sampler_problem: str | None = None

    def __post_init__(self) -> None:
        if self.dim and not self.problem and self.format not in IMAGE_FORMATS:
            raise ValueError(f"{self.format!r} is no image format")

    @property
    def axes(self) -> int:
        return {"2d": 2, "3d": 3}.get(self.dim, 1) + self.arrayed

    @property
    def vulkan_format(self) -> int:
        """Its VkFormat, or 0 if GLSL has no name for that."""
        return IMAGE_FORMATS[self.format].vulkan if self.format else 0

    @property
    def texels(self) -> Texels:
        """As a tensor that holds them as they are stored."""
        chosen = IMAGE_FORMATS[self.format]
        shape = (*self.size[: self.axes][::-1], *[chosen.parts] * (chosen.parts > 1))
        settings = ImageSettings(self.format, self.sampler or Sampler())
        return Texels(chosen, self.dim, self.arrayed, self.size, shape, tensor_type(chosen.storage), settings)

    def __str__(self) -> str:
        size = " x ".join(map(str, self.size[: self.axes]))
        image = [f"{self.format or 'image'} {size}"] if self.dim else []
        sampled = [self.sampler.filter, "/".join(dict.fromkeys(self.sampler.address))] if self.sampler else []
        return ", ".join(image + sampled)


def described_view(part: bytes) -> RecordedView:
    """The view in a VIEW message."""
    kind, number, width, height, depth, layers, obstacles = _SHAPE.unpack_from(part)
    sampler, sampler_problem = _described_sampler(_SAMPLER.unpack_from(part, _SHAPE.size))
    if not kind:
        return RecordedView(sampler=sampler, sampler_problem=sampler_problem)
    dim, arrayed = _KINDS.get(kind, ("2d", True))
    chosen = FORMAT_BY_VULKAN.get(number)
    problems = [
        *["is a cube map"] * (kind not in _KINDS),
        *_named(obstacles & ~_UNCOPYABLE),
        *[f"has VkFormat {number}, which GLSL has no qualifier for"] * (chosen is None),
        *(f"has the packed format {one.name}" for one in [chosen] if one and one.bit_fields),
        *_named(obstacles & _UNCOPYABLE),
    ]
    size = (width, layers, 1) if dim == "1d" else (width, height, depth * layers)
    name = chosen.name if chosen else ""
    return RecordedView(dim, arrayed, name, size, sampler, next(iter(problems), None), sampler_problem)


def _named(obstacles: int) -> list[str]:
    return [words for bit, words in enumerate(_OBSTACLES) if obstacles >> bit & 1]


def _described_sampler(numbers: Sequence[int]) -> tuple[Sampler | None, str | None]:
    is_given, magnifying, minifying, *modes, border, unnormalized, obstacles = numbers
    border = border // 2 if ADDRESS_MODES.index("border") in modes else 0
    if unnormalized:  # Such a sampler takes no 3D image, and Vulkan leaves its third mode free.
        modes[2] = modes[1]
    problems = [
        *_named(obstacles),
        *["has a sampler with two filters, or a cubic one"] * (not magnifying == minifying < len(FILTERS)),
        *["has a sampler that mirrors once and then clamps"] * (max(modes) >= len(ADDRESS_MODES)),
        *["has a sampler with a custom border"] * (border >= len(BORDERS)),
    ]
    if problems or not is_given:
        return None, next(iter(problems), None)
    address = tuple(ADDRESS_MODES[mode] for mode in modes)
    return Sampler(FILTERS[magnifying], address, BORDERS[border], not unnormalized), None


def elements_of(ranges: Array) -> list[DescriptorPlace]:
    return [DescriptorPlace(*one) for one in ranges[["set", "binding", "element"]].tolist()]


def views_of(ranges: Array, views: Sequence[RecordedView]) -> dict[DescriptorPlace, RecordedView]:
    """The view of each range that is no plain buffer. The ranges count the views from 1."""
    pairs = zip(elements_of(ranges), ranges["view"].tolist(), strict=True)
    return {element: views[number - 1] for element, number in pairs if number}


T = TypeVar("T")


def bound_at(binding: Binding, table: Mapping[DescriptorPlace, T]) -> Iterator[tuple[DescriptorPlace, T]]:
    """The entry of each of a binding's descriptors, in order. There is none if the shader does not use it."""
    element = DescriptorPlace(binding.set, binding.binding)
    while element in table:
        yield element, table[element]
        element = element._replace(index=element.index + 1)


def view_problem(interface: Interface, views: Mapping[DescriptorPlace, RecordedView]) -> str | None:
    """Why no case can stand for a dispatch of this shader with these views, or None if one can."""
    for binding in interface.bindings:
        for _, view in bound_at(binding, views):
            # Fetching a texel by its coordinates passes the sampler by.
            sampled = view.sampler_problem if binding.uses & {"sample", "gather"} else None
            if problem := view.problem or sampled or misfit(binding, view):
                return f"{binding.place} {problem}"
    return None


def writes_texels_twice(
    ranges: Array, views: Sequence[RecordedView], written: Collection[tuple[int, int]]
) -> bool:
    """A replay has an image for each distinct view, so of two that overlap, one's writes would be lost."""
    if not ranges["view"].any():
        return False
    targets = {
        (Span(*one[:3]), one[-1])
        for one in ranges.tolist()
        if one[-1] and one[4:6] in written and views[one[-1] - 1].dim != "buffer"
    }
    return any(one.overlaps(other) for (one, _), (other, _) in itertools.combinations(targets, 2))


def misfit(binding: Binding, view: RecordedView) -> str | None:
    """How a shader's declaration differs from the image that it is given, where Vulkan forbids that."""
    if (declared := binding.image) is None:
        return None
    undefined = "so Vulkan leaves the result undefined"
    if (declared.dim, declared.arrayed) != (view.dim, view.arrayed):
        given = f"a {view.dim.upper()} view{' with layers' * view.arrayed}"
        return f"is declared as {binding.glsl_type} and given {given}, {undefined}"
    numeric = IMAGE_FORMATS[view.format].numeric if view.format else declared.numeric
    if declared.format not in (None, view.format) or declared.numeric != numeric:
        stated, given = declared.format or binding.glsl_type, view.format or "another format"
        return f"is declared as {stated} and given {given}, {undefined}"
    return None
