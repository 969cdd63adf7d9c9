"""Charts as plain data. `draw.py` draws them with matplotlib, and the workbench's `chart.jsx` as SVG.

An element's *excess* is its error divided by its tolerance, so it fails above 1.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vkkit.tensor.types import Array

EXCESS = "error / tolerance"
DRAWABLE = 1e300  # larger values overflow the arithmetic of an axis
_LEAST_EXCESS = 1e-4  # the bottom of the logarithmic scale
_EXCESS_TOPS = (10, 1e4, 1e8, 1e12)  # only a few, so that the axis rarely moves from one edit to the next
Range = tuple[float, float]


@dataclass(frozen=True)
class Points:
    """A scatter plot of dots, with a cross for each point that fails."""

    title: str
    x_label: str
    x: Array
    y: Array  # a value that is not finite is drawn at the top
    bad: Array  # true for each point that fails
    x_range: Range
    y_range: Range
    logarithmic: bool = False  # the y axis
    level: float | None = None  # the height of a dashed line
    spread: Array | None = None  # error bars, this far to each side of y; a line then joins the points
    diagonal: bool = False  # x is a reference value and not an index, so the line y = x is drawn
    y_label: str = ""
    kind: str = "points"  # tells the browser which class this is


@dataclass(frozen=True)
class Cells:
    """A heat map in which each cell covers a block of a matrix. Cells that fail are orange."""

    title: str
    values: Array  # a cell fails if its value is not finite
    rows: Array  # the first row of each cell, and then the end of the last cell
    columns: Array  # likewise
    range: Range  # of the colour scale
    errors: bool = False  # the values are excesses: the scale is logarithmic, and a cell above 1 fails
    x_label: str = "column"
    y_label: str = "row"
    kind: str = "cells"


Chart = Points | Cells


def finite_range(*arrays: Array, margin: float = 0) -> Range:
    """An axis range that holds all drawable values, widened at each end by the share `margin`."""
    values = np.concatenate([array.ravel() for array in arrays])
    values = values[np.abs(values) < DRAWABLE]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    padding = (high - low) * margin if low < high else abs(low) / 2 or 1
    return low - padding, high + padding


def cell_edges(length: int, step: int) -> Array:
    """The edges of cells of `step` elements along an axis. The last cell may be shorter."""
    return np.array([*range(0, length, step), length])


def cell_centres(edges: Array) -> Array:
    """The index in the middle of each cell."""
    return np.asarray((edges[:-1] + edges[1:] - 1) / 2)


def excess_points(title: str, x_label: str, x: Array, excess: Array, x_range: Range) -> Points:
    """The error chart along one axis, with a dashed line at the tolerance."""
    largest = excess[np.isfinite(excess)].max(initial=0)
    y_range = _LEAST_EXCESS, next((top for top in _EXCESS_TOPS if top > largest), _EXCESS_TOPS[-1])
    y = excess.astype(np.float64).clip(*y_range)
    return Points(title, x_label, x, y, excess > 1, x_range, y_range, True, level=1, y_label=EXCESS)


def excess_cells(title: str, excess: Array, rows: Array, columns: Array) -> Cells:
    """The error chart over two axes. All failing cells look alike, so their excess is cut off at 2."""
    return Cells(title, excess.clip(_LEAST_EXCESS, 2), rows, columns, (_LEAST_EXCESS, 1), errors=True)
