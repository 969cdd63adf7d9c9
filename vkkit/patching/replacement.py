"""A kernel, with its functions, as plain rules for one of a program's pipelines."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from vkkit.errors import UsageError
from vkkit.glsl.compile import Compiled
from vkkit.model.case import Case, brief, element_name, with_placements
from vkkit.model.context import Context, Scope
from vkkit.model.kernel import Kernel, state_of
from vkkit.model.placement import PUSH, Placement, place_name
from vkkit.model.stage import Stage
from vkkit.patching.expressions import Expression, Given, count_parts, evaluate
from vkkit.patching.layout import layout_mismatches, usage_mismatches, view_mismatches
from vkkit.patching.symbols import PlainRun, Symbol, SymbolicRun, expression_of, paths, pinned
from vkkit.recording.dispatch import (
    RecordedDispatch,
    archive_of,
    bindings_of,
    interface_of,
    module_of,
    pipeline_of,
)
from vkkit.recording.pages import Page
from vkkit.recording.pipelines import RecordedPipeline, digest, usage_of
from vkkit.recording.tensor_types import binding_type
from vkkit.recording.views import DescriptorPlace, RecordedView, bound_at, elements_of, views_of
from vkkit.recording.wire import Flag
from vkkit.runtime.description import DeviceInfo
from vkkit.spirv.interface import Array, Binding, Interface, Member, Pointer, Scalar, Struct, Type
from vkkit.spirv.reflect import reflect
from vkkit.tensor.tensor import Layout, dense_strides
from vkkit.tensor.texels import Texels
from vkkit.tensor.types import Array as NumpyArray

Condition = Callable[[Any], Any]
_PAGES_SEARCHED = 16  # of the recording, for other dispatches of a pipeline


@dataclass(frozen=True)
class SwapRule:
    """The shader and the grid for the dispatches on which all the conditions are true."""

    conditions: tuple[Expression, ...]
    module: str  # a digest
    entry_point: str
    constants: tuple[tuple[int, Expression], ...]  # by id
    groups: tuple[Expression, ...]
    subgroup_size: int | None
    full_subgroups: bool
    defines: tuple[tuple[str, str], ...] = ()  # that the module was compiled with

    def __post_init__(self) -> None:
        for expression in (*self.conditions, *(value for _, value in self.constants), *self.groups):
            count_parts(expression)
        if len(self.groups) != 3:
            raise ValueError("a grid has three axes")


@dataclass(frozen=True)
class Replacement:
    """One kernel in place of one pipeline."""

    target: RecordedPipeline  # with the name of the dispatch that it was made for
    kernel: Kernel  # for its source and its name. The rules stand in for its functions.
    rules: tuple[SwapRule, ...]
    modules: dict[str, bytes]

    def __post_init__(self) -> None:
        if {rule.module for rule in self.rules} != self.modules.keys():
            raise ValueError("its rules and its shaders do not belong together")
        if any(digest(self.modules[rule.module]) != rule.module for rule in self.rules):
            raise ValueError("a shader does not match its checksum")

    def push_names(self, rule: SwapRule) -> dict[int, str]:
        """What the rule's shader calls its push constants, by offset."""
        members = reflect(self.modules[rule.module]).push_constants
        return {member.offset: member.name for member in members if member.name}

    def is_for(self, pipeline: RecordedPipeline) -> bool:
        """Only the very code and settings that it was made for will do."""
        return pipeline.identity == self.target.identity


def given_to(
    groups: tuple[int, ...] | None,
    ranges: NumpyArray,
    views: Mapping[DescriptorPlace, RecordedView],
    push: bytes,
    device: DeviceInfo,
) -> Given:
    sizes = {at.key: size for at, size in zip(elements_of(ranges), ranges["size"].tolist(), strict=True)}
    return Given(push, groups, sizes, device.subgroup_size, {at.key: view for at, view in views.items()})


def recorded_given(dispatch: RecordedDispatch, row: tuple[Page, int] | None = None) -> Given:
    """What the program gave to a dispatch, or else to the one in this page and position of its file."""
    archive = archive_of(dispatch)
    page, position = row or archive.find(dispatch.index)
    groups, ranges = tuple(page.rows["groups"][position].tolist()), page.ranges_of(position)
    push = page.bytes_of(position, "push")
    return given_to(groups, ranges, views_of(ranges, archive.views), push, dispatch.device)


def _symbols(trace: SymbolicRun, offset: int, declared: Type) -> Any:
    """Stand-ins for a push constant, in the form that `unpack` gives."""
    match declared:
        case Pointer():
            return trace.symbol("push", offset, "u64", 8)
        case Scalar():
            return trace.symbol("push", offset, declared.name, declared.size)
        case Array():
            return [
                _symbols(trace, offset + i * declared.stride, declared.element)
                for i in range(declared.count or 0)
            ]
        case Struct():
            return [_symbols(trace, offset + member.offset, member.type) for member in declared.members]


@dataclass(frozen=True)
class _TracedPlacement(Placement):
    trace: SymbolicRun = dataclasses.field(kw_only=True)

    def member(self, member: Member) -> Any:
        return _symbols(self.trace, member.offset, member.type)


class _TracedLayout(Layout):
    def __post_init__(self) -> None:
        """Checking stand-ins would add branches that no dispatch takes."""


def _case_name(binding: Binding, at: DescriptorPlace, stem: str = "") -> str:
    """What a case calls a descriptor, if it calls its binding `stem`, or has no name for that."""
    stem = stem or place_name(*at.place)
    return element_name(stem, at.index) if binding.is_array else stem


def _looked_up(binding: Binding, elements: Sequence[DescriptorPlace], context: Context) -> Any:
    found = [getattr(context, _case_name(binding, at)) for at in elements]
    return found if binding.is_array else found[0]


class _Traced(NamedTuple):
    rule: SwapRule  # with no conditions yet
    compiled: Compiled
    stage: Stage


class _Tracer:
    """Runs a kernel's functions in the context that they have on the dispatch's case, but on stand-ins."""

    def __init__(self, dispatch: RecordedDispatch, describe: Callable[[], DeviceInfo]) -> None:
        self._dispatch, self._describe = dispatch, describe
        self.interface: Interface = interface_of(dispatch)
        page, position = archive_of(dispatch).find(dispatch.index)
        self.recorded, self._spans = recorded_given(dispatch), bindings_of(dispatch)[0]
        self.indirect = bool(page.rows["flags"][position] & Flag.INDIRECT)

    def _image(self, trace: SymbolicRun, place: str) -> Texels:
        view = self.recorded.views[place]
        if view.problem:
            raise UsageError(f"a replacement cannot depend on {place}, which {view.problem}")
        trace.require(("format", place), view.vulkan_format)
        x, y, z = (trace.symbol("extent", place, axis) if axis < view.axes else 1 for axis in range(3))
        return dataclasses.replace(view, size=(x, y, z)).texels

    def _tensor(self, trace: SymbolicRun, scope: Scope, binding: Binding, at: DescriptorPlace, _: Any) -> Any:
        place = at.key
        if binding.kind == "sampler":
            raise UsageError(f"a replacement cannot depend on the sampler at {binding.place}")
        if binding.image:
            scope.texels[_case_name(binding, at)] = texels = self._image(trace, place)
            return _TracedLayout(texels.dtype, texels.shape, dense_strides(texels.shape), 0)
        size, bound = trace.symbol("size", place), self.recorded.sizes[place]
        arguments = self._dispatch.case.arguments if self._dispatch.kept else {}
        names = (*(_case_name(binding, at, name) for name in binding.names), _case_name(binding, at))
        stated = next((arguments[name] for name in names if name in arguments), None)
        if isinstance(stated, Layout) and (stated.ndim != 1 or stated.nbytes != bound):
            trace.require(("size", place), bound)
            return stated
        kind = stated.dtype if isinstance(stated, Layout) else binding_type(binding, 0, bound)
        return Layout(kind, (size // kind.block_bytes * kind.block_size,), (1,), 0)

    def _scope(self, trace: SymbolicRun) -> Scope:
        def in_uniform(name: str, _: Any) -> Any:
            raise UsageError(
                f"a replacement cannot depend on {name}: a uniform block is read only on the device"
            )

        def describe() -> DeviceInfo:
            trace.require(("subgroup",), self._describe().subgroup_size)
            return self._describe()

        values: dict[str, Any] = {}
        bound: list[tuple[Binding, DescriptorPlace]] = []
        for i, member in enumerate(self.interface.push_constants):
            values[member.name or f"push{i}"] = _symbols(trace, member.offset, member.type)
        for binding in self.interface.bindings:
            if binding.kind == "uniform":
                members = (enumerate(block.type.members) for block in binding.blocks)
                names = (member.name or f"uniform{i}" for listed in members for i, member in listed)
                values = {name: partial(in_uniform, name) for name in names} | values
            elif elements := [at for at, _ in bound_at(binding, self._spans)]:
                bound += ((binding, at) for at in elements)
                called = (*binding.names, place_name(binding.set, binding.binding))
                values = dict.fromkeys(called, partial(_looked_up, binding, elements)) | values
        x, y, z = (trace.symbol("groups", axis) for axis in range(3))
        buffers = tuple((at.key, _case_name(binding, at)) for binding, at in bound)
        local_size, pipeline = self.interface.local_size, pipeline_of(self._dispatch).identity
        placement = _TracedPlacement(
            buffers, ((PUSH, b""),), (), (x, y, z), local_size, pipeline=pipeline, trace=trace
        )
        case = with_placements(Case(), {"": placement})
        scope = Scope(case, describe, lambda: self._describe().limits.offset_alignment)
        scope.values |= values  # a Case would take a stand-in for an array
        scope.values |= {_case_name(*one): partial(self._tensor, trace, scope, *one) for one in bound}
        return scope

    def run(self, kernel: Kernel, when: Condition | None, trace: SymbolicRun) -> _Traced | None:
        stage = Stage(kernel.name, kernel, self._scope(trace))
        evaluate = stage.resolver.evaluate
        if when is not None and not evaluate(when, "when"):
            return None
        constants = tuple(
            (number, _number(value, f"the constant {number}")) for number, value in stage.constant_values
        )
        size = pinned(evaluate(kernel.subgroup_size, "subgroup_size"))
        rule = SwapRule(
            conditions=(),
            module=digest(stage.compiled.spirv),
            entry_point=stage.compiled.interface.entry_point,
            constants=constants,
            groups=tuple(_number(count, "the grid") for count in self._grid(kernel, stage, trace)),
            subgroup_size=None if size is None else int(size),
            full_subgroups=bool(evaluate(kernel.full_subgroups, "full_subgroups")),
            defines=stage.defines,
        )
        return _Traced(rule, stage.compiled, stage)

    def _grid(self, kernel: Kernel, stage: Stage, trace: SymbolicRun) -> list[Any]:
        own = [trace.symbol("groups", axis) for axis in range(3)]
        if stage.placement and stage.placement.stands_for(kernel.groups):
            return own
        stated = kernel.threads if kernel.groups is None else kernel.groups
        counts = None if stated is None else _three(stage.resolver.evaluate(stated, "the grid"))
        if counts is not None and not callable(stated):
            for axis, count in enumerate(self._dispatch.groups):  # fixed numbers were chosen for this grid
                trace.require(("groups", axis), count)
        if counts is not None and kernel.groups is not None:
            return counts
        was = self.interface.local_size
        local = stage.setting("local_size")
        if counts is None:
            same = [
                not isinstance(now, Symbol) and now == before for now, before in zip(local, was, strict=True)
            ]
            return [own[i] if same[i] else -(-own[i] * was[i] // local[i]) for i in range(3)]
        return [-(-count // size) for count, size in zip(counts, local, strict=True)]


def _three(value: Any) -> list[Any]:
    counts = list(value) if isinstance(value, tuple | list) else [value]
    if not 1 <= len(counts) <= 3:
        raise UsageError(f"a grid must be an integer or up to three; it is {brief(value)}")
    return [*counts, 1, 1][:3]


def _number(value: Any, what: str) -> Expression:
    try:
        return expression_of(value)
    except TypeError:
        raise UsageError(f"{what} must be a number, not {brief(value)}") from None


def _agree(traced: _Traced | None, plain: _Traced | None, recorded: Given) -> bool:
    """Whether the recorded dispatch would get the same from the rule as from the functions themselves."""
    if traced is None or plain is None:
        return traced is plain
    first, second = (
        [evaluate(one, recorded) for one in (*rule.groups, *dict(rule.constants).values())]
        for rule in (traced.rule, plain.rule)
    )
    # A rule computes in float64, and a function may have done so in float32.
    same_numbers = all(
        one == other or (isinstance(other, float) and math.isclose(one, other, rel_tol=2**-22))
        for one, other in zip(first, second, strict=False)
    )
    return same_numbers and plain.rule == dataclasses.replace(
        traced.rule, groups=plain.rule.groups, constants=plain.rule.constants
    )


def _others_like(dispatch: RecordedDispatch) -> Iterator[Given]:
    """What the program gave to the dispatches of the same pipeline, each distinct set of values once."""
    archive, seen = archive_of(dispatch), set()
    page, position = archive.find(dispatch.index)
    pipeline = page.rows["pipeline"][position]
    for _, page in itertools.islice(archive.pages(), _PAGES_SEARCHED):
        rows = page.rows[page.dispatch_rows]
        for position in page.dispatch_rows[rows["pipeline"] == pipeline].tolist():
            groups, push = tuple(page.rows["groups"][position].tolist()), page.bytes_of(position, "push")
            if (key := (page.rows["shape"][position], groups, push)) not in seen:
                seen.add(key)
                yield recorded_given(dispatch, (page, position))


def replacement_for(
    dispatch: RecordedDispatch, kernel: Kernel, when: Condition | None, describe: Callable[[], DeviceInfo]
) -> tuple[Replacement, Given]:
    """The replacement, and what the recorded dispatch was given. `describe` gives the functions' device."""
    target, state = dataclasses.replace(pipeline_of(dispatch), name=dispatch.name), state_of(kernel)
    refusal = f"{kernel.name} cannot replace {dispatch.name}"
    if target.problem:
        raise UsageError(f"{refusal}: {target.problem}")
    tracer = _Tracer(dispatch, describe)
    rules, modules = [], dict[str, bytes]()
    try:
        ways = paths(partial(tracer.run, kernel, when), tracer.recorded, _others_like(dispatch))
        plain = tracer.run(kernel, when, PlainRun(tracer.recorded, ()))
        if not _agree(ways[0][1], plain, tracer.recorded):
            raise ValueError(
                "its functions give another result on stand-ins than on the recorded numbers. They must "
                "depend on the context's values alone, and not on their types or on earlier calls"
            )
    except (ValueError, ArithmeticError) as error:
        raise UsageError(f"{refusal}: {error}") from error
    for conditions, outcome in ways:
        if outcome is None:
            continue
        rules.append(dataclasses.replace(outcome.rule, conditions=conditions))
        if outcome.rule.module not in modules:
            modules[outcome.rule.module] = outcome.compiled.spirv
            pushed = {member.name for member in outcome.compiled.interface.push_constants}
            if overridden := [*state.binds, *pushed.intersection(state.tuned)]:
                raise UsageError(
                    f"{refusal}: it binds {overridden[0]!r}, but the program gives all arguments"
                )
            if problems := _mismatches(outcome, dispatch, target):
                raise UsageError(f"{refusal}: {'; '.join(problems)}.")
    if not rules:
        raise UsageError(f"{refusal}: when= is never true")
    return Replacement(target, kernel, tuple(rules), modules), tracer.recorded


def _mismatches(outcome: _Traced, dispatch: RecordedDispatch, target: RecordedPipeline) -> list[str]:
    interface, stage = outcome.compiled.interface, outcome.stage
    usage = usage_of(outcome.compiled.spirv, interface.entry_point)
    unset = {*interface.local_size_ids} - {None, *dict(outcome.rule.constants)}
    problems = [f"its local size comes from constant {number}, which is not set" for number in unset]
    problems += layout_mismatches(interface, usage, target)
    original = usage_of(module_of(dispatch), target.entry_point)
    problems = problems or [
        *usage_mismatches(interface, usage, original, interface_of(dispatch)),
        *view_mismatches(interface, recorded_given(dispatch).views),
    ]
    if problems and not stage.kernel.optimize and stage.kernel.files:
        problems[-1] += " (optimize=True drops what only dead code uses)" * ("it uses" in problems[-1])
    return problems
