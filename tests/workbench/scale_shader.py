"""The shader that the workbench's tests edit. Notebook cells import it too."""

from pathlib import Path

import numpy as np

import vkkit

RIGHT = "dst[i] = scaled(src[i]);"
SOURCE = f"""#version 450
#include "scaled.glsl"
layout(local_size_x = 64) in;
layout(constant_id = 0) const uint STRIDE = 1;
layout(binding = 0) readonly buffer Src {{ float src[]; }};
layout(binding = 1) buffer Dst {{ float dst[]; }};
layout(push_constant) uniform Push {{ uint n; }};
void main() {{
    uint i = gl_GlobalInvocationID.x * STRIDE;
    if (i >= n) return;
    {RIGHT}
}}
"""
INCLUDE = "float scaled(float x) { return 2.0 * x; }\n"
# Its race does no harm to the result, so no driver shows it.
RACE = SOURCE.replace("void main() {", "shared float seen[64];\nvoid main() {").replace(
    "    if (i >= n) return;",
    """    seen[i % 64] = float(i); // barrier();
    if (seen[(i + 32) % 64] == -0.5 || i >= n) return;""",
)
# lavapipe ends a loop after 65,535 turns, so it takes a great many workgroups to keep it busy.
SLOW = "for (uint k = 0; k < 60000; k++) dst[i] = sin(dst[i] + k);"


def make(draw, n):
    x = draw((n,))
    return vkkit.Case(src=x, n=n).expect(dst=2.0 * x.astype(np.float64))


FAMILY = vkkit.Family(make, n=(1, 5000))


def write(folder):
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    (folder / "scale.comp").write_text(SOURCE)
    (folder / "scaled.glsl").write_text(INCLUDE)
    return folder / "scale.comp"


def hanging(path):
    """With SLOW in it, this takes hours: every one of its many planes does all the work again."""
    return vkkit.Kernel(path, groups=lambda a: (-(-a.n // 64), a.PLANES, a.PLANES), defines={"PLANES": 1})
