"""Reflecting the bindings that hold images, samplers and texel buffers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from vkkit.errors import UnsupportedError
from vkkit.spirv.image_formats import FORMAT_BY_SPIRV
from vkkit.spirv.image_uses import image_uses
from vkkit.spirv.interface import Binding, ImageType
from vkkit.spirv.module import Module

_DIMS = {0: "1d", 1: "2d", 2: "3d", 5: "buffer"}  # by SPIR-V's Dim
_OTHER_DIMS = {3: "a cube map", 4: "a rectangle image", 6: "a subpass input"}
_OTHER_TYPES = {"TypeTensorARM": "an ARM tensor", "TypeAccelerationStructureKHR": "an acceleration structure"}
_STORAGE = 2  # the Sampled operand of OpTypeImage


def image_binding(module: Module, variable: int, type_id: int, length: Callable[[int], int]) -> Binding:
    """The binding of one UniformConstant variable. `length` gives the value of an array's length."""
    name, (op, words) = module.name(variable), module.globals[type_id]
    count, is_array = 1, op in ("TypeArray", "TypeRuntimeArray")
    if is_array:
        count = length(words[2]) if op == "TypeArray" else 0
        op, words = module.globals[words[1]]
    kind, image = "sampler", None
    if op in ("TypeImage", "TypeSampledImage"):
        operands = words if op == "TypeImage" else module.globals[words[1]].words
        image = _image_type(module, name, operands)
        access = "storage" if operands[6] == _STORAGE else "sampled" if op == "TypeImage" else "combined"
        texels = "storage_texel_buffer" if access == "storage" else "uniform_texel_buffer"
        kind = texels if image.dim == "buffer" else f"{access}_image"
    elif op != "TypeSampler":
        raise _refusal(name, "an array of arrays" if "Array" in op else _OTHER_TYPES.get(op, f"an Op{op}"))
    used = image_uses(module)
    return Binding(
        *module.place(variable),
        kind,
        blocks=(),
        asks_length=False,
        count=count or None,
        is_array=is_array,
        image=image,
        variables=(name,) if name else (),
        uses=frozenset(used.uses[variable]),
        samples=tuple(sorted(map(module.place, used.sampled[variable]))),
    )


def _refusal(name: str, what: str) -> UnsupportedError:
    return UnsupportedError(f"{name or 'a variable'} is {what}, which vkkit cannot bind")


def _image_type(module: Module, name: str, operands: tuple[int, ...]) -> ImageType:
    _, component, dim, depth, arrayed, multisampled, _, number = operands[:8]
    if dim not in _DIMS:
        raise _refusal(name, _OTHER_DIMS.get(dim, "an image of an unknown kind"))
    if multisampled or depth == 1:
        raise _refusal(name, "a multisampled image" if multisampled else "a depth image")
    op, words = module.globals[component]
    numeric = "float" if op == "TypeFloat" else "int" if words[2] else "uint"
    declared = FORMAT_BY_SPIRV[number].name if number else None
    return ImageType(_DIMS[dim], bool(arrayed), numeric, declared, words[1])


def shared_binding(one: Binding, other: Binding) -> Binding:
    """The binding that two variables share. An image and a sampler there are one combined descriptor."""
    kinds, images = {one.kind, other.kind}, {one.image, other.image} - {None}
    combined = len(kinds) > 1 and kinds <= {"sampler", "sampled_image", "combined_image"}
    if len(images) > 1 or (len(kinds) > 1 and not combined) or one.count != other.count:
        raise UnsupportedError(f"{one.place} is declared twice, with types that no descriptor has both of")
    return replace(
        one,
        kind="combined_image" if combined else one.kind,
        image=one.image or other.image,
        variables=one.variables + other.variables,
        uses=one.uses | other.uses,
        samples=one.samples + other.samples,
    )
