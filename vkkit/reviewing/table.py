"""The table for a pull request: a row for everything that changed, checked or not."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from vkkit.checking.coverage import Coverage, counts_text
from vkkit.checking.finding import Finding
from vkkit.ggml.checkout import joined_comparisons
from vkkit.results.result import Result
from vkkit.results.tables import duration, settings_text
from vkkit.runtime.description import DeviceInfo
from vkkit.timing.comparison import Comparison
from vkkit.timing.measurement import timing_footer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PASS, FAIL, UNCHECKED = "PASS", "FAIL", "UNCHECKED"
_NAMES_SHOWN = 4
_FINDINGS_SHOWN = 2


@dataclass(frozen=True)
class TimedAlone:
    median_us: float
    sizes: Mapping[str, Any]


@dataclass(frozen=True)
class Row:
    """One changed variant, one kernel that the host dispatches in another way, or the host's own files."""

    name: str
    basis: tuple[str, ...] = ()  # what its results were held to
    cases: int = 0
    findings: tuple[Finding, ...] = ()
    gaps: tuple[str, ...] = ()  # why it cannot pass, even with no finding
    warnings: tuple[str, ...] = ()
    coverage: Coverage | None = None
    comparison: Comparison | None = None  # of one case
    alone: TimedAlone | None = None  # in place of that, for a new variant
    recorded_us: tuple[float, float] | None = None  # in the old and in the new build's recording

    @property
    def status(self) -> str:
        return FAIL if self.findings else UNCHECKED if self.gaps or not self.cases else PASS

    @property
    def timed(self) -> dict[str, Any]:
        """The case that was timed and its times, as in a comparison's row. It is empty if none was."""
        if self.comparison is not None:
            return self.comparison.rows[0]
        return asdict(self.alone) if self.alone else {}

    @property
    def reasons(self) -> list[str]:
        return [*map(str, self.findings[:_FINDINGS_SHOWN])] or list(self.gaps)

    def __str__(self) -> str:
        counted = f": {self.cases} case{'s' * (self.cases != 1)}" * bool(self.cases)
        return "\n      ".join([f"{self.status:<5} {self.name}{counted}", *self.reasons])


def row_for_json(row: Row) -> dict[str, Any]:
    facts = asdict(replace(row, comparison=None))
    del facts["comparison"], facts["alone"]
    return {
        "variant": facts.pop("name"),
        "status": row.status,
        "reason": "; ".join(facts.pop("gaps")),
        "median_us": row.timed.get("median_us"),
        **facts,
    }


def exit_status(rows: Iterable[Row]) -> int:
    """1 if any row fails, or else 2 if any is unchecked."""
    statuses = {row.status for row in rows}
    return 1 if FAIL in statuses else 2 if UNCHECKED in statuses else 0


@dataclass(frozen=True, repr=False)
class ChangeTable(Result):
    """What `vkkit ggml diff` prints and saves."""

    against: str
    device: DeviceInfo
    mode: str
    changed: tuple[str, ...]
    rows: tuple[Row, ...]
    patterns: tuple[str, ...] = ()  # if only the variants that match were looked at

    @property
    def comparison(self) -> Comparison | None:
        """The rows that were timed, as one comparison."""
        timed = {row.name: row.comparison for row in self.rows if row.comparison is not None}
        return joined_comparisons(timed) if timed else None

    def plot(self) -> Figure:
        from vkkit.plot.draw import text_figure

        if (comparison := self.comparison) is None:
            return text_figure(self._headline()[0], self._footer(), "\n".join(map(str, self.rows)))
        figure = comparison.plot()
        figure.suptitle(self._headline()[0])
        return figure

    def json(self) -> str:
        """If anything was timed, `vkkit.read` opens it as that comparison."""
        variants = [row_for_json(row) for row in self.rows]
        timed = {} if (comparison := self.comparison) is None else json.loads(comparison.json())
        summary = {"ok": not exit_status(self.rows), "changed": self.changed, "variants": variants}
        return json.dumps(summary | timed, default=str)

    def _headline(self) -> list[str]:
        counts = Counter(row.status for row in self.rows)
        told = ", ".join(
            f"{counts[status]:,} {status}" for status in (FAIL, UNCHECKED, PASS) if counts[status]
        )
        told += f", looking only at {' '.join(self.patterns)}" * bool(self.patterns)
        names: dict[str, list[str]] = {}
        for row in self.rows:
            for text in (*row.reasons, *(f"warning: {warning}" for warning in row.warnings)):
                names.setdefault(text, []).append(row.name)
        return [f"Against {self.against}: {told}", *(f"{_some(own)}: {text}" for text, own in names.items())]

    def _table(self) -> list[dict[str, Any]]:
        return [
            {"variant": row.name, "check": row.status, "against": " and ".join(row.basis), "cases": row.cases}
            | {"reason": "; ".join(row.reasons)}
            | (row.timed and row.timed | {"sizes": settings_text(row.timed["sizes"]), "statistics": None})
            for row in self.rows
        ]

    def _shown(self) -> list[dict[str, Any]]:
        return [
            {
                "variant": row.name,
                "check": row.status,
                "held to": " and ".join(row.basis),
                "cases": row.cases or None,
                "coverage": row.coverage and counts_text(row.coverage),
                **self._times(row),
            }
            for row in self.rows
        ]

    def _times(self, row: Row) -> dict[str, str | None]:
        timed = row.timed
        times = row.recorded_us or (timed.get("baseline_us"), timed.get("median_us"))
        old, new = (duration(time) if time else None for time in times)
        speedup = timed.get("speedup") and "{speedup:.3f}x ({low:.3f} to {high:.3f}), {verdict}".format(
            **timed
        )
        case = "all, once each, as recorded" if row.recorded_us else settings_text(timed.get("sizes", {}))
        return {"timed case": case, self.against: old, "working tree": new, "speedup (99% interval)": speedup}

    def _footer(self) -> str:
        timed = any(row.timed for row in self.rows)
        return timing_footer(self.device, self.mode) if timed else super()._footer()


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {more:,} more" * (more > 0)
