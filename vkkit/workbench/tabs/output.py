"""The tab Output: which tensor it shows, and whether as a picture."""

from __future__ import annotations

from typing import Any

import numpy as np

import vkkit
from vkkit.checking.accuracy import Accuracy
from vkkit.workbench.chain_steps import ChainSteps, ComparedOutput
from vkkit.workbench.evaluation import Evaluation
from vkkit.workbench.tabs.output_view import OutputView, is_picture


class OutputTab:
    """Chooses the tensor to show: an output, or a chain's scratch as one step left it."""

    def __init__(self, steps: ChainSteps) -> None:
        self._steps = steps
        self._kept: OutputView | None = None  # for zooming

    def worst(self, result: Evaluation) -> OutputView | None:
        """The output with the worst error."""
        found = _worst_output(result)
        return self._view_of(found, None) if found else None

    def show(
        self,
        result: Evaluation,
        name: str | None = None,
        step: str | None = None,
        chosen_for: int | None = None,
        picture: bool | None = None,
        **place: Any,
    ) -> dict[str, Any]:
        """The arguments are the user's choice, made for the result with the serial `chosen_for`.

        A later result keeps that choice, unless it would hide every wrong element of the outputs.
        """
        outputs, worst = result.report.outputs, _worst_output(result)
        if worst is None:
            return {"note": "This run gave no output."}
        choices = self._choices(result)
        if (name or "").partition(".")[0] in _scratch_names(result) or (
            step and {"name": name, "step": step} in choices
        ):
            return {"choices": choices, **self._step_output(result, name, step, picture, place)}
        found = outputs[name] if name in outputs and outputs[name].size else worst
        shown = self._view_of(found, picture).view(**place)
        hidden = worst.excess > 1 and not shown["any_wrong"]
        if hidden and chosen_for != result.serial:
            shown = self._view_of(worst, picture if found is worst else None).view()
            found, hidden = worst, False
        figures = {"max relative": found.max_rel, "max ULP": found.max_ulp, "NMSE": found.nmse}
        return shown | {
            "choices": choices,
            "step": None,
            "hidden": hidden,
            "figures": [f"{label} {value:.3g}" for label, value in figures.items()],
        }

    def _view_of(self, accuracy: Accuracy, picture: bool | None, *more: Any) -> OutputView:
        picture = is_picture(accuracy, picture)
        if self._kept is None or self._kept.accuracy is not accuracy or self._kept.picture != picture:
            self._kept = OutputView(accuracy, picture, *more)
        return self._kept

    def _choices(self, result: Evaluation) -> list[dict[str, Any]]:
        """The outputs, then what the steps write on the way. Until they have run again, only its names."""
        choices = [{"name": name, "step": None} for name in result.report.outputs]
        if (written := self._steps.known(result)) is None:
            return [*choices, *({"name": name, "step": None} for name in _scratch_names(result))]
        last = {one.accuracy.name: one for one in written if one.accuracy.name in result.report.outputs}
        earlier = [one for one in written if last.get(one.accuracy.name) is not one]
        return [*choices, *({"name": one.accuracy.name, "step": one.step} for one in earlier)]

    def _step_output(
        self,
        result: Evaluation,
        name: str | None,
        step: str | None,
        picture: bool | None,
        place: dict[str, Any],
    ) -> dict[str, Any]:
        if (written := self._steps.known(result)) is None:
            return {"name": name, "pending": True, "note": "Running the steps one at a time…"}
        own = [one for one in written if name in (one.accuracy.name, one.accuracy.name.partition(".")[0])]
        if not own:
            return {"name": name, "note": f"No step writes {name}, or it is empty."}
        found = next((one for one in own if one.step == step), own[-1])
        reference = f"revision {found.revision}" if found.revision else None
        shown = self._view_of(found.accuracy, picture, reference, found.unwritten).view(**place)
        return shown | {"step": found.step, "figures": _step_figures(found)}


def _worst_output(result: Evaluation) -> Accuracy | None:
    outputs = [found for found in result.report.outputs.values() if found.size]
    return max(outputs, key=lambda found: found.excess, default=None)


def _scratch_names(result: Evaluation) -> list[str]:
    return list(result.kernel.scratch) if isinstance(result.kernel, vkkit.Chain) else []


def _step_figures(found: ComparedOutput) -> list[str]:
    wrong, unwritten = found.accuracy.wrong, np.count_nonzero(found.unwritten)
    figures = [f"{unwritten:,} unwritten"] if unwritten else []
    if found.revision:
        return [*figures, f"{wrong:,} changed since revision {found.revision}"]
    return [*figures, *([f"{wrong:,} not finite"] if wrong else []), "no reference"]
