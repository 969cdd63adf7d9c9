import re

import numpy as np
import pytest
from samples import buffers, passes, shader

import vkkit
from vkkit import Case

INF, NAN = np.inf, np.nan
BITS = shader(buffers(src="uint", dst="float"), "if (i < dst.length()) dst[i] = uintBitsToFloat(src[i]);")


def judged(actual, expected, **limits):
    """The report on a shader that writes just these values."""
    case = Case(src=np.asarray(actual, np.float32).view(np.uint32)).expect(dst=np.asarray(expected, float))
    return vkkit.check(BITS, case.within(**limits) if limits else case)


@pytest.mark.parametrize("limits", [{}, {"atol": 1e30}, {"nmse": 1.0}, {"ulp": 1e9}])
@pytest.mark.parametrize(
    ("actual", "expected", "ok"),
    [(NAN, NAN, True), (INF, INF, True), (0.0, -0.0, True), (INF, 1e39, True)]
    + [(a, e, False) for a, e in [(NAN, 1), (1, NAN), (INF, -INF), (INF, 3e38), (3e38, INF), (NAN, INF)]],
)
def test_nan_and_infinity(actual, expected, ok, limits):
    assert judged([1, actual], [1, expected], **limits).ok == ok


def test_a_matching_infinity_hides_no_other_error():
    assert not judged([INF, 1, 5], [INF, 1, 2], nmse=1e-3).ok


def test_the_figures():
    found = judged([1, 2 + 2**-20, -4.5], [1, 2, -4]).outputs["dst"]
    assert (found.max_abs, found.max_rel, found.max_ulp) == (0.5, 0.125, 2**20)
    assert found.nmse == pytest.approx(0.25 / 21)
    assert [element.at for element in found.worst] == [(2,), (1,), (0,)]


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1, 1e20])
def test_the_default_follows_the_references_scale(scale):
    reference = np.linspace(-1, 1, 101) * scale
    assert judged(reference * (1 + 1e-6) + 1e-6 * scale, reference).ok
    assert not judged(np.zeros(101), reference).ok
    assert not judged(reference * 1.001, reference).ok


def test_an_outlier_does_not_widen_the_default():
    assert not judged([1e9, 1, 2, 3.01], [1e9, 1, 2, 3]).ok


def test_nmse_alone_still_bounds_each_element():
    actual = np.ones(100_000)
    actual[5] = 2
    assert not judged(actual, np.ones(100_000), nmse=1e-4).ok


def test_every_limit_given_must_hold():
    assert judged([1.01], [1], rtol=0.1).ok
    assert not judged([1.01], [1], rtol=0.1, ulp=4).ok
    assert not judged([1.01], [1], rtol=0.1, nmse=1e-6).ok


def test_each_limit_that_a_failure_offers_would_pass():
    reference = np.linspace(1, 2, 50)
    actual = reference * (1 + 1e-3 * np.sin(np.arange(50)))
    offered = re.findall(
        r"(\w+)=([-+\d.e]+)", judged(actual, reference).findings[0].message.split("would pass")[1]
    )
    assert len(offered) == 4
    for name, value in offered:
        passes(judged(actual, reference, **{name: float(value)}))


def test_a_long_sum_in_float32_passes_the_default(device):
    x = np.random.default_rng(0).uniform(-1, 1, (64, 14336)).astype(np.float32)
    kernel = shader(
        buffers(src="float", dst="float"),
        "float s = 0; for (uint c = 0; c < 14336; c++) s += src[i * 14336 + c]; dst[i] = s;",
    )
    passes(vkkit.check(kernel, Case(src=x).expect(dst=x.sum(1, dtype=float)), device=device))


def test_neighbouring_64_bit_integers_differ(vulkan):
    kernel = shader(buffers(src="int64_t", dst="int64_t"), "dst[i] = src[i];")
    big = np.full(64, 2**62)
    assert not vkkit.check(kernel, Case(src=big).expect(dst=big + 1), device=vulkan).ok


def test_a_textbook_softplus_passes_though_most_of_it_is_all_but_zero(device):
    x = np.linspace(-80, 40, 1024, dtype=np.float32)
    case = vkkit.Case(src=x).expect(dst=np.logaddexp(0, x.astype(np.float64)))
    declarations = buffers(src="float", dst="float")
    assert vkkit.check(shader(declarations, "dst[i] = log(1 + exp(src[i]));"), case, device=device).ok
    cut_off = shader(declarations, "dst[i] = src[i] < -10 ? 0 : log(1 + exp(src[i]));")
    assert not vkkit.check(cut_off, case, device=device).ok
