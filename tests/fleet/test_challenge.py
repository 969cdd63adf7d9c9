"""Kernels and cases as one file, and the merging of the answers."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from click.testing import CliRunner
from samples import SCALE, SCALES, buffers, passes, scale, shader

import vkkit
from vkkit.cli import main

CASE = SCALES.at(n=100)
STORED = Path(__file__).parent / "version_1"
POINTER = """#extension GL_EXT_buffer_reference : require
layout(buffer_reference) buffer Floats { float at[]; };
layout(push_constant) uniform P { Floats src; };"""


@pytest.fixture
def save(local, tmp_path):
    info = next(device.info for device in local.devices if "llvmpipe" in device.name)

    def save(kernels, cases=None, name="c"):
        vkkit.save_challenge(tmp_path / name, kernels, cases, device=info)
        return tmp_path / name

    return save


def verdicts(survey):
    return {row["device"].split()[0]: row["verdict"] for row in survey.rows}


def test_a_stranger_runs_one_command_and_the_answers_merge(save, local, tmp_path):
    (tmp_path / "secret").mkdir()
    (tmp_path / "secret/new.comp").write_text(SCALE.replace("* k", "* k + float(i == BAD)"))
    new = vkkit.Kernel(
        tmp_path / "secret/new.comp", defines={"BAD": 50}, threads=lambda a: a.n, optimize=True
    )
    path = save({"old": scale(), "new": new}, [SCALES.at(n=7), CASE], "é b.vkchallenge")
    shutil.rmtree(tmp_path / "secret")
    assert b"secret" not in path.read_bytes()
    (there := tmp_path / "there").mkdir()
    (there / "é b.json").write_text("mine")
    command = [sys.executable, "-m", "vkkit", "challenge", path, "--device", "swift", "--budget", "0.02"]
    done = subprocess.run(command, cwd=there, capture_output=True, text=True)
    assert done.returncode == 1 and "Send back é b-2.json" in done.stderr, done.stderr
    assert (there / "é b.json").read_text() == "mine"
    theirs = there / "é b-2.json"
    assert vkkit.read(theirs).devices[0].host == ""
    theirs.write_bytes(b"\xef\xbb\xbf" + theirs.read_bytes() + b"\r\n")  # as an editor may leave it

    vkkit.Fleet(name="llvmpipe").answer(path, budget=0.02).save(ours := tmp_path / "ours.json")
    merged = vkkit.merge([theirs, ours, theirs])
    found = [(row["device"][:4], row["sizes"]["n"], row["verdict"] == "wrong") for row in merged.rows]
    assert found == [("Swif", 7, False), ("Swif", 100, True), ("llvm", 7, False), ("llvm", 100, True)]
    printed = CliRunner().invoke(main, ["merge", os.fspath(theirs), os.fspath(ours)])
    assert printed.exit_code == 1 and printed.stdout == merged.markdown()

    other = local.answer(save({"old": scale(), "new": scale()}, CASE), budget=0.01)
    with pytest.raises(vkkit.UsageError, match="survey 2 is a compare of new against old, from challenge"):
        vkkit.merge([theirs, other])


def test_settings_follow_the_subgroup_size_and_alignment_of_each_device(save, local):
    kernel = shader(
        "#extension GL_KHR_shader_subgroup_basic : require\n"
        + buffers(src="float", dst="float")
        + "layout(push_constant) uniform P { uint first; uint width; };",
        "dst[i] = src[first + i] + float(gl_SubgroupSize != SIZE) + float(width != SIZE);",
        defines={"SIZE": lambda a: a.device.subgroup_size},
        threads=lambda a: a.count,
    ).bind(first=lambda a: a.src.misalignment, width="SIZE")
    x = np.arange(100, dtype=np.float32)
    assert len({one.info.limits.offset_alignment for one in local.devices}) == 2
    survey = passes(
        local.answer(save(kernel, vkkit.Case(src=vkkit.view(x[7:71]), count=64).expect(dst=x[7:71])))
    )
    assert "otherwise those for llvmpipe" in survey.markdown()


def test_a_chain_and_a_library_op_are_saved(save, local):
    steps = {"copy": scale().bind(dst="between", k=lambda a: 1.0), "scale": scale().bind(src="between")}
    passes(local.answer(save(vkkit.Chain(steps, {"between": lambda a: vkkit.empty(a.n)}), CASE)))
    op = vkkit.ops.mul_mat_vec
    survey = local.answer(save(op, op.family.at(dtype="q4_0")))
    assert verdicts(survey) == {"SwiftShader": "unsupported", "llvmpipe": "pass"}


def test_a_pointer_is_saved_by_name_and_never_as_a_number(save, local):
    kernel = shader(POINTER + buffers(dst="float"), "dst[i] = src.at[i];")
    case = vkkit.Case(x=np.arange(64, dtype=np.float32)).expect(dst=np.arange(64.0))
    assert verdicts(local.answer(save(kernel.bind(src="x"), case)))["llvmpipe"] == "pass"
    with pytest.raises(vkkit.UsageError, match="address"):
        save(kernel.bind(src=lambda a: a.x.address), case)


def test_what_cannot_be_saved_is_refused_and_nothing_is_written(save, tmp_path):
    for kernels, case, cause in [
        ({"old": scale(), "numpy": lambda src, k: src * k}, CASE, "no Python"),
        (scale(), vkkit.Case(**CASE.arguments, dst=vkkit.empty(100)), "nothing to compare"),
        (scale(), vkkit.Case(**CASE.arguments, typo=1).expect(**CASE.expected), "typo"),
    ]:
        with pytest.raises(vkkit.UsageError, match=cause):
            save(kernels, case)
    assert not list(tmp_path.iterdir())


def test_a_damaged_or_later_file_is_a_file_error(local, tmp_path):
    whole = STORED / "scale.vkchallenge"
    blobs = safetensors.numpy.load_file(whole)
    with safetensors.safe_open(whole, "numpy") as file:
        stored = json.loads(file.metadata()["vkkit.Challenge"])

    def changed(**changes):
        return safetensors.numpy.save(blobs, {"vkkit.Challenge": json.dumps(stored | changes)})

    for data, cause in [
        (whole.read_bytes()[:-9], "not a readable challenge"),
        (safetensors.numpy.save(blobs), "not a challenge"),
        (changed(version=3), "update vkkit"),
        (changed(bouts=[]), "do not match"),
        (changed(names=["a", "a"]), "do not match"),
        (
            changed(bouts=[stored["bouts"][0] | {"forms": [[[0, 0, {"path": "a.comp"}]]] * 2}]),
            "not a readable",
        ),
    ]:
        (tmp_path / "bad").write_bytes(data)
        with pytest.raises(vkkit.FileError, match=cause):
            local.answer(tmp_path / "bad")
    with pytest.raises(vkkit.FileError, match="cannot read"):
        local.answer(tmp_path / "absent")
    with pytest.raises(vkkit.FileError, match="a Report, and not a Survey"):
        vkkit.merge([Path(__file__).parents[1] / "results/version_1/report.json"])


def test_debug_information_is_left_out(save, local, tmp_path):
    (tmp_path / "secret").mkdir()
    text = SCALE.replace("layout(local", "#extension GL_EXT_debug_printf : require\nlayout(local")
    (path := tmp_path / "secret/a.comp").write_text(
        text.replace("    if (i < n)", '    if (n == 0) debugPrintfEXT("empty");  // secret\n    if (i < n)')
    )
    kernel = vkkit.Kernel(path, debug=True)
    for given in (kernel, vkkit.Kernel(spirv=kernel.compile().spirv)):
        data = (saved := save(given, CASE)).read_bytes()
        assert b"secret" not in data and b"empty" in data
        assert verdicts(local.answer(saved))["llvmpipe"] == "pass"


def test_a_changed_reference_is_damage_and_no_fault_of_the_kernel(save, local):
    data = (path := save(scale(), CASE)).read_bytes()
    first = np.asarray(CASE.expected["dst"])[:2].tobytes()
    for old, new in [(first, bytes(len(first))), (b"warm", b"cold")]:
        path.write_bytes(data.replace(old, new))
        with pytest.raises(vkkit.FileError, match="checksum"):
            local.answer(path)


def test_a_folder_that_is_missing_is_refused_before_the_run(tmp_path):
    arguments = ["challenge", str(STORED / "scale.vkchallenge"), "-o", str(tmp_path / "absent/a.json")]
    assert "there is no folder" in CliRunner().invoke(main, arguments).output


def test_a_stored_challenge_still_runs(local):
    survey = passes(local.answer(STORED / "scale.vkchallenge", budget=0.01))
    assert survey.subject == "new against old" and [row["sizes"] for row in survey.rows] == [{"n": 9}] * 2
