"""The verdict on one changed variant, and its time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from vkkit.checking.coverage import lines_text
from vkkit.checking.finding import new_finding
from vkkit.errors import Error, StoppedError, UnsupportedError
from vkkit.fleet.sweep import check_suite, suite_of
from vkkit.ggml.checkout import Checkout
from vkkit.ggml.op import GgmlOp
from vkkit.model.case import Case, with_origin
from vkkit.model.chain import Runnable
from vkkit.recording.dispatch import RecordedDispatch
from vkkit.reviewing.reach import reach_of
from vkkit.reviewing.recorded import ByVariant, as_variant, with_old_result
from vkkit.reviewing.table import PASS, Row
from vkkit.runtime.execute import RunOptions
from vkkit.spirv.line_changes import line_changes
from vkkit.timing.compare import compare

NO_CASES = "no case: it has no reference, and no recording has it. Give --recording, or --own"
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
        suite = self._suite(op, exists) if isinstance(op, GgmlOp) else []
        recorded, unfit = self._recorded(name, self.recorded.get(name, ()), exists)
        if not (trials := [*suite, *recorded]):
            return Row(name, gaps=tuple(unfit) or (NO_CASES,))
        runs = [(one.new, one.case) for one in trials]
        verdict = check_suite(name, lambda: runs, self.new.device, self.timeout)
        basis = (REFERENCE,) * bool(suite) + (OLD_RESULT,) * bool(recorded)
        gaps = (verdict.reason,) if verdict.reason else ()
        row = Row(name, basis, verdict.cases, verdict.findings, gaps, (*unfit, *verdict.warnings))
        if row.status != PASS:
            return row
        row = self._with_reach(row, trials, exists)
        if row.findings or not exists:
            return row
        if isinstance(op, GgmlOp) and suite[0].old:
            return self._timed(row, suite[0]._replace(case=op.typical(self.seed, **self.sizes)))
        return self._timed(row, recorded[0]) if recorded else row

    def _suite(self, op: GgmlOp, exists: bool) -> list[_BothRevisions]:
        """One timed case would miss a fault at an odd size, so each op goes through its whole suite."""
        try:
            old = self.old.op(op.name) if exists else None
        except Error:  # its interface may be one that vkkit does not know
            old = None
        before = old.kernel if isinstance(old, GgmlOp) else None
        return [_BothRevisions(before, *run) for run in suite_of(op.kernel, op.family, op.suite(), self.seed)]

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

    def _with_reach(self, row: Row, trials: Sequence[_BothRevisions], exists: bool) -> Row:
        """A pass says nothing of a changed line that did not run, nor of a removed one that never had."""

        def with_lines(side: Checkout) -> bytes:
            return side.kernel(row.name).replace(debug=True, optimize=False).compile().spirv

        changes = line_changes(with_lines(self.old) if exists else None, with_lines(self.new))
        reach, gaps = reach_of(changes.changed, [one[1:] for one in trials], self.new.device), []
        if reach.unreached:
            gaps.append(f"changed, and not run in full by any case: {lines_text(reach.unreached)}")
        if changes.removed:
            before = [(one.old, one.case) for one in trials if one.old]
            if unreached := reach_of(changes.removed, before, self.new.device).unreached:
                gaps.append(f"removed, and not run in full by any case: the old {lines_text(unreached)}")
        gaps += [reach.refusal] * bool(gaps and reach.refusal)
        return replace(row, findings=reach.findings, gaps=tuple(gaps), coverage=reach.coverage)

    def _timed(self, row: Row, trial: _BothRevisions) -> Row:
        """A fault in the old revision alone is no failure: the change may be its fix."""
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
        return replace(row, findings=findings, warnings=warnings, comparison=comparison)
