"""The suites against wrong edits of the shaders. benchmarks/mutants.py is the full run."""

import importlib
from pathlib import Path

import pytest

import vkkit


@pytest.fixture
def mutants(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("mutants")


@pytest.fixture
def lavapipe():
    return vkkit.device("vulkan", "llvmpipe")


def edited(mutants, name, right, wrong):
    kernel = mutants.original(name)
    files = {path: text.replace(right, wrong) for path, text in kernel.files.items() if right in text}
    assert files
    return kernel.replace(files=files)


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("soft_max", " - largest)", ")"),
        ("soft_max", "-3.402823466e38", "-1e30"),
        ("soft_max", "at % mask_shape", "uvec4(at.xy % mask_shape.xy, 0, 0)"),
        ("soft_max.tuned", "exp(held[i] - largest)", "exp(held[i])"),
        ("rms_norm", "mean_square + eps", "mean_square"),
        ("rms_norm", "mean_square + eps", "mean_square + 1e-6"),
        ("rms_norm", "mean_square + eps", "mean_square + max(eps, 1e-12)"),
        ("rms_norm", "row >= row_count", "row > row_count"),
        ("rms_norm", "locate(dst_view, at)", "locate(x_view, at)"),
        ("rms_norm.tuned", " + eps)", ")"),
        (
            "norm",
            "squares += deviation * deviation",
            "squares += (deviation + mean) * (deviation + mean) - mean * mean",
        ),
        ("group_norm", " + eps)", ")"),
        ("argmax", "float best = LOAD(X_TYPE, x[locate(x_view, at)])", "float best = 0.0"),
        ("argmax", "value >= best", "value > best"),
        ("swiglu", "x * sigmoid(x) * y", "x * exp(x) / (1.0 + exp(x)) * y"),
        ("add", "round_off_bits(bits, 13u)", "bits >> 13 << 13"),
        ("add", "at % x_shape", "at"),
        ("add", "round_off_bits(bits, 16u)", "bits"),
        ("scale", "x * factor + bias", "x * factor + 0.25"),
        ("rope", "pow(freq_base", "pow(10000.0"),
        ("rope", "pow(freq_base", "pow(min(freq_base, 1e6)"),
        ("rope", "freq_scale * pow", "min(freq_scale, 1.0) * pow"),
        ("im2col", "tap.xy * dilation", "tap.xy * dilation.xx"),
        ("mul_mat_vec_q8", "roundEven(", "floor("),
        ("mul_mat_vec_q8", "peak < SMALLEST", "false"),
    ],
)
def test_a_fault_that_ordinary_values_hide_fails_the_suite(mutants, lavapipe, name, right, wrong):
    failure = mutants.first_failure(edited(mutants, name, right, wrong), mutants.suite_of(name), lavapipe)
    assert failure.startswith(("mismatch", "out-of-bounds", "unwritten"))


def test_no_mutant_of_a_seeded_sample_is_missed(mutants, lavapipe):
    quick = r"^(rms_norm|soft_max|argmax|rope|round|scale)\.comp|(standardize|sigmoid|unary)\.glsl"
    found = {str(m): mutants.verdict(m, lavapipe)[0] for m in sorted(mutants.sample(18, 0, quick, lavapipe))}
    assert mutants.MISSED not in found.values(), found
    assert list(found.values()).count(mutants.FAILED) >= 12


def test_a_change_is_told_from_rounding_without_the_suite(mutants, lavapipe):
    oracle = importlib.import_module("mutants_oracle")

    def change(wrong):
        mutant = edited(mutants, "rms_norm", "inversesqrt(mean_square + eps)", wrong)
        return oracle.first_change(vkkit.ops.rms_norm, vkkit.ops.rms_norm.kernel, mutant, lavapipe, 10)

    assert change("inversesqrt(mean_square + 1.01 * eps)")
    assert not change("1.0 / sqrt(eps + mean_square)")
