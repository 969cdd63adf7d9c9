"""The verb `compare`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from vkkit.arguments import DEFAULT_TIMEOUT, positive
from vkkit.checking.judging import check_case, require_references
from vkkit.errors import UsageError
from vkkit.model.cards import compiled_for
from vkkit.model.case import Case, stated_work
from vkkit.model.chain import Chain, Runnable, as_runnable
from vkkit.model.family import Cases, cases_for
from vkkit.model.kernel import Kernel
from vkkit.model.plan import planner, require_used
from vkkit.model.sweep import count_cases, sweep
from vkkit.progress import ProgressLike, reporting
from vkkit.runtime.cards import opened_cards
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import Device, DeviceLike
from vkkit.runtime.execute import RunOptions
from vkkit.runtime.stopwatch import stopwatch
from vkkit.timing.bench import measurement, stated_bytes
from vkkit.timing.comparison import CaseComparison, Comparison, Entry
from vkkit.timing.measurement import Measurement
from vkkit.timing.peers import Peer
from vkkit.timing.sampler import JobSampler, require_mode, timing_device
from vkkit.timing.side_by_side import Contender, SideBySide
from vkkit.timing.statistics import Blocks, paired_speedup

Entrants = Mapping[str, Runnable | Callable[..., Any]]


def default_budget(device: DeviceInfo) -> float:
    """Seconds for one case. A CPU driver shares its cores with everything else, and needs more samples."""
    return 2.0 if device.kind == "cpu" else 0.4


def compare(
    kernels: Any,
    cases: Any = None,
    *,
    mode: str = "warm",
    budget: float | None = None,
    device: DeviceLike = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
    cards: str | Iterable[str] = (),
    progress: ProgressLike = None,
) -> Comparison:
    """Check each kernel, then time those that are right against the first, in turns.

    Parameters
    ----------
    kernels : dict or RecordedDispatch
        At least two, by name; the first is the baseline. Each is a kernel, a chain, an op, or a Python
        function that takes some of the case's names and returns its outputs. A recorded dispatch or chain
        may stand alone, with your kernel as the second argument.
    cases : Case, list of Case or Family, optional
        A family gives the cases of its `sample()`. The default is an op's own family, or a recorded
        dispatch's own case.
    mode : str
        "warm" runs with the data in the caches; "cold" flushes them before each sample.
    budget : float, optional
        Seconds of sampling for the whole call, which the cases share. The default for each case is 0.4 on a
        GPU and 2 on a CPU driver. Sampling ends sooner once the verdict is sure. However small the budget,
        each kernel gets new pipelines and is sampled 12 times.
    device : Device, DeviceInfo or str, optional
        A device, a back end ("auto", "wgpu", "vulkan", "sim"), or part of a GPU's name.
    timeout : float
        Seconds that one dispatch may take.
    seed : int
        The seed of a family's values.
    cards : str or list of str
        AMD chips that the machine need not have, such as "navi21". Each kernel is also compiled for them, but
        not run, and the result has their registers, spills, occupancy and machine code.
    progress : bool or function, optional
        True shows a bar. A function gets one value with `.share`, `.stage`, `.done` and `.total`, and may
        raise to stop the call.

    Returns
    -------
    Comparison
        True if every kernel is right, however fast it is.

    Raises
    ------
    CompileError, UnsupportedError, UsageError
        If the source does not compile, no back end can run it, or the case does not fit the shader.

    Examples
    --------
    >>> wrong = kernel.replace(source=kernel.source.replace("* k", "+ k"))
    >>> vkkit.compare({"old": kernel, "new": wrong}, case, budget=0.05).rows[0]["verdict"]
    'wrong'
    """
    require_mode(mode)
    entrants, cases = entrants_and_cases(kernels, cases)
    shaders = {name: found for name, found in entrants.items() if isinstance(found, Kernel | Chain)}
    chosen = timing_device(device, shaders.values())
    seconds = (
        default_budget(chosen.info) if budget is None else positive("budget", budget) / count_cases(cases)
    )
    contest = _Contest(
        entrants, shaders, chosen, mode, seconds, positive("timeout", timeout), opened_cards(cards)
    )
    with reporting(progress, "compare") as advance:
        compared = tuple(map(contest.on, sweep(cases, seed, advance, "comparing")))
    return Comparison(shaders, chosen.info, mode, compared)


def entrants_and_cases(kernels: Any, cases: Any) -> tuple[Entrants, Cases]:
    """A snapshot of each kernel, each Python function as it is, and the cases to compare them on."""
    if hasattr(cases, "kernel") or isinstance(cases, Kernel | Chain):
        if not hasattr(kernels, "case"):
            raise UsageError('compare takes a dict of kernels and then cases, as in {"old": old, "new": new}')
        kernels, cases = {"recorded": kernels, "edited": cases}, kernels.case
    if not isinstance(kernels, Mapping) or len(kernels) < 2:
        raise UsageError('compare takes a dict of at least two kernels, as in {"old": old, "new": new}')
    owners = (found for own in ("family", "case") for found in kernels.values() if hasattr(found, own))
    cases = cases_for(next(owners, None) if cases is None else None, cases)
    entrants: Entrants = {
        str(name): found if callable(found) and not hasattr(found, "kernel") else as_runnable(found)
        for name, found in kernels.items()
    }
    return entrants, cases


@dataclass(frozen=True)
class _Contest:
    """Compares the entrants on one case at a time. `kernels` are those that are not Python functions."""

    entrants: Entrants
    kernels: Mapping[str, Runnable]
    device: Device
    mode: str
    budget: float
    timeout: float
    cards: tuple[str, ...]

    def on(self, case: Case) -> CaseComparison:
        require_references(case)
        options = RunOptions(self.timeout)
        problems, warnings = {}, {}
        for name, kernel in self.kernels.items():
            report = check_case(kernel, case, self.device, options, case.arguments)
            problems[name], warnings[name] = list(map(str, report.findings)), report.warnings
        peers = {
            name: Peer(name, found, case, self.mode)
            for name, found in self.entrants.items()
            if callable(found)
        }
        right = {name: kernel for name, kernel in self.kernels.items() if not problems[name]}
        used = {name for peer in peers.values() for name in peer.used}
        if len(right) < len(self.kernels) or not right:
            used = set(case.arguments)  # a wrong kernel may have been their only user
        problems |= {name: peer.problems for name, peer in peers.items()}
        warnings |= {name: peer.warnings for name, peer in peers.items()}
        planners = [planner(kernel, case, case.arguments) for kernel in right.values()]
        with stopwatch(planners, self.device, self.timeout) as watch:
            plans = [loaded.job for loaded in watch.loaded]
            require_used(plans, used)
            samplers = {name: JobSampler(watch, job, self.mode) for job, name in enumerate(right)}
            everyone: dict[str, Contender] = {**samplers, **peers}
            contenders = {name: everyone[name] for name in self.entrants if not problems[name]}
            measured, blocks = self._measure(
                contenders, case, stated_bytes(plans[0]) if plans else stated_work(case)[0]
            )
        baseline, *_ = self.entrants
        entries = []
        for name in self.entrants:
            speedup = None
            if name != baseline and {name, baseline} <= measured.keys():
                speedup = paired_speedup(blocks[baseline], blocks[name])
            clock = peers[name].clock if name in peers else "device"
            cards = self.cards if name in self.kernels else ()
            compiled = tuple(compiled_for(one, self.kernels[name], case) for one in cards)
            entries.append(
                Entry(
                    name, measured.get(name), speedup, tuple(problems[name]), clock, warnings[name], compiled
                )
            )
        return CaseComparison(dict(case.sizes), tuple(entries))

    def _measure(
        self, contenders: Mapping[str, Contender], case: Case, moved: float | None
    ) -> tuple[dict[str, Measurement], dict[str, Blocks]]:
        """Each contender's measurement, and the same samples block by block."""
        if not contenders:
            return {}, {}
        blocks, stopped_by = SideBySide(list(contenders.values()), self.mode).run(self.budget)
        samples = [list(itertools.chain(*taken)) for taken in blocks]
        measured = {
            name: measurement(found, taken, stopped_by, {})
            if isinstance(found, JobSampler)
            else Measurement(
                dict(case.sizes), tuple(taken), found.batch, stopped_by, moved or 0, stated_work(case)[1]
            )
            for (name, found), taken in zip(contenders.items(), samples, strict=True)
        }
        return measured, dict(zip(contenders, blocks, strict=True))
