"""The verb `compare`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from vkkit.arguments import DEFAULT_TIMEOUT, positive
from vkkit.checking.check import check_case, require_references
from vkkit.errors import UsageError
from vkkit.model.case import Case, stated_work
from vkkit.model.chain import Chain, Runnable, as_runnable
from vkkit.model.family import Cases, cases_for, each_case
from vkkit.model.kernel import Kernel
from vkkit.model.launch import ready
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import Device, DeviceLike
from vkkit.timing.bench import measurement, stated_bytes
from vkkit.timing.comparison import CaseComparison, Comparison, Entry
from vkkit.timing.peers import Peer
from vkkit.timing.race import Contender, Race
from vkkit.timing.sampler import Sampler, require_mode, timing_device
from vkkit.timing.statistics import paired_speedup
from vkkit.timing.timing import Measurement

Entrants = Mapping[str, Runnable | Callable[..., Any]]


def default_budget(device: DeviceInfo) -> float:
    """A CPU driver shares its cores with everything else, and needs more samples."""
    return 2.0 if device.kind == "cpu" else 0.4


def compare(
    kernels: Mapping[str, Any],
    cases: Cases | None = None,
    *,
    mode: str = "warm",
    budget: float | None = None,
    device: DeviceLike = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
) -> Comparison:
    """Check each kernel, then time those that are right against the first, for up to `budget` seconds a case.

    A Python function of the case's names may stand for a kernel.
    """
    require_mode(mode)
    if not isinstance(kernels, Mapping) or len(kernels) < 2:
        raise UsageError('compare takes a dict of at least two kernels, as in {"old": old, "new": new}')
    cases = cases_for(next((found for found in kernels.values() if hasattr(found, "family")), None), cases)
    entrants: Entrants = {
        str(name): found if callable(found) and not hasattr(found, "kernel") else as_runnable(found)
        for name, found in kernels.items()
    }
    shaders = {name: found for name, found in entrants.items() if isinstance(found, Kernel | Chain)}
    chosen = timing_device(device, shaders.values())
    seconds = default_budget(chosen.info) if budget is None else positive("budget", budget)
    contest = _Contest(entrants, shaders, chosen, mode, seconds, positive("timeout", timeout))
    return Comparison(shaders, chosen.info, mode, tuple(map(contest.on, each_case(cases, seed))))


@dataclass(frozen=True)
class _Contest:
    entrants: Entrants
    kernels: Mapping[str, Runnable]
    device: Device
    mode: str
    budget: float
    timeout: float

    def on(self, case: Case) -> CaseComparison:
        require_references(case)
        problems = {
            name: list(map(str, check_case(kernel, case, self.device, self.timeout, case.arguments).findings))
            for name, kernel in self.kernels.items()
        }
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
        with ready(list(right.values()), case, self.device, used_elsewhere=used) as loaded:
            everyone: dict[str, Contender] = {
                **{
                    name: Sampler(found, self.mode, self.timeout)
                    for name, found in zip(right, loaded, strict=True)
                },
                **peers,
            }
            contenders = {name: everyone[name] for name in self.entrants if not problems[name]}
            measured = self._race(
                contenders, case, stated_bytes(loaded[0].plan) if loaded else stated_work(case)[0]
            )
        baseline, *_ = self.entrants
        entries = []
        for name in self.entrants:
            speedup = None
            if name != baseline and {name, baseline} <= measured.keys():
                speedup = paired_speedup(measured[baseline].samples_us, measured[name].samples_us)
            clock = peers[name].clock if name in peers else "device"
            entries.append(Entry(name, measured.get(name), speedup, tuple(problems[name]), clock))
        return CaseComparison(dict(case.sizes), tuple(entries))

    def _race(
        self, contenders: Mapping[str, Contender], case: Case, moved: float | None
    ) -> dict[str, Measurement]:
        if not contenders:
            return {}
        samples, stopped_by = Race(list(contenders.values()), self.mode, self.timeout).run(self.budget)
        return {
            name: measurement(found, taken, stopped_by, {})
            if isinstance(found, Sampler)
            else Measurement(
                dict(case.sizes), tuple(taken), found.batch, stopped_by, moved or 0, stated_work(case)[1]
            )
            for (name, found), taken in zip(contenders.items(), samples, strict=True)
        }
