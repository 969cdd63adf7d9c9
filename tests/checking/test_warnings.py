"""A check's warnings reach every form of a report, and every verb that checks."""

import json
from dataclasses import replace

import numpy as np
from click.testing import CliRunner
from samples import SCALES, buffers, scale, shader

import vkkit
from vkkit.cli import main

# The reference is NaN in nine elements of ten, and so is the shader's result.
MOSTLY_NAN = scale("* k", "* sqrt(i < 10 ? k : -k)")
BLIND = vkkit.Case(src=np.ones(100, np.float32), n=100, k=4.0).expect(dst=[2.0] * 10 + [np.nan] * 90)


def test_every_form_of_a_report_shows_its_warnings(tmp_path):
    clean = vkkit.check(scale(), [SCALES.at(n=3), SCALES.at(n=4)])
    assert clean.warnings == () and "warning" not in repr(clean)
    report = replace(clean, cases=(clean.cases[0], replace(clean.cases[1], warnings=("half is hidden",))))
    assert report.ok and report.warnings == ("half is hidden (n=4)",)
    assert repr(report).splitlines()[0].endswith(": 2 cases, 1 warning")
    for text in (repr(report), report.markdown(), report._repr_html_()):
        assert "warning: half is hidden" in text
    assert json.loads(report.json())["cases"][1]["warnings"] == ["half is hidden"]
    report.save(tmp_path / "r.json")
    assert vkkit.read(tmp_path / "r.json").warnings == report.warnings


def assert_shows_and_keeps(result, count, path):
    assert result.ok and len(result.warnings) == count
    assert repr(result).splitlines()[0].endswith(f"; {count} warning{'s' * (count > 1)}")
    for text in (repr(result), result.markdown(), result._repr_html_()):
        assert "checks no value" in text
    result.save(path)
    assert vkkit.read(path).warnings == result.warnings


def test_a_comparison_shows_the_warnings_of_kernels_and_peers(tmp_path):
    def peer(src, n, k):
        return BLIND.expected["dst"]

    comparison = vkkit.compare({"ours": MOSTLY_NAN, "peer": peer}, BLIND, budget=0.01)
    assert_shows_and_keeps(comparison, 2, tmp_path / "c.json")
    assert [text.partition(":")[0] for text in comparison.warnings] == ["ours", "peer"]


def test_a_tuning_shows_the_warnings_of_its_winner_also_when_resumed(tmp_path, monkeypatch):
    monkeypatch.setattr("vkkit.tuning.tune.default_budget", lambda _: 0.01)
    kernel = scale("* k", "* sqrt(i < FIRST ? k : -k)")
    for resume in (False, True):
        tuning = vkkit.tune(kernel, BLIND, {"FIRST": [10]}, resume=resume, progress=False)
        assert tuning.trials[0].resumed == resume
        assert_shows_and_keeps(tuning, 1, tmp_path / "t.json")


def test_the_command_bench_shows_the_warnings_of_its_check(monkeypatch):
    monkeypatch.setattr("vkkit.cli.targets.load_target", lambda _: MOSTLY_NAN)
    monkeypatch.setattr("vkkit.cli.targets.chosen_cases", lambda *_: BLIND)
    result = CliRunner().invoke(main, ["bench", "any", "--budget", "0.01"])
    assert result.exit_code == 0 and "checks no value" in result.stderr


def test_a_check_says_what_its_back_end_cannot_show():
    case = SCALES.at(n=10)
    on_wgpu = vkkit.check(scale(), case, device="wgpu")
    (hidden,) = on_wgpu.not_tried
    assert "cannot show an index out of range" in hidden
    assert repr(on_wgpu).splitlines()[1] == f"not checked: {hidden}"
    assert vkkit.check(scale(), case, device="vulkan").not_tried == ()


def test_an_output_with_no_reference_is_not_passed_in_silence(vulkan):
    kernel = shader(buffers(dst="float", other="float"), "dst[i] = 1; other[i] = 2;")
    case = vkkit.Case(other=vkkit.empty(64)).expect(dst=np.ones(64))
    for report in (vkkit.check(kernel, case, device=vulkan), vkkit.hunt(kernel, case, budget=0.1)):
        assert "the values of other, for lack of a reference" in report.not_tried
        assert repr(report).splitlines()[0].endswith("not tried")
