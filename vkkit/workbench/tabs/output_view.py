"""One tensor, for the tabs Output and Workgroups.

A mark that stands for many elements shows the worst of them.
An element's *excess* is its error divided by its tolerance, so it fails above 1.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vkkit.checking.accuracy import Accuracy, picture_axes
from vkkit.checking.report import Grid
from vkkit.plot import charts
from vkkit.plot.charts import (
    EXCESS,
    Cells,
    Chart,
    Points,
    excess_points,
    padded,
    shared_range,
    worst_of_cells,
)
from vkkit.plot.pictures import pictures, worst_channel
from vkkit.tensor.types import Array
from vkkit.workbench.tabs.tables import TabTable

_ROWS, _COLUMNS, _POINTS = 48, 80, 256  # the most cells or points that a chart has
_NEIGHBOURS = 7  # elements in the table below the charts
_MOST_CHANNELS = 4
Span = Sequence[int]  # start and stop


def is_picture(accuracy: Accuracy, chosen: bool | None) -> bool:
    """Whether to show a tensor as a picture: as the user chose, or else if the shader wrote an image."""
    return len(accuracy.shape) > 1 and bool(picture_axes(accuracy) if chosen is None else chosen)


class OutputView:
    """One output, seen as a stack of matrices or of pictures so that the user can page and zoom through it.

    `plane` is the shape of two axes, and `leading` is the shape of those before them. Axes of length 1 are
    dropped, but for a picture's own. A picture may have an axis of `channels` after the plane.
    A *place* has an index for each leading axis, then a row, a column and a channel.
    """

    def __init__(
        self,
        accuracy: Accuracy,
        picture: bool = False,
        reference: str | None = "reference",
        unwritten: Array | None = None,
    ) -> None:
        """`reference` is the title of what it is compared with. With None, only the values are shown."""
        self.accuracy, self.picture, self._reference = accuracy, picture, reference
        shape = accuracy.shape
        guess = 3 if len(shape) > 2 and shape[-1] <= _MOST_CHANNELS else 2  # for a buffer
        self._has_channels = picture and (picture_axes(accuracy) or guess) == 3
        self.channels, end = (shape[-1], len(shape) - 1) if self._has_channels else (1, len(shape))
        self._axes = [axis for axis in range(end) if shape[axis] != 1 or (picture and axis >= end - 2)]
        lengths = [shape[axis] for axis in self._axes]
        self.leading, self.plane = tuple(lengths[:-2]), (1, 1, *lengths)[-2:]
        arrays = (array.reshape(*self.leading, *self.plane, self.channels) for array in accuracy.arrays())
        self._actual, self._expected, self._excess = arrays
        self._unwritten = None if unwritten is None else unwritten.reshape(self._actual.shape)
        self._last_slice: tuple[object, Array] | None = None

    def view(
        self,
        plane: Sequence[int] | None = None,
        window: Sequence[Span] | None = None,
        focus: Sequence[Span] | None = None,
        at: Sequence[int] | None = None,
        channel: int | None = None,
    ) -> dict[str, Any]:
        """All that the tab Output shows.

        `plane` has an index for each leading axis, and `window` the spans of rows and columns to chart. A
        picture shows one `channel`, or else all. The worst element within the spans of `focus` is marked:
        rows, columns and perhaps channels. By default that is the worst of the output, or the element with
        the index `at`.
        """
        if plane is None or len(plane) != len(self.leading):
            # Start at the report's worst element. It was chosen in float64, and `_excess` is float32.
            at = at if at and len(at) == len(self.accuracy.shape) else self.accuracy.worst[0].at
            *plane, row, column, lane = self._place(at)
            focus = focus or window or [(index, index + 1) for index in (row, column, lane)]
        lead = tuple(min(index, length - 1) for index, length in zip(plane, self.leading, strict=True))
        channel = channel if self.channels > 1 and channel in range(self.channels) else None
        lanes = slice(0, self.channels) if channel is None else slice(channel, channel + 1)
        excess = self._slice_excess(lead, lanes)
        rows, columns, _ = self._slices(window)
        near_rows, near_columns, near_lanes = self._slices(focus or window)
        near, near_lanes = excess[near_rows, near_columns], near_lanes if channel is None else lanes
        down, across = divmod(int(near.argmax()), near.shape[1])
        texel = (*lead, near_rows.start + down, near_columns.start + across)
        marked = (*texel, near_lanes.start + int(self._excess[texel][near_lanes].argmax()))
        neighbours, found = self._neighbours(marked, lanes), self.accuracy
        fields = ["index", "output", *(["reference", "error"] if self._reference else [])]
        header = [self._reference if field == "reference" and self._reference else field for field in fields]
        drawn = (
            self._pictures(lead, rows, columns, lanes) if self.picture else self._charts(lead, rows, columns)
        )
        return {
            "name": found.name,
            "type": f"{found.dtype}{list(found.shape)}",
            "tolerance": str(found.tolerance),
            "picture": self.picture if is_picture(found, True) else None,
            "leading": self.leading,
            "extent": self.plane,
            "channels": self.channels,
            "plane": lead,
            "channel": channel,
            "window": [(rows.start, rows.stop), (columns.start, columns.stop)],
            "focus": texel[-2:],
            "at": self._index(marked),
            "wrong": bool(self._excess[marked] > 1),
            "any_wrong": bool(excess[rows, columns].max() > 1),
            "charts": drawn[: None if self._reference else 1],
            "neighbours": list(map(_as_text, neighbours)),
            "fields": list(zip(fields, header, strict=True)),
            "tables": [
                TabTable([[near[field] for field in fields] for near in neighbours], header, found.name)
            ],
        }

    def _slice_excess(self, lead: tuple[int, ...], lanes: slice) -> Array:
        """The excess at each row and column, in the worst of these channels. It is kept for zooming."""
        if self._last_slice is None or self._last_slice[0] != (lead, lanes):
            self._last_slice = (lead, lanes), worst_channel(self._excess[lead][..., lanes])
        return self._last_slice[1]

    def _slices(self, spans: Sequence[Span] | None) -> list[slice]:
        """Spans of rows, columns and channels as slices. One missing or outside gives its whole axis."""
        lengths = (*self.plane, self.channels)
        return [
            slice(start, min(stop, length)) if 0 <= start < min(stop, length) else slice(0, length)
            for (start, stop), length in zip([*(spans or ()), *[(0, 0)] * 3], lengths, strict=False)
        ]

    def _index(self, place: tuple[int, ...]) -> list[int]:
        """The index of a place in the output's own shape."""
        known = dict(zip(reversed(self._axes), reversed(place[:-1]), strict=False))
        index = [known.get(axis, 0) for axis in range(len(self.accuracy.shape))]
        return [*index[:-1], place[-1]] if self._has_channels else index

    def _place(self, index: Sequence[int]) -> list[int]:
        """The inverse of `_index`."""
        kept = [index[axis] for axis in self._axes]
        return [*kept[:-2], *[0, 0, *kept][-2:], index[-1] if self._has_channels else 0]

    def _pictures(self, lead: tuple[int, ...], rows: slice, columns: slice, lanes: slice) -> list[Chart]:
        values = self._actual[lead][..., lanes], self._expected[lead][..., lanes]
        output, reference, error = pictures(*values, self._slice_excess(lead, lanes), rows, columns)
        return [output, replace(reference, title=self._reference or ""), error]

    def _charts(self, lead: tuple[int, ...], rows: slice, columns: slice) -> list[Chart]:
        """The output, the reference and the error in a window: points for one row, and else cells."""
        line = rows.stop - rows.start == 1
        arrays = [array[lead][rows, columns, 0] for array in (self._actual, self._expected, self._excess)]
        worst, row_edges, column_edges = worst_of_cells(arrays[2], _ROWS, _POINTS if line else _COLUMNS)
        excess = arrays[2][worst].astype(np.float64)
        # A cell that passes shows its first element, so that the picture holds still from edit to edit.
        picks = np.where(excess > 1, worst, np.meshgrid(row_edges[:-1], column_edges[:-1], indexing="ij"))
        actual, expected = (array[tuple(picks)].astype(np.float64) for array in arrays[:2])
        shared = shared_range(actual, expected, excess <= 1)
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

    def _neighbours(self, marked: tuple[int, ...], lanes: slice) -> list[dict[str, Any]]:
        """The channels of the marked texel if several are shown, and else the elements to each side."""
        *before, column, lane = marked
        if lanes.stop - lanes.start > 1:
            places = [(*before, column, near) for near in range(self.channels)]
        else:
            first = max(0, min(column - _NEIGHBOURS // 2, self.plane[1] - _NEIGHBOURS))
            places = [(*before, near, lane) for near in range(first, min(first + _NEIGHBOURS, self.plane[1]))]
        return [self._element(place) | {"marked": place == marked} for place in places]

    def _element(self, place: tuple[int, ...]) -> dict[str, Any]:
        actual, expected, excess = (a[place].item() for a in (self._actual, self._expected, self._excess))
        unwritten = self._unwritten is not None and self._unwritten[place]
        return {
            "place": place[-3:],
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
        excess = worst_channel(self._excess).reshape(-1, self.plane[1])
        (across, down, _), lanes = grid.local_size, math.prod(grid.local_size)
        if down > 1 and len(excess) > 1 and lanes == across * down:
            tiles = padded(excess, down, across)
            tiles = tiles.reshape(len(tiles) // down, down, -1, across)
            by_group, by_lane = tiles.max(axis=(1, 3)).ravel(), tiles.max(axis=(0, 2)).ravel()
            assumed = f"each workgroup writes a tile of {down} rows by {across} columns"
        else:
            share = _elements_per_group(excess.size, math.prod(grid.groups), lanes)
            runs = padded(excess.reshape(1, -1), 1, share).reshape(-1, share)
            by_group = runs.max(axis=1)
            by_offset = padded(runs.max(axis=0, keepdims=True), 1, lanes)
            by_lane = by_offset.reshape(-1, lanes).max(axis=0)[:share]
            elements = f"{share:,} {'texel' if self._has_channels else 'element'}{'s' * (share > 1)}"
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


def _chart_by(unit: str, excess: Array) -> Points:
    """The error chart for an excess that is given by "workgroup" or by "lane", as `unit` says."""
    picks, _, _ = worst_of_cells(excess[None], 1, _POINTS)
    x = picks[1][0]
    return excess_points(f"worst {EXCESS} by {unit}", unit, x, excess[x], (-0.5, len(excess) - 0.5))


def _as_text(element: dict[str, Any]) -> dict[str, Any]:
    """An element as the page shows it. Export gets its numbers whole."""
    digits = {"output": 8, "reference": 8, "error": 2}
    return element | {
        field: f"{element[field]:.{count}g}" if isinstance(element[field], float) else str(element[field])
        for field, count in digits.items()
    }
