"""Kernels made from the bytes of a module, and from one of its entry points."""

import dataclasses
import inspect
import pickle
import subprocess

import numpy as np
import pytest
from samples import SCALE, SCALES, kinds, passes, scale

import vkkit
from vkkit.native import find_program


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """A module with the entry points "times", which is right, and "plus", which is not."""
    folder = tmp_path_factory.mktemp("linked")
    for name, source in {"times": SCALE, "plus": SCALE.replace("* k", "+ k")}.items():
        (folder / f"{name}.comp").write_text(source)
        options = ["-V", "-e", name, "--source-entrypoint", "main", f"{name}.comp", "-o", f"{name}.spv"]
        subprocess.run([find_program("glslangValidator"), *options], cwd=folder, check=True)
    subprocess.run(
        [find_program("spirv-link"), "times.spv", "plus.spv", "-o", "all.spv"], cwd=folder, check=True
    )
    return folder / "all.spv"


@pytest.mark.parametrize("backend", ["wgpu", "vulkan", "sim"])
def test_the_named_entry_point_runs(both, backend):
    kernel, case = vkkit.Kernel(spirv=both.read_bytes(), entry_point="times"), SCALES.at(n=70)
    passes(vkkit.check(kernel, case, device=backend))
    assert kinds(vkkit.check(kernel.replace(entry_point="plus"), case, device=backend)) == {"mismatch"}


def test_bytes_and_entry_point_survive_copies_and_files(both, tmp_path):
    case = SCALES.at(n=5)
    for kernel in (vkkit.Kernel(both), scale().replace(spirv=np.fromfile(both, np.uint32))):
        kernel = kernel.replace(entry_point="times")
        passes(vkkit.check(kernel, case, device="sim")).save(tmp_path / "r.json")
        for again in (vkkit.read(tmp_path / "r.json").kernel, pickle.loads(pickle.dumps(kernel.snapshot()))):
            assert (again.entry_point, again.name, again.files) == ("times", kernel.name, {})
            passes(vkkit.check(again, case, device="sim"))


def test_the_bytes_are_copied():
    data = bytearray(scale().compile().spirv)
    kernel = vkkit.Kernel(spirv=data)
    data[:4] = b"gone"
    assert kernel.compile().spirv == scale().compile().spirv


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda path, data: vkkit.Kernel(path, spirv=data), "only one of them"),
        (lambda path, data: vkkit.Kernel(source=SCALE, spirv=data), "only one of them"),
        (lambda path, data: scale().replace(path=path, spirv=data), "only one of them"),
        (lambda path, data: vkkit.Kernel(data), "bytes as spirv="),
        (lambda path, data: vkkit.Kernel(spirv=str(path)), "takes bytes"),
        (lambda path, data: vkkit.Kernel(spirv=data, defines={"A": 1}), "compiled already"),
        (lambda path, data: vkkit.Kernel(path).replace(source=SCALE), "compiled already"),
        (lambda path, data: vkkit.Kernel(spirv=b"").compile(), "cannot read <spirv>: not SPIR-V"),
        (lambda path, data: vkkit.Kernel(spirv=data[:200], name="cut").compile(), "cut: .*cut short"),
        (lambda path, data: vkkit.Kernel(spirv=data).compile(), "'times', 'plus'.*entry_point="),
        (lambda path, data: vkkit.Kernel(path, entry_point="x").compile(), "'x'.*'times', 'plus'"),
        (lambda path, data: scale(entry_point="x").compile(), "'x'.*'main'"),
        (lambda path, data: scale(entry_point=1), "entry_point is a name"),
        (lambda path, data: scale().replace(_binds={}), "no setting '_binds'"),
    ],
)
def test_a_wrong_call_says_why(both, call, words):
    with pytest.raises(vkkit.Error, match=words):
        call(both, both.read_bytes())


def test_inner_state_is_in_no_signature_or_field():
    names = [*inspect.signature(vkkit.Kernel).parameters, *(f.name for f in dataclasses.fields(vkkit.Kernel))]
    assert "entry_point" in names and not [name for name in names if name.startswith("_")]
