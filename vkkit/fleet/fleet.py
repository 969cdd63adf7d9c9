"""Fleet: many devices, and the verbs that run on all of them."""

from __future__ import annotations

import copy
import importlib.util
import inspect
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from vkkit.arguments import DEFAULT_TIMEOUT, Share, positive
from vkkit.checking.accepted import with_acceptances
from vkkit.checking.check import check
from vkkit.errors import CompileError, SetupError, UsageError
from vkkit.files import PathLike
from vkkit.fleet import errands
from vkkit.fleet.answer import Answer, answer_of
from vkkit.fleet.challenge import answer_challenge
from vkkit.fleet.crew import Crew, LocalCrew
from vkkit.fleet.member import WAITING, FleetDevice, NoResult, gpu_of, kind_of
from vkkit.fleet.rounds import Call, Courier, Tactic, Team
from vkkit.fleet.source_digest import source_digest
from vkkit.fleet.station import Errand
from vkkit.fleet.survey import Survey
from vkkit.fleet.sweep import OpVerdict, Sweep
from vkkit.fleet.watching import in_background
from vkkit.ggml.checkout import Checkout
from vkkit.hunting.hunt import hunt
from vkkit.model.chain import as_runnable
from vkkit.model.family import Cases, cases_for, each_case
from vkkit.ops.op import Op
from vkkit.program_tuning.tune import tune
from vkkit.progress import Progress, ProgressLike, reporting
from vkkit.results.tables import listed, plain
from vkkit.runtime.backends import AUTO
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.device import Device
from vkkit.storage.challenges import load_challenge
from vkkit.timing.bench import bench
from vkkit.timing.compare import compare, entrants_and_cases
from vkkit.tuning.space import as_space

_TIMED, _SHARED = ("bench", "compare", "tune"), ("hunt", "tune", "sweep")
# Arguments that a fleet decides, older names for `cases`, and one that is for a whole program.
_DECIDED = ("device", "progress", "share", "case", "family", "command")
_REPORT_SECONDS = 0.25
_DISPATCHES_OF_A_CASE = 4  # each may take the whole timeout


@dataclass(frozen=True)
class FleetProgress(Progress):
    """`done` and `total` count devices. In `survey`, those that have not answered are "waiting"."""

    survey: Survey | None = None


class Fleet:
    """Every device of this machine, or of every worker of a Dask cluster. A verb runs on all at once.

    A device that gives no result is a row that says why. A verb raises only for a mistake in the call: a
    UsageError or CompileError that every device meets. The devices are listed once, when the fleet is made.

    Parameters
    ----------
    client : dask.distributed.Client, optional
        Its workers need the same vkkit and Python, but none of your files.
    backend : str or list of str
        "auto" reaches each device once, through "vulkan" if it can. With a list, each back end gives a row.
    name : str, optional
        Take only the devices whose names contain this, in any case.
    patience : float
        Seconds of silence after which a worker counts as hung. A verb counts as hung once it has made no
        progress for that long, plus its budget and four times its timeout.

    Raises
    ------
    UsageError
        If an argument is wrong.
    SetupError
        If the cluster has no worker, or no device has that name.

    Examples
    --------
    >>> fleet = vkkit.Fleet(backend=["vulkan", "sim"])
    >>> fleet.devices[-1].name, fleet.check(kernel, family).ok
    ('simulator', True)
    """

    def __init__(
        self,
        client: Any = None,
        *,
        backend: str | Sequence[str] = AUTO,
        name: str | None = None,
        patience: float = 20.0,
    ) -> None:
        given: Any = backend if isinstance(backend, list | tuple) and backend else [backend]
        backends = list(dict.fromkeys(Device(one).backend for one in given))  # Device refuses a wrong name
        if not isinstance(name, str | None):
            raise UsageError(f"a device's name is a str, not {name!r}")
        self._patience = positive("patience", patience)
        self._crew = LocalCrew() if client is None else _cluster_crew(client, self._patience)
        self._problems = dict(self._crew.list_devices(backends, name or ""))
        if not self._problems:
            raise SetupError(f"no device has {name!r} in its name")

    @property
    def devices(self) -> tuple[FleetDevice, ...]:
        """Each has `.host`, `.worker`, `.backend`, `.name` and `.info`."""
        return tuple(self._problems)

    def check(
        self, kernel: Any, cases: Cases | None = None, *, progress: ProgressLike = None, **options: Any
    ) -> Survey:
        """Run `vkkit.check` on every device.

        Parameters
        ----------
        kernel, cases
            As for `vkkit.check`.
        progress : bool or function, optional
            True shows a bar. A function is called several times a second with one value, whose `.survey`
            has the answers so far. It may raise to stop the call.
        **options
            Other arguments of `vkkit.check`, but not `device`.

        Returns
        -------
        Survey
            Its results are reports.

        Examples
        --------
        >>> vkkit.Fleet().check(kernel, family, seed=1).ok
        True
        """
        arguments = _arguments(check, kernel, cases, options)
        return self._survey("check", arguments, _each(errands.check_whole), progress)

    def hunt(
        self, kernel: Any, cases: Cases | None = None, *, progress: ProgressLike = None, **options: Any
    ) -> Survey:
        """Run `vkkit.hunt` on every kind of device. Like devices divide the cases, and share the result.

        Parameters
        ----------
        kernel, cases, progress
            As for `Fleet.check`.
        **options
            Other arguments of `vkkit.hunt`, but not `device` or `share`. Each device gets the whole budget.

        Returns
        -------
        Survey
            Its results are hunts. A device that left cases to the simulator is "unsupported", and no pass.

        Examples
        --------
        >>> wrong = kernel.replace(source=kernel.source.replace("* k", "+ k"))
        >>> vkkit.Fleet(name="llvmpipe").hunt(wrong, family, budget=1).rows[0]["verdict"]
        'fail'
        """
        arguments = _arguments(hunt, kernel, cases, options)

        def tactic(team: Team) -> Any:
            found = team.share({share: partial(errands.hunt_share, share) for share in _shares(team)})
            if len(found) < len(team.devices) and not any(one.findings for one in found.values()):
                team.give_up()  # a part of a hunt is no pass
                return None
            return errands.joined_hunt(found)

        return self._survey("hunt", arguments, tactic, progress)

    def bench(
        self, kernel: Any, cases: Cases | None = None, *, progress: ProgressLike = None, **options: Any
    ) -> Survey:
        """Run `vkkit.bench` on every device, but only one timing at a time on each GPU.

        Parameters
        ----------
        kernel, cases, progress
            As for `Fleet.check`.
        **options
            Other arguments of `vkkit.bench`, but not `device`.

        Returns
        -------
        Survey
            Its results are timings.

        Examples
        --------
        >>> vkkit.Fleet().bench(kernel, case, budget=0.02).rows[0]["median_us"] > 0
        True
        """
        arguments = _arguments(bench, kernel, cases, options)
        return self._survey("bench", arguments, _each(partial(errands.whole_verb, bench)), progress)

    def compare(
        self,
        kernels: Mapping[str, Any],
        cases: Cases | None = None,
        *,
        progress: ProgressLike = None,
        **options: Any,
    ) -> Survey:
        """Run `vkkit.compare` on every device, but only one timing at a time on each GPU.

        Parameters
        ----------
        kernels, cases
            As for `vkkit.compare`.
        progress : bool or function, optional
            As for `Fleet.check`.
        **options
            Other arguments of `vkkit.compare`, but not `device`.

        Returns
        -------
        Survey
            Its `markdown()` has the speedup and the verdict by device and shape, for a pull request.

        Examples
        --------
        >>> vkkit.Fleet().compare({"old": kernel, "new": kernel}, case, budget=0.05).rows[0]["speedup"] > 0
        True
        """
        entrants, cases = entrants_and_cases(kernels, cases)
        entrants = {name: one if callable(one) else with_acceptances(one) for name, one in entrants.items()}
        arguments = _options(compare, options) | {"kernels": entrants, "cases": _checked(cases)}
        tactic = _each(errands.compare_whole)
        return self._survey("compare", arguments, tactic, progress, _rivalry(list(entrants)))

    def tune(
        self,
        kernel: Any,
        cases: Cases | None = None,
        space: Mapping[Any, Iterable[Any]] | None = None,
        *,
        progress: ProgressLike = None,
        **options: Any,
    ) -> Survey:
        """Run `vkkit.tune` on every kind of device. Like devices divide the candidates, and share the result.

        Parameters
        ----------
        kernel, cases, space
            As for `vkkit.tune`.
        progress : bool or function, optional
            As for `Fleet.check`.
        **options
            Other arguments of `vkkit.tune`, but not `device`. Like devices on one GPU divide the budget.

        Returns
        -------
        Survey
            Its results are tunings.

        Examples
        --------
        >>> sized = kernel.replace(source=kernel.source.replace("256", "WG"))
        >>> vkkit.Fleet().tune(sized, case, {"WG": [64]}).rows[0]["settings"]
        {'WG': 64}
        """
        arguments = _arguments(tune, kernel, cases, options)
        arguments["space"] = as_space(space)

        def tactic(team: Team) -> Any:
            budget = arguments["budget"] / max(Counter(map(gpu_of, team.devices)).values())
            found = team.share({one: partial(errands.explore_share, one, budget) for one in _shares(team)})
            tried = [share for share in found.values() if share.runs]
            if not tried:
                team.give_up()
            return team.one(partial(errands.conclude, tried))

        return self._survey("tune", arguments, tactic, progress)

    def sweep(
        self,
        ops: Checkout | Iterable[Op],
        names: Iterable[str] | None = None,
        *,
        seed: int = 0,
        timeout: float = DEFAULT_TIMEOUT,
        progress: ProgressLike = None,
    ) -> Survey:
        """Check many ops on their suites, on every kind of device. Like devices take the next op in turn.

        Parameters
        ----------
        ops : Checkout or list of Op
            A checkout's variants are set up for each device as ggml would. Only the caller needs its folder.
        names : list of str, optional
            The ops to take, with the shell's wildcards. By default, all that have a reference.
        seed, timeout, progress
            As for `Fleet.check`.

        Returns
        -------
        Survey
            Each result has `.verdicts`, one for each op. A device that refused any case is "unsupported".

        Raises
        ------
        UsageError
            If a name matches no op that has a reference.

        Examples
        --------
        >>> vkkit.Fleet(name="llvmpipe").sweep(vkkit.ggml.Checkout(checkout_folder), ["relu_f32"]).ok
        True
        """
        held, chosen = errands.held_ops(ops, names)
        arguments = {"ops": held, "seed": seed, "timeout": positive("timeout", timeout)}

        def tactic(team: Team) -> Sweep:
            pieces = {name: partial(errands.check_op, name) for name in chosen}
            found = team.share(pieces, if_stalled=lambda name, why: OpVerdict(name, "ERROR", reason=why))
            lost = "no worker that took it lived to answer"
            verdicts = (found.get(name) or OpVerdict(name, "ERROR", reason=lost) for name in chosen)
            return Sweep(cast(DeviceInfo, team.devices[0].info), tuple(verdicts))

        subject = chosen[0] if len(chosen) == 1 else f"{len(chosen):,} ops"
        return self._survey("sweep", arguments, tactic, progress, subject)

    def answer(
        self,
        challenge: PathLike,
        *,
        budget: float | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        progress: ProgressLike = None,
    ) -> Survey:
        """Run a challenge file on every device, as `vkkit challenge` does. It runs no Python from the file.

        Parameters
        ----------
        challenge : str or Path
            A file that `vkkit.save_challenge` wrote.
        budget, timeout
            As for `vkkit.compare`.
        progress : bool or function, optional
            As for `Fleet.check`.

        Returns
        -------
        Survey
            Of `compare`, or of `check` if the challenge has only one kernel.

        Raises
        ------
        FileError
            If the file is missing, damaged, no challenge, or in a later format.

        Examples
        --------
        >>> vkkit.save_challenge("scale.vkchallenge", kernel, family)
        >>> vkkit.Fleet().answer("scale.vkchallenge").ok
        True
        """
        loaded, digest = load_challenge(challenge)
        arguments = {"challenge": loaded, "budget": budget, "timeout": timeout}
        verb, subject = (
            ("compare", _rivalry(loaded.names)) if loaded.names[1:] else ("check", loaded.names[0])
        )
        survey = self._survey(verb, arguments, _each(answer_challenge), progress, subject)
        return replace(survey, challenge=digest, note=loaded.note)

    def _survey(
        self,
        verb: str,
        arguments: Mapping[str, Any],
        tactic: Tactic,
        progress: ProgressLike,
        subject: str = "",
    ) -> Survey:
        """Give each team the tactic, and wait for them all."""
        budget, timeout = (arguments.get(name) for name in ("budget", "timeout"))
        budget = 0 if budget is None else positive("budget", budget)
        timeout = (
            max(budget, 3) if timeout is None else positive("timeout", timeout)
        )  # a hunt's is below that
        stall_seconds = self._patience + budget + _DISPATCHES_OF_A_CASE * timeout
        with reporting(progress, verb) as advance:
            courier = Courier(Call(self._crew, arguments, stall_seconds, verb in _TIMED))
            teams = [Team(devices, courier) for devices in self._grouped(verb in _SHARED)]
            work = {team: in_background(partial(tactic, team)) for team in teams}
            try:
                while True:
                    waiting = [future for future in work.values() if not future.done()]
                    answers = self._answers(work)
                    survey = Survey(verb, subject or arguments["kernel"].name, answers)
                    done = sum(answer.status != WAITING for answer in answers)
                    share = sum(map(_share_done, work.items())) / len(work) if work else 1.0
                    advance(FleetProgress(share, verb, done, len(answers), survey))
                    if not waiting:
                        break
                    wait(waiting, _REPORT_SECONDS, FIRST_COMPLETED)
            finally:
                courier.stopped.set()
        _raise_common_mistake(teams)
        return replace(survey, _code=source_digest(arguments))

    def _grouped(self, alike: bool) -> list[list[FleetDevice]]:
        groups: dict[Hashable, list[FleetDevice]] = {}
        for device, problem in self._problems.items():
            if problem is None:
                groups.setdefault(kind_of(device) if alike else device, []).append(device)
        return list(groups.values())

    def _answers(self, work: Mapping[Team, Future[Any]]) -> tuple[Answer, ...]:
        known = {device: answer_of(device, why) for device, why in self._problems.items() if why is not None}
        for team, future in work.items():
            known |= {answer.device: answer for answer in team.answers(future)}
        return tuple(known[device] for device in self._problems)

    def __repr__(self) -> str:
        rows = [
            {"device": one.name, "back end": one.backend, "host": one.host, "worker": one.worker}
            | {"problem": None if why is None else f"{why.status}: {why.reason}"}
            for one, why in self._problems.items()
        ]
        return plain(rows)


def passed_in(checked: Survey, fleet: Fleet) -> Fleet | None:
    """The fleet, in which a device that gave no pass keeps that row and does no work. None if none passed."""
    rows = dict(zip(fleet.devices, checked.rows, strict=True))
    narrowed = copy.copy(fleet)
    narrowed._problems = {
        device: None if row["ok"] else NoResult(row["verdict"], row["detail"]) for device, row in rows.items()
    }
    return narrowed if None in narrowed._problems.values() else None


def _cluster_crew(client: object, patience: float) -> Crew:
    if importlib.util.find_spec("distributed") is None:
        raise UsageError(f"Fleet takes a dask.distributed.Client, not {type(client).__name__}")
    from vkkit.fleet.cluster import ClusterCrew

    return ClusterCrew(client, patience)


def _options(verb: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The verb's keyword arguments with their defaults, less those that the fleet decides."""
    parameters = inspect.signature(verb).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY and p.name not in _DECIDED}
    for name in sorted(given.keys() - defaults.keys()):
        raise UsageError(f"a fleet's {verb.__name__} has no {name}=. It has: {', '.join(defaults)}")
    return defaults | dict(given)


def _arguments(
    verb: Callable[..., Any], kernel: Any, cases: Any, options: Mapping[str, Any]
) -> dict[str, Any]:
    """Only a snapshot and the cases travel, and not the op, workbench or recording that they come from."""
    snapshot = with_acceptances(as_runnable(kernel))
    return _options(verb, options) | {"kernel": snapshot, "cases": _checked(cases_for(kernel, cases))}


def _checked(cases: Cases) -> Cases:
    each_case(cases)  # raises unless they are cases
    return cases


def _rivalry(names: Sequence[str]) -> str:
    return f"{listed(names[1:])} against {names[0]}"


def _each(errand: Errand) -> Tactic:
    return lambda team: team.one(errand)


def _shares(team: Team) -> list[Share]:
    return [Share(index, len(team.devices)) for index in range(len(team.devices))]


def _share_done(entry: tuple[Team, Future[Any]]) -> float:
    team, future = entry
    return 1.0 if future.done() else team.done / (team.total + 1)


def _raise_common_mistake(teams: Sequence[Team]) -> None:
    errors = [team.dropped.get(device) for team in teams for device in team.devices]
    if errors and all(isinstance(error, CompileError | UsageError) for error in errors):
        raise cast(Exception, errors[0])
