"""Holding a replacement's interface against the pipeline that it is to replace."""

from __future__ import annotations

from collections.abc import Iterator

from vkkit.recording.pipelines import DESCRIPTOR_KINDS, RecordedPipeline, Usage
from vkkit.spirv.interface import Interface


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
        elif (kind := DESCRIPTOR_KINDS.get(offered[place].type)) != binding.kind:
            has = f"a {kind} buffer" if kind else "no buffer"
            yield f"it takes {binding.place} as a {binding.kind} buffer, but the program binds {has} there"
    if members := interface.push_constants:
        (start, end), first = pipeline.push_range, min(member.offset for member in members)
        if first < start or interface.push_bytes > end:
            has = f"bytes {start} to {end}" if end else "none"
            taken = f"bytes {first} to {interface.push_bytes}"
            yield f"its push constants take {taken}, but the program's layout has {has}"


def usage_mismatches(interface: Interface, usage: Usage, original: Usage) -> Iterator[str]:
    """What the program is not ready for, though its layout allows it."""
    for binding in interface.bindings:
        place = binding.set, binding.binding
        if place in usage.used and place not in original.used:
            yield f"it uses {binding.place}, which the program's shader does not, so it may be unset"
        elif place in usage.written and place not in original.written:
            yield f"it writes {binding.place}, which the program's shader only reads"
