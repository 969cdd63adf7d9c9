"""The tabs Output and Workgroups. A mark that stands for many elements shows the worst of them.

An element's *excess* is its error divided by its tolerance, so it fails above 1.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import vkkit
from vkkit.checking.accuracy import Accuracy
from vkkit.checking.report import Grid
from vkkit.plot import charts
from vkkit.plot.charts import DRAWABLE, EXCESS, Cells, Chart, Points, excess_points, finite_range
from vkkit.tensor.types import Array
from vkkit.workbench.chain_steps import ChainSteps, ComparedOutput
from vkkit.workbench.evaluation import Evaluation
from vkkit.workbench.tabs.tables import TabTable

_ROWS, _COLUMNS, _POINTS = 48, 80, 256  # the most cells or points that a chart has
_NEIGHBOURS = 7  # elements in the table below the charts
_LEAST_RANGE = 1e-3  # of the values' magnitude
_PASSING_SHARE = 1 / 32  # of the colour range: the most that a difference within the tolerance may take
Span = Sequence[int]  # start and stop


class OutputTab:
    """Chooses the tensor to show: an output, or a chain's scratch as one step left it."""

    def __init__(self, steps: ChainSteps) -> None:
        self._steps = steps
        self._kept: OutputView | None = None  # for zooming

    def worst(self, result: Evaluation) -> OutputView | None:
        """The output with the worst error."""
        outputs = [found for found in result.report.outputs.values() if found.size]
        return self._view_of(max(outputs, key=lambda found: found.excess)) if outputs else None

    def show(
        self,
        result: Evaluation,
        name: str | None = None,
        step: str | None = None,
        chosen_for: int | None = None,
        **place: Any,
    ) -> dict[str, Any]:
        """`name`, `step` and `place` are the user's choice, made for the result with the serial `chosen_for`.

        A later result keeps that choice, unless it would hide every wrong element of the outputs.
        """
        outputs, worst = result.report.outputs, self.worst(result)
        if worst is None:
            return {"note": "This run gave no output."}
        choices = self._choices(result)
        if (name or "").partition(".")[0] in _scratch_names(result) or (
            step and {"name": name, "step": step} in choices
        ):
            return {"choices": choices, **self._step_output(result, name, step, place)}
        output = self._view_of(outputs[name]) if name in outputs and outputs[name].size else worst
        shown = output.view(**place)
        hidden = worst.accuracy.excess > 1 and not shown["any_wrong"]
        if hidden and chosen_for != result.serial:
            output, shown, hidden = worst, worst.view(), False
        found = output.accuracy
        figures = {"max relative": found.max_rel, "max ULP": found.max_ulp, "NMSE": found.nmse}
        return shown | {
            "choices": choices,
            "step": None,
            "hidden": hidden,
            "figures": [f"{label} {value:.3g}" for label, value in figures.items()],
        }

    def _view_of(self, accuracy: Accuracy, *more: Any) -> OutputView:
        if self._kept is None or self._kept.accuracy is not accuracy:
            self._kept = OutputView(accuracy, *more)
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
        self, result: Evaluation, name: str | None, step: str | None, place: dict[str, Any]
    ) -> dict[str, Any]:
        if (written := self._steps.known(result)) is None:
            return {"name": name, "pending": True, "note": "Running the steps one at a time…"}
        own = [one for one in written if name in (one.accuracy.name, one.accuracy.name.partition(".")[0])]
        if not own:
            return {"name": name, "note": f"No step writes {name}, or it is empty."}
        found = next((one for one in own if one.step == step), own[-1])
        reference = f"revision {found.revision}" if found.revision else None
        shown = self._view_of(found.accuracy, reference, found.unwritten).view(**place)
        return shown | {"step": found.step, "figures": _step_figures(found)}


def _scratch_names(result: Evaluation) -> list[str]:
    return list(result.kernel.scratch) if isinstance(result.kernel, vkkit.Chain) else []


def _step_figures(found: ComparedOutput) -> list[str]:
    wrong, unwritten = found.accuracy.wrong, np.count_nonzero(found.unwritten)
    figures = [f"{unwritten:,} unwritten"] if unwritten else []
    if found.revision:
        return [*figures, f"{wrong:,} changed since revision {found.revision}"]
    return [*figures, *([f"{wrong:,} not finite"] if wrong else []), "no reference"]


class OutputView:
    """One output, seen as a stack of matrices so that the user can page and zoom through it.

    Axes of length 1 are dropped. `plane` is the shape of the last two axes that remain, and `leading` is the
    shape of those before them.
    """

    def __init__(
        self, accuracy: Accuracy, reference: str | None = "reference", unwritten: Array | None = None
    ) -> None:
        """`reference` is the title of what it is compared with. With None, only the values are shown."""
        self.accuracy, self._reference = accuracy, reference
        self._axes = [axis for axis, length in enumerate(accuracy.shape) if length != 1]
        lengths = [accuracy.shape[axis] for axis in self._axes]
        self.leading, self.plane = tuple(lengths[:-2]), (1, 1, *lengths)[-2:]
        arrays = (array.reshape(*self.leading, *self.plane) for array in accuracy.arrays())
        self._actual, self._expected, self._excess = arrays
        self._unwritten = None if unwritten is None else unwritten.reshape(self._actual.shape)

    def view(
        self,
        plane: Sequence[int] | None = None,
        window: Sequence[Span] | None = None,
        focus: Sequence[Span] | None = None,
        at: Sequence[int] | None = None,
    ) -> dict[str, Any]:
        """All that the tab Output shows.

        `plane` has an index for each leading axis, and `window` the spans of rows and columns to chart. The
        worst element within the spans of `focus` is marked. By default that is the worst of the output,
        or the element with the index `at`.
        """
        if plane is None or len(plane) != len(self.leading):
            # Start at the report's worst element. It was chosen in float64, and `_excess` is float32.
            at = at if at and len(at) == len(self.accuracy.shape) else self.accuracy.worst[0].at
            at = [at[axis] for axis in self._axes]
            plane, (row, column) = at[:-2], [0, 0, *at][-2:]
            focus = focus or window or [(row, row + 1), (column, column + 1)]
        lead = tuple(min(index, length - 1) for index, length in zip(plane, self.leading, strict=True))
        rows, columns = self._slices(window)
        near_rows, near_columns = self._slices(focus or window)
        near = self._excess[lead][near_rows, near_columns]
        down, across = divmod(int(near.argmax()), near.shape[1])
        row, column = near_rows.start + down, near_columns.start + across
        neighbours, found = self._neighbours(lead, row, column), self.accuracy
        fields = ["index", "output", *(["reference", "error"] if self._reference else [])]
        header = [self._reference if field == "reference" and self._reference else field for field in fields]
        return {
            "name": found.name,
            "type": f"{found.dtype}{list(found.shape)}",
            "tolerance": str(found.tolerance),
            "leading": self.leading,
            "extent": self.plane,
            "plane": lead,
            "window": [(rows.start, rows.stop), (columns.start, columns.stop)],
            "focus": (row, column),
            "at": self._index((*lead, row, column)),
            "wrong": bool(self._excess[(*lead, row, column)] > 1),
            "any_wrong": bool(self._excess[lead][rows, columns].max() > 1),
            "charts": self._charts(lead, rows, columns)[: None if self._reference else 1],
            "neighbours": list(map(_as_text, neighbours)),
            "fields": list(zip(fields, header, strict=True)),
            "tables": [
                TabTable([[near[field] for field in fields] for near in neighbours], header, found.name)
            ],
        }

    def _slices(self, spans: Sequence[Span] | None) -> list[slice]:
        """Spans of rows and columns as slices. A span outside the matrix gives the whole axis."""
        wanted = spans or [(0, length) for length in self.plane]
        return [
            slice(start, min(stop, length)) if 0 <= start < min(stop, length) else slice(0, length)
            for (start, stop), length in zip(wanted, self.plane, strict=True)
        ]

    def _index(self, place: tuple[int, ...]) -> list[int]:
        """The index in the output's own shape of a place in the stack of matrices."""
        known = dict(zip(reversed(self._axes), reversed(place), strict=False))
        return [known.get(axis, 0) for axis in range(len(self.accuracy.shape))]

    def _charts(self, lead: tuple[int, ...], rows: slice, columns: slice) -> list[Chart]:
        """The output, the reference and the error in a window: points for one row, and else cells."""
        line = rows.stop - rows.start == 1
        arrays = [array[lead][rows, columns] for array in (self._actual, self._expected, self._excess)]
        worst, row_edges, column_edges = _worst_of_cells(arrays[2], _POINTS if line else _COLUMNS)
        excess = arrays[2][worst].astype(np.float64)
        # A cell that passes shows its first element, so that the picture holds still from edit to edit.
        picks = np.where(excess > 1, worst, np.meshgrid(row_edges[:-1], column_edges[:-1], indexing="ij"))
        actual, expected = (array[tuple(picks)].astype(np.float64) for array in arrays[:2])
        shared = _shared_range(actual, expected, excess <= 1)
        title = self._reference or ""
        if line:
            x, bad = picks[1][0] + columns.start, excess[0] > 1
            x_range = (columns.start - 0.5, columns.stop - 0.5)
            return [
                Points("output", "index", x, actual[0], bad, x_range, shared),
                Points(title, "index", x, expected[0], np.zeros_like(bad), x_range, shared),
                excess_points(EXCESS, "index", worst[1][0] + columns.start, excess[0], x_range),
            ]
        edges = row_edges + rows.start, column_edges + columns.start
        return [
            Cells("output", actual, *edges, shared),
            Cells(title, expected, *edges, shared),
            charts.excess_cells(EXCESS, excess, *edges),
        ]

    def _neighbours(self, lead: tuple[int, ...], row: int, column: int) -> list[dict[str, Any]]:
        """The elements to each side of the marked one."""
        first = max(0, min(column - _NEIGHBOURS // 2, self.plane[1] - _NEIGHBOURS))
        places = [(*lead, row, near) for near in range(first, min(first + _NEIGHBOURS, self.plane[1]))]
        return list(map(self._element, places))

    def _element(self, place: tuple[int, ...]) -> dict[str, Any]:
        actual, expected, excess = (a[place].item() for a in (self._actual, self._expected, self._excess))
        unwritten = self._unwritten is not None and self._unwritten[place]
        return {
            "column": place[-1],
            "index": ", ".join(map(str, self._index(place))),
            "output": "unwritten" if unwritten else actual,
            "reference": expected,
            "error": 0 if actual == expected or not excess else actual - expected,
            "bad": bool(excess > 1),
        }

    def by_invocation(self, grid: Grid) -> tuple[list[Chart], str]:
        """Charts of the worst error of each workgroup and of each lane.

        Which invocation wrote an element is guessed from the grid. The returned text states the guess.
        """
        excess = self._excess.reshape(-1, self.plane[1])
        (across, down, _), lanes = grid.local_size, math.prod(grid.local_size)
        if down > 1 and len(excess) > 1 and lanes == across * down:
            tiles = _padded(excess, down, across)
            tiles = tiles.reshape(len(tiles) // down, down, -1, across)
            by_group, by_lane = tiles.max(axis=(1, 3)).ravel(), tiles.max(axis=(0, 2)).ravel()
            assumed = f"each workgroup writes a tile of {down} rows by {across} columns"
        else:
            share = _elements_per_group(excess.size, math.prod(grid.groups), lanes)
            runs = _padded(excess.reshape(1, -1), 1, share).reshape(-1, share)
            by_group = runs.max(axis=1)
            by_offset = _padded(runs.max(axis=0, keepdims=True), 1, lanes)
            by_lane = by_offset.reshape(-1, lanes).max(axis=0)[:share]
            elements = f"{share:,} elements" if share > 1 else "1 element"
            assumed = f"each workgroup writes the next {elements}, its lanes in turn"
        return [_chart_by("workgroup", by_group), _chart_by("lane", by_lane)], assumed


def _elements_per_group(size: int, groups: int, lanes: int) -> int:
    """Guess how many consecutive elements each workgroup writes.

    It is an equal share if the size allows, unless one element for each lane fits the grid too. Otherwise it
    is the least multiple of the lanes that covers the output.
    """
    if size % groups == 0 and not (groups - 1) * lanes < size <= groups * lanes:
        return size // groups
    return -(-size // (groups * lanes)) * lanes


def _padded(values: Array, rows: int, columns: int) -> Array:
    """The matrix padded with zeros to a multiple of `rows` and of `columns`."""
    return np.pad(values, [(0, -values.shape[0] % rows), (0, -values.shape[1] % columns)])


def _chart_by(unit: str, excess: Array) -> Points:
    """The error chart for an excess that is given by "workgroup" or by "lane", as `unit` says."""
    picks, _, _ = _worst_of_cells(excess[None], _POINTS)
    x = picks[1][0]
    return excess_points(f"worst {EXCESS} by {unit}", unit, x, excess[x], (-0.5, len(excess) - 0.5))


def _worst_of_cells(excess: Array, most_columns: int) -> tuple[tuple[Array, Array], Array, Array]:
    """Divide a matrix into cells. Return each cell's worst (row, column), and the cells' edges."""
    rows, columns = excess.shape
    down, across = -(-rows // _ROWS), -(-columns // most_columns)
    picked_rows, picked_columns = [], []
    for top in range(0, rows, down):
        band = excess[top : top + down]
        cells = _padded(band.max(axis=0, keepdims=True), 1, across).reshape(-1, across)
        worst = cells.argmax(axis=1) + np.arange(0, columns, across)
        picked_columns.append(worst)
        picked_rows.append(top + band[:, worst].argmax(axis=0))
    picks = np.array(picked_rows), np.array(picked_columns)
    return picks, charts.cell_edges(rows, down), charts.cell_edges(columns, across)


def _shared_range(actual: Array, expected: Array, passes: Array) -> tuple[float, float]:
    """One range for the output and the reference. It stays near the latter's, despite wild outputs.

    It is wide enough that rounding errors look alike, even where all the values are nearly equal.
    """
    low, high = finite_range(expected)
    widest_low, widest_high = finite_range(actual, expected)
    low, high = max(widest_low, low - 2 * (high - low)), min(widest_high, high + 2 * (high - low))
    passes = passes & (np.abs(actual) < DRAWABLE) & (np.abs(expected) < DRAWABLE)
    rounding = float(np.abs(actual[passes] - expected[passes]).max(initial=0))
    least = max(rounding / _PASSING_SHARE, _LEAST_RANGE * max(abs(low), abs(high)) * bool(rounding))
    padding = max(0.0, least - (high - low)) / 2
    return low - padding, high + padding


def _as_text(element: dict[str, Any]) -> dict[str, Any]:
    """An element as the page shows it. Export gets its numbers whole."""
    digits = {"output": 8, "reference": 8, "error": 2}
    return element | {
        field: f"{element[field]:.{count}g}" if isinstance(element[field], float) else str(element[field])
        for field, count in digits.items()
    }
