import io
import subprocess
import sys

import matplotlib.image
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from samples import SCALES, scale

import vkkit
from vkkit.checking.charts import error_chart
from vkkit.plot.style import RED
from vkkit.workbench.channel import jsonable
from vkkit.workbench.tabs.output_view import OutputView


def report_with(shape, wrong):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    reference = 2.0 * x.astype(np.float64)
    reference.reshape(-1)[wrong] += 1
    return vkkit.check(scale(), vkkit.Case(src=x, n=x.size, k=2.0).expect(dst=reference))


def failing_pixels(figure):
    """Inside the error map, which is the second panel."""
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=figure.dpi)
    data.seek(0)
    image = matplotlib.image.imread(data, "png")[::-1, :, :3]
    left, bottom, right, top = figure.axes[1].bbox.padded(2).extents.round().astype(int)
    return (np.abs(image[bottom:top, left:right] - to_rgb(RED)).max(axis=-1) < 0.1).sum()


@pytest.mark.parametrize("shape", [(1_000_003,), (1001, 999)])
@pytest.mark.parametrize("wrong", [[], [0], [500_001], [-1]])
def test_one_wrong_element_in_a_million_shows_in_the_map(shape, wrong):
    assert (failing_pixels(report_with(shape, wrong).plot()) > 0) == bool(wrong)


@pytest.mark.parametrize("shape", [(1,), (1536,), (64, 576)])
@pytest.mark.parametrize("wrong", [[], slice(None)], ids=["all right", "all wrong"])
def test_panels_keep_their_width(shape, wrong):
    figure = report_with(shape, wrong).plot()
    figure.draw_without_rendering()
    assert all(axes.get_position().width > 0.25 for axes in figure.axes[:2])


def test_a_figure_names_its_kernel_device_and_driver():
    timing = vkkit.bench(scale(name="cost $1 or $2^"), SCALES.at(), budget=0.02)
    figure = timing.plot()
    figure.draw_without_rendering()
    assert figure.get_suptitle().startswith("cost $1 or $2^: ")
    assert f"{timing.device} ({timing.device.driver})" in figure.get_supxlabel()


@pytest.mark.parametrize("shape", [(200,), (20, 30)])
def test_a_report_and_the_workbench_chart_the_same_errors(shape):
    output = report_with(shape, [77]).outputs["dst"]
    report, workbench = map(jsonable, (error_chart(output), OutputView(output).view()["charts"][2]))
    values = "y" if len(shape) == 1 else "values"
    np.testing.assert_allclose(report[values], workbench[values], rtol=2**-7)  # a report keeps 8 bits
    for name in report.keys() - {"title", "x_label", "x_range", values}:
        assert report[name] == workbench[name]


def test_results_with_nothing_to_chart_still_draw():
    wrong, case = scale("src[i] * k", "k"), SCALES.at(n=10)
    too_large = vkkit.check(wrong.replace(groups=(1 << 30, 1, 1)), case)
    assert not too_large.outputs
    for result in (
        too_large,
        report_with((0,), []),
        vkkit.compare({"a": wrong, "b": wrong}, case, budget=0.01),
        vkkit.tune(scale("src[i] * k", "K"), case, {"K": [1, 2]}, progress=False, resume=False),
    ):
        figure = result.plot()
        figure.draw_without_rendering()
        assert repr(result).startswith(figure.get_suptitle().partition(" (shown")[0])


def test_results_and_the_workbench_load_without_matplotlib():
    names = "Hunt, Timing, Comparison, Roofline, Tuning, Workbench"
    code = f"import sys; from vkkit import {names}; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
