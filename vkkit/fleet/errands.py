"""The work that is done where the device is, and the joining of the shares that like devices have done."""

from __future__ import annotations

import contextlib
import fnmatch
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from vkkit.arguments import Share
from vkkit.checking.accepted import with_acceptances
from vkkit.checking.check import check
from vkkit.checking.coverage import joined_coverage
from vkkit.checking.judging import without_arrays
from vkkit.checking.report import Report
from vkkit.errors import UnsupportedError, UsageError
from vkkit.fleet.case_by_case import case_by_case
from vkkit.fleet.sweep import OpVerdict, Suite, check_suite, suite_of
from vkkit.ggml.checkout import Checkout, set_up_for, snapshot_of
from vkkit.hunting.hunt import hunt
from vkkit.hunting.result import Hunt
from vkkit.hunting.search import OTHER_SHARES
from vkkit.model.chain import Runnable
from vkkit.model.family import Family, each_case
from vkkit.model.sweep import count_cases
from vkkit.ops.op import Op
from vkkit.progress import Reporter
from vkkit.runtime.device import Device
from vkkit.timing.compare import compare
from vkkit.tuning.tune import Explored, Tuner
from vkkit.tuning.tuning import Tuning

R = TypeVar("R", bound=Report)
Arguments = Mapping[str, Any]  # of a verb, all by name
HeldOp = tuple[Runnable, Family, Sequence[Mapping[str, Any]]]  # with the sizes of its suite


def whole_verb(verb: Callable[..., Any], device: Device, progress: Reporter, arguments: Arguments) -> Any:
    return verb(**arguments, device=device, progress=progress)


def check_whole(device: Device, progress: Reporter, arguments: Arguments) -> Any:
    return _light(_despite_refusals(check, device, progress, arguments))


def compare_whole(device: Device, progress: Reporter, arguments: Arguments) -> Any:
    return _despite_refusals(compare, device, progress, arguments)


def _despite_refusals(
    verb: Callable[..., Any], device: Device, progress: Reporter, arguments: Arguments
) -> Any:
    """A verb ends at a case that the device refuses. The other cases may yet show a fault there."""
    with contextlib.suppress(UnsupportedError):
        return whole_verb(verb, device, progress, arguments)
    cases, budget = arguments["cases"], arguments.get("budget")
    each = {**arguments, "budget": budget / count_cases(cases)} if budget else arguments
    return case_by_case(
        lambda case: whole_verb(verb, device, progress, {**each, "cases": case}),
        each_case(cases, arguments["seed"]),
    )


def _light(report: R) -> R:
    """A pass leaves its arrays behind, or every output would cross the network."""
    return report if report.findings else replace(report, cases=tuple(map(without_arrays, report.cases)))


def hunt_share(share: Share, device: Device, progress: Reporter, arguments: Arguments) -> Hunt:
    return _light(hunt(**arguments, share=(share.index, share.count), device=device, progress=progress))


def joined_hunt(shares: Mapping[Share, Hunt]) -> Hunt:
    """The first share that failed, or else all of them as one."""
    parts = sorted(shares.items(), key=lambda pair: pair[0].index)
    hunts, count = [found for _, found in parts], parts[0][0].count
    if count == 1:
        return hunts[0]

    def labelled(texts_of: Callable[[Hunt], Sequence[str]]) -> tuple[str, ...]:
        common = set.intersection(*(set(texts_of(found)) for found in hunts))
        texts = (
            text if text in common else f"share {share.index + 1} of {count}: {text}"
            for share, found in parts
            for text in texts_of(found)
            if text != OTHER_SHARES or len(parts) < count
        )
        return tuple(dict.fromkeys(texts))

    return replace(
        next((found for found in hunts if found.findings), hunts[0]),
        coverage=joined_coverage(found.coverage for found in hunts),
        runs=sum(found.runs for found in hunts),
        seconds=max(found.seconds for found in hunts),
        tried=labelled(lambda found: found.tried),
        not_tried=labelled(lambda found: found.not_tried),
        warnings=tuple(dict.fromkeys(text for found in hunts for text in found.warnings)),
        inconclusive=any(one.inconclusive for one in hunts) and not any(one.findings for one in hunts),
        refusal=next((found.refusal for found in hunts if found.refusal), ""),
    )


def _tuner(device: Device, arguments: Arguments) -> Tuner:
    names = ("kernel", "cases", "space", "mode", "timeout", "seed", "cards")
    return Tuner(**{name: arguments[name] for name in names}, device=device)


def explore_share(
    share: Share, budget: float, device: Device, progress: Reporter, arguments: Arguments
) -> Explored:
    rules, resume = arguments["constraints"], arguments["resume"]
    return _tuner(device, arguments).explore(rules, budget, resume, progress, share)


def conclude(shares: Sequence[Explored], device: Device, progress: Reporter, arguments: Arguments) -> Tuning:
    runs = {repr(run.trial.settings): run for share in shares for run in share.runs}
    return _tuner(device, arguments).conclude(shares[0]._replace(runs=list(runs.values())), progress)


def check_op(name: str, device: Device, progress: Reporter, arguments: Arguments) -> OpVerdict:
    """A checkout's op is opened here, because ggml sets each up for its device."""
    ops: Checkout | Mapping[str, HeldOp] = arguments["ops"]

    def open_suite() -> Suite:
        kernel, family, suite = (
            _held(set_up_for(ops, device).op(name)) if isinstance(ops, Checkout) else ops[name]
        )
        return suite_of(kernel, family, suite, arguments["seed"])

    return check_suite(name, open_suite, device, arguments["timeout"], progress)


def held_ops(
    ops: Checkout | Iterable[Op], patterns: Iterable[str] | None
) -> tuple[Checkout | dict[str, HeldOp], list[str]]:
    """The ops in a form that needs no file, and the names of those that match."""
    if isinstance(ops, Checkout):
        return snapshot_of(ops), _matching(ops.op_names, patterns)
    given = list(ops) if isinstance(ops, Iterable) else []
    by_name = {op.name: op for op in given if isinstance(op, Op)}
    if not given or len(by_name) < len(given):
        raise UsageError("sweep takes a Checkout, or a list of ops with different names")
    names = _matching(list(by_name), patterns)
    return {name: _held(by_name[name]) for name in names}, names


def _matching(names: Sequence[str], patterns: Iterable[str] | None) -> list[str]:
    chosen: dict[str, None] = {}
    for pattern in [patterns] if isinstance(patterns, str) else list(patterns or ()) or ["*"]:
        if not (found := fnmatch.filter(names, pattern)):
            raise UsageError(f"no op with a reference matches {pattern!r}")
        chosen |= dict.fromkeys(found)
    return list(chosen)


def _held(op: object) -> HeldOp:
    assert isinstance(op, Op)
    return with_acceptances(op.kernel.snapshot()), op.family, op.suite()
