"""A program with a constant to tune: each workgroup does ROWS rows, after a long start that it could share.

Halving TERMS is faster too, and changes nothing on this program's input, but would on any other.
"""

import numpy as np

import vkkit

SOURCE = """#version 450
layout(local_size_x = 8) in;
layout(constant_id = 0) const uint ROWS = 1;
layout(constant_id = 1) const uint TERMS = 2;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1) readonly buffer Terms { float terms[]; };
layout(binding = 2) writeonly buffer Target { float dst[]; };
layout(push_constant) uniform Parameters { uint rows; uint turns; };
void main() {
    float scale = 0;
    for (uint term = 0; term < TERMS; term++)
        for (uint turn = 0; turn < turns; turn++) scale += terms[term * turns + turn];
    for (uint row = gl_WorkGroupID.x * ROWS; row < min(rows, (gl_WorkGroupID.x + 1) * ROWS); row++)
        dst[row * 8 + gl_LocalInvocationID.x] = src[row * 8 + gl_LocalInvocationID.x] * scale;
}"""

if __name__ == "__main__":
    rows, turns = 8192, 100
    terms = np.repeat(np.float32([1, 0]), turns)
    case = vkkit.Case(
        src=np.arange(rows * 8.0) % 7 + 1, terms=terms, rows=rows, turns=turns, dst=vkkit.empty(rows * 8)
    )
    kernel = vkkit.Kernel(source=SOURCE, constants={0: 1, 1: 2}, groups=rows, robust=True)
    print(vkkit.run(kernel, case, device="vulkan")["dst"].sum())
