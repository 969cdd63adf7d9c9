"""Running one kept dispatch again, on its recorded inputs, and comparing the result with the program's."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from vkkit.checking.accuracy import Accuracy
from vkkit.checking.case_run import run_case
from vkkit.checking.contents import restore_addresses
from vkkit.checking.evidence import evidence_for
from vkkit.checking.finding import Finding, index_text, new_finding
from vkkit.checking.locating import fault_findings
from vkkit.errors import ShaderError, UnsupportedError
from vkkit.model.case import Case, with_placements
from vkkit.model.plan import Plan
from vkkit.recording.cases import (
    BoundTensor,
    Kept,
    placement_of,
    sampler_arguments,
    tensors_of,
    typed_tensors,
    with_every_address_written,
)
from vkkit.recording.footprints import ATOMICS, STORES, Simulation, simulate
from vkkit.replaying.rounding import agreement, arithmetic_of, bits_differ, with_texels
from vkkit.runtime.device import Device
from vkkit.runtime.execute import Outcome, RunOptions
from vkkit.runtime.observation import SUBGROUP_SIZES
from vkkit.tensor.structs import field_arrays
from vkkit.tensor.tensor import Tensor
from vkkit.tensor.types import Array, Bytes

SAME, CLOSE, DIFFERS, NOT_COMPARED = "same bytes", "within rounding", "differs", "not compared"
# Faults that may leave this run's result right. The simulator's others count only if they change it.
_ALWAYS_FAULTS = ("race", "out-of-bounds", "misaligned", "divergent")
_WHOLE_INVOCATIONS, _PART_INVOCATIONS = 1 << 17, 1 << 11
CANNOT_REPLAY = (UnsupportedError, ShaderError)


@dataclass(frozen=True)
class Compared:
    """One replay against the recorded result."""

    verdict: str
    findings: tuple[Finding, ...] = ()
    outputs: dict[str, Accuracy] = field(default_factory=dict)  # those that differ at all
    warnings: tuple[str, ...] = ()
    caveat: str | None = None  # what was not checked
    in_part: bool = False  # only some workgroups ran


class Replay:
    """A dispatch's own binary and tensors, with no poison."""

    def __init__(self, kept: Kept) -> None:
        self.kept, self.tensors = kept, with_every_address_written(tensors_of(kept))
        self.outputs = [one for one in self.tensors if one.written and one.span.size]
        self.ended = all(one.region.after for one in self.outputs)

    @cached_property
    def given(self) -> dict[str, Tensor]:
        return typed_tensors(self.kept, {}, self.tensors)

    @cached_property
    def case(self) -> Case:
        case = Case(**self.given, **sampler_arguments(self.kept)).scratch(
            **{one.name: self.given[one.name] for one in self.tensors if one.written}
        )
        return with_placements(case, {"": placement_of(self.kept, self.tensors)})

    def fields(self, name: str, data: Bytes) -> dict[str, Array]:
        """Some contents of a tensor as numbers: one array, or one for each field of its structs."""
        return field_arrays(name, data.view(self.given[name].dtype.storage))

    def recorded(self, one: BoundTensor, after: bool = True) -> Bytes:
        return self.kept.contents.of_span(one.span, after)

    def run(
        self, device: Device, timeout: float, replaced: Mapping[str, Tensor] | None = None
    ) -> tuple[Outcome[Plan], list[Finding]]:
        """Run it on a driver, which must have the subgroups that it had in the program."""
        info, size = device.info, placement_of(self.kept, self.tensors).subgroup_size
        if size and size not in (info.subgroup_size, *info.subgroup_sizes):
            raise UnsupportedError(f"it ran at subgroup size {size}, which the device does not offer")
        done = run_case(self.kept.binary, self.case.scratch(**replaced or {}), device, RunOptions(timeout))
        return done.outcome, done.findings

    def simulate(
        self, beside: Device, work: float, replaced: Mapping[str, Tensor] | None = None, whole: bool = False
    ) -> Simulation:
        """Run it on the simulator: all of it if that may fit in `work`, or else both ends of its grid."""
        size = placement_of(self.kept, self.tensors).subgroup_size
        if size and size not in SUBGROUP_SIZES:
            raise UnsupportedError(f"it ran at subgroup size {size}, which the simulator does not offer")
        run = partial(
            simulate, self.kept.binary, self.case.scratch(**{**self.given, **(replaced or {})}), beside, work
        )
        groups, each = math.prod(self.kept.groups), math.prod(self.kept.interface.local_size)
        count = max(1, _PART_INVOCATIONS // each)
        divisible = groups > 4 * count
        if whole or not divisible or groups * each <= _WHOLE_INVOCATIONS:
            done = run()
            if done.finished or not divisible:
                return done
        return run((range(count), range(groups - count, groups)))

    def on_driver(self, device: Device, timeout: float) -> Compared:
        if not self.ended:
            raise UnsupportedError("it never ended in the program, so it could hang the device")
        outcome, strays = self.run(device, timeout)
        compared = self._compared(outcome, {one.name: result_bytes(outcome, one) for one in self.outputs})
        return replace(compared, findings=(*strays, *compared.findings))

    def on_simulator(self, beside: Device, work: float) -> Compared:
        done = self.simulate(beside, work)
        seen = [found for found in fault_findings(done.outcome) if found.kind != "timeout"]
        faults = tuple(found for found in seen if found.kind.startswith(_ALWAYS_FAULTS))
        doubts = tuple(found for found in seen if found not in faults)
        if not done.finished:
            return Compared(
                NOT_COMPARED, faults, caveat="it takes too long to simulate to its end", in_part=True
            )
        restore_addresses(done.outcome)
        results = {one.name: result_bytes(done.outcome, one) for one in self.outputs}
        for one in () if done.whole or not self.ended else self.outputs:
            final = done.touched(one.name, STORES) & ~done.touched(
                one.name, ATOMICS
            )  # others may add to those
            results[one.name] = np.where(final, results[one.name], self.recorded(one))
        compared = replace(self._compared(done.outcome, results), in_part=not done.whole)
        if compared.findings:
            return replace(compared, findings=faults + doubts or compared.findings)
        warnings = tuple(f"{found}. Its result is as recorded all the same" for found in doubts[:1])
        return replace(compared, findings=faults, warnings=warnings)

    def _compared(self, outcome: Outcome[Plan], results: Mapping[str, Bytes]) -> Compared:
        if not self.ended:
            return Compared(NOT_COMPARED, caveat="it never ended in the program, so it has no result")
        by_tensor = {
            one: list(self.differences(outcome.job, one, results[one.name], self.recorded(one)))
            for one in self.outputs
        }
        # A shader may declare the same bytes as two types, and write only one of them.
        right = {one.span for one, found in by_tensor.items() if all(field.ok for field in found)}
        outputs = {
            it.name: it for one, found in by_tensor.items() for it in found if it.ok or one.span not in right
        }
        wrong = [found for found in outputs.values() if not found.ok]
        if wrong and arithmetic_of(self.kept.spirv).orders_by_atomics:
            return Compared(
                NOT_COMPARED, caveat="its result differs, but may depend on the order of its atomics"
            )
        findings = tuple(_difference(found, outcome) for found in wrong)
        return Compared(DIFFERS if wrong else CLOSE if outputs else SAME, findings, outputs)

    def differences(self, plan: Plan, one: BoundTensor, result: Bytes, other: Bytes) -> Iterator[Accuracy]:
        """Compare two results of an output, in each field in which they differ at all."""
        actual, recorded = self.fields(one.name, result), self.fields(one.name, other)
        before = self.fields(one.name, self.recorded(one, after=False))
        arithmetic = with_texels(arithmetic_of(self.kept.spirv), self.kept.views.values(), one.view)
        for name in actual:
            if bits_differ(actual[name], recorded[name]).any():
                evidence = partial(evidence_for, plan, name)
                yield agreement(name, actual[name], recorded[name], before[name], arithmetic, evidence)


def result_bytes(outcome: Outcome[Plan], one: BoundTensor) -> Bytes:
    placed = outcome.job.placed[one.name]
    return outcome.buffers[placed.buffer][placed.start :][: one.span.size]


def _difference(found: Accuracy, outcome: Outcome[Plan]) -> Finding:
    at, actual, expected, _ = found.worst[0]
    where = "the simulator" if outcome.device.abilities.observes else outcome.device.name
    summary = (
        f"{found.wrong:,} of {found.size:,} elements differ by more than rounding; the worst, at index "
        f"{index_text(at)}, is {expected:.9g} in the recording and {actual:.9g} on {where}"
    )
    figures = {"count": found.wrong, "size": found.size, "index": at, "actual": actual, "expected": expected}
    return new_finding("mismatch", summary, tensor=found.name, figures=figures)
