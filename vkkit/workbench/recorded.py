"""What a workbench knows of the recorded dispatch that it edits: its binary, and the GLSL for it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import vkkit
from vkkit.glsl.skeleton import skeleton
from vkkit.model.kernel import UNNAMED, is_binary
from vkkit.recording.chains import RecordedChain
from vkkit.recording.dispatch import pipeline_of
from vkkit.recording.recording import grid_text
from vkkit.results.tables import duration, printable

# What the control "grid" may keep of the program's. Journals store these, so their wording must not change.
SAME_GROUPS, SAME_INVOCATIONS = "workgroups", "invocations"
_UNFINISHED = "It never finished in the program, so it has no result to check against, and does not run here."
_HEADER = """#version 450
// The interface of a shader whose source is not known (module {module}).
// Until you change this text, the recorded binary runs in its place.
// Write the body, or paste a whole shader. Bindings and offsets count, and names do not.

"""


@dataclass(frozen=True, eq=False)
class Recorded:
    dispatch: vkkit.RecordedDispatch
    binary: vkkit.Kernel  # the program's own module
    glsl: vkkit.Kernel  # what the editor opens
    match: str  # the `kind` of its `source_match`, "skeleton", or "given" for a kernel of the caller's
    reason: str
    texts: Mapping[str, str] = field(init=False)  # of `glsl`, as it was opened

    def __post_init__(self) -> None:
        self.__dict__["texts"] = dict(self.glsl.files)

    @property
    def module(self) -> str:
        return pipeline_of(self.dispatch).module

    def runs_binary(self, texts: Mapping[str, str]) -> bool:
        """Whether the editor holds the skeleton, as it was generated."""
        if self.match != "skeleton":
            return False
        generated = self.texts[UNNAMED]
        return texts.get(UNNAMED, generated) == generated

    def origin(self) -> dict[str, Any]:
        """For the line above the editor."""
        dispatch = self.dispatch
        time = "" if dispatch.time_us is None else f", {duration(dispatch.time_us)} in the program"
        title = f"dispatch {dispatch.index}, {grid_text(dispatch.groups)} workgroups{time}"
        note = _UNFINISHED if dispatch.in_flight and not dispatch.case.expected else ""
        return {
            "title": title,
            "match": self.match,
            "reason": printable(self.reason, lines=True),
            "note": note,
        }


def recorded_for(dispatch: vkkit.RecordedDispatch, given: vkkit.Kernel | None) -> Recorded:
    """`given` is a kernel of the caller's own, to edit in place of the dispatch's."""
    binary = dispatch.binary
    if given is not None:
        return Recorded(dispatch, binary, given, "given", "")
    match = dispatch.source_match
    with warnings.catch_warnings(action="ignore"):  # that the source does not match, which the page says
        _ = dispatch.case
    # GLSL that no longer matches is still opened, as it may be the user's own saved edit.
    if match.kernel is not None and not is_binary(match.kernel):
        return Recorded(dispatch, binary, match.kernel, match.kind, match.reason)
    return Recorded(dispatch, binary, _skeleton_kernel(dispatch, binary), "skeleton", match.reason)


def with_skeletons(run: RecordedChain) -> tuple[vkkit.Chain, dict[str, vkkit.Kernel]]:
    """The chain with a skeleton for each step that has no GLSL, and the binaries of those steps."""
    binaries = {name: step for name, step in run.kernel.steps.items() if is_binary(step)}
    dispatches = dict(zip(run.kernel.steps, run.dispatches, strict=True))
    skeletons = {name: _skeleton_kernel(dispatches[name], binary) for name, binary in binaries.items()}
    return vkkit.Chain({**run.kernel.steps, **skeletons}), binaries


def _skeleton_kernel(dispatch: vkkit.RecordedDispatch, binary: vkkit.Kernel) -> vkkit.Kernel:
    """Its text depends on the module alone, so that all the module's dispatches share one draft."""
    plain = vkkit.Kernel(spirv=binary.compile().spirv, entry_point=binary.entry_point)
    interface, header = plain.compile().interface, _HEADER.format(module=pipeline_of(dispatch).module[:8])
    kernel = binary.replace(source=header + skeleton(interface), entry_point=None)
    try:
        kernel.compile()
    except vkkit.CompileError:  # a name from another language may be one of GLSL's own words
        return kernel.replace(source=header + skeleton(interface, with_names=False))
    return kernel
