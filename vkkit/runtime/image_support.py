"""Refusing an image that Vulkan forbids, or whose format the device lacks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from vkkit.errors import UnsupportedError, UsageError
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.job import Dispatch, ImageDescriptor, Slot, bound_memory
from vkkit.spirv.image_formats import IMAGE_FORMATS, ImageFormat
from vkkit.spirv.samplers import Sampler

# What a device may be able to do with a format, as `DeviceInfo.image_formats` names it.
SAMPLED, STORAGE = "sampled images", "storage images"
UNIFORM_TEXELS, STORAGE_TEXELS = "uniform texel buffers", "storage texel buffers"
LINEAR = "linear filtering"
IMAGE_ATOMICS, TEXEL_ATOMICS = "atomics on images", "atomics on texel buffers"
UNDECLARED_READS, UNDECLARED_WRITES = "reads with no format qualifier", "writes with no format qualifier"
_BY_KIND = {
    "sampled_image": SAMPLED,
    "combined_image": SAMPLED,
    "storage_image": STORAGE,
    "uniform_texel_buffer": UNIFORM_TEXELS,
    "storage_texel_buffer": STORAGE_TEXELS,
}


def samplers_of(dispatch: Dispatch, slot: Slot, image: ImageDescriptor) -> list[Sampler]:
    """The samplers through which a dispatch may sample one of its images."""
    if slot.uses.isdisjoint(("sample", "gather")):
        return []
    pairs = zip(dispatch.program.slots, dispatch.bindings, strict=True)
    bound = (one for other, descriptors in pairs if slot[:2] in other.samples for one in descriptors)
    return [one for one in (image.sampler, *bound) if isinstance(one, Sampler)]


def is_filtered(dispatch: Dispatch, slot: Slot, image: ImageDescriptor) -> bool:
    """Whether the dispatch may blend the image's texels."""
    return "sample" in slot.uses and any(one.filter == "linear" for one in samplers_of(dispatch, slot, image))


def may_stray(dispatch: Dispatch) -> bool:
    """Whether a coordinate outside one of its images would be a fault.

    It is none for a sample, for a store to a real image, or with robust access.
    """
    return not dispatch.program.robust and any(
        slot.uses & {"read", "atomic"} or (slot.kind == "storage_texel_buffer" and "write" in slot.uses)
        for slot in dispatch.program.slots
    )


def padded_row(image: ImageDescriptor) -> int:
    """The bytes of a row in a copy that WebGPU makes, which are a multiple of 256."""
    return -(-image.texels[0] * IMAGE_FORMATS[image.format].texel_bytes // 256) * 256


def beyond_webgpu(dispatch: Dispatch, device: DeviceInfo) -> Iterator[tuple[Slot, str]]:
    """Each image or sampler that wgpu has no way to bind, and what it is."""
    for slot, (first, *_) in zip(dispatch.program.slots, dispatch.bindings, strict=True):
        if isinstance(first, Sampler) and ("border" in first.address or not first.normalized):
            yield slot, "a sampler with a border, or one that is not normalized"
        elif isinstance(first, ImageDescriptor) and slot.image:
            if slot.kind == "combined_image":
                yield slot, "an image that is combined with its sampler"
            if first.dim == "buffer" or first.arrayed:  # naga misreads the layers of SPIR-V's images
                yield slot, str(slot.image)
            if slot.kind == "storage_image" and (not slot.image.format or "atomic" in slot.uses):
                yield slot, "a storage image with atomics, or with no format qualifier"
            if slot.kind == "sampled_image" and slot.writable:
                yield slot, "an image that one dispatch both samples and writes"
            if padded_row(first) * first.texels[1] * first.texels[2] > device.limits.storage_range:
                yield slot, "so large an image"


def require_image_support(dispatch: Dispatch, device: DeviceInfo) -> None:
    """Raise UnsupportedError for what this device cannot do, and UsageError for what none can."""
    for slot, image in bound_memory(dispatch.program.slots, dispatch.bindings):
        if not isinstance(image, ImageDescriptor):
            continue
        where, chosen = f"binding {slot.binding} of {dispatch.label}", IMAGE_FORMATS[image.format]
        by_texel = [not one.normalized for one in samplers_of(dispatch, slot, image)]
        if by_texel and all(by_texel) and slot.descriptors == 1 and "shift" in slot.uses:
            raise UsageError(
                f"{where} is sampled with an offset or a projection, which Vulkan allows only if normalized"
            )
        if any(by_texel) and (image.arrayed or image.dim == "3d"):
            raise UsageError(f"{where} is a 3D or arrayed image, which Vulkan samples only if normalized")
        needs = list(_needs(slot, is_filtered(dispatch, slot, image)))
        if LINEAR in needs and chosen.numeric != "float":
            raise UsageError(f"{where} holds integers ({chosen.name}), which no device filters linearly")
        _require_format(where, chosen, needs, device)


def _needs(slot: Slot, filtered: bool) -> Iterator[str]:
    yield _BY_KIND[slot.kind]
    if filtered:
        yield LINEAR
    if "atomic" in slot.uses:
        yield IMAGE_ATOMICS if slot.kind == "storage_image" else TEXEL_ATOMICS
    if slot.kind.startswith("storage") and slot.image and not slot.image.format:
        yield from [UNDECLARED_READS] * ("read" in slot.uses) + [UNDECLARED_WRITES] * ("write" in slot.uses)


def _require_format(where: str, chosen: ImageFormat, needs: list[str], device: DeviceInfo) -> None:
    offered = device.image_formats
    if offered is None or not (lacking := [one for one in needs if one not in offered.get(chosen.name, ())]):
        return
    other = _nearest_format(chosen, needs, offered)
    advice = f"{other} would work" if other else f"It has no format of {chosen.numeric}s for that"
    raise UnsupportedError(
        f"{where} has the format {chosen.name}, which {device} lacks for {lacking[0]}. {advice}"
    )


def _nearest_format(
    chosen: ImageFormat, needs: list[str], offered: Mapping[str, frozenset[str]]
) -> str | None:
    """Of the formats that the device has for these needs, the smallest that loses the least."""

    def distance(one: ImageFormat) -> tuple[bool, bool, int, int]:
        holds_range = one.kind in (chosen.kind, "float")
        lost = max(0, max(chosen.bits) - min(one.bits) + (one.kind == "float" and chosen.normalised))
        return one.channels < chosen.channels, not holds_range, lost, one.texel_bytes

    able = (IMAGE_FORMATS[name] for name, uses in offered.items() if uses.issuperset(needs))
    found = min((one for one in able if one.numeric == chosen.numeric), key=distance, default=None)
    return found.name if found else None
