"""The roofline figure."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from vkkit.plot.style import GREY, MARKERS, SERIES, legend, new_figure, tidy

if TYPE_CHECKING:
    from vkkit.timing.roofline import Roofline


def roofline_figure(roofline: Roofline) -> Figure:
    figure = new_figure(f"Roofline of {roofline.device.name}", roofline._footer(), width=7.5, height=4.6)
    axes = figure.subplots()
    bandwidth, peaks = roofline.gb_per_s, roofline.gflop_per_s
    intensities = [point.intensity for point in roofline.points if point.intensity]
    ridges = [peak / bandwidth for peak in peaks.values()]
    left, right = min(0.1, *(x / 3 for x in [*intensities, *ridges])), 30 * max(*ridges, *intensities, 1)
    axes.plot(
        [left, max(ridges)],
        [left * bandwidth, max(peaks.values())],
        color="black",
        linewidth=1.2,
        label=f"copy: {bandwidth:,.1f} GB/s",
    )
    for (name, peak), style in zip(peaks.items(), ["-", "--", ":"], strict=False):
        axes.plot(
            [peak / bandwidth, right],
            [peak, peak],
            color=GREY,
            linestyle=style,
            linewidth=1.2,
            label=f"{name}: {peak:,.0f} GFLOP/s",
        )
    kernels = dict.fromkeys(point.kernel for point in roofline.points if point.intensity)
    for kernel, colour, marker in zip(kernels, itertools.cycle(SERIES), itertools.cycle(MARKERS)):
        own = [
            (point.intensity, point.gflop_per_s)
            for point in roofline.points
            if point.kernel == kernel and point.intensity
        ]
        axes.plot(*np.transpose(np.array(own)), marker, color=colour, markersize=6, label=kernel)
    axes.set(xscale="log", yscale="log", xlim=(left, right))
    tidy(axes, "arithmetic intensity (FLOP/byte)", "throughput (GFLOP/s)")
    legend(axes, loc="lower right")
    return figure
