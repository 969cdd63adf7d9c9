import io

import matplotlib.image
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from samples import SCALES, scale

import vkkit
from vkkit.plot.style import RED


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
