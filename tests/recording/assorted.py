"""A program of dispatches that a replay could get wrong, in the order of SHADERS. The last runs twice."""

import numpy as np

import vkkit

HEAD = """#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(local_size_x = 64) in;
#define i gl_GlobalInvocationID.x
#define SRC layout(binding = 0) readonly buffer Source { float src[]; };
#define DST(type) layout(binding = 1) buffer Target { type dst[]; };
"""
SHADERS = {
    "zeros": "SRC DST(float) void main() { dst[i] = src[i] * 2; }",
    "half of it": "SRC DST(float) void main() { dst[2 * i] = src[i] * 2; }",
    "integers": "SRC DST(int) void main() { if (i < 48) dst[i] = int(src[i]); }",
    "in place": "SRC DST(float) void main() { dst[i] += src[i]; }",
    "large": "SRC DST(float) void main() { if (i % 2 == 0) dst[i] = src[0] > 5 ? dst[i] : src[i % 64]; }",
    "large in place": "SRC DST(float) void main() { dst[i] = max(dst[i], src[i % 64]); }",
    "half sum": """SRC DST(float) void main() {
        float16_t sum = float16_t(0);
        for (uint k = 0; k < 1024; k++) sum += float16_t(src[i * 1024 + k]);
        dst[i] = sum;
    }""",
    "sum": """SRC DST(float) void main() {
        float sum = 0;
        for (uint k = 0; k < 1024; k++) sum += src[i * 1024 + k];
        dst[i] = sum;
    }""",
    "quantize": "SRC DST(int8_t) void main() { dst[i] = int8_t(round(src[i] * 20)); }",
    "compact": "SRC DST(uint) void main() { dst[1 + atomicAdd(dst[0], 1)] = i + uint(src[0]); }",
    "cancels": "SRC DST(float) void main() { float v = 100 + src[i] / 64; dst[i] = v * v - 10000; }",
    "idle": "SRC DST(float) void main() { if (src[i] > 0) dst[i] = src[i]; }",
    "mask": "SRC DST(float) void main() { dst[i] = src[i] + 1; }",
    "padding": "SRC DST(float) void main() { if (i < 32) dst[i] = src[i] + 1; }",
    "passes on": "SRC DST(float) void main() { dst[i] = src[i] + 1; }",
    "makes NaN": "SRC DST(float) void main() { if (i < 32) dst[i] = src[i] / src[i]; }",
}
LARGE = 1 << 18
TERMS = np.random.default_rng(0).normal(size=(64, 1024)).astype(np.float32)
RAMP = np.arange(64, dtype=np.float32)


def kernel(name, source=None):
    # Robust access makes vkkit bind the tensors alone, with no guard zones.
    return vkkit.Kernel(source=HEAD + (source or SHADERS[name]), robust=True)


def run(name, src, dst, threads=64):
    case = vkkit.Case(src=np.asarray(src, np.float32), dst=dst)
    return vkkit.run(kernel(name).replace(threads=threads), case, device="vulkan")["dst"]


def main():
    def zeros(count=64, dtype=np.float32):
        return np.zeros(count, dtype)

    run("zeros", zeros(), zeros())
    run("half of it", zeros(), zeros(128))
    run("integers", zeros(), zeros(dtype=np.int32))
    run("in place", RAMP < 16, RAMP + 1)
    run("large", zeros(), zeros(LARGE), LARGE)
    run("large in place", 3 * (RAMP == 0), np.ones(LARGE, np.float32), LARGE)
    run("half sum", TERMS.ravel(), zeros())
    run("sum", TERMS.ravel(), zeros())
    run("quantize", TERMS[0], zeros(1024, np.int8), 1024)
    run("compact", zeros(), zeros(65, np.uint32))
    run("cancels", TERMS[0, :64] / 64, zeros())
    run("idle", zeros(), zeros())
    run("mask", np.where(RAMP < 8, 0, -np.inf), zeros())
    garbage = np.where(RAMP < 32, 0, np.nan).astype(np.float32)
    run("padding", garbage, garbage)
    run("passes on", garbage, zeros())
    run("makes NaN", garbage, run("makes NaN", garbage, zeros()))


if __name__ == "__main__":
    main()
