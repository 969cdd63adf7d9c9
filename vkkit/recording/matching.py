"""Whether some GLSL is the source of a recorded dispatch: by its code, or else by running both."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from vkkit.checking.check import check, run
from vkkit.errors import Error, ShaderError
from vkkit.model.case import Case
from vkkit.model.kernel import Kernel
from vkkit.recording.pipelines import Place, RecordedPipeline, as_in_program, usage_of
from vkkit.recording.sources import MAX_SEARCHED, NOT_A_SHADER, ModuleSearch, Shader, Sources
from vkkit.runtime.backends import DIRECT
from vkkit.spirv.identity import carried_sources, code_digest

MATCHING = ("module", "results")  # the kinds with which a source becomes the dispatch's kernel
_MOST_RUN = 16  # shaders that are run for one dispatch
_MOST_NAMED = 5  # in a message


@dataclass(frozen=True, repr=False)
class SourceMatch:
    """How far some GLSL is known to be the source of a recorded dispatch. It is ``dispatch.source_match``.

    Attributes
    ----------
    kind : str
        "module" if it compiles to the recorded module. "results" if it compiles to other code with the same
        interface, which gave the same results on the recorded tensors. "different" if it does not compile,
        or its interface or results differ. "unverified" if its results could not be compared. "none" if
        there is no GLSL.
    reason : str
        The same in a sentence, with the evidence.
    kernel : Kernel or None
        The GLSL with the program's settings, also if it does not match.

    Examples
    --------
    >>> recording.kept[0].source_match.kind
    'none'
    """

    kind: str
    reason: str
    kernel: Kernel | None = None

    def __repr__(self) -> str:
        return self.reason


class KeptSample(NamedTuple):
    """A kept dispatch to compare results on."""

    number: int  # its index
    groups: tuple[int, int, int]
    case: Case
    changed: bool  # whether it was seen to change any byte


@dataclass(frozen=True)
class Original:
    """What GLSL is held against."""

    pipeline: RecordedPipeline
    spirv: bytes
    binary: Kernel  # with its grid
    find_sample: Callable[[], KeptSample | None]  # this dispatch if it is kept, or else one of its pipeline

    def dressed(self, kernel: Kernel) -> Kernel:
        """The kernel as the program would dispatch it."""
        named = kernel.replace(name=self.binary.name, groups=self.binary.groups)
        return as_in_program(named, self.pipeline, self.spirv)

    @cached_property
    def sample(self) -> KeptSample | None:
        return self.find_sample()


def find_source(original: Original, sources: Sources) -> SourceMatch:
    """The best match among the shaders of the pipeline's names, or else among all."""
    pipeline, spirv = original.pipeline, original.spirv
    named = sources.called([pipeline.name, *pipeline.aliases])
    search = ModuleSearch(sources)
    for shaders in (named, sources.searched):
        if same := list(search.compiling_to(spirv, shaders)):
            others = _listed([shader for shader, _ in same[1:]])
            reason = f"{_label(same[0][0])} compiles to the recorded module" + f", as {others} would" * bool(
                others
            )
            return SourceMatch("module", reason, original.dressed(same[0][1]))
    if named:
        # Sources are tried in order, so that a second checkout is run only if the first fails.
        matches = []
        for shader in named[:_MOST_RUN]:
            matches.append(_shader_match(original, shader))
            if matches[-1].kind == "results":
                return matches[-1]
        return matches[0]
    return _match_by_behaviour(original, sources)


def _match_by_behaviour(original: Original, sources: Sources) -> SourceMatch:
    """With no name to go by, one shader must be the only one that behaves as the module does."""
    fitting = [shader for shader in sources.searched if _fits(original, shader)]
    if len(fitting) > _MOST_RUN:
        return SourceMatch(
            "unverified", f"too many shaders have its interface to run all: {_listed(fitting)}"
        )
    matches = {shader: _shader_match(original, shader) for shader in fitting}
    passing = [shader for shader, match in matches.items() if match.kind == "results"]
    if len(passing) > 1:
        return SourceMatch(
            "unverified", f"several shaders give its results, so none is taken: {_listed(passing)}"
        )
    if passing or len(fitting) == 1:
        return matches[(passing or fitting)[0]]
    if unverified := next((match for match in matches.values() if match.kind == "unverified"), None):
        return replace(unverified, kernel=None)
    return SourceMatch("none", _why_none(original, sources, fitting))


def _why_none(original: Original, sources: Sources, tried: Sequence[Shader]) -> str:
    glsl = [shader for shader in sources.shaders if shader.is_glsl]
    if tried:
        reason = f"the shaders that have its interface give other results: {_listed(tried)}"
    elif len(sources.searched) < len(glsl):
        reason = f"no shader has its name, and a source of over {MAX_SEARCHED} is asked only by name"
    else:
        reason = "no shader among the sources has its name or its interface" if glsl else "no GLSL was given"
    carried = any(source.text for source in carried_sources(original.spirv))
    return reason + "; the module carries its own, which dispatch.with_source() opens" * carried


def _fits(original: Original, shader: Shader) -> bool:
    try:
        return interface_difference(original, original.dressed(shader.builds(original.spirv)[0])) is None
    except NOT_A_SHADER:
        return False


def _shader_match(original: Original, shader: Shader) -> SourceMatch:
    try:
        return match_of(original, original.dressed(shader.builds(original.spirv)[0]), _label(shader))
    except NOT_A_SHADER as error:
        return SourceMatch("different", f"{_label(shader)} does not compile: {error}")


def match_of(original: Original, kernel: Kernel, label: str) -> SourceMatch:
    """Hold one kernel, which has the program's settings, against the module."""
    if code_digest(kernel.compile().spirv) == code_digest(original.spirv):
        return SourceMatch("module", f"{label} compiles to the recorded module", kernel)
    if difference := interface_difference(original, kernel):
        return SourceMatch("different", f"{label} has another interface: {difference}", kernel)
    try:
        kind, evidence = _compare_results(original, kernel)
    except Error as error:
        kind, evidence = "unverified", f"its results could not be compared: {error}"
    reason = (
        f"{label} compiles to other code with the same interface, {'and' if kind == 'results' else 'but'}"
    )
    return SourceMatch(kind, f"{reason} {evidence}", kernel)


def interface_difference(original: Original, kernel: Kernel) -> str | None:
    ours, theirs = _interface_facts(kernel), _interface_facts(original.binary)
    # The optimizer removes push constants that no instruction reads.
    if not theirs["push constants"]:
        del ours["push constants"]
    for fact, value in ours.items():
        if value != theirs[fact]:
            return f"{fact}: {value or 'none'}, and {theirs[fact] or 'none'} in the recording"
    return None


def _interface_facts(kernel: Kernel) -> dict[str, Any]:
    compiled = kernel.compile()
    interface = compiled.interface
    usage = usage_of(compiled.spirv, interface.entry_point)

    def listed(places: Sequence[Place]) -> str:
        return " ".join(
            f"{set_number}.{binding}" if set_number else str(binding) for set_number, binding in places
        )

    return {
        "bindings used": listed(usage.used),
        "bindings written": listed(sorted(usage.written)),
        "images and samplers": ", ".join(
            f"{one.glsl_type} at {one.place}"
            for one in interface.bindings
            if not one.blocks and (one.set, one.binding) in usage.used
        ),
        "local size": " x ".join(map(str, interface.local_size)),
        "push constants": interface.push_bytes and f"{interface.push_bytes} bytes",
    }


def _compare_results(original: Original, kernel: Kernel) -> tuple[str, str]:
    """The kind of match, and its evidence. The recording may be from another device than the one here."""
    if original.sample is None:
        return "unverified", "no dispatch of it has its tensors kept, so results could not be compared"
    index, groups, case, changed = original.sample
    if not (changed and case.expected):
        return (
            "unverified",
            f"dispatch {index} was not seen to change a tensor, so results would prove nothing",
        )
    kernel, where = kernel.replace(groups=groups), f"on the tensors of dispatch {index}"
    try:
        actual = run(kernel, case, device=DIRECT)
    except ShaderError as error:
        run(original.binary.replace(groups=groups), case, device=DIRECT)  # raises if the module fails too
        return "different", f"it fails {where}: {error}"
    if _equal(actual, case.expected):
        return "results", f"it gives exactly the recorded results {where}"
    here = run(original.binary.replace(groups=groups), case, device=DIRECT)
    where += f", when both run on {here.device.name}"
    if _equal(actual, here):
        return "results", f"it gives exactly the module's results {where}"
    report = check(kernel, case.expect(**here), device=DIRECT)
    if report.ok:
        return "results", f"it gives the module's results within rounding {where}"
    return "different", f"its results differ {where}: {report.findings[0].message}"


def _equal(actual: Any, expected: Any) -> bool:
    return all(values.tobytes() == np.asarray(expected[name]).tobytes() for name, values in actual.items())


def _label(shader: Shader) -> str:
    own_name = shader.name == shader.file.name.partition(".")[0]
    return str(shader.file) + f" as {shader.name}" * (not own_name)


def _listed(shaders: Sequence[Shader]) -> str:
    more = len(shaders) - _MOST_NAMED
    return ", ".join(shader.name for shader in shaders[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
