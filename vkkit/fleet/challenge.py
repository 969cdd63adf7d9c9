"""A challenge: kernels and cases in one file that holds no Python, for a machine outside any cluster."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from vkkit.checking.check import check
from vkkit.checking.judging import require_references
from vkkit.checking.report import Report
from vkkit.errors import CompileError, UnsupportedError, UsageError
from vkkit.files import PathLike
from vkkit.fleet.case_by_case import case_by_case
from vkkit.model.case import Case
from vkkit.model.chain import Chain, Runnable, as_runnable
from vkkit.model.family import Cases, cases_for, each_case
from vkkit.model.freezing import frozen, with_only
from vkkit.model.kernel import Kernel
from vkkit.model.plan import Plan, require_used
from vkkit.progress import Reporter
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import Device, DeviceLike, as_device
from vkkit.runtime.loading import JobTarget
from vkkit.runtime.observation import SUBGROUP_SIZES
from vkkit.storage.challenges import Bout, Challenge, Fit, write_challenge
from vkkit.tensor.tensor import byte_span
from vkkit.timing.compare import compare, entrants_and_cases
from vkkit.timing.comparison import Comparison
from vkkit.timing.sampler import require_mode

_ALIGNMENTS = tuple(1 << power for power in range(9))  # Vulkan allows none above 256


def save_challenge(
    path: PathLike,
    kernels: Any,
    cases: Cases | None = None,
    *,
    mode: str = "warm",
    seed: int = 0,
    device: DeviceLike = None,
) -> None:
    """Save a kernel, its rival and its cases as one file, which anyone can run with `vkkit challenge FILE`.

    The file holds SPIR-V, tensors and references, but no Python. So each function of a kernel is called now,
    for each case, and for each subgroup size and offset alignment that it depends on.

    Parameters
    ----------
    path : str or Path
        The file, which is replaced in one step.
    kernels : dict, Kernel, Chain or Op
        Kernels by name, to compare with the first. One kernel alone is only checked.
    cases : Case, list of Case or Family, optional
        A family gives the cases of its `sample()`. The default is the op's own family.
    mode : str
        "warm" or "cold", as for `vkkit.compare`.
    seed : int
        The seed of a family's values.
    device : Device, DeviceInfo or str, optional
        What the functions see of ``a.device`` besides its subgroup size and alignment.

    Raises
    ------
    UsageError
        If a rival is a Python function, a function of a kernel uses an address, a case does not fit a
        shader, or the tensors take over 4 GiB.
    CompileError, FileError
        If the source does not compile, or the file cannot be written.

    Examples
    --------
    >>> vkkit.save_challenge("scale.vkchallenge", {"old": kernel, "new": kernel}, case)
    >>> vkkit.Fleet().answer("scale.vkchallenge", budget=0.05).subject
    'new against old'
    """
    require_mode(mode)
    if isinstance(kernels, Mapping):
        entrants, cases = entrants_and_cases(kernels, cases)
    else:
        entrants, cases = {(only := as_runnable(kernels)).name: only}, cases_for(kernels, cases)
    shaders = [entrant for entrant in entrants.values() if isinstance(entrant, Kernel | Chain)]
    if len(shaders) < len(entrants):
        raise UsageError("a challenge holds no Python, so each rival must be a kernel, a chain or an op")
    freezer = _Freezer(device if isinstance(device, DeviceInfo) else as_device(device).info)
    bouts = tuple(freezer.bout(shaders, case) for case in each_case(cases, seed))
    write_challenge(Challenge(tuple(entrants), mode, freezer.note, bouts), path)


class _Freezer:
    def __init__(self, device: DeviceInfo) -> None:
        self._device, self._times_asked = device, 0

    @property
    def note(self) -> str:
        chosen = (
            f"Settings follow each device's subgroup size, and are otherwise those for {self._device.name}."
        )
        return chosen if self._times_asked else ""

    def bout(self, kernels: list[Runnable], case: Case) -> Bout:
        require_references(case)
        forms, originals, used = [], [], set[str]()
        for kernel in kernels:
            asked_before = self._times_asked
            own, original, plan = frozen(kernel, case, self._target(0, 0))
            originals.append(original)
            used |= plan.used
            sizes = SUBGROUP_SIZES if self._times_asked > asked_before else (0,)
            alignments = _ALIGNMENTS if _has_offsets(original) else (0,)
            found: dict[Fit, Runnable] = {}
            for fit in itertools.product(sizes, alignments):
                with contextlib.suppress(CompileError, UnsupportedError, UsageError):  # not for such a device
                    found[fit] = frozen(kernel, case, self._target(*fit))[0] if any(fit) else own
            forms.append(found)
        require_used(originals, ())
        return Bout(with_only(case, used), tuple(forms))

    def _target(self, size: int, alignment: int) -> JobTarget:
        info = self._device
        limits = replace(info.limits, offset_alignment=alignment or info.limits.offset_alignment)
        if size:
            info = replace(info, subgroup_size=size, subgroup_sizes=(size,) if info.subgroup_sizes else ())

        def describe() -> DeviceInfo:
            self._times_asked += 1
            return replace(info, limits=limits)

        return JobTarget(limits, describe)


def _has_offsets(plan: Plan) -> bool:
    """Whether a tensor starts inside its base, so that its misalignment depends on the device."""
    return any(byte_span(placed.operand.layout)[0] for placed in plan.placed.values())


def answer_challenge(device: Device, progress: Reporter, arguments: Mapping[str, Any]) -> Report | Comparison:
    """The errand: compare or check case by case, since each has kernels of its own."""
    challenge: Challenge = arguments["challenge"]
    budget = arguments["budget"] and arguments["budget"] / len(challenge.bouts)
    options = {"device": device, "timeout": arguments["timeout"], "progress": progress}

    def run(bout: Bout) -> Report | Comparison:
        kernels = {
            name: _form_for(device.info, name, forms)
            for name, forms in zip(challenge.names, bout.forms, strict=True)
        }
        if len(kernels) > 1:
            return compare(kernels, bout.case, mode=challenge.mode, budget=budget, **options)
        return check(kernels[challenge.names[0]], bout.case, **options)

    return case_by_case(run, challenge.bouts)


def _form_for(device: DeviceInfo, name: str, forms: Mapping[Fit, Runnable]) -> Runnable:
    size, alignment = device.subgroup_size, device.limits.offset_alignment
    for fit in itertools.product((size, 0), (alignment, 0)):
        if fit in forms:
            return forms[fit]
    raise UnsupportedError(f"{name} has no form for subgroups of {size} and offsets aligned to {alignment}")
