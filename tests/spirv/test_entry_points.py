"""Taking one entry point out of a module that has several."""

import subprocess

import numpy as np
import pytest

import vkkit
from vkkit.errors import UnsupportedError, UsageError
from vkkit.native import find_program
from vkkit.spirv.entry_points import only_entry_point
from vkkit.spirv.reflect import reflect

SOURCES = {
    "fill": """layout(local_size_x = 32) in;
        layout(binding = 0) buffer A { uint dst[]; };
        layout(push_constant) uniform P { uint value; };
        uint twice(uint x) { return 2 * x; }
        void main() { dst[gl_GlobalInvocationID.x] = twice(value); }""",
    "copy": """layout(local_size_x = 8, local_size_y = 2) in;
        layout(binding = 0) buffer B { float a[]; };
        layout(binding = 3) buffer C { int b[]; };
        shared float tile[16];
        void put(uint i) { tile[i] = a[i]; b[i] = int(tile[i]); }
        void main() { put(gl_LocalInvocationIndex); }""",
}


def run(program, *arguments):
    subprocess.run([find_program(program), *arguments], check=True)


def linked(folder, sources, target="vulkan1.2", debug="-g"):
    for name, source in sources.items():
        (folder / f"{name}.comp").write_text(f"#version 450\n{source}\n\n")
        entry = ["-e", name, "--source-entrypoint", "main"]
        files = [folder / f"{name}.comp", "-o", folder / f"{name}.spv"]
        run("glslangValidator", "--target-env", target, debug, *entry, *files)
    parts = [folder / f"{name}.spv" for name in sources]
    run("spirv-link", "--target-env", target, *parts, "-o", folder / "all.spv")
    return (folder / "all.spv").read_bytes()


@pytest.mark.parametrize(
    ("target", "debug"),
    [("vulkan1.0", "-g"), ("vulkan1.2", "-g"), ("vulkan1.3", "-g"), ("vulkan1.3", "-gVS")],
)
def test_each_entry_point_is_valid_and_reflects_as_it_did_before_linking(tmp_path, target, debug):
    both = linked(tmp_path, SOURCES, target, debug)
    for name in SOURCES:
        alone = (tmp_path / f"{name}.spv").read_bytes()
        (tmp_path / "one.spv").write_bytes(one := only_entry_point(both, name))
        run("spirv-val", "--target-env", target, tmp_path / "one.spv")
        assert reflect(one) == reflect(alone)
        assert only_entry_point(alone, name) == only_entry_point(alone, None) == alone


@pytest.mark.parametrize("device", ["wgpu", "vulkan", "sim"])
def test_the_chosen_entry_point_runs(tmp_path, device):
    (tmp_path / "one.spv").write_bytes(only_entry_point(linked(tmp_path, SOURCES), "fill"))
    case = vkkit.Case(value=21).expect(dst=np.full(64, 42, np.uint32))
    assert vkkit.check(vkkit.Kernel(tmp_path / "one.spv"), case, device=device).ok


def test_a_missing_or_unknown_name_is_answered_with_the_names(tmp_path):
    both = linked(tmp_path, SOURCES)
    with pytest.raises(UnsupportedError, match=r"'fill', 'copy'.*entry_point="):
        only_entry_point(both, None)
    with pytest.raises(UsageError, match=r"'main'.*entry_point=.*'fill', 'copy'"):
        only_entry_point(both, "main")


def test_local_sizes_that_cannot_be_told_apart_are_refused(tmp_path):
    sources = {f"k{i}": f"layout(local_size_x_id = {i}) in; void main() {{}}" for i in range(2)}
    with pytest.raises(UnsupportedError, match="2 WorkgroupSize constants"):
        only_entry_point(linked(tmp_path, sources), "k0")
