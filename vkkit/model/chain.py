"""Chain: kernels that run one after another."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from vkkit.errors import UsageError
from vkkit.glsl.compile import Compiled
from vkkit.model.kernel import Kernel, merged
from vkkit.tensor.tensor import Empty

if TYPE_CHECKING:
    from vkkit.model.case import Case
    from vkkit.runtime.device import DeviceLike

Scratch = Mapping[str, Empty | Callable[[Any], Empty]]


@dataclass(frozen=True, eq=False, init=False)
class Chain:
    """Dispatches in order, with barriers between. `scratch` names the buffers that only the steps see."""

    steps: Mapping[str, Kernel]
    scratch: Scratch

    def __init__(self, steps: Mapping[str, Kernel], scratch: Scratch | None = None) -> None:
        self.__dict__.update(steps=merged({}, steps), scratch=merged({}, scratch or {}))
        if not steps or not all(isinstance(step, Kernel) for step in steps.values()):
            raise UsageError('Chain takes a dict of at least one Kernel, as in Chain({"step": kernel})')

    def replace(
        self,
        *,
        steps: Mapping[str, Kernel] | None = None,
        scratch: Scratch | None = None,
        defines: Mapping[str, Any] | None = None,
        constants: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Chain:
        """A copy. Keys of `defines` and `constants` are "step.NAME"; other settings go to every step."""
        kernels = {name: step.replace(**settings) for name, step in {**self.steps, **(steps or {})}.items()}
        for setting, values in (("defines", defines), ("constants", constants)):
            for key, value in (values or {}).items():
                step, _, name = str(key).rpartition(".")
                if step not in kernels:
                    raise UsageError(
                        f'write {key!r} as "step.NAME", with one of the steps {", ".join(kernels)}'
                    )
                kernels[step] = kernels[step].replace(
                    **{setting: {int(name) if name.isdigit() else name: value}}
                )
        return Chain(kernels, {**self.scratch, **(scratch or {})})

    def snapshot(self) -> Chain:
        return Chain({name: step.snapshot() for name, step in self.steps.items()}, self.scratch)

    def compile(self, case: Case | None = None, device: DeviceLike = None) -> dict[str, Compiled]:
        from vkkit.model.stage import compile_steps

        return compile_steps(self, case, device)

    @property
    def name(self) -> str:
        return " + ".join(self.steps)


Runnable = Kernel | Chain


def kernels_of(runnable: Runnable) -> list[Kernel]:
    """The steps of a chain, or the one kernel."""
    return list(runnable.steps.values()) if isinstance(runnable, Chain) else [runnable]


def as_runnable(given: object) -> Runnable:
    """A snapshot of a kernel, a chain, or the `.kernel` of a library op or workbench."""
    found = getattr(given, "kernel", given)
    if not isinstance(found, Kernel | Chain):
        raise UsageError(f"expected a Kernel or a Chain, but got {type(given).__name__}")
    return found.snapshot()
