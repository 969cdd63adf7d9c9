"""Chain: kernels that run one after another."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from vkkit.errors import UsageError
from vkkit.glsl.compile import Compiled
from vkkit.model.case import Case, scratch_tensor
from vkkit.model.context import Resolver, Scope
from vkkit.model.frozen import Frozen, merged
from vkkit.model.kernel import Kernel
from vkkit.model.stage import Stage, as_step, scope_for_compiling
from vkkit.runtime.device import DeviceLike
from vkkit.tensor.tensor import Empty, Layout, Tensor
from vkkit.tensor.types import Array

Scratch = Mapping[str, Empty | Tensor | Array | Callable[[Any], Empty | Tensor | Array]]


@dataclass(frozen=True, eq=False, init=False)
class Chain(Frozen):
    """Kernels that are dispatched in order, with barriers between. It stands wherever a kernel does.

    Parameters
    ----------
    steps : dict of Kernel
        By name, in order. All take their arguments from one case.
    scratch : dict, optional
        Buffers that only the steps see, by name. Each is a `vkkit.empty`, which starts as poison, an array
        with its first contents, or a function of the context that gives either.

    Attributes
    ----------
    steps, scratch : dict
        As given, but read-only.

    Raises
    ------
    UsageError
        If there is no step, or one is not a Kernel.

    Examples
    --------
    >>> steps = {"first": kernel.bind(dst="between"), "second": kernel.bind(src="between")}
    >>> twice = vkkit.Chain(steps, scratch={"between": lambda a: vkkit.empty(a.n)})
    >>> vkkit.check(twice, vkkit.Case(src=np.ones(4), n=4, k=3.0).expect(dst=np.full(4, 9.0))).ok
    True
    """

    steps: Mapping[str, Kernel]
    scratch: Scratch

    def __init__(self, steps: Mapping[str, Kernel], scratch: Scratch | None = None) -> None:
        self._set(steps=merged({}, steps), scratch=merged({}, scratch or {}))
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
        """Copy the chain with other settings.

        Parameters
        ----------
        steps, scratch : dict, optional
            Entries to add, or to put in place of those of the same names.
        defines, constants : dict, optional
            Each key is "step.NAME", and changes that one step.
        **settings
            Other arguments of `Kernel.replace`, which apply to every step.

        Returns
        -------
        Chain
            The copy.

        Raises
        ------
        UsageError
            If a key names no step, or a setting is invalid.

        Examples
        --------
        >>> vkkit.Chain({"only": kernel}).replace(defines={"only.A": 1}).steps["only"]
        Kernel(scale.comp, defines={'A': 1})
        """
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
        """Read every step's files now, so that later changes to them have no effect.

        Returns
        -------
        Chain
            A copy that holds the code.

        Raises
        ------
        FileError
            If a file cannot be read.

        Examples
        --------
        >>> vkkit.Chain({"only": kernel}).snapshot().steps["only"].source == kernel.source
        True
        """
        return Chain({name: step.snapshot() for name, step in self.steps.items()}, self.scratch)

    def compile(self, case: Case | None = None, device: DeviceLike = None) -> dict[str, Compiled]:
        """Compile every step without running it.

        Parameters
        ----------
        case : Case, optional
            What the functions among the defines and constants see.
        device : str or Device, optional
            What those functions see as ``a.device``.

        Returns
        -------
        dict
            What `Kernel.compile` gives, by step.

        Raises
        ------
        CompileError
            If a step's GLSL has errors.

        Examples
        --------
        >>> list(vkkit.Chain({"first": kernel, "second": kernel}).compile())
        ['first', 'second']
        """
        if case is None:
            return {
                name: as_step(name, partial(one.compile, None, device)) for name, one in self.steps.items()
            }
        stages = stages_of(self, scope_for_compiling(case, device))
        return {stage.label: stage.specialized() for stage in stages}

    @property
    def name(self) -> str:
        """The label in tables, plots and messages: the names of the steps, joined by " + ".

        Past 8 steps, it names only the first and the last.
        """
        names = list(self.steps)
        return " + ".join(names if len(names) <= 8 else [names[0], f"{len(names) - 2:,} steps", names[-1]])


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


def stages_of(runnable: Runnable, scope: Scope) -> list[Stage]:
    """A stage for each step. A chain's scratch is added to the scope, to be sized when it is first used."""
    if isinstance(runnable, Kernel):
        return [Stage(runnable.name, runnable, scope)]
    stages = [Stage(name, kernel, scope, name) for name, kernel in runnable.steps.items()]
    resolver = Resolver(scope, stages)

    def scratch(name: str, _: Any) -> Layout | Array:
        return scratch_tensor(name, resolver.evaluate(runnable.scratch[name], f"the scratch {name}"))

    for name in runnable.scratch:
        if name in scope.values:
            raise UsageError(f"{name} is both scratch of the chain and a name in the case")
        scope.values[name] = partial(scratch, name)
    return stages
