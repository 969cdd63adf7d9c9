"""Answering the layer for a patch, during one run of a program."""

from __future__ import annotations

import contextlib
import math
import numbers
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vkkit.errors import UnsupportedError, UsageError
from vkkit.glsl.compile import load_binary
from vkkit.model.scalars import scalar_bytes
from vkkit.patching import features
from vkkit.patching.expressions import Given, all_hold, evaluate, written
from vkkit.patching.layout import layout_mismatches, view_mismatches
from vkkit.patching.replacement import Replacement, SwapRule, given_to
from vkkit.recording import pipelines, wire
from vkkit.recording.collector import Reply
from vkkit.recording.devices import OpenedDevice
from vkkit.recording.pipelines import RecordedPipeline, usage_of
from vkkit.recording.views import DescriptorPlace, RecordedView
from vkkit.recording.wire import Flag
from vkkit.runtime.description import DeviceInfo
from vkkit.spirv.reflect import reflect
from vkkit.tensor.types import Array

NOT_HERE = "it does not hold for their push constants, grids or sizes"
_OWN_GRID = tuple(("groups", axis) for axis in range(3))


class Swap(NamedTuple):
    """What one dispatch runs in place of the program's shader."""

    rule: SwapRule
    constants: tuple[tuple[int, bytes], ...]
    groups: tuple[int, ...]


def swap_for(replacement: Replacement, given: Given, device: DeviceInfo) -> Swap | str:
    """The swap for a dispatch, or else the reason why the program's own shader runs."""
    if max(given.sizes.values(), default=0) >= 1 << 32:
        return "a binding has 4 GiB or more, and a replacement indexes with 32 bits"
    for rule in replacement.rules:
        if not all_hold(rule.conditions, given):
            continue
        try:
            indirect = given.groups is None and rule.groups == _OWN_GRID
            groups = (0, 0, 0) if indirect else tuple(evaluate(count, given) for count in rule.groups)
            values = [(number, evaluate(value, given)) for number, value in rule.constants]
        except ArithmeticError:
            continue
        if given.groups is None and not indirect:
            return "the grid is indirect, and the replacement has a grid of its own"
        spirv = replacement.modules[rule.module]
        if problem := next(view_mismatches(reflect(spirv), given.views), None):
            return problem
        declared = {one.id: one.type for one in reflect(spirv).constants}
        try:
            constants = tuple(
                (number, scalar_bytes(declared[number], value, f"the constant {number}"))
                for number, value in values
                if number in declared  # the optimizer drops those that are not used
            )
        except UsageError as error:
            return str(error)
        swap = Swap(rule, constants, groups)
        return next(_past_limits(spirv, swap, device), swap)
    return NOT_HERE


def _with_cause(reason: str, replacement: Replacement, given: Given) -> str:
    """Adds to NOT_HERE any condition that all the rules have and the dispatch does not meet."""
    if reason != NOT_HERE or not replacement.rules:
        return reason
    first, *others = replacement.rules
    for condition in first.conditions:
        with contextlib.suppress(ArithmeticError):
            if not evaluate(condition, given) and all(condition in rule.conditions for rule in others):
                needed = textwrap.shorten(written(condition, replacement.push_names(first)), 200)
                return f"{reason}, as it needs {needed}"
    return reason


def _past_limits(spirv: bytes, swap: Swap, device: DeviceInfo) -> Iterator[str]:
    interface = reflect(
        spirv, tuple((number, int.from_bytes(bits, "little")) for number, bits in swap.constants)
    )
    limits, local, rule = device.limits, interface.local_size, swap.rule
    if not all(isinstance(count, numbers.Integral) and count >= 0 for count in swap.groups):
        yield f"its grid must be of integers, none negative; it is {swap.groups}"
    if any(count > most for count, most in zip(swap.groups, limits.workgroup_count, strict=True)):
        yield f"its grid is {swap.groups}, and {device.name} allows {limits.workgroup_count}"
    fits = all(0 < size <= most for size, most in zip(local, limits.workgroup_size, strict=True))
    if not fits or math.prod(local) > limits.workgroup_invocations:
        most = f"{limits.workgroup_size}, with {limits.workgroup_invocations:,} invocations in all"
        yield f"its local size is {local}, and {device.name} allows {most}"
    if interface.shared_bytes > limits.shared_bytes:
        needed = f"{interface.shared_bytes:,} bytes of shared memory"
        yield f"it has {needed}, and {device.name} allows {limits.shared_bytes:,}"
    if rule.full_subgroups and local[0] % (rule.subgroup_size or device.subgroup_size or 1):
        yield f"it requires full subgroups, which its local size of {local[0]} in x does not make"


class Swapper:
    """A `Replacer`. Of several replacements for one pipeline, the last that holds for a dispatch runs."""

    def __init__(self, replacements: Sequence[Replacement], counts_file: Path) -> None:
        self._replacements, self.counts_file = replacements, counts_file
        counts_file.write_bytes(bytes(8 * len(replacements)))
        self._needs = {
            (index, rule.module, rule.full_subgroups, rule.subgroup_size): features.needs_of(one, rule)
            for index, one in enumerate(replacements)
            for rule in {(r.module, r.full_subgroups, r.subgroup_size): r for r in one.rules}.values()
        }
        self._all_needs = [need for needs in self._needs.values() for need in needs]
        self.least_version = features.least_version(self._all_needs) if replacements else 0
        self._numbers: dict[tuple[object, ...], int] = {}  # of each distinct pipeline that the layer makes
        self.matched: set[int] = set()  # the replacements whose pipeline the program has used
        self.declined: dict[int, str] = {}  # why it did not hold, the first time that the original ran

    def additions(self, device: OpenedDevice) -> tuple[bytes, bytes]:
        return features.additions(self._all_needs, device) if self._replacements else (b"", b"")

    def _for(self, pipeline: RecordedPipeline) -> list[tuple[int, Replacement]]:
        return [(index, one) for index, one in enumerate(self._replacements) if one.is_for(pipeline)][::-1]

    def applies_to(self, pipeline: RecordedPipeline, device: OpenedDevice) -> bool:
        found = [] if pipeline.problem else self._for(pipeline)
        for index, one in found:
            self.matched.add(index)
            if problems := dict.fromkeys(self._problems(index, one, pipeline, device)):
                raise UnsupportedError(
                    f"{one.kernel.name} cannot replace {one.target.name}: {'; '.join(problems)}."
                )
        return bool(found)

    def _problems(
        self, index: int, replacement: Replacement, pipeline: RecordedPipeline, device: OpenedDevice
    ) -> Iterator[str]:
        for module, entry_point in {(rule.module, rule.entry_point) for rule in replacement.rules}:
            spirv = replacement.modules[module]
            interface = load_binary(replacement.kernel.name, spirv, entry_point).interface
            yield from layout_mismatches(interface, usage_of(spirv, entry_point), pipeline)
        for (owner, _, _, size), needs in self._needs.items():
            if owner == index:
                yield from features.unmet(needs, device)
                if size is not None and size not in device.info.subgroup_sizes:
                    offered = ", ".join(map(str, device.info.subgroup_sizes)) or "none"
                    yield f"it requires subgroup size {size}, but {device.info.name} offers {offered}"
        if replacement.kernel.robust and not device.robust and "pipelineRobustness" not in device.granted:
            yield f"it is robust, and the program is not, but {device.info.name} lacks pipelineRobustness"

    def choose(
        self,
        pipeline: RecordedPipeline,
        device: OpenedDevice,
        command: Array,
        ranges: Array,
        views: Mapping[DescriptorPlace, RecordedView],
        push: bytes,
    ) -> Reply:
        flags = int(command["flags"])
        groups = None if flags & Flag.INDIRECT else tuple(command["groups"].tolist())
        given = given_to(groups, ranges, views, push, device.info)
        reasons = {}
        for index, replacement in self._for(pipeline):
            offset = flags & Flag.OFFSET_GRID and "the grid does not start at workgroup 0"
            swap = offset or swap_for(replacement, given, device.info)
            if isinstance(swap, Swap):
                return self._answer(index, swap, *_robustness(replacement, pipeline, device))
            reasons[index] = swap
        for index in reasons.keys() - self.declined.keys():
            self.declined[index] = _with_cause(reasons[index], self._replacements[index], given)
        return []

    def _answer(self, index: int, swap: Swap, robustness: int, of_images: int) -> Reply:
        rule = swap.rule
        key = (
            index,
            rule.module,
            swap.constants,
            rule.subgroup_size,
            rule.full_subgroups,
            robustness,
            of_images,
        )
        number = self._numbers.setdefault(key, len(self._numbers) + 1)
        settings = pipelines.FULL_SUBGROUPS * rule.full_subgroups, rule.subgroup_size or 0, robustness
        return [
            wire.packed([number, *swap.groups, *settings, index + 1, of_images]),
            self._replacements[index].modules[rule.module],
            f"{rule.entry_point}\0".encode(),
            b"".join(
                wire.CONSTANT_ENTRY.pack(one, 8 * i, len(bits))
                for i, (one, bits) in enumerate(swap.constants)
            ),
            b"".join(bits.ljust(8, b"\0") for _, bits in swap.constants),
        ]

    def refused(self, number: int, result: int) -> None:
        one = self._replacements[number - 1]
        raise UnsupportedError(
            f"{one.kernel.name} cannot replace {one.target.name}: the driver returned VkResult -{result}"
        )

    def counts(self) -> tuple[int, ...]:
        """How many dispatches have been submitted with each replacement."""
        return wire.numbers(self.counts_file.read_bytes())


def _robustness(
    replacement: Replacement, pipeline: RecordedPipeline, device: OpenedDevice
) -> tuple[int, int]:
    """For buffers and for images: the kernel's own setting, wherever the device lets a pipeline choose."""
    offered, unchanged = device.info.features, pipelines.DEVICE_DEFAULT
    if "pipelineRobustness" not in device.granted:
        return unchanged, unchanged
    if not replacement.kernel.robust:
        return pipelines.NOT_ROBUST, unchanged
    best = pipelines.ROBUST_2 if "VK_EXT_robustness2" in offered else pipelines.ROBUST
    for_images = not offered.isdisjoint(("VK_VERSION_1_3", "VK_EXT_image_robustness"))
    return (
        unchanged if device.robust and pipeline.robust else best,
        best if for_images and not pipeline.robust_images else unchanged,
    )
