"""The tabs Output and Workgroups: every element of a result, in pictures that never drop a wrong one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vkkit.checking.accuracy import Accuracy
from vkkit.checking.report import Grid
from vkkit.tensor.types import Array
from vkkit.workbench.charts import EXCESS, EXCESS_RANGE, Cells, Chart, Points, excess_points, finite_range

_ROWS, _COLUMNS, _POINTS = 48, 80, 256  # the most that a chart has
_NEIGHBOURS = 7
Span = Sequence[int]  # start and stop


class Output:
    """One output as planes of rows and columns. Axes of length 1 are passed over."""

    def __init__(self, accuracy: Accuracy) -> None:
        self.accuracy = accuracy
        self._axes = [axis for axis, length in enumerate(accuracy.shape) if length != 1]
        lengths = [accuracy.shape[axis] for axis in self._axes]
        self.leading, self.plane = tuple(lengths[:-2]), (1, 1, *lengths)[-2:]
        arrays = (array.reshape(*self.leading, *self.plane) for array in accuracy.arrays())
        self._actual, self._expected, self._excess = arrays

    def view(
        self,
        plane: Sequence[int] | None = None,
        window: Sequence[Span] | None = None,
        focus: Sequence[Span] | None = None,
    ) -> dict[str, Any]:
        """`window` and `focus` are spans of rows and of columns. The worst element in `focus` is picked."""
        if plane is None or len(plane) != len(self.leading):
            # The report's own choice, which is made in more precision than these arrays have.
            at = [self.accuracy.worst[0].at[axis] for axis in self._axes]
            plane, (row, column) = at[:-2], [0, 0, *at][-2:]
            focus = focus or window or [(row, row + 1), (column, column + 1)]
        lead = tuple(min(index, length - 1) for index, length in zip(plane, self.leading, strict=True))
        rows, columns = self._within(window)
        near_rows, near_columns = self._within(focus or window)
        down, across = _worst(self._excess[lead][near_rows, near_columns])
        row, column = near_rows.start + down, near_columns.start + across
        return {
            "leading": self.leading,
            "extent": self.plane,
            "plane": lead,
            "window": [(rows.start, rows.stop), (columns.start, columns.stop)],
            "focus": (row, column),
            "at": self._index((*lead, row, column)),
            "wrong": bool(self._excess[(*lead, row, column)] > 1),
            "charts": self._charts(lead, rows, columns),
            "neighbours": self._neighbours(lead, row, column),
        }

    def _within(self, spans: Sequence[Span] | None) -> list[slice]:
        """A span that was chosen for another size may lie outside; the whole axis stands in for it."""
        wanted = spans or [(0, length) for length in self.plane]
        return [
            slice(start, min(stop, length)) if 0 <= start < min(stop, length) else slice(0, length)
            for (start, stop), length in zip(wanted, self.plane, strict=True)
        ]

    def _index(self, place: tuple[int, ...]) -> list[int]:
        """In the output's own axes."""
        known = dict(zip(reversed(self._axes), reversed(place), strict=False))
        return [known.get(axis, 0) for axis in range(len(self.accuracy.shape))]

    def _charts(self, lead: tuple[int, ...], rows: slice, columns: slice) -> list[Chart]:
        line = rows.stop - rows.start == 1
        arrays = [array[lead][rows, columns] for array in (self._actual, self._expected, self._excess)]
        worst, row_edges, column_edges = _worst_of_cells(arrays[2], _POINTS if line else _COLUMNS)
        excess = arrays[2][worst].astype(np.float64)
        # A cell that passes shows its first element, so that the picture holds still from edit to edit.
        picks = np.where(excess > 1, worst, np.meshgrid(row_edges[:-1], column_edges[:-1], indexing="ij"))
        actual, expected = (array[tuple(picks)].astype(np.float64) for array in arrays[:2])
        shared = _shared_range(actual, expected)
        if line:
            x, bad = picks[1][0] + columns.start, excess[0] > 1
            x_range = (columns.start - 0.5, columns.stop - 0.5)
            return [
                Points("output", "index", x, actual[0], bad, x_range, shared),
                Points("reference", "index", x, expected[0], np.zeros_like(bad), x_range, shared),
                excess_points(EXCESS, "index", worst[1][0] + columns.start, excess[0], x_range),
            ]
        edges = row_edges + rows.start, column_edges + columns.start
        return [
            Cells("output", actual, *edges, shared),
            Cells("reference", expected, *edges, shared),
            Cells(EXCESS, excess.clip(*EXCESS_RANGE), *edges, (EXCESS_RANGE[0], 1), errors=True),
        ]

    def _neighbours(self, lead: tuple[int, ...], row: int, column: int) -> list[dict[str, Any]]:
        first = max(0, min(column - _NEIGHBOURS // 2, self.plane[1] - _NEIGHBOURS))
        found = []
        for near in range(first, min(first + _NEIGHBOURS, self.plane[1])):
            place = (*lead, row, near)
            actual, expected = self._actual[place].item(), self._expected[place].item()
            found.append(
                {
                    "column": near,
                    "index": ", ".join(map(str, self._index(place))),
                    "output": _value_text(actual),
                    "reference": _value_text(expected),
                    "error": "0"
                    if actual == expected or not self._excess[place]
                    else f"{actual - expected:.2g}",
                    "bad": bool(self._excess[place] > 1),
                }
            )
        return found

    def by_invocation(self, grid: Grid) -> tuple[list[Chart], str]:
        """The worst error of each workgroup and of each lane, and the mapping that this assumes."""
        excess = self._excess.reshape(-1, self.plane[1])
        (across, down, _), lanes = grid.local_size, math.prod(grid.local_size)
        if down > 1 and len(excess) > 1 and lanes == across * down:
            tiles = _padded(excess, down, across)
            tiles = tiles.reshape(len(tiles) // down, down, -1, across)
            by_group, by_lane = tiles.max(axis=(1, 3)).ravel(), tiles.max(axis=(0, 2)).ravel()
            assumed = f"each workgroup writes a tile of {down} rows by {across} columns"
        else:
            share = _share(excess.size, math.prod(grid.groups), lanes)
            runs = _padded(excess.reshape(1, -1), 1, share).reshape(-1, share)
            by_group = runs.max(axis=1)
            by_lane = (
                _padded(runs.max(axis=0, keepdims=True), 1, lanes).reshape(-1, lanes).max(axis=0)[:share]
            )
            assumed = (
                f"each workgroup writes the next {share:,} element{'s' * (share > 1)}, its lanes in turn"
            )
        return [_pooled("workgroup", by_group), _pooled("lane", by_lane)], assumed


def _worst(excess: Array) -> list[int]:
    return [int(index) for index in np.unravel_index(excess.argmax(), excess.shape)]


def _share(size: int, groups: int, lanes: int) -> int:
    """Elements for each workgroup."""
    if size % groups == 0 and not (groups - 1) * lanes < size <= groups * lanes:
        return size // groups
    return -(-size // (groups * lanes)) * lanes


def _padded(values: Array, rows: int, columns: int) -> Array:
    """With zeros up to a multiple in each axis."""
    return np.pad(values, [(0, -values.shape[0] % rows), (0, -values.shape[1] % columns)])


def _pooled(unit: str, excess: Array) -> Points:
    picks, _, _ = _worst_of_cells(excess[None], _POINTS)
    x = picks[1][0]
    return excess_points(f"worst {EXCESS} by {unit}", unit, x, excess[x], (-0.5, len(excess) - 0.5))


def _worst_of_cells(excess: Array, most_columns: int) -> tuple[tuple[Array, Array], Array, Array]:
    """The row and column of the worst element in each cell, and the cells' edges."""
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
    return picks, np.array([*range(0, rows, down), rows]), np.array([*range(0, columns, across), columns])


def _shared_range(actual: Array, expected: Array) -> tuple[float, float]:
    """One wild output must not flatten everything else, so the range stays near the reference's."""
    low, high = finite_range(expected)
    widest_low, widest_high = finite_range(actual, expected)
    return max(widest_low, low - 2 * (high - low)), min(widest_high, high + 2 * (high - low))


def _value_text(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.8g}"
