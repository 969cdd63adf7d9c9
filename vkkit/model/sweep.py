"""Going through a verb's cases one by one."""

from __future__ import annotations

from collections.abc import Iterator

from vkkit.model.case import Case
from vkkit.model.family import Cases, Family, each_case
from vkkit.progress import Progress, Reporter


def count_cases(cases: Cases) -> int:
    return len(cases.sample()) if isinstance(cases, Family) else len(list(each_case(cases)))


def sweep(cases: Cases, seed: int, report: Reporter, stage: str) -> Iterator[Case]:
    """Yield each case, and report the progress when the caller is done with it."""
    total = count_cases(cases)
    for done, case in enumerate(each_case(cases, seed), 1):
        yield case
        report(Progress(done / total, stage, done, total))
