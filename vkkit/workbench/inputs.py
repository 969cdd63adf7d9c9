"""The arguments of `edit`, and the kernel and cases that result when a draft is applied to them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import vkkit
from vkkit.glsl.compile import Compiled
from vkkit.model.chain import Runnable
from vkkit.model.edges import EDGES
from vkkit.model.kernel import UNNAMED, is_binary, source_of, state_of
from vkkit.results.tables import settings_text
from vkkit.workbench.real_tensors import with_real_tensor
from vkkit.workbench.recorded import SAME_INVOCATIONS, Recorded


@dataclass(frozen=True)
class Draft:
    """Everything that the user can change."""

    texts: Mapping[str, str]  # by the name of the document
    settings: Mapping[str, Any]  # of the controls that were moved, by keys such as "constant:WG" and "seed"

    @property
    def code(self) -> tuple[object, ...]:
        """Equal for drafts that give the same kernel."""
        return self.texts, self.group("define"), self.group("constant")

    def group(self, prefix: str) -> dict[str, Any]:
        """The settings whose keys begin with `prefix` and a colon, by the rest of the key."""
        pairs = ((key.partition(":"), value) for key, value in self.settings.items())
        return {name: value for (group, _, name), value in pairs if group == prefix}


class Include(NamedTuple):
    """One #include, between documents."""

    includer: str
    spelled: str  # with its quotes or angle brackets
    included: str


@dataclass(eq=False)
class Inputs:
    """The arguments of `edit`, after it has checked them. They never change."""

    given: Runnable
    family: vkkit.Family | None
    listed: list[vkkit.Case]  # the cases, if there is no family
    sizes: dict[str, Any]  # every size of the family, as the controls begin
    seed: int
    tensors: Mapping[str, Any]
    space: Mapping[str, Sequence[Any]]
    baseline: Runnable | None
    device: vkkit.Device
    timeout: float
    live_gpu_timeout: float  # for the checks that typing starts on a GPU, which may also draw the desktop
    second_look: bool
    fleet: vkkit.Fleet | None  # None stands for the devices of this machine
    recorded: Recorded | None  # the dispatch that the kernel stands in for
    binaries: Mapping[str, vkkit.Kernel]  # of a recorded chain: what runs until a step's skeleton is changed

    def __post_init__(self) -> None:
        # The last case is kept, so that an edit to the shader does not compute its reference again.
        self._cached_case = functools.lru_cache(maxsize=1)(self._family_case)

    @property
    def fingerprint(self) -> str:
        """Text that changes when the call's defines, constants or cases do. Journals store it."""
        settings = [{**kernel.defines, **kernel.constants} for kernel in steps_of(self.given).values()]
        fixed = [{key: value for key, value in found.items() if not callable(value)} for found in settings]
        return repr((fixed, self.family, self.sizes, self.seed, len(self.listed)))

    @property
    def identity(self) -> str:
        """What tells apart recorded shaders that have the same name and no file. Else it is empty."""
        return self.recorded.module if self.recorded and self.recorded.match == "skeleton" else ""

    def differs_from_recorded(self, draft: Draft) -> bool:
        """Whether the draft has other code than a recorded dispatch was opened with."""
        return bool(self.recorded and (draft.texts != self.recorded.texts or draft.group("define")))

    @functools.cached_property
    def shaders(self) -> list[str]:
        """The name of the document of each step that has source."""
        steps = self.edited_steps({}).items()
        return [document_name(step, str(k.path or UNNAMED)) for step, k in steps if not is_binary(k)]

    @functools.cached_property
    def given_texts(self) -> set[str]:
        """The names of the documents that no search on disk finds: the shaders, and texts that they carry."""
        return {*self.shaders, *(name for k in steps_of(self.given).values() for name in state_of(k).texts)}

    def includes(self, texts: Mapping[str, str]) -> list[Include]:
        """Each #include in what `texts` need. The one that leads to a file comes before those in it."""
        return [
            Include(document_name(step, includer), spelled, included)
            for step, kernel in self.edited_steps(texts).items()
            if not is_binary(kernel)
            for (includer, spelled), included in source_of(kernel).links.items()
        ]

    def files(self, texts: Mapping[str, str]) -> dict[str, str]:
        """The text of each document that `texts` need: the shaders first, then whatever they include."""
        found = [
            (position > 0, document_name(step, name), text)
            for step, kernel in self.edited_steps(texts).items()
            for position, (name, text) in enumerate(kernel.files.items())
        ]
        return {name: text for _, name, text in sorted(found, key=lambda entry: entry[0])}

    def edited_steps(self, texts: Mapping[str, str]) -> dict[str, vkkit.Kernel]:
        """Each step, reading `texts` in place of its files."""
        steps = steps_of(self.given)
        for step, kernel in steps.items():
            if not is_binary(kernel):
                own = document_name(step, UNNAMED)
                steps[step] = kernel.replace(files={UNNAMED if n == own else n: texts[n] for n in texts})
        return steps

    def kernel(self, draft: Draft) -> Runnable:
        """The kernel or chain with the draft's texts, defines and constants."""
        steps = self.edited_steps(draft.texts)
        if self.recorded and self.recorded.runs_binary(draft.texts):
            steps = {"": self.recorded.binary}
        given = steps_of(self.given)
        for step, binary in self.binaries.items():
            if steps[step].source == given[step].source:
                steps[step] = binary
        if self.recorded and draft.settings.get("grid") == SAME_INVOCATIONS:
            steps = {"": steps[""].replace(groups=None)}  # a recorded case then gives the grid
        for prefix, setting in (("define", "defines"), ("constant", "constants")):
            for key, value in draft.group(prefix).items():
                step, _, name = key.rpartition(".")
                if step in steps:
                    change = {int(name) if name.isdigit() else name: value}
                    steps[step] = steps[step].replace(**{setting: change})
        return with_steps(self.given, steps)

    def cases(self, draft: Draft) -> Sequence[vkkit.Case]:
        """The cases that the draft's controls select."""
        if self.family:
            tensor, edge = draft.settings.get("tensor"), draft.settings.get("values")
            return [self._cached_case(tuple(draft.group("size").items()), self.seed_of(draft), tensor, edge)]
        chosen = self.cases_by_label().get(draft.settings.get("case", ""))
        return self.listed if chosen is None else [chosen]

    def cases_by_label(self) -> dict[str, vkkit.Case]:
        return {f"#{n} {settings_text(case.sizes)}".strip(): case for n, case in enumerate(self.listed)}

    def choice_of(self, case: vkkit.Case) -> str:
        """The case's label if it is one of a list of several, and else an empty text."""
        labels = [label for label, listed in self.cases_by_label().items() if listed is case]
        return labels[0] if labels and len(self.listed) > 1 else ""

    def seed_of(self, draft: Draft) -> int:
        return int(draft.settings.get("seed", self.seed))

    def _family_case(self, moved: tuple[Any, ...], seed: int, tensor: str, edge: str) -> vkkit.Case:
        """The case with the `moved` sizes, as pairs of name and value. Those the family lacks are ignored."""
        assert self.family is not None
        sizes = dict(self.sizes)
        for name, value in moved:
            domain = self.family.sizes.get(name)
            if isinstance(domain, list):
                sizes[name] = next((choice for choice in domain if str(choice) == value), sizes[name])
            elif domain:
                sizes[name] = value
        real = self.tensors.get(tensor)
        family = self.family if real is None else with_real_tensor(self.family, real)
        return family.at(seed=seed, edge=edge if edge in EDGES else None, **sizes)


def steps_of(runnable: Runnable) -> dict[str, vkkit.Kernel]:
    """The steps of a chain by name. A lone kernel counts as one step, with an empty name."""
    return dict(runnable.steps) if isinstance(runnable, vkkit.Chain) else {"": runnable}


def with_steps(runnable: Runnable, steps: Mapping[str, vkkit.Kernel]) -> Runnable:
    """The inverse of `steps_of`."""
    return runnable.replace(steps=steps) if isinstance(runnable, vkkit.Chain) else steps[""]


def compiled_steps(runnable: Runnable, case: vkkit.Case, device: vkkit.Device | None) -> dict[str, Compiled]:
    found = runnable.compile(case, device)
    return found if isinstance(found, dict) else {"": found}


def document_name(step: str, file: str) -> str:
    """The file's name, or "<step>" for a step without a file, since all such steps use the same name."""
    return f"<{step}>" if step and file == UNNAMED else file
