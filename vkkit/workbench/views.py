"""Answers to the browser's questions about the last result. They change nothing."""

from __future__ import annotations

import base64
import tempfile
from pathlib import Path
from typing import Any

from vkkit.errors import UsageError
from vkkit.glsl.compile import Compiled
from vkkit.results.result import Result
from vkkit.results.tables import settings_text
from vkkit.workbench import charts
from vkkit.workbench.loop import Loop
from vkkit.workbench.page import encoded
from vkkit.workbench.studies import Studies
from vkkit.workbench.subject import Draft, steps_of
from vkkit.workbench.tabs import code, driver, history
from vkkit.workbench.tabs.output import Output
from vkkit.workbench.trial import Trial

_TIMED_REVISIONS = 500


class Views:
    def __init__(self, loop: Loop, studies: Studies) -> None:
        self._loop, self._studies = loop, studies
        self._output: Output | None = None  # kept for zooming

    def show(self, tab: str, **options: Any) -> dict[str, Any]:
        if tab == "history":
            return self._history(**options)
        if tab in ("compare", "tune", "roofline", "hunt"):
            return self._study(tab)
        trial = self._loop.trial
        if trial is None:
            return {"note": "Nothing has run yet."}
        shown: dict[str, Any] = getattr(self, f"_{tab}_tab")(trial, **options)
        return {"serial": trial.serial, **shown}

    def export(self, tab: str, suffix: str, **options: Any) -> str:
        """The tab's plot, or a result's table, as a file in base 64."""
        trial, found = self._loop.trial, self._result(tab)
        if found is not None:
            with tempfile.TemporaryDirectory() as folder:
                found[1].save(path := Path(folder, f"result.{Path(suffix).name}"))
                return base64.b64encode(path.read_bytes()).decode()
        drawn = self.show(tab, **options).get("charts")
        if trial is None or not drawn:
            raise UsageError("this tab has nothing to export yet")
        device = trial.report.device
        return encoded(charts.figure(trial.kernel.name, f"{device} ({device.driver})", drawn), suffix)

    def _result(self, study: str) -> tuple[int, Result] | None:
        """The comparison that follows each run stands until a longer one is asked for."""
        found, trial = self._studies.results.get(study), self._loop.trial
        if study == "compare" and trial and trial.comparison and (found is None or found[0] < trial.serial):
            return trial.serial, trial.comparison
        return found

    def _study(self, study: str) -> dict[str, Any]:
        found = self._result(study)
        if found is None:
            return {}
        serial, result = found
        plotted = study != "hunt"  # its case is better seen in the tab Output
        image = encoded(result.plot(), "png", dpi=150) if plotted else None
        return {"serial": serial, "html": result._repr_html_(), "image": image}

    def difference(self, revision: int, against: str) -> list[tuple[str, str]]:
        """What a revision changed from the one before it, or what has changed since."""
        journal = self._loop.journal
        if against == "editor":
            with self._loop.lock:
                return history.difference(journal.draft(revision), self._loop.desk.draft)
        before = journal.draft(revision - 1) if revision > 1 else Draft({}, {})
        return history.difference(before, journal.draft(revision))

    def conflict(self, file: str) -> list[tuple[str, str]]:
        with self._loop.lock:
            document = self._loop.desk.document(file)
            return history.difference(
                Draft({file: document.saved or ""}, {}), Draft({file: document.text}, {})
            )

    def _history(self, newest: int) -> dict[str, Any]:
        summaries = self._loop.journal.summaries(newest)
        return {"rows": [history.row(number, summary) for number, summary in reversed(summaries.items())]}

    def _chosen_output(self, trial: Trial, name: str | None) -> Output | None:
        outputs = {key: found for key, found in trial.report.outputs.items() if found.size}
        if not outputs:
            return None
        found = outputs.get(name or "") or max(outputs.values(), key=lambda output: output.excess)
        if self._output is None or self._output.accuracy is not found:
            self._output = Output(found)
        return self._output

    def _output_tab(self, trial: Trial, name: str | None = None, **options: Any) -> dict[str, Any]:
        output = self._chosen_output(trial, name)
        if output is None:
            return {"note": "This run gave no output."}
        found = output.accuracy
        figures = {"max relative": found.max_rel, "max ULP": found.max_ulp, "NMSE": found.nmse}
        return output.view(**options) | {
            "name": found.name,
            "names": list(trial.report.outputs),
            "type": f"{found.dtype}{list(found.shape)}",
            "figures": [f"{label} {value:.3g}" for label, value in figures.items()],
            "tolerance": str(found.tolerance),
        }

    def _workgroups_tab(self, trial: Trial) -> dict[str, Any]:
        output = self._chosen_output(trial, None)
        if output is None:
            return {"note": "This run gave no output."}
        drawn, assumed = output.by_invocation(trial.report.worst.grids[-1])
        return {"charts": drawn, "note": f"For {output.accuracy.name}, assuming that {assumed}."}

    def _time_tab(self, trial: Trial) -> dict[str, Any]:
        chart = history.time_chart(self._loop.journal.summaries(_TIMED_REVISIONS))
        if chart is None:
            return {"note": "No revision has been timed yet."}
        steps = {step: f"{us:,.1f} µs" for step, us in trial.timing.steps_us.items()} if trial.timing else {}
        notes = [
            "Crosses mark revisions that fail. Click a point to see its changes.",
            f"Steps: {settings_text(steps)}." * bool(steps),
            "Timed on a CPU driver, which says little about any GPU." * (trial.report.device.kind == "cpu"),
        ]
        return {"charts": [chart], "note": " ".join(filter(None, notes))}

    def _compiled(self, trial: Trial, debug: bool = False) -> dict[str, Compiled]:
        kernel = trial.kernel.replace(debug=True) if debug else trial.kernel
        found = kernel.compile(trial.case, self._loop.runner.device)
        return found if isinstance(found, dict) else {"": found}

    def _interface_tab(self, trial: Trial) -> dict[str, Any]:
        grids = dict(zip(steps_of(trial.kernel), trial.report.worst.grids, strict=False))
        tables = [
            {"title": step, "rows": list(code.interface_rows(compiled.interface, grids.get(step)))}
            for step, compiled in self._compiled(trial).items()
        ]
        return {"tables": tables}

    def _spirv_tab(self, trial: Trial) -> dict[str, Any]:
        return {"lines": code.listing(self._compiled(trial, debug=True))}

    def _printed_tab(self, trial: Trial) -> dict[str, Any]:
        return code.printed(trial.report.worst.printed)

    def _driver_tab(self, trial: Trial) -> dict[str, Any]:
        loop, now = self._loop, trial.summary()
        device = loop.runner.device
        tables = [driver.memory_table(device.memory)] if device else []
        if not now.statistics:
            timed = trial.timing.device if trial.timing else None
            needed = "VK_KHR_pipeline_executable_properties"
            note = timed and f"{timed} gives no statistics, such as registers and spills. " + (
                f"Its driver lacks {needed}."
                if timed.backend == "vulkan"
                else "They need the back end vulkan."
            )
            return {"tables": tables, "note": note}
        if loop.pinned is None and trial.comparison:
            measured = trial.comparison.cases[0].entries[0].measurement
            before = measured.statistics if measured else {}
            return {
                "tables": [
                    driver.statistics_table(now.statistics, trial.revision, before, "baseline"),
                    *tables,
                ]
            }
        if loop.pinned is None or loop.pinned == trial.revision:
            earlier = {
                f"revision {number}": found
                for number, found in loop.journal.summaries(_TIMED_REVISIONS).items()
                if number < trial.revision
            }
        else:
            earlier = {f"pinned #{loop.pinned}": loop.journal.summary(loop.pinned)}
        alike = [(label, found.statistics) for label, found in earlier.items() if found.device == now.device]
        label, before = next((pair for pair in reversed(alike) if pair[1]), ("", {}))
        return {"tables": [driver.statistics_table(now.statistics, trial.revision, before, label), *tables]}
