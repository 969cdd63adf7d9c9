"""The tabs Interface, SPIR-V and Printed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from vkkit.checking.report import Grid
from vkkit.glsl.compile import Compiled
from vkkit.recording.details import details_of
from vkkit.recording.dispatch import RecordedDispatch
from vkkit.runtime.observation import MORE_PRINTED
from vkkit.spirv.interface import Interface
from vkkit.workbench.inputs import document_name
from vkkit.workbench.tabs.tables import TabTable

_INSTRUCTIONS = 50_000


def interface_rows(interface: Interface, grid: Grid | None) -> Iterator[tuple[str, str]]:
    for binding in interface.bindings:
        yield "descriptor", str(binding)
    for member in interface.push_constants:
        yield f"push constant, byte {member.offset}", str(member)
    named = {constant.id for constant in interface.constants if constant.name}
    for constant in interface.constants:
        if not constant.name and constant.id in named:
            continue  # the same id again, as the local size
        name = constant.name or "(no name)"
        yield f"constant {constant.id}", f"{constant.type} {name}, default {constant.default}"
    yield "local size", " x ".join(map(str, interface.local_size))
    if grid:
        yield "workgroups", " x ".join(f"{count:,}" for count in grid.groups)
    yield "shared memory", f"{interface.shared_bytes:,} bytes"
    yield "capabilities", ", ".join(interface.capabilities)
    if interface.extensions:
        yield "extensions", ", ".join(interface.extensions)


def recorded_tables(dispatch: RecordedDispatch) -> Iterator[TabTable]:
    """What the program gave to a dispatch."""
    details = details_of(dispatch)
    for key in ("bindings", "push_constants", "constants"):
        if rows := details[key]:
            cells = [list(map(str, row.values())) for row in rows]
            yield TabTable(cells, list(rows[0]), f"Recorded {key.replace('_', ' ')}")


def listing(steps: Mapping[str, Compiled]) -> list[tuple[str, str | None, int | None]]:
    """Each instruction with its document and line."""
    lines: list[tuple[str, str | None, int | None]] = []
    for step, compiled in steps.items():
        lines += [(f"; step {step}", None, None)] * bool(step)
        lines += [
            (text, file and document_name(step, file), line) for text, file, line in compiled.disassembly()
        ]
    hidden = len(lines) - _INSTRUCTIONS
    return lines[:_INSTRUCTIONS] + [(f"; and {hidden:,} more instructions", None, None)] * (hidden > 0)


def printed(lines: tuple[str, ...]) -> dict[str, Any]:
    if not lines:
        return {
            "note": "Nothing was printed. Enable GL_EXT_debug_printf, and call "
            'debugPrintfEXT("sum = %f", sum) in the invocations that interest you.'
        }
    kept = [line for line in lines if line != MORE_PRINTED]
    lost = f"The shader printed more than these {len(kept):,} lines. The rest are not kept: print fewer."
    return {"warning": lost if MORE_PRINTED in lines else "", "text": "\n".join(kept)}


def printed_count(lines: tuple[str, ...]) -> str:
    """For the tab's title, such as "12". It ends in a plus if lines were lost, since nothing counts those."""
    lost = MORE_PRINTED in lines
    return f"{len(lines) - lost:,}{'+' * lost}" if lines else ""
