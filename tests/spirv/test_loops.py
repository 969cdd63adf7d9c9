"""Loops that cannot end are warned of on their line, and no others."""

import re

import pytest
from samples import SCALES, passes, scale

import vkkit

SHADER = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) coherent buffer Dst {{ uint dst[]; }};
layout(push_constant) uniform Push {{ uint n; }};
shared uint flag;
uint total = 0; void step(inout uint k) {{ k++; }} void count() {{ total++; }}
void main() {{
    uint i = gl_GlobalInvocationID.x, k = 0, a[2] = uint[](0, 0);
    {}
    dst[i] = k;
}}"""


def warnings(loop, **options):
    return vkkit.Kernel(source=SHADER.format(loop), **options).compile().warnings


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("loop", "why"),
    [
        ("while (true) { }", "no way out"),
        ("for (;;) { k++; }", "no way out"),
        ("do { dst[i] = k++; } while (1 < 2);", "no way out"),
        ("while (true) { for (k = 0; k < n; k++) { if (k == i) break; } }", "no way out"),
        ("while (true) { switch (k++) { case 1: break; default: continue; } }", "no way out"),
        ("for (uint j = 0; j < n; j++) { if (j == i) { while (true) { } } }", "no way out"),
        ("while (i < n) { }", "changes the condition"),
        ("for (uint j = 0; j + 1 < n; k++) { dst[j] = k; }", "changes the condition"),
    ],
)
def test_an_endless_loop(loop, why, optimize):
    (warning,) = warnings(loop, optimize=optimize)
    assert (warning.severity, warning.line, warning.source_line.strip()) == ("warning", 9, loop)
    assert why in warning.message


@pytest.mark.parametrize(
    "loop",
    [
        "for (; k < n; k++) { }",
        "while (true) { if (++k > n) break; }",
        "while (true) { if (k++ == 3) return; }",
        "while (true) { if (k++ > 3) { if (i < n) break; } }",
        "while (true) { switch (k++) { case 7: return; } }",
        "for (;;) { k++; break; }",
        "do { k++; } while (false);",
        "if (false) { while (true) { } }",
        "while (k < n) { step(k); }",
        "while (total < n) { count(); }",
        "while (a[0] < n) { a[k % 2]++; k++; }",
        "a[1] = 1; while (a[k] == 0) { k++; }",
        "while (k < n) { uint carry = uaddCarry(~0u, 1u, k); }",
        "while (i < n && k < n) { k++; }",
        "while (dst[0] == 0) { }",
        "while (flag == 0) { barrier(); }",
        "while (atomicAdd(dst[0], 1) < n) { }",
    ],
)
def test_a_loop_that_may_end(loop):
    assert warnings(loop) == ()


def test_the_line_is_in_the_file_that_has_the_loop(tmp_path):
    (tmp_path / "spin.glsl").write_text("void spin() {\n    while (true) {\n    }\n}\n")
    source = '#version 450\n#include "spin.glsl"\nvoid main() { spin(); }'
    (warning,) = vkkit.Kernel(source=source, include_dirs=tmp_path).compile().warnings
    assert (warning.file, warning.line) == (str(tmp_path / "spin.glsl"), 2)


def test_a_check_that_passes_warns_of_it_once():
    kernel = scale("if (i < n)", "if (k == 77) { while (true) { } } if (i < n)")  # no case gets there
    (warning,) = passes(vkkit.check(kernel, [SCALES.at(n=3), SCALES.at(n=4)], device="vulkan")).warnings
    assert re.match(r"line \d+: this loop has no way out", warning)
