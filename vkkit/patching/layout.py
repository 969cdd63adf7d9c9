"""Holding a replacement's interface against the pipeline that it is to replace."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from vkkit.model.placement import place_name
from vkkit.recording.pipelines import DESCRIPTOR_KINDS, LayoutBinding, RecordedPipeline, Usage
from vkkit.recording.views import RecordedView, misfit
from vkkit.spirv.interface import Binding, Interface

_IN_WORDS = {
    "storage": "storage buffer",
    "uniform": "uniform buffer",
    "combined_image": "combined image sampler",
}
_HALVES = {("combined_image", "sampled_image"), ("combined_image", "sampler")}


def layout_mismatches(interface: Interface, usage: Usage, pipeline: RecordedPipeline) -> Iterator[str]:
    """What Vulkan forbids: whatever the shader uses must be in the program's pipeline layout."""
    if usage.problem:
        yield usage.problem
    offered = {(one.set, one.binding): one for one in pipeline.layout if one.in_compute and one.count}
    for binding in interface.bindings:
        if (place := (binding.set, binding.binding)) not in usage.used:
            continue
        if place not in offered:
            has = ", ".join(
                f"{number}" if not group else f"{number} of set {group}" for group, number in offered
            )
            yield f"it uses {binding.place}, but the program's layout has only: {has or 'no binding'}"
        elif problem := _descriptor_mismatch(binding, offered[place]):
            yield problem
    if members := interface.push_constants:
        (start, end), first = pipeline.push_range, min(member.offset for member in members)
        if first < start or interface.push_bytes > end:
            has = f"bytes {start} to {end}" if end else "none"
            taken = f"bytes {first} to {interface.push_bytes}"
            yield f"its push constants take {taken}, but the program's layout has {has}"


def _descriptor_mismatch(binding: Binding, offered: LayoutBinding) -> str | None:
    kind = (
        DESCRIPTOR_KINDS[offered.type]
        if offered.type < len(DESCRIPTOR_KINDS)
        else "descriptor of another type"
    )
    # A shader may take either half of a combined descriptor alone.
    if kind != binding.kind and (kind, binding.kind) not in _HALVES:
        wanted, has = (_IN_WORDS.get(one, one.replace("_", " ")) for one in (binding.kind, kind))
        return f"it takes {binding.place} as a {wanted}, but the program binds a {has} there"
    if (binding.count or 1) > offered.count:
        return f"{binding.place} has {binding.count} descriptors, but {offered.count} in the program's layout"
    return None


def view_mismatches(interface: Interface, views: Mapping[str, RecordedView]) -> Iterator[str]:
    """Where the images of one dispatch are not what the shader declares. `views` is by `place_name`."""
    for binding in interface.bindings:
        element = 0
        while view := views.get(place_name(binding.set, binding.binding, element)):
            if problem := misfit(binding, view):
                yield f"{binding.place} {problem}"
                break
            element += 1


def usage_mismatches(
    interface: Interface, usage: Usage, original: Usage, recorded: Interface
) -> Iterator[str]:
    """What the program is not ready for, though its layout allows it. The last two are of its own shader."""
    counts = {(one.set, one.binding): one.count for one in recorded.bindings}
    for binding in interface.bindings:
        place = binding.set, binding.binding
        if place in usage.used and place not in original.used:
            yield f"it uses {binding.place}, which the program's shader does not, so it may be unset"
        elif place in usage.written and place not in original.written:
            yield f"it writes {binding.place}, which the program's shader only reads"
        elif place in usage.used and (most := counts[place]) and (binding.count or most + 1) > most:
            yield f"it may use more descriptors at {binding.place} than the {most} of the program's shader"
