"""One pipeline at three sizes. It adds 1 to each of n zeros, in place, and prints their sum."""

import numpy as np

import vkkit

SIZES = (8, 100, 30)
SOURCE = """#version 450
layout(local_size_x = 8) in;
layout(binding = 0) buffer Values { float x[]; };
layout(push_constant) uniform Parameters { uint n; };
void main() { uint i = gl_GlobalInvocationID.x; if (i < n) x[i] += 1; }"""

if __name__ == "__main__":
    kernel = vkkit.Kernel(source=SOURCE, threads=lambda a: a.n, robust=True)
    for n in SIZES:
        case = vkkit.Case(x=np.zeros(n, np.float32), n=n).expect(x=np.ones(n))
        print(int(vkkit.run(kernel, case, device="vulkan")["x"].sum()))
