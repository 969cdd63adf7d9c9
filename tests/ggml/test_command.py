import json
import shutil

import pytest
from click.testing import CliRunner
from ggml.lookalike import git

import vkkit
from vkkit.cli import main

QUICK = "--budget", "0.05"


def ggml(verb, checkout, *more):
    return CliRunner().invoke(main, ["ggml", verb, str(checkout.path), *map(str, more)])


def test_list(pristine):
    lines = ggml("list", pristine, "re*").stdout.splitlines()
    assert [line.split()[:3] for line in lines] == [
        ["op", "relu_f32", "unary.comp"],
        ["--", "reverse_i32", "reverse.comp"],
    ]
    found = json.loads(ggml("list", pristine, "--ops", "--json").stdout)["variants"]
    assert [row["name"] for row in found] == pristine.op_names
    assert found[0]["defines"]["B_TYPE"] == "float"


def test_check_tells_findings_from_what_could_not_run(checkout, edit):
    assert ggml("check", checkout, "re*").stdout.startswith("PASS  relu_f32: 12 cases\n1 PASS on ")
    edit("ramp.comp", "uint KX;", "uint KX, novelty;")
    unknown = ggml("check", checkout, "relu_f32", "fill_f32", "--size", "n=5")
    assert (unknown.exit_code, "ERROR fill_f32" in unknown.stdout) == (2, True)
    edit("unary.comp", "max(x, 0.0)", "max(x, 0.01)")
    wrong = ggml("check", checkout, "*relu_f32", "--json", "--jobs", 2, "--size", "n=99")
    assert wrong.exit_code == 1
    assert [row["status"] for row in json.loads(wrong.stdout)["variants"]] == ["PASS", "FAIL"]


@pytest.mark.parametrize(
    ("name", "message"), [("reverse_i32", "no reference for reverse_i32"), ("rleu_f32", "Similar: relu_f32")]
)
@pytest.mark.parametrize("verb", ["check", "bench"])
def test_a_name_that_checks_nothing_does_not_pass(pristine, verb, name, message):
    done = ggml(verb, pristine, name)
    assert (done.exit_code, message in done.stderr) == (2, True)


def test_without_a_build(checkout):
    shutil.rmtree(checkout.path / "build")
    done = ggml("list", checkout)
    assert (done.exit_code, "cmake --build" in done.stderr) == (2, True)


def test_bench(checkout, edit, tmp_path):
    assert (
        ggml("bench", checkout, "relu_f32", "--size", "n=77", "--save", tmp_path / "t.json", *QUICK).exit_code
        == 0
    )
    assert vkkit.read(tmp_path / "t.json").largest.sizes["n"] == 77
    assert "Against mul_mat_vec_q4_k_f32_f32:" in ggml("bench", checkout, "mul_mat_vec_q4_k*", *QUICK).stdout
    edit("unary.comp", "max(x, 0.0)", "x")
    assert ggml("bench", checkout, "relu_f32", *QUICK).exit_code == 1


def test_diff(checkout, edit, tmp_path):
    assert ggml("diff", checkout).stdout == "no variant differs from HEAD\n"
    edit("reverse.comp", "- 1 -", "- 2 -")
    unchecked = ggml("diff", checkout)
    assert (unchecked.exit_code, "no reference to check: reverse_i32" in unchecked.stderr) == (2, True)
    edit("unary.comp", "max(x, 0.0)", "x > 0.0 ? x : 0.0")
    done = ggml("diff", checkout, "--save", tmp_path / "pr.md", *QUICK)
    assert done.exit_code == 0
    assert done.stdout.strip() == (tmp_path / "pr.md").read_text().strip()
    assert "| working tree" in done.stdout


def test_diff_finds_a_fault_away_from_the_timed_size(checkout, edit):
    edit("unary.comp", "i < ne)", "i < min(ne, 262144))")
    done = ggml("diff", checkout, "relu_f32", *QUICK)
    assert (done.exit_code, "n=262145" in done.stderr, done.stdout) == (1, True, "")


def test_diff_checks_a_variant_that_the_revision_lacks(checkout, edit):
    edit("unary.comp", "float leaky(", "float unknown(")
    git(checkout.path, "rm", "--cached", checkout.shaders / "ramp.comp")
    git(checkout.path, "add", checkout.shaders / "unary.comp")
    git(checkout.path, "commit", "-m", "Have neither a ramp nor a leaky ReLU")
    edit("unary.comp", "float unknown(", "float leaky(")
    done = ggml("diff", checkout, "--json")
    assert json.loads(done.stdout)["changed"] == ["arange_f32", "fill_f32", "leaky_relu_f32"]
    assert (done.exit_code, done.stderr.count("PASS")) == (0, 3)
