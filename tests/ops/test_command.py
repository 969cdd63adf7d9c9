"""`vkkit check`."""

import json

import pytest
from click.testing import CliRunner

import vkkit
from vkkit.cli import main

TARGETS = """
import vkkit
print("loading")
op = vkkit.ops.relu
good = op.kernel, op.family.at(n=513)
bad = op.kernel.replace(source=op.kernel.source.replace("? x :", "? -x :")), op.family
broken = op.kernel.replace(source="#version 450\\nnonsense"), op.family
"""


def check(*arguments):
    return CliRunner().invoke(main, ["check", *map(str, arguments)])


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "my kernéls.py"
    path.write_text(TARGETS, encoding="utf-8")
    return path


def test_one_op_gives_a_report_of_its_suite(tmp_path):
    result = check("round", "--json", "--save", tmp_path / "report.json")
    assert result.exit_code == 0
    assert json.loads(result.stdout)["ok"] is True
    counts = {case.sizes["n"] for case in vkkit.read(tmp_path / "report.json").cases}
    assert counts >= {0, 1, 255, 513, 262_145}


def test_size_picks_one_case():
    result = check("mul_mat_vec", "--size", "dtype=q6_k", "--size", "m=3", "--json")
    (case,) = json.loads(result.stdout)["cases"]
    assert (case["sizes"]["dtype"], case["sizes"]["m"]) == ("q6_k", 3)


def test_exit_status(file):
    assert check(f"{file}:good").exit_code == 0
    assert check(f"{file}:bad").exit_code == 1
    assert check(f"{file}:broken").exit_code == 2
    for arguments in (
        [],
        ["rond"],
        ["round", "--all"],
        ["--all", "--save", "x.json"],
        ["round", "--size", "q=1"],
    ):
        assert check(*arguments).exit_code == 2


def test_several_targets_give_a_tally_each(file):
    result = check(f"{file}:good", f"{file}:bad", "--json")
    assert result.exit_code == 1
    summary = json.loads(result.stdout)
    good, bad = summary["targets"]
    assert (summary["ok"], good["passed"], good["failed"]) == (False, 1, 0)
    assert bad["findings"][0]["kind"] == "mismatch"


def test_a_refusal_is_not_a_pass():
    result = check("im2col", "--backend", "wgpu")
    assert result.exit_code == 2
    assert "SKIP im2col" in result.stderr


def test_all_runs_every_back_end_and_the_large_cases(monkeypatch):
    monkeypatch.setattr(vkkit.ops, "names", lambda: ["sum_rows"])
    result = check("--all", "--json")
    assert result.exit_code == 0
    wgpu, vulkan = json.loads(result.stdout)["targets"]
    assert (wgpu["backend"], vulkan["backend"]) == ("wgpu", "vulkan")
    assert vulkan["passed"] == len(vkkit.ops.sum_rows.suite()) + 1
    assert [case["sizes"]["dtype"] for case in wgpu["skipped"]] == ["bf16"]
    assert wgpu["passed"] == vulkan["passed"] - 1
