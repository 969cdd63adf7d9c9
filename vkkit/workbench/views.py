"""The contents of each tab, which the browser asks for when it shows one. Nothing here changes state."""

from __future__ import annotations

import base64
import tempfile
from pathlib import Path
from typing import Any

from vkkit.errors import UsageError
from vkkit.results.result import Result
from vkkit.results.tables import settings_text
from vkkit.runtime.cards import WELL_KNOWN
from vkkit.workbench.edit_loop import EditLoop
from vkkit.workbench.evaluation import Evaluation
from vkkit.workbench.inputs import Draft, compiled_steps, steps_of
from vkkit.workbench.static_html import encoded, time_footer
from vkkit.workbench.studies import Message, Studies
from vkkit.workbench.tabs import code, driver, history
from vkkit.workbench.tabs.output import OutputTab
from vkkit.workbench.tabs.tables import TABLE_SUFFIXES, TabTable, tables_file

_TIMED_REVISIONS = 500


class Views:
    """The method `_NAME_tab` gives the tab NAME from the last evaluation, as plain data."""

    def __init__(self, loop: EditLoop, studies: Studies) -> None:
        self._loop, self._studies = loop, studies
        self._output = OutputTab(loop.evaluator.steps)

    def show(self, tab: str, **options: Any) -> dict[str, Any]:
        if tab in ("compare", "tune", "roofline", "hunt"):
            return self._show_study(tab)
        if tab == "recorded" and self._loop.inputs.recorded:  # it needs no run, which the device may refuse
            return {"lines": code.listing({"": self._loop.inputs.recorded.binary.compile()})}
        result = self._loop.newest
        if result is None:
            return {"note": "Nothing has run yet."}
        return {"serial": result.serial, **getattr(self, f"_{tab}_tab")(result, **options)}

    def export(self, tab: str, suffix: str, **options: Any) -> str:
        """The tab's plot or tables, as a file in base 64."""
        from vkkit.plot.draw import chart_figure

        result, found = self._loop.newest, self._study_result(tab)
        if found is not None:
            with tempfile.TemporaryDirectory() as folder:
                found[1].save(path := Path(folder, f"result.{Path(suffix).name}"))
                return base64.b64encode(path.read_bytes()).decode()
        shown = self.show(tab, **options)
        contents = shown.get("tables" if suffix in TABLE_SUFFIXES else "charts")
        if result is None or not contents:
            raise UsageError("this tab has nothing to export yet")
        name, device = result.kernel.name, f"{result.report.device} ({result.report.device.driver})"
        if suffix in TABLE_SUFFIXES:
            origin = {"kernel": name, "revision": result.revision, "device": shown.get("device", device)}
            return base64.b64encode(tables_file(contents, suffix, origin)).decode()
        return encoded(chart_figure(name, shown.get("footer", device), contents), suffix)

    def _study_result(self, study: str) -> tuple[Message, Result] | None:
        """A study's origin and result. Until its button is pressed, a tab has what the draft got unasked."""
        found, last = self._studies.results.get(study), self._loop.evaluation
        if last is None or (found and found[0]["serial"] == last.serial):
            return found
        if study == "compare" and last.comparison is not None:
            options = {"mode": last.comparison.mode, "everywhere": False}
            return {"serial": last.serial, "options": options}, last.comparison
        if study == "hunt" and isinstance(last.second_look, Result):
            return {"serial": last.serial, "options": {}}, last.second_look
        return found

    def _show_study(self, study: str) -> dict[str, Any]:
        found = self._study_result(study)
        if found is None:
            return {}
        origin, result = found
        # A hunt's case is better seen in the tab Output.
        image = None if study == "hunt" else encoded(result.plot(), "png", dpi=150)
        return {**origin, "html": result._repr_html_(), "image": image, "test": getattr(result, "test", None)}

    def conflict(self, file: str) -> list[tuple[str, str]]:
        with self._loop.lock:
            document = self._loop.editor.opened[file]
            on_disk, edited = Draft({file: document.saved or ""}, {}), Draft({file: document.text}, {})
        return history.difference(on_disk, edited)

    def _output_tab(self, result: Evaluation, **choice: Any) -> dict[str, Any]:
        return self._output.show(result, **choice)

    def _workgroups_tab(self, result: Evaluation) -> dict[str, Any]:
        output = self._output.worst(result)
        if output is None:
            return {"note": "This run gave no output."}
        drawn, assumed = output.by_invocation(result.report.worst.grids[-1])
        return {"charts": drawn, "note": f"For {output.accuracy.name}, assuming that {assumed}."}

    def _time_tab(self, result: Evaluation) -> dict[str, Any]:
        summaries = self._loop.journal.summaries(_TIMED_REVISIONS)
        chart = history.time_chart(summaries)
        if chart is None:
            return {"note": "No revision has been timed yet."}
        times = result.timing.steps_us if result.timing else {}
        steps = {step: f"{us:,.1f} µs" for step, us in times.items()}
        footer = time_footer(summaries[int(chart.x[-1])])
        notes = [
            "Crosses mark revisions that fail. Click a point to see its changes.",
            f"Steps: {settings_text(steps)}." * bool(steps),
            footer,
        ]
        return {"charts": [chart], "note": " ".join(filter(None, notes)), "footer": footer}

    def _interface_tab(self, result: Evaluation) -> dict[str, Any]:
        grids = dict(zip(steps_of(result.kernel), result.report.worst.grids, strict=False))
        tables = [
            TabTable(list(code.interface_rows(compiled.interface, grids.get(step))), title=step)
            for step, compiled in compiled_steps(result.kernel, result.case, self._loop.thread.device).items()
        ]
        if recorded := self._loop.inputs.recorded:
            tables += code.recorded_tables(recorded.dispatch)
        return {"tables": tables}

    def _spirv_tab(self, result: Evaluation) -> dict[str, Any]:
        kernel = result.kernel.replace(debug=True)
        return {"lines": code.listing(compiled_steps(kernel, result.case, self._loop.thread.device))}

    def _printed_tab(self, result: Evaluation) -> dict[str, Any]:
        return code.printed(result.report.worst.printed)

    def _driver_tab(self, result: Evaluation, card: str = "") -> dict[str, Any]:
        return (self._on_card(result, card) if card else self._on_device(result)) | {"cards": WELL_KNOWN}

    def _on_card(self, result: Evaluation, card: str) -> dict[str, Any]:
        evaluator, device = self._loop.evaluator, self._loop.thread.device
        kernels = (
            evaluator.rivals(result, device) if device and evaluator.baseline_name else {"": result.kernel}
        )
        return driver.on_card(card, kernels, result.case, result.revision)

    def _on_device(self, result: Evaluation) -> dict[str, Any]:
        device, timing = self._loop.thread.device, result.timing
        tables = [driver.memory_table(device.memory)] if device else []
        if timing is None or not timing.statistics:
            return {"tables": tables, "note": timing and driver.why_no_statistics(timing.device)}
        label, before = self._earlier_statistics(result)
        table = driver.statistics_table(timing.statistics, result.revision, before, label)
        return {"tables": [table, *tables]}

    def _earlier_statistics(self, result: Evaluation) -> tuple[str, dict[str, float]]:
        """The driver's statistics of the baseline, or else of the revision before, with a label for them."""
        journal, pinned = self._loop.journal, self._loop.evaluator.pinned
        if pinned is None and result.comparison is not None:
            measured = result.comparison.cases[0].entries[0].measurement
            return "baseline", measured.statistics if measured else {}
        if pinned is None or pinned == result.revision:
            summaries = journal.summaries(_TIMED_REVISIONS).items()
            earlier = [(f"revision {number}", old) for number, old in summaries if number < result.revision]
        else:
            earlier = [(f"pinned #{pinned}", journal.summary(pinned))]
        device = result.summary().device
        alike = [(label, old.statistics) for label, old in earlier if old.device == device and old.statistics]
        return alike[-1] if alike else ("", {})
