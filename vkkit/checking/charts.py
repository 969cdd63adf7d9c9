"""The charts of a report: an output against its reference, and where in the output the errors are."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from vkkit.checking.accuracy import Accuracy, picture_axes
from vkkit.errors import UsageError
from vkkit.plot import charts
from vkkit.plot.pictures import pictures, worst_channel


def reference_chart(output: Accuracy) -> charts.Points:
    """The sampled and the worst elements, each at (reference, output)."""
    elements = [(one.actual, one.expected, one.excess) for one in (*output.sample, *output.worst)]
    actual, expected, excess = np.reshape(elements, (-1, 3)).T
    has_x, has_y = np.abs([expected, actual]) < charts.DRAWABLE
    shown = has_x & has_y | (excess > 1)  # a NaN or an infinity is left out where it is right
    x, y = np.where(has_x, expected, 0)[shown], np.where(has_x & has_y, actual, np.nan)[shown]
    ranges = charts.finite_range(x, margin=0.05), charts.finite_range(x, y, margin=0.05)
    title = "a sample and the worst elements" if len(output.sample) < output.size else "all elements"
    return charts.Points(
        title, "reference", x, y, excess[shown] > 1, *ranges, diagonal=True, y_label="output"
    )


def error_chart(output: Accuracy) -> charts.Chart:
    """The output's error map: points for an output of one row, and cells for one of several."""
    (height, width), (down, across) = output.error_map.extent, output.error_map.cell
    rows, columns = charts.cell_edges(height, down), charts.cell_edges(width, across)
    excess = np.array(output.error_map.excess)
    title = counts_text(output)
    if height <= 1:
        note = f" (each mark is the worst of {across:,} elements)" if across > 1 else ""
        x = charts.cell_centres(columns)[: excess.size]
        x_range = charts.finite_range(np.array([-0.5, output.size - 0.5]), margin=0.02)
        return charts.excess_points(title, "index" + note, x, excess.ravel(), x_range)
    note = f" (each cell is the worst of {down:,} x {across:,} elements)" if down * across > 1 else ""
    y_label = "row" if len(output.shape) == 2 else "row, over all leading axes"
    return replace(
        charts.excess_cells(title, excess, rows, columns), x_label="column" + note, y_label=y_label
    )


def counts_text(output: Accuracy) -> str:
    unwritten = f", {output.unwritten:,} unwritten" if output.unwritten else ""
    return f"{output.name}: {output.wrong:,} wrong{unwritten} of {output.size:,}, within {output.tolerance}"


def image_charts(output: Accuracy) -> list[charts.Picture]:
    """The slice of an image that has its worst element. There are none if the report lacks the arrays."""
    if not (axes := picture_axes(output)):
        return []
    try:
        arrays = output.arrays()
    except UsageError:
        return []
    lead = output.worst[0].at[:-axes]
    actual, expected, excess = (np.atleast_3d(array[lead]) for array in arrays)
    height, width, _ = excess.shape
    drawn = pictures(actual, expected, worst_channel(excess), slice(0, height), slice(0, width))
    return [replace(one, title=f"{one.title}, slice {list(lead)}") for one in drawn] if lead else drawn
