"""The verdict on one changed variant, and its time."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from vkkit.checking.coverage import lines_text
from vkkit.checking.finding import Finding, new_finding
from vkkit.errors import Error, StoppedError, UnsupportedError
from vkkit.fleet.sweep import Suite, check_suite, suite_of
from vkkit.ggml.checkout import Checkout
from vkkit.ggml.op import GgmlOp
from vkkit.model.case import Case, with_origin
from vkkit.model.chain import Runnable
from vkkit.recording.dispatch import RecordedDispatch
from vkkit.reviewing.changes import changed_lines, interface_gaps, not_run
from vkkit.reviewing.reach import Reach, lines_of, reach_of, spare_cases
from vkkit.reviewing.recorded import ByVariant, as_variant, with_old_result
from vkkit.reviewing.table import PASS, Row, TimedAlone
from vkkit.runtime.execute import RunOptions
from vkkit.timing.bench import bench
from vkkit.timing.compare import compare

NO_CASES = "no case: it has no reference, and no recording has it. Give --recording, or --own"
FAILED_BEFORE = "the old revision fails on the first of these cases too"
REFERENCE, OLD_RESULT = "a reference", "the old revision's result"


class _BothRevisions(NamedTuple):
    old: Runnable | None
    new: Runnable
    case: Case


@dataclass(frozen=True)
class Reviewer:
    new: Checkout
    old: Checkout
    recorded: ByVariant
    seed: int
    timeout: float
    sizes: Mapping[str, Any]  # of the case to time
    timing: Mapping[str, Any]  # more arguments of `compare`

    def row(self, name: str) -> Row:
        """One variant's error must not cost the others their rows."""
        try:
            return self._row(name)
        except StoppedError:
            raise
        except Error as error:
            return Row(name, gaps=(str(error),))

    def _row(self, name: str) -> Row:
        exists = name in self.old
        op = self.new.op(name) if name in self.new.op_names else None
        old_op = self._old_op(name) if exists and op else None
        suite = [_BothRevisions(None, *run) for run in self._suite(op)]
        recorded, unfit = self._recorded(name, self.recorded.get(name, ()), exists)
        if not (trials := [*suite, *recorded]):
            return Row(name, gaps=tuple(unfit) or (NO_CASES,))
        runs = [(one.new, one.case) for one in trials]
        verdict = check_suite(name, lambda: runs, self.new.device, self.timeout)
        basis = (REFERENCE,) * bool(suite) + (OLD_RESULT,) * bool(recorded)
        gaps = (verdict.reason,) if verdict.reason else ()
        row = Row(name, basis, verdict.cases, verdict.findings, gaps, (*unfit, *verdict.warnings))
        if row.status == PASS:
            before = itertools.chain(
                self._suite(old_op), ((one.old, one.case) for one in recorded if one.old)
            )
            spare = spare_cases(op.kernel, op.family, self.seed) if isinstance(op, GgmlOp) else ()
            row = self._with_reach(row, runs, spare, before if exists else None, old_op)
        elif old_op and self._fails_alike(old_op, row.findings):
            row = replace(row, warnings=(*row.warnings, FAILED_BEFORE))
        else:
            return row
        if isinstance(op, GgmlOp) and (old_op or not recorded):
            typical = op.typical(self.seed, **self.sizes)
            return self._timed(row, _BothRevisions(old_op.kernel if old_op else None, op.kernel, typical))
        return self._timed(row, recorded[0])

    def _old_op(self, name: str) -> GgmlOp | None:
        try:
            old = self.old.op(name)
        except Error:  # its interface may be one that vkkit does not know
            return None
        return old if isinstance(old, GgmlOp) else None

    def _fails_alike(self, old: GgmlOp, findings: Sequence[Finding]) -> bool:
        """Whether the old revision has the first finding too. The change is then still worth a time."""
        if not findings or findings[0].kind == "timeout":
            return False
        first = suite_of(old.kernel, old.family, [findings[0].sizes], self.seed)
        verdict = check_suite(old.name, lambda: first, self.new.device, self.timeout)
        return findings[0].kind in {finding.kind for finding in verdict.findings}

    def _suite(self, op: object) -> Suite:
        """One timed case would miss a fault at an odd size, so each op goes through its whole suite.

        Each revision has its own, since a change may teach a shader cases that the old one refuses.
        """
        return suite_of(op.kernel, op.family, op.suite(), self.seed) if isinstance(op, GgmlOp) else ()

    def _recorded(
        self, name: str, dispatches: Sequence[RecordedDispatch], exists: bool
    ) -> tuple[list[_BothRevisions], list[str]]:
        """A trial for each dispatch that both revisions fit, the slowest first, and why others do not."""
        if dispatches and not exists:
            return [], ["it is new, so a recording has only its own result to hold it to"]
        trials: list[_BothRevisions] = []
        unfit: dict[str, None] = {}
        for dispatch in sorted(dispatches, key=lambda one: -(one.time_us or 0)):
            try:
                old, new = (as_variant(dispatch, side, name) for side in (self.old, self.new))
                case = with_old_result(
                    old.kernel, new.kernel, new.case, self.new.device, RunOptions(self.timeout)
                )
            except UnsupportedError as refusal:
                unfit[f"recorded cases are left out: {refusal}"] = None
                continue
            trials.append(
                _BothRevisions(old.kernel, new.kernel, with_origin(case, {"dispatch": dispatch.index}, None))
            )
        return trials, list(unfit)

    def _with_reach(
        self, row: Row, runs: Suite, spare: Suite, before: Suite | None, old_op: GgmlOp | None
    ) -> Row:
        """A pass says nothing of a changed line that did not run, nor of a removed one that never had."""

        revisions = None if before is None else self.old, self.new
        changes = changed_lines(*revisions, row.name)
        reach = reach_of(changes.changed, runs, spare, self.new.device)
        added = check_suite(row.name, lambda: reach.added, self.new.device, self.timeout)
        old = Reach(frozenset())
        if before is not None and (changes.removed or reach.findings):
            # Only the spare cases that the new revision was checked on can speak for what it replaces.
            also = [(old_op.kernel, case) for _, case in reach.added] if old_op else []
            old = reach_of(changes.removed, itertools.chain(before, also), (), self.new.device)
        gaps = [added.reason] * bool(added.reason)
        if reach.unreached:
            gaps.append(not_run(reach.unreached))
        elif old.unreached:
            gaps.append(f"removed, and not run in full by any case: the old {lines_text(old.unreached)}")
        gaps += [reach.refusal] * bool(gaps and reach.refusal)
        # A change can make a fault far from itself: without a barrier, two unchanged lines race.
        inherited = [
            found
            for key, found in reach.findings.items()
            if key in old.findings and not lines_of(found) & changes.changed
        ]
        caused = [found for found in reach.findings.values() if found not in inherited]
        return replace(
            row,
            cases=row.cases + added.cases,
            findings=(*added.findings, *caused),
            gaps=(*gaps, *interface_gaps(*revisions, row.name)),
            warnings=(*row.warnings, *(f"in both revisions, {found}" for found in inherited)),
            coverage=reach.coverage,
        )

    def _timed(self, row: Row, trial: _BothRevisions) -> Row:
        """A fault in the old revision alone is no failure: the change may be its fix."""
        if trial.old is None:
            return self._timed_alone(row, trial)
        kernels = {self.old.revision or str(self.old.path): trial.old, "working tree": trial.new}
        try:
            comparison = compare(
                kernels, trial.case, device=self.new.device, timeout=self.timeout, **self.timing
            )
        except UnsupportedError as refusal:
            return replace(row, warnings=(*row.warnings, f"not timed: {refusal}"))
        old, new = comparison.cases[0].entries
        findings = tuple(new_finding("mismatch", f"on the timed case: {text}") for text in new.problems)
        warnings = (*row.warnings, *(f"the old revision is wrong: {text}" for text in old.problems[:1]))
        return replace(row, findings=(*row.findings, *findings), warnings=warnings, comparison=comparison)

    def _timed_alone(self, row: Row, trial: _BothRevisions) -> Row:
        """A new variant has nothing to be compared with."""
        timed = check_suite(row.name, lambda: [trial[1:]], self.new.device, self.timeout)
        if timed.status != PASS:
            return replace(
                row, findings=timed.findings, warnings=(*row.warnings, f"not timed: {timed.reason}")
            )
        timing = bench(trial.new, trial.case, device=self.new.device, timeout=self.timeout, **self.timing)
        return replace(row, alone=TimedAlone(timing.median_us, dict(trial.case.sizes)))
