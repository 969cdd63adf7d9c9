"""The default tolerance on elements that are far smaller than the rest of their output."""

import numpy as np
import pytest
from samples import buffers, shader

import vkkit
from vkkit import Case

N = 4096
NORMAL = np.random.default_rng(0).normal(size=N).astype(np.float32)
TANH_GELU = "0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x)))"
SIGMOID_GELU = "x / (1 + exp(-1.5957691216 * (x + 0.044715 * x * x * x)))"


def formula(text):
    body = f"if (i >= {N}) return; float x = src[i]; dst[i] = {text};"
    return shader(buffers(src="float", dst="float"), body, threads=N)


def after_a_copy(text):
    """In a chain, the sizes of the terms are unknown."""
    steps = {"copy": formula("x").bind(dst="between"), "last": formula(text).bind(src="between")}
    return vkkit.Chain(steps, scratch={"between": lambda _: vkkit.empty(N)})


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def verdict(kernel, x, reference):
    report = vkkit.check(kernel, Case(src=x).expect(dst=reference))
    return "fails" if not report.ok else "warns" if report.warnings else "passes"


def test_one_lost_element_shows_in_an_output_with_no_typical_size():
    x = np.linspace(1, 80, N, dtype=np.float32)
    reference = np.expm1(x.astype(np.float64))
    assert verdict(after_a_copy("exp(x) - 1"), x, reference) == "passes"
    assert verdict(after_a_copy("i == 1000 ? 0 : exp(x) - 1"), x, reference) == "warns"


def test_a_few_lost_elements_show_if_they_are_too_small_for_chance():
    x = NORMAL.copy()
    x[-8:] = 1e-5
    reference = 1.1 * x.astype(np.float64)
    assert verdict(after_a_copy("x * 2.1 - x"), x, reference) == "passes"
    assert verdict(after_a_copy(f"i < {N - 8} ? x * 2.1 - x : 0"), x, reference) == "warns"


def test_a_chain_may_end_in_the_usual_gelu():
    x = 3 * NORMAL
    reference = gelu(x.astype(np.float64))
    assert verdict(after_a_copy(TANH_GELU), x, reference) == "passes"
    assert verdict(after_a_copy(f"x < -4 ? 0 : {TANH_GELU}"), x, reference) == "fails"


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_reference_that_cancels_in_float32_fails_no_better_formula(kind):
    x, gate = 3 * NORMAL, np.where(np.arange(N) % 64, 1, 2.0**-12).astype(np.float32)
    gated = formula(f"{SIGMOID_GELU} * (i % 64 == 0 ? 1.0 / 4096 : 1.0)")
    assert verdict(gated, x, (gelu(x) * gate).astype(kind)) == "warns"


def test_a_peaked_softmax_may_flush_its_subnormals():
    x = -np.abs(200 * NORMAL)
    x[N // 8 :] -= 90
    reference = np.exp(x.astype(np.float64))
    assert verdict(formula("x < -87 ? 0 : exp(x)"), x, reference) == "passes"
    assert verdict(formula("x < -60 ? 0 : exp(x)"), x, reference) == "fails"


def test_f16_arithmetic_may_round_twice_below_the_normal_range():
    x = np.linspace(1e-5, 4e-4, N).astype(np.float16)
    kernel = shader(
        buffers(src="float16_t", dst="float16_t"),
        "precise float16_t eighth = src[i] * 0.125hf; precise float16_t y = eighth * 5.0hf; dst[i] = y;",
    )
    report = vkkit.check(kernel, Case(src=x).expect(dst=0.625 * x.astype(np.float64)), device="vulkan")
    assert report.ok, report
