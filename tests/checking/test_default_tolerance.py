"""The default tolerance allows each element what rounding can explain there, and says what it cannot see."""

import json
import re

import numpy as np
import pytest
from click.testing import CliRunner
from samples import buffers, kinds, passes, shader

import vkkit
from vkkit import Case
from vkkit.checking import measure
from vkkit.cli import main

N = 4096
SUM = "float s = 0; for (uint c = 0; c < n; c++) s += src[i * n + c];"
COUNTS = "layout(push_constant) uniform P { uint count; uint n; };"


def rng():
    return np.random.default_rng(0)


def program(body, target="float", **settings):
    return shader(buffers(src="float", dst=target) + COUNTS, f"if (i >= count) return; {body}", **settings)


def formula(text, target="float"):
    return program(f"float x = src[i]; dst[i] = {target}({text});", target)


def case_of(values, reference):
    x = np.asarray(values, np.float32)
    with np.errstate(all="ignore"):
        expected = reference(x.astype(np.float64))
    return Case(src=x, count=expected.size, n=x.shape[-1]).expect(dst=expected)


def row_sums(values):
    return case_of(values, lambda x: x.sum(axis=1))


def assert_clean(report):
    assert report.ok and not report.warnings, report


TWO_SCALES = rng().uniform(1, 2, N) * np.where(np.arange(N) < 0.6 * N, 1e6, 1)
WIDE = rng().uniform(0, 80, N)
PAIRS = {
    "exp": (WIDE, np.exp, "exp(x)", "x < 29 ? 0 : exp(x)"),
    "exp below 1": (-WIDE, np.exp, "exp(x)", "exp(x) + 1e-25"),
    "a subtraction": (WIDE, np.expm1, "exp(x) - 1", "x < 20 ? 0 : exp(x) - 1"),
    "copy": (TWO_SCALES, np.copy, "x", "x < 9 ? 0 : x"),
    "a call for show": (TWO_SCALES, np.copy, "x", "x < 9 ? 0 * sin(x) : x"),
    "round": (rng().uniform(5e4, 1e5, N), np.rint, "roundEven(x)", "floor(x)"),
    "indices": (np.arange(N) + 1e7, lambda x: x + 1, "x + 1", "x + 2"),
    "a short constant": (WIDE, lambda x: x / 3, "x * 0.333333", "x * 0.33332"),
    "a sigmoid's slope": (
        WIDE / 2 - 20,
        lambda x: 0.25 / np.cosh(x / 2) ** 2,
        "1 / (1 + exp(-x)) * (1 - 1 / (1 + exp(-x)))",
        "x > 10 ? 0 : 1 / (1 + exp(-x)) * (1 - 1 / (1 + exp(-x)))",
    ),
    "a reference that cancels": (
        WIDE / -4,
        lambda x: 0.5 + 0.5 * np.tanh(x),
        "1 / (1 + exp(-2 * x))",
        "1 / (1 + exp(-2 * max(x, -9)))",
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_small_elements_are_checked_beside_large_ones(name):
    values, reference, sound, wrong = PAIRS[name]
    assert_clean(vkkit.check(formula(sound), case_of(values, reference)))
    assert kinds(vkkit.check(formula(wrong), case_of(values, reference))) == {"mismatch"}


@pytest.mark.parametrize(
    "text", ["(x + 3e7) - 3e7 * sign(x)", "uintBitsToFloat(floatBitsToUint(x) * uint(x > 9))"]
)
def test_a_shader_cannot_widen_its_tolerance_in_silence(text):
    (warning,) = vkkit.check(formula(text), case_of(TWO_SCALES, np.copy)).warnings
    assert re.match(r"dst: 1,6\d\d of 4,096 elements", warning)


def test_a_loop_over_elements_is_no_sum():
    body = "for (uint j = i; j < count; j += 64) { float v = src[j]; v -= 0.5; dst[j] = %s; }"
    case = case_of(rng().permutation(TWO_SCALES), lambda x: x - 0.5)
    assert_clean(vkkit.check(program(body % "v", groups=1), case))
    assert not vkkit.check(program(body % "v < 9 ? 0 : v", groups=1), case).ok


@pytest.mark.parametrize("optimize", [False, True])
def test_each_row_of_a_sum_has_its_own_scale(optimize):
    case = row_sums(rng().normal(size=(64, 2048)) * np.logspace(6, -4, 64)[:, None])
    assert_clean(vkkit.check(program(SUM + "dst[i] = s;", optimize=optimize), case))
    report = vkkit.check(program(SUM + "dst[i] = i == 63 ? 0 : s;", optimize=optimize), case)
    found = report.outputs["dst"]
    assert (found.wrong, found.worst[0].at) == (1, (63,)) and "as narrowed" in report.findings[0].message
    assert np.flatnonzero(found.arrays()[2] > 1).tolist() == [63]


def centred_rows():
    x = rng().normal(size=(64, N))
    return row_sums(x - x.mean(axis=1, keepdims=True))


# The shader, its case, the cause that must be named, and a fault that must still fail.
COARSE = {
    "equal terms": (SUM + "dst[i] = s%s;", row_sums(np.full((2, 16_000), 0.1)), "16,000 equal terms", " - 3"),
    "a constant": (
        "float s = 0; for (int k = 0; k < 16000; k++) s += 0.1; dst[i] = s * src[i]%s;",
        case_of([1, 2, 3], lambda x: 1600 * x),
        "16,000 equal terms",
        " - 9",
    ),
    "centred rows": (SUM + "dst[i] = s%s;", centred_rows(), "sum of 4,096 terms", " - src[i * n]"),
    "asin": ("dst[i] = asin(src[i])%s;", case_of(np.linspace(-1, 1, N), np.arcsin), "asin()", " * 1.002"),
    "log": ("dst[i] = log(src[i])%s;", case_of(np.linspace(0.999, 1.001, N), np.log), "log()", " * 1.01"),
    "sin": ("dst[i] = sin(src[i])%s;", case_of(np.linspace(-3, 3, N), np.sin), "sin()", " + 1e-3"),
}


@pytest.mark.parametrize("name", COARSE)
def test_what_vulkan_allows_passes_and_is_named(vulkan, name):
    body, case, cause, fault = COARSE[name]
    if name == "sin":  # as far off as on SwiftShader
        case = case.expect(dst=case.expected["dst"] + 2e-4)
    (warning,) = passes(vkkit.check(program(body % ""), case, device=vulkan)).warnings
    assert "within what Vulkan allows" in warning and cause in warning
    limit = float(re.search(r"atol=([-+\de.]+)", warning)[1])
    assert_clean(vkkit.check(program(body % ""), case.within(atol=limit), device=vulkan))
    assert "Vulkan allows" not in vkkit.check(program(body % fault), case, device=vulkan).findings[0].message


def test_a_failure_says_when_a_sum_at_its_worst_explains_it():
    case = row_sums(rng().uniform(0.1, 0.10001, (2, 16_000)))
    (finding,) = vkkit.check(program(SUM + "dst[i] = s;"), case).findings
    assert "within what Vulkan allows a sum of 16,000 terms" in finding.message


def test_flushed_halves_are_counted(vulkan):
    case = case_of(rng().lognormal(size=8192), lambda x: x / 13_500)
    assert_clean(vkkit.check(formula("x / 13500", "float16_t"), case, device=vulkan))
    flushing = formula("x < 0.81 ? 0 : x / 13500", "float16_t")
    (warning,) = vkkit.check(flushing, case, device=vulkan).warnings
    assert "flush" in warning and f"{np.count_nonzero(case.arguments['src'] < 0.81):,} of 8,192" in warning


@pytest.mark.parametrize("limits", [{}, {"atol": 1.0}, {"nmse": 1e-3}, {"ulp": 1}])
@pytest.mark.parametrize(
    ("text", "reference", "said"),
    [
        ("inversesqrt(-x)", lambda x: np.sqrt(-x), "NaN throughout"),
        ("x * 1e6", lambda x: x * 1e5, "outside the range of f16 throughout"),
        ("x * 1e-9", lambda x: x * 1e-9, "outside the range of f16 throughout"),
    ],
)
def test_a_reference_that_checks_nothing_fails(vulkan, text, reference, said, limits):
    case = case_of(np.linspace(1, 2, 64), reference)
    report = vkkit.check(formula(text, "float16_t"), case.within(**limits) if limits else case, device=vulkan)
    underflows = "1e-9" in text and "nmse" in limits  # zeros have an NMSE of 1
    assert kinds(report) == {"mismatch" if underflows else "unchecked"}
    assert underflows or said in report.findings[0].message


def test_special_values_that_were_asked_for_only_warn():
    (warning,) = passes(vkkit.check(formula("x"), case_of(np.full(64, np.nan), np.copy))).warnings
    assert "NaN throughout" in warning
    assert_clean(vkkit.check(formula("x"), case_of([np.nan] * 63 + [1], np.copy)))
    (warning,) = vkkit.check(formula("sqrt(x)"), case_of([-1] * 63 + [1], np.sqrt)).warnings
    assert "63 of 64" in warning


def test_a_family_and_its_hunt_warn_of_a_case_that_checks_nothing(vulkan):
    family = vkkit.Family(lambda draw: case_of(draw(64, "f32", -2, -1), np.sqrt))
    for verb, settings in ((vkkit.check, {}), (vkkit.hunt, {"budget": 0.3})):
        assert (
            "NaN throughout" in verb(formula("inversesqrt(x)"), family, device=vulkan, **settings).warnings[0]
        )


def test_a_family_may_leave_the_range_in_a_few_of_its_cases():
    family = vkkit.Family(lambda draw, low: case_of(draw(64, "f32", low, low + 1), np.sqrt), low=[-2, 1, 2])
    assert_clean(vkkit.check(formula("sqrt(x)"), family))


@pytest.mark.parametrize("name", ["exp", "round"])
def test_a_hunt_does_not_put_these_faults_down_to_rounding(vulkan, name):
    values, reference, _, wrong = PAIRS[name]
    family = vkkit.Family(lambda draw: case_of(draw(N, "f32", values.min(), values.max()), reference))
    found = vkkit.hunt(formula(wrong), family, device=vulkan, budget=20)
    assert kinds(found) == {"mismatch"} and found.edge is None


def test_the_command_shows_warnings(tmp_path):
    (tmp_path / "nan.py").write_text(
        "import numpy as np, vkkit\nfrom samples import scale\n"
        "x = np.full(64, np.nan)\n"
        "op = scale(), vkkit.Case(src=x, n=64, k=2.0).expect(dst=x)\n"
    )
    target = f"{tmp_path / 'nan.py'}:op"
    for targets in ([target], [target, target]):
        result = CliRunner().invoke(main, ["check", *targets])
        assert result.exit_code == 0 and "1 warning" in result.stdout, result.output
        assert "warning: dst: the reference is NaN throughout" in result.stdout
    result = CliRunner().invoke(main, ["check", "--json", target, target])
    assert len(json.loads(result.stdout)["targets"][0]["warnings"]) == 1


def test_arrays_outlive_a_reuse_of_the_reference_and_the_input():
    case = case_of(TWO_SCALES, lambda x: x - 0.5)
    found = vkkit.check(formula("x < 9 ? 0 : x - 0.5"), case).outputs["dst"]
    before = [array.copy() for array in found.arrays()]
    case.expected["dst"][:] = case.arguments["src"][:] = 0
    np.testing.assert_equal(list(found.arrays()), before)


def test_a_reference_too_large_to_copy_is_not_given_once_it_has_changed(monkeypatch):
    monkeypatch.setattr(measure, "COPIED_BYTES", 100)
    case = case_of(WIDE, np.copy)
    found = vkkit.check(formula("x"), case).outputs["dst"]
    assert np.shares_memory(found.arrays()[1], case.expected["dst"])
    case.expected["dst"][-1] += 1
    with pytest.raises(vkkit.Error, match="has changed since the check"):
        found.arrays()
