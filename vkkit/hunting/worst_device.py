"""Running a case that passes as the worst conforming device may, and finding the line that then fails it."""

from __future__ import annotations

import bisect
import itertools
from dataclasses import dataclass, replace
from functools import partial

from vkkit.checking.blind_spots import all_finite
from vkkit.checking.finding import Finding, finding_text, new_finding
from vkkit.checking.judging import case_report
from vkkit.checking.locating import location_of
from vkkit.hunting.cases import CaseKey, CaseSource, RunPlace
from vkkit.hunting.log import Log
from vkkit.hunting.rounding import is_rounding, is_slight, within_the_domain
from vkkit.hunting.timeouts import TimeoutPolicy
from vkkit.model.case import Case
from vkkit.model.plan import Plan
from vkkit.runtime.execute import Outcome
from vkkit.runtime.observation import AllowedLiberties, Fault, Liberty, Site, TieBreak

DEVICE_DEPENDENT = "device-dependent"
_MOST_WARNINGS = 4
# These spoil a value again on each line that it passes, so one warning stands for all.
_WARNED_ONCE = ((Liberty.MEDIUMP,), (Liberty.FLUSHED_OPERAND, Liberty.FLUSHED_RESULT))
_SLOWDOWN = 2  # of the simulator, when it takes liberties
_FEWEST_RUNS = 2  # one for each side of an error
_ALWAYS_SECONDS = 0.2  # a case that needs no more is examined however little time is left
_TOO_LONG = "cases too long to run as the worst conforming device"
_ENDLESS = 8  # times the basic blocks of the usual run
_FLUSHES = "Vulkan lets a device flush subnormals to zero, unless a float control preserves them"
_RULES = {
    Liberty.TIE: "a device may round a half either way, except in roundEven()",
    Liberty.TRUNCATION: "it converts to {type} with no rounding mode, so it may round toward zero. {mend}",
    Liberty.FORMULA: "Vulkan lets a device compute it by a formula that overflows or cancels here",
    Liberty.ERROR: "that is within the error that Vulkan allows it",
    Liberty.FUSION: "a device may fuse a product and a sum that are not `precise`, and need not fuse fma()",
    Liberty.REARRANGEMENT: "a device may simplify sums that are not `precise` as if they were exact",
    Liberty.FINITE_ONLY: "without a float control, a device may assume that no NaN or infinity arises",
    Liberty.FLUSHED_OPERAND: _FLUSHES,
    Liberty.FLUSHED_RESULT: _FLUSHES,
    Liberty.MEDIUMP: "a device may give mediump and lowp values 16 bits",
    Liberty.SAMPLER: "most devices keep only 8 bits of a position between two texels",
}


@dataclass(frozen=True)
class _LibertyRun:
    """One run with some liberties."""

    allowed: AllowedLiberties
    plan: Plan
    taken: dict[tuple[Liberty, Site], Fault]
    failure: Finding | None


class _LibertyRuns:
    """Runs of one case that has passed on the simulator."""

    def __init__(
        self,
        source: CaseSource,
        timeouts: TimeoutPolicy,
        key: CaseKey,
        case: Case,
        place: RunPlace,
        left: float,
    ) -> None:
        self._source, self._key, self._case = source, key, case
        self._run = partial(timeouts.run, key, case, place, left)
        self._usual_blocks = timeouts.simulated[str(key)][1]
        self.effort, self.cut_short = 0.0, False

    def run(self, allowed: AllowedLiberties) -> _LibertyRun:
        run = self._run(allowed)
        plan, observed = run.outcome.job, run.outcome.observed
        self.effort += _SLOWDOWN * observed.work
        cut_short = not observed.finished and observed.blocks < _ENDLESS * self._usual_blocks
        self.cut_short |= cut_short
        if cut_short or not observed.liberties:
            return _LibertyRun(allowed, plan, {}, None)
        facts = self._source, self._key
        report = within_the_domain(self._key, self._case, case_report(run, self._case))
        wrong = (found for found in report.outputs.values() if not found.ok)
        errs = Liberty.TIE not in allowed.kinds  # a tie is no inaccuracy, so it is never too slight to count
        harmless = {
            one.name
            for one in wrong
            if (errs and is_slight(*facts, plan.case, one)) or is_rounding(*facts, plan, one)
        }
        failures = (one for one in report.findings if one.kind != "mismatch" or one.tensor not in harmless)
        return _LibertyRun(allowed, plan, observed.liberties, next(failures, None))

    def blamed(self, failed: _LibertyRun) -> Finding:
        """Allow the liberties one by one, the largest change first, and blame the one that fails the case."""
        order = sorted(failed.taken, key=lambda taken: -failed.taken[taken].figures["change"])
        trials = {len(order): failed}

        def fails(count: int) -> bool:
            if count not in trials:
                exempt = failed.allowed.exempt.union(order[count:])
                trials[count] = self.run(failed.allowed._replace(exempt=exempt))
            return trials[count].failure is not None

        count = 1 if fails(1) else bisect.bisect_left(range(len(order)), True, 2, key=fails)
        trial, culprit = trials[count], order[count - 1]
        example = trial.taken.get(culprit, failed.taken[culprit])
        assert trial.failure
        effect = finding_text(replace(trial.failure, seed=None)).partition(". ")[0]
        return new_finding(
            DEVICE_DEPENDENT,
            f"{example.message}: {_rule_text(example)}. On such a device the case fails: {effect}",
            figures={"rule": str(example.kind), "operands": example.figures["operands"]},
            sizes=dict(self._case.sizes),
            seed=self._case.seed,
            **location_of(trial.plan, example.invocation, example.site, None),
        )


def _rule_text(example: Fault) -> str:
    is_bfloat, converts = example.figures["type"] == "bfloat16", "Convert" in example.figures["instruction"]
    stated = 'State one: float_controls=["rte16"]'
    mend = stated if converts and not is_bfloat else "No float control governs it, so round the value first"
    return _RULES[Liberty(example.kind)].format(type="bf16" if is_bfloat else "f16", mend=mend)


class WorstDevice:
    """A tie that fails a case is a finding. The other liberties give warnings, unless they are `enforced`."""

    def __init__(self, source: CaseSource, timeouts: TimeoutPolicy, log: Log, enforced: bool) -> None:
        self._source, self._timeouts, self._log, self._enforced = source, timeouts, log, enforced
        self._warned: set[Site] = set()
        self._spent: set[Liberty] = set()  # those of `_WARNED_ONCE` that have been

    def examine(
        self, key: CaseKey, case: Case, usual: Outcome[Plan], place: RunPlace, left: float
    ) -> tuple[Finding | None, float]:
        """The finding, if any, for a case that has just passed at `place`, and the effort that it took."""
        if _FEWEST_RUNS * _SLOWDOWN * usual.observed.work > max(left / 2, _ALWAYS_SECONDS):
            self._log.skip(_TOO_LONG, str(key))
            return None, 0.0
        trials = _LibertyRuns(self._source, self._timeouts, key, case, place, left)
        finding = self._by_ties(trials, usual.observed.rounds_ties)
        finding = finding or self._by_others(trials, self._kinds(case, usual.job), key)
        if trials.cut_short:
            self._log.skip(_TOO_LONG, str(key))
        else:
            self._log.on_worst_device += 1
        return finding, trials.effort

    def _kinds(self, case: Case, plan: Plan) -> frozenset[Liberty]:
        kinds = set(Liberty) - {Liberty.TIE}
        # `draw` gives subnormals only when it is asked to, but it cannot keep them out of random blocks.
        if self._source.family and any(one.operand.layout.dtype.quantized for one in plan.placed.values()):
            kinds.remove(Liberty.FLUSHED_OPERAND)
            self._log.skip(
                "a device that flushes the subnormal scales of blocks; fixed cases are tried on one"
            )
        if not all_finite(case):  # a shader can do nothing about a NaN that it is given but test for it
            kinds.remove(Liberty.FINITE_ONLY)
        return frozenset(kinds)

    def _by_ties(self, trials: _LibertyRuns, sites: set[Site]) -> Finding | None:
        """Ties are tried alone, since another liberty may move a value off its tie."""
        met = self._log.met_tie
        for tie_break in TieBreak if sites else ():
            trial = trials.run(AllowedLiberties(frozenset({Liberty.TIE}), tie_break=tie_break))
            for site in sorted(sites, key=str):
                met[site] = met.get(site, False) or (Liberty.TIE, site) in trial.taken
            if trial.failure:
                return trials.blamed(trial)
            if tie_break is TieBreak.TO_ODD and not trial.taken:  # the case has no tie
                break
        return None

    def _by_others(self, trials: _LibertyRuns, kinds: frozenset[Liberty], key: CaseKey) -> Finding | None:
        trial = trials.run(self._allowed(kinds, 1))
        while len(self._warned) < _MOST_WARNINGS:
            if trial.failure and self._enforced:
                return trials.blamed(trial)
            if trial.failure:
                finding = trials.blamed(trial)
                self._warned.add(Site(finding.file, finding.line))
                self._spent.update(*(group for group in _WARNED_ONCE if finding.figures["rule"] in group))
                where = f" ({key})" if self._source.family else ""
                self._log.warnings.append(finding_text(replace(finding, seed=None)) + where)
                trial = trials.run(self._allowed(kinds, trial.allowed.sign))
            elif trial.allowed.sign == 1:
                trial = trials.run(self._allowed(kinds, -1))
            else:
                break
        return None

    def _allowed(self, kinds: frozenset[Liberty], sign: int) -> AllowedLiberties:
        """What has been warned of computes as usual from then on, so that it hides nothing else."""
        return AllowedLiberties(
            kinds - self._spent, frozenset(itertools.product(Liberty, self._warned)), sign
        )
