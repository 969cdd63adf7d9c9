"""Saved cases, saved hunts, and the command."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from samples import SCALES, kinds, passes, scale

import vkkit
from vkkit import Case
from vkkit.cli import main
from vkkit.testing import assert_ok, load_case, save_case

FIXTURES = Path(__file__).parent / "fixtures"
ONE_TOO_MANY = scale("i < n", "i <= n")


def test_a_case_keeps_its_views_types_and_tolerances(tmp_path):
    base = np.arange(24, dtype=np.float32).reshape(4, 6)
    weights = vkkit.quantize(np.linspace(-1, 1, 64, dtype=np.float32), "q8_0")
    case = Case(a=vkkit.view(base[:, 1:4]), b=vkkit.view(base.T), w=weights, k=np.float16(2), shape=(1, 2.5))
    save_case(case.expect(a=base[:, :3]).within(ulp=2).given(mode="é"), tmp_path / "é 1.case")
    read = load_case(tmp_path / "é 1.case")
    a, b, w, k, shape = read.arguments.values()
    assert (a.strides, a.offset, b.strides, k.dtype, shape) == ((6, 1), 1, (1, 6), np.float16, (1, 2.5))
    assert np.shares_memory(a._data, b._data) and np.array_equal(b.numpy(), base.T)
    assert w.dtype == "q8_0" and np.array_equal(w.numpy(), weights.numpy())
    assert (read._tolerances[None].ulp, read._given["mode"]) == (2, "é")


@pytest.mark.parametrize("name", ["rope", "mul_mat_vec", "soft_max"])
def test_a_library_case_passes_after_saving(tmp_path, name):
    op = getattr(vkkit.ops, name)
    save_case(op.family.at(**op.family.sample()[2]), tmp_path / "case")
    passes(vkkit.check(op, load_case(tmp_path / "case"), device="sim"))


def test_version_1_of_a_case_is_still_read():
    case = load_case(FIXTURES / "case-1.safetensors")
    assert (dict(case.sizes), case.seed, case.arguments["k"]) == ({"n": 1}, 0, 2.0)
    passes(vkkit.check(scale(), case, device="sim"))
    assert "out-of-bounds-write" in kinds(vkkit.check(ONE_TOO_MANY, case, device="sim"))


def test_version_1_of_a_hunt_is_still_read():
    found = vkkit.read(FIXTURES / "hunt-1.json")
    assert isinstance(found, vkkit.Hunt) and (found.sizes, found.findings[0].line) == ({"n": 1}, 8)
    assert "family.at(n=1, seed=0)" in found.test and "i <= n" in found.kernel.source


@pytest.mark.parametrize("suffix", ["json", "md", "csv", "png"])
@pytest.mark.parametrize("kernel", [scale(), ONE_TOO_MANY])
def test_a_hunt_is_saved_like_any_result(tmp_path, kernel, suffix):
    found = vkkit.hunt(kernel, SCALES, device="sim", budget=0.05)
    found.save(path := tmp_path / f"hunt.{suffix}")
    assert repr(vkkit.read(path)) == repr(found) if suffix == "json" else path.stat().st_size > 100


def _described(description):
    return safetensors.numpy.save({}, {"vkkit.Case": description})


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "not a readable case"),
        ((FIXTURES / "case-1.safetensors").read_bytes()[:-3], "not a readable case"),
        (safetensors.numpy.save({"x": np.ones(1)}), "not a case that vkkit saved"),
        (_described('{"version": 3}'), "version 3; update vkkit"),
        (_described('{"version": 1}'), "not a readable case"),
        (_described("[" * 100_000), "not a readable case"),
    ],
    ids=["empty", "cut", "foreign", "newer", "incomplete", "nested"],
)
def test_a_bad_case_file(tmp_path, data, words):
    (tmp_path / "bad").write_bytes(data)
    with pytest.raises(vkkit.Error, match=words):
        load_case(tmp_path / "bad")


def test_assert_ok_shows_the_report_and_takes_nothing_else():
    with pytest.raises(AssertionError, match=r"line 8: invocation 1 of workgroup 0 writes dst\[1\]"):
        assert_ok(vkkit.check(ONE_TOO_MANY, SCALES.at(n=1), device="sim"))
    with pytest.raises(vkkit.Error, match="not bool"):
        assert_ok(True)


def test_the_command(tmp_path):
    file, saved = tmp_path / "mine.py", tmp_path / "found.safetensors"
    file.write_text("from samples import SCALES as family, scale\nkernel = scale('i < n', 'i <= n')\n")

    def hunt(*arguments):
        return CliRunner().invoke(main, ["hunt", *arguments, "--backend", "sim", "--budget", "0.2"])

    failed = hunt(f"{file}:kernel", "--json", "--save-case", str(saved))
    assert (failed.exit_code, json.loads(failed.stdout)["sizes"]) == (1, {"n": 1})
    assert load_case(saved).sizes == {"n": 1}
    passed = hunt("relu")
    assert passed.exit_code == 0 and "not tried: a real driver" in passed.stdout
    assert hunt("no_such_op").exit_code == hunt("relu", "--limits", "voodoo").exit_code == 2
