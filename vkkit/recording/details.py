"""What one dispatch was given, as plain data and as text. Its tensors need not be kept."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from vkkit.model.placement import place_name, unpack
from vkkit.recording.dispatch import RecordedDispatch, archive_of, bindings_of, pipeline_of
from vkkit.recording.recording import grid_text
from vkkit.recording.views import bound_at
from vkkit.results import tables


def facts_of(dispatch: RecordedDispatch) -> dict[str, Any]:
    """Its public attributes."""
    names = ("index", "name", "groups", "time_us", "kept", "in_flight", "problem")
    return {name: getattr(dispatch, name) for name in names}


def details_of(dispatch: RecordedDispatch, disassembly: bool = False) -> dict[str, Any]:
    """Its attributes and, if the program gave SPIR-V for it, its settings, bindings and push constants."""
    details = facts_of(dispatch) | {"device": dispatch.device.name}
    pipeline = pipeline_of(dispatch)
    if not pipeline.module:
        return details
    page, position = archive_of(dispatch).find(dispatch.index)
    (spans, views), push = bindings_of(dispatch), page.bytes_of(position, "push")
    allocations = list(dict.fromkeys(span.memory for span in spans.values()))
    compiled = dispatch.binary.compile()
    interface, given = compiled.interface, dict(pipeline.constants)
    details |= {
        "local_size": interface.local_size,
        "subgroup_size": pipeline.subgroup_size,
        "full_subgroups": pipeline.full_subgroups,
        "robust": pipeline.robust,
        "bindings": [
            {
                "binding": place_name(*element.place) + f"[{element.index}]" * one.is_array,
                "name": next(iter(one.names), ""),
                "access": "uniform" if one.kind == "uniform" else "written" if one.written else "read",
                "allocation": allocations.index(span.memory),
                "offset": span.offset,
                "bytes": span.size,
            }
            | ({"texels": str(views.get(element, ""))} if views else {})
            for one in interface.bindings
            for element, span in bound_at(one, spans)
        ],
        "push_constants": [
            {
                "offset": one.offset,
                "type": str(one.type),
                "name": one.name,
                "value": _finite(unpack(push, one.offset, one.type)),
            }
            for one in interface.push_constants
        ],
        "constants": [
            {
                "id": one.id,
                "type": str(one.type),
                "name": one.name,
                "value": _finite(unpack(given[one.id], 0, one.type) if one.id in given else one.default),
            }
            for one in interface.constants
        ],
    }
    if disassembly:
        details["disassembly"] = [line.text for line in compiled.disassembly()]
    return details


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so those are given as text."""
    if isinstance(value, list):
        return [_finite(one) for one in value]
    return value if math.isfinite(value) else str(value)


def details_text(details: Mapping[str, Any]) -> str:
    return tables.printable("\n".join(_lines(details)), lines=True)


def _lines(details: Mapping[str, Any]) -> Iterator[str]:
    time = "not timed" if details["time_us"] is None else tables.duration(details["time_us"])
    yield f"dispatch {details['index']}: {details['name']}"
    yield f"{'in flight' if details['in_flight'] else time} on {details['device']}"
    reason = details["problem"] or "they were not asked for"
    yield "its tensors are kept" if details["kept"] else f"its tensors are not kept: {reason}"
    yield f"workgroups: {grid_text(details['groups'])}"
    if "local_size" not in details:
        return
    yield f"local size: {grid_text(details['local_size'])}"
    yield tables.settings_text({key: details[key] for key in ("subgroup_size", "full_subgroups", "robust")})
    for key in ("bindings", "push_constants", "constants"):
        if rows := details[key]:
            exact = [row | {"value": str(row["value"])} if "value" in row else row for row in rows]
            yield f"\n{key.replace('_', ' ')}\n{tables.plain(exact)}"
    yield ""
    yield from details.get("disassembly", ["--disassembly adds its SPIR-V."])
