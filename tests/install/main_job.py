"""What a newcomer does first, on any system. CI runs it on an installed vkkit, in an empty folder.

With --fetched, the compiler and the validation layer must be those of `vkkit setup`.
"""

import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np

import vkkit
from vkkit.native import fetched_folder

SCALE = """#version 450
layout(local_size_x = 64) in;
#include <vkkit/grid.glsl>
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1) writeonly buffer Target { float dst[]; };
layout(push_constant) uniform Parameters { uint n; };
void main() {
    uint i = invocation_index();
    if (i < n) dst[i] = 2 * src[i];
}
"""
# A Vulkan program to record. Its dispatch is in a child process, and its tensors outgrow a pipe's buffer.
PROGRAM = """import numpy as np, vkkit
ones = np.ones(2_000_000, np.float32)
case = vkkit.Case(src=ones, n=ones.size).expect(dst=ones)
print(int(vkkit.run(vkkit.Kernel("shaders/scale.comp"), case, device="vulkan")["dst"].sum()))
"""


def make(draw, n):
    x = draw((n,), "f32")
    return vkkit.Case(src=x, n=n).expect(dst=2 * x.astype(np.float64))


def command(*arguments):
    subprocess.run([Path(sysconfig.get_path("scripts"), "vkkit"), *arguments], check=True)


def record_and_patch():
    program = [sys.executable, "-c", PROGRAM]
    recording = vkkit.record(program, "run.vkrec", keep="all")
    assert recording.stdout.split() == ["4000000"], recording.stderr
    dispatch = recording.dispatches[-1]  # an empty one may come first, to have the shader compiled
    assert dispatch.time_us > 0 and vkkit.check(dispatch.kernel, dispatch.case).ok
    tripled = vkkit.Kernel(source=SCALE.replace("2 *", "3 *"))
    assert not vkkit.check(tripled, dispatch.case).ok
    patched = vkkit.Patch().replace(dispatch, tripled).run(program)
    assert patched.replaced == len(recording.dispatches) and patched.stdout.split() == ["6000000"], (
        patched.stderr
    )


def use_fetched_tools(kernel, family):
    found = vkkit.doctor()
    assert all(Path(place).is_relative_to(fetched_folder()) for place in found["compilers"].values()), found
    if list(fetched_folder().glob("conda-meta/vulkan-validation-layers-*")):  # some systems have none
        assert vkkit.check(kernel, family.at(), validate=True).ok


def main():
    package = Path(vkkit.__file__).parent
    assert package.is_relative_to(sys.prefix), package
    Path("shaders").mkdir()
    Path("shaders/scale.comp").write_text(SCALE)
    kernel, family = vkkit.Kernel("shaders/scale.comp"), vkkit.Family(make, n=(1, 10_000))
    for device in vkkit.devices():
        report = vkkit.check(kernel, family, device=device)
        assert report.ok, report
    assert vkkit.check(kernel.replace(compiler="glslc"), family).ok
    assert vkkit.bench(kernel, family.at()).median_us > 0
    record_and_patch()
    if "--fetched" in sys.argv:
        use_fetched_tools(kernel, family)

    workbench = vkkit.edit(kernel, family)
    assert workbench.report.ok
    workbench.source = SCALE.replace("i < n", "i + 1 < n")
    assert [finding.kind for finding in workbench.report.findings] == ["unwritten"]
    workbench.report.save("errors.png")
    assert not vkkit.hunt(workbench.kernel, family).ok
    workbench.close()

    command("check", "add", "rms_norm", "soft_max", "mul_mat_vec", "mul_mat")
    outputs = ["--output-dir", "out", "--target-hpp", "out/shaders.hpp", "--target-cpp", "out/shaders.cpp"]
    command("build", "--input-dir", "shaders", *outputs)
    assert Path("out/scale.spv").stat().st_size
    assert list(package.rglob("vkkit-config.cmake"))
    command("lab", "--copy-only")
    assert Path("vkkit-tutorials/01-first-kernel.ipynb").is_file()


if __name__ == "__main__":
    main()
