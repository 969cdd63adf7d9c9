"""What a workbench was given, and the kernel and cases that a draft makes of it."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import vkkit
from vkkit.errors import UsageError
from vkkit.model.chain import Runnable, as_runnable
from vkkit.model.family import Cases, cases_for, each_case
from vkkit.model.kernel import UNNAMED
from vkkit.results.tables import settings_text
from vkkit.workbench.real import fed_from

RANDOM, ORDINARY, EVERY_CASE = "random", "uniform", "all"


@dataclass(frozen=True)
class Draft:
    """Everything that the user can change."""

    texts: Mapping[str, str]  # by document
    settings: Mapping[str, Any]  # of the controls that were moved, by keys such as "constant:WG" and "seed"

    def group(self, prefix: str) -> dict[str, Any]:
        pairs = ((key.partition(":"), value) for key, value in self.settings.items())
        return {name: value for (group, _, name), value in pairs if group == prefix}


class Subject:
    def __init__(
        self,
        kernel: Any,
        cases: Cases | None,
        sizes: Mapping[str, Any],
        seed: int,
        tensors: Mapping[str, Any],
    ) -> None:
        as_runnable(kernel)  # raises unless it is one, and its files can be read
        self.given: Runnable = getattr(kernel, "kernel", kernel)
        cases = cases_for(kernel, cases)
        self.family = cases if isinstance(cases, vkkit.Family) else None
        self.listed = [] if self.family else list(each_case(cases))
        self.seed, self.tensors = seed, tensors
        if self.family is None and (sizes or tensors):
            raise UsageError("sizes= and tensors= need a Family; a Case has its tensors already")
        self._made = functools.lru_cache(maxsize=1)(self._make)  # an edit must not work out a reference again
        self.sizes = dict(sizes)
        if self.family:
            self.sizes = dict(self.family.at(seed=seed, **sizes).sizes)
        if not self.files({}):
            raise UsageError(f"{self.given.name} is compiled already, and has no source to edit")

    @property
    def steps(self) -> dict[str, vkkit.Kernel]:
        """A lone kernel is a step with no name."""
        return steps_of(self.given)

    @property
    def every_case(self) -> Cases:
        return self.family or self.listed

    @property
    def origin(self) -> str:
        """The call's own settings, as text that is the same in the next session."""
        settings = [{**kernel.defines, **kernel.constants} for kernel in self.steps.values()]
        fixed = [{key: value for key, value in found.items() if not callable(value)} for found in settings]
        return repr((fixed, self.family, self.sizes, self.seed, len(self.listed)))

    def files(self, texts: Mapping[str, str]) -> dict[str, str]:
        """The documents that these texts need: shaders first, then whatever they include."""
        found = [
            (rank > 0, document_name(step, name), text)
            for step, kernel in self._rewritten(texts).items()
            for rank, (name, text) in enumerate(kernel.files.items())
        ]
        return {name: text for _, name, text in sorted(found, key=lambda entry: entry[0])}

    def kernel(self, draft: Draft, constants: Collection[str] | None = None) -> Runnable:
        """With `constants`, only those are set: an edit may have removed one whose control was moved."""
        steps = self._rewritten(draft.texts)
        for prefix, setting in (("define", "defines"), ("constant", "constants")):
            for key, value in draft.group(prefix).items():
                step, _, name = key.rpartition(".")
                if step in steps and (prefix == "define" or constants is None or key in constants):
                    change = {int(name) if name.isdigit() else name: value}
                    steps[step] = steps[step].replace(**{setting: change})
        return self.given.replace(steps=steps) if isinstance(self.given, vkkit.Chain) else steps[""]

    def cases(self, draft: Draft) -> Sequence[vkkit.Case]:
        """Those that the controls select."""
        if self.family:
            tensor, edge = draft.settings.get("tensor", RANDOM), draft.settings.get("values", ORDINARY)
            return [self._made(tuple(draft.group("size").items()), self.seed_of(draft), tensor, edge)]
        chosen = draft.settings.get("case", EVERY_CASE)
        return [
            case for label, case in self.labelled().items() if chosen in (label, EVERY_CASE)
        ] or self.listed

    def labelled(self) -> dict[str, vkkit.Case]:
        return {
            f"#{number} {settings_text(case.sizes)}".strip(): case for number, case in enumerate(self.listed)
        }

    def seed_of(self, draft: Draft) -> int:
        return int(draft.settings.get("seed", self.seed))

    def _make(self, moved: tuple[tuple[str, Any], ...], seed: int, tensor: str, edge: str) -> vkkit.Case:
        assert self.family is not None
        sizes = dict(self.sizes)
        for name, value in moved:
            domain = self.family.sizes.get(name)
            if isinstance(domain, list):
                sizes[name] = next((choice for choice in domain if str(choice) == value), sizes[name])
            elif domain:
                sizes[name] = value
        family = fed_from(self.family, self.tensors[tensor]) if tensor in self.tensors else self.family
        return family.at(seed=seed, **sizes) if edge == ORDINARY else family.at(seed=seed, edge=edge, **sizes)

    def _rewritten(self, texts: Mapping[str, str]) -> dict[str, vkkit.Kernel]:
        def rewritten(step: str, kernel: vkkit.Kernel) -> vkkit.Kernel:
            if kernel.path and kernel.path.suffix.lower() == ".spv":
                return kernel
            own = document_name(step, UNNAMED)
            return kernel.replace(files={UNNAMED if name == own else name: texts[name] for name in texts})

        return {step: rewritten(step, kernel) for step, kernel in self.steps.items()}


def steps_of(runnable: Runnable) -> dict[str, vkkit.Kernel]:
    return dict(runnable.steps) if isinstance(runnable, vkkit.Chain) else {"": runnable}


def document_name(step: str, file: str) -> str:
    """Every step that has no file calls its text by one name, so the step's name tells them apart."""
    return f"<{step}>" if step and file == UNNAMED else file
