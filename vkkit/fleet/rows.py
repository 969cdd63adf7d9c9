"""A device's answer as rows of a survey's table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from vkkit.checking.report import Report, not_tried_count, warning_count
from vkkit.fleet.answer import Answer
from vkkit.fleet.member import NoResult
from vkkit.fleet.sweep import Sweep
from vkkit.hunting.result import Hunt
from vkkit.results.tables import duration, settings_text
from vkkit.timing.comparison import Comparison
from vkkit.timing.timing import Timing
from vkkit.tuning.tuning import Tuning

Row = dict[str, Any]
_DETAIL_LETTERS = 240


def rows_of(answer: Answer) -> list[Row]:
    device = answer.device
    where = {"host": device.host, "worker": device.worker, "device": device.name, "backend": device.backend}
    start: Row = where | {"driver": device.info.driver if device.info else "", "ok": answer.ok}
    shared = f"shared among {answer.sharers} like devices" * (answer.sharers > 1)
    rows = (start | {"verdict": answer.status} | row for row in _figures(answer))
    return [row | {"detail": _joined(row.get("detail", ""), shared)} for row in rows]


def _joined(*texts: str) -> str:
    return "; ".join(filter(None, texts))


def _figures(answer: Answer) -> Iterator[Row]:
    match result := answer.result:
        case NoResult():
            yield {"detail": result.reason}
        case Report():
            yield {"detail": _of_report(result)}
        case Timing():
            for one in result.measurements:
                yield {"sizes": one.sizes, "median_us": one.median_us, "gb_per_s": one.gb_per_s}
        case Comparison():
            yield from _of_comparison(result)
        case Tuning() if result.ok:
            tried = f"tried {len(result.trials):,} of {result.space_size:,}"
            best = {"sizes": result.sizes, "settings": result.settings}
            yield best | {"median_us": result.trials[0].median_us, "detail": _joined(tried, _warned(result))}
        case Tuning():
            yield {"detail": f"no candidate is right: {result.trials[0].reason}"}
        case Sweep():
            yield {"detail": _joined(*result._headline()[:2])}


def _warned(result: Any) -> str:
    return warning_count(result.warnings) if result.warnings else ""


def _of_report(report: Report) -> str:
    count = len(report.cases)
    if isinstance(report, Hunt):
        done = report.refusal if report.refusal and not report.findings else f"{report.runs:,} runs"
    else:
        failed = sum(not case.ok for case in report.cases)
        done = f"{failed} of {count} cases fail" if failed else f"{count} case{'s' * (count > 1)}"
    if report.findings:
        return _joined(done, str(report.findings[0]))
    return _joined(done, _warned(report), not_tried_count(report.not_tried) if report.not_tried else "")


def _of_comparison(comparison: Comparison) -> Iterator[Row]:
    pairs = ((case.entries[0], entry) for case in comparison.cases for entry in case.entries[1:])
    for row, (baseline, entry) in zip(comparison.rows, pairs, strict=True):
        wrong = [f"{one.name} is wrong: {one.problems[0]}" for one in (entry, baseline) if one.problems]
        verdict = "wrong baseline" if baseline.problems and not entry.problems else row["verdict"]
        keys = ("kernel", "sizes", "speedup", "low", "high", "median_us", "baseline_us")
        facts = {"ok": not wrong, "verdict": verdict, "detail": _joined(*wrong, _warned(entry))}
        yield {key: row[key] for key in keys} | facts


def shown(rows: list[Row]) -> list[Row]:
    """The rows for people. A column that would say the same throughout is left to the headline or footer."""

    def varies(key: str) -> bool:
        return len({row[key] for row in rows if row.get(key)}) > 1

    def place(row: Row) -> str:
        several = len({other["worker"] for other in rows if other["host"] == row["host"]}) > 1
        return str(row["host"]) + f" / {row['worker']}" * (several and bool(row["worker"]))

    def time(row: Row, key: str) -> str | None:
        return None if row.get(key) is None else duration(row[key])

    backends, kernels = varies("backend"), varies("kernel")
    return [
        {
            "device": row["device"],
            "back end": row["backend"] if backends else None,
            "host": place(row),
            "shape": settings_text(row.get("sizes", {})),
            "kernel": row.get("kernel") if kernels else None,
            "best": settings_text(row.get("settings", {})),
            "baseline": time(row, "baseline_us"),
            "time": time(row, "median_us"),
            "GB/s": row.get("gb_per_s"),
            "speedup": row.get("speedup") and f"{row['speedup']:.3f}x",
            "99% interval": row.get("speedup") and f"{row['low']:.3f} to {row['high']:.3f}",
            "verdict": row["verdict"],
            "detail": _shortened(" ".join(row["detail"].split())),
        }
        for row in rows
    ]


def _shortened(text: str) -> str:
    return text if len(text) <= _DETAIL_LETTERS else text[: _DETAIL_LETTERS - 3] + "..."
