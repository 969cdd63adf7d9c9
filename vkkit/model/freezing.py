"""A kernel as plain data for one case: compiled, and with each of its functions replaced by its value."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from vkkit.errors import UsageError
from vkkit.glsl.compile import named_spirv
from vkkit.model.case import Case, host_values
from vkkit.model.chain import Chain, Runnable
from vkkit.model.context import TensorFacts
from vkkit.model.kernel import Kernel, binds_of, with_state
from vkkit.model.plan import Plan
from vkkit.model.stage import Stage
from vkkit.runtime.job import Dispatch
from vkkit.runtime.loading import JobTarget

_SPACING = 1 << 40  # between the made-up addresses of buffers


def frozen(runnable: Runnable, case: Case, target: JobTarget) -> tuple[Runnable, Plan, Plan]:
    """A kernel of SPIR-V and values that makes the same job. Then the plans of the original and of it."""
    steps = dict(runnable.steps) if isinstance(runnable, Chain) else {"": runnable}
    if any(step.compiler == "naga" for step in steps.values()):
        raise UsageError('a kernel with compiler="naga" has no SPIR-V of its own to save')
    binds: dict[str, dict[Any, Any]] = {name: {} for name in steps}
    scratch: dict[str, Any] = {}
    noting = {name: with_state(one, binds=_noting(binds_of(one), binds[name])) for name, one in steps.items()}
    is_chain = isinstance(runnable, Chain)
    watched = Chain(noting, _noting(runnable.scratch, scratch)) if isinstance(runnable, Chain) else noting[""]
    before = Plan(watched, case, target)
    kernels = {
        name: _frozen_step(stage, dispatch, binds[name])
        for name, stage, dispatch in zip(steps, before.stages, before.dispatches, strict=True)
    }
    made = Chain(kernels, dict(scratch)) if is_chain else kernels[""]
    after = Plan(made, case, target)
    if not _same_job(before, after):
        raise UsageError(
            f"{runnable.name} cannot be saved as data, because a function of it uses a tensor's address. "
            "Bind the tensor to the pointer by name instead"
        )
    return made, before, after


def _noting(table: Mapping[Any, Any], values: dict[Any, Any]) -> dict[Any, Any]:
    """The table with functions that write their results into `values`, which gets its other entries now."""

    def noted(key: Any, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def call(a: Any) -> Any:
            values[key] = function(a)
            return values[key]

        return call

    values |= {key: value for key, value in table.items() if not callable(value)}
    return {key: noted(key, value) if callable(value) else value for key, value in table.items()}


def _frozen_step(stage: Stage, dispatch: Dispatch, values: Mapping[Any, Any]) -> Kernel:
    def plain(value: Any) -> Any:
        if isinstance(value, list) and any(isinstance(one, TensorFacts) for one in value):
            return list(map(plain, value))
        if isinstance(value, str) and value in stage.setting_names():  # the define or constant goes away
            value = stage.resolver.lookup(value)
        return value._name if isinstance(value, TensorFacts) else value

    program = dispatch.program
    kernel = Kernel(
        spirv=program.spirv,
        name=stage.kernel.name,
        constants={number: stage._constant(number, None) for number, _ in stage.constants},
        groups=dispatch.groups,
        subgroup_size=program.subgroup_size,
        full_subgroups=program.full_subgroups,
        robust=program.robust,
    )
    binds = {key: plain(values[key]) for key in stage.binds if key in values}
    return with_state(kernel, binds=binds, tuned=dict(stage.tuned), named=named_spirv(stage.compiled))


def _same_job(one: Plan, other: Plan) -> bool:
    addresses = [_SPACING * (number + 1) for number in range(max(len(one.buffers), len(other.buffers), 1))]
    placed, same = one.at(addresses), other.at(addresses)
    if placed is one and same is other:
        return True  # neither uses an address, and nothing else is left to a run
    keys = [[buffer.key for buffer in plan.buffers] for plan in (placed, same)]
    return placed.commands == same.commands and keys[0] == keys[1]


def with_only(case: Case, used: Collection[str]) -> Case:
    """A copy whose other arguments are given values, since the functions that used them are gone."""
    others = {name: value for name, value in case.arguments.items() if name not in used}
    arguments = {name: value for name, value in case.arguments.items() if name in used}
    scratch = tuple(name for name in case._scratch if name in used)
    return case._with(arguments=arguments, _given={**host_values(case), **others}, _scratch=scratch)
