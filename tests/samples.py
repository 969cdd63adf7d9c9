"""Small kernels and cases that many tests share."""

import numpy as np

import vkkit

EXTENSIONS = """
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
"""

SCALE = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1) writeonly buffer Target { float dst[]; };
layout(push_constant) uniform Parameters { uint n; float k; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) dst[i] = src[i] * k;
}
"""


def scale(old="", new="", **settings):
    """The kernel, with one piece of its text replaced."""
    assert old in SCALE
    return vkkit.Kernel(source=SCALE.replace(old, new), **settings)


def scale_case(draw, n):
    x = draw(n, "f32", low=-10, high=10)
    return vkkit.Case(src=x, n=n, k=2.0).expect(dst=2.0 * x.astype(np.float64))


SCALES = vkkit.Family(scale_case, n=(1, 10_000))


def shader(declarations, body, local_size="local_size_x = 64", **settings):
    """A kernel in which `i` is the invocation's index."""
    main = f"void main() {{ uint i = gl_GlobalInvocationID.x; {body} }}"
    source = f"#version 450\n{EXTENSIONS}\n{declarations}\nlayout({local_size}) in;\n{main}\n"
    return vkkit.Kernel(source=source, **settings)


def buffers(**types):
    """One binding for each name, in order."""
    return "\n".join(
        f"layout(binding = {number}) buffer Block{number} {{ {kind} {name}[]; }};"
        for number, (name, kind) in enumerate(types.items())
    )


def kinds(report):
    return {finding.kind for finding in report.findings}


def passes(report):
    assert report.ok, report
    return report
