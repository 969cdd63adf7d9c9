import json
import shutil

import pytest
from click.testing import CliRunner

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
    assert ggml("check", checkout, "re*").stdout.startswith("PASS  relu_f32: 14 cases\n1 PASS on ")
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
