"""What a newcomer does first. `.ci/wheel` runs it on an installed vkkit, in an empty folder."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import vkkit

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


def make(draw, n):
    x = draw((n,), "f32")
    return vkkit.Case(src=x, n=n).expect(dst=2 * x.astype(np.float64))


def command(*arguments):
    subprocess.run([Path(sys.executable).with_name("vkkit"), *arguments], check=True)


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
