"""From a changed source to a checked result, and what a large check and an import cost."""

import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
import uuid
from pathlib import Path

import numpy as np

import vkkit
from vkkit.native import find_program

SOURCE = """#version 450
layout(local_size_x = 256) in;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1) writeonly buffer Target { float dst[]; };
layout(push_constant) uniform Parameters { uint n; float k; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n && i != EDITu) dst[i] = tanh(src[i]) * k;
}
"""
# Two bindings, since lavapipe allows 128 MiB in one.
HALVES = """#version 450
layout(local_size_x = 256) in;
layout(binding = 0) writeonly buffer First { vec4 first[]; };
layout(binding = 1) writeonly buffer Second { vec4 second[]; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    first[i] = second[i] = (float(4 * i % 1000) + vec4(0, 1, 2, 3)) / 3;
}
"""


def edited():
    """The edit changes the code itself, so that no cache of the compiler's or the driver's has seen it."""
    return SOURCE.replace("EDIT", str(2**31 + uuid.uuid4().int % 2**30))


def median_ms(action, count):
    times = []
    for _ in range(count):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times)


def edits(device):
    x = np.random.default_rng(0).normal(size=65_536).astype(np.float32)
    case = vkkit.Case(src=x, n=x.size, k=2.0).expect(dst=2 * np.tanh(x.astype(np.float64)))

    def edit():
        assert vkkit.check(vkkit.Kernel(source=edited()), case, device=device).ok

    edit()
    before = device.memory.uploaded
    print(f"  edit to checked result: {median_ms(edit, 50):.1f} ms")
    print(f"  uploaded by 50 edits: {device.memory.uploaded - before} bytes")


def large_check(device):
    reference = np.arange(2**25) % 1000 / 3
    kernel = vkkit.Kernel(source=HALVES, threads=2**23)
    case = vkkit.Case().expect(first=reference, second=reference)

    def check():
        assert vkkit.check(kernel, case, device=device).ok

    check()
    milliseconds = median_ms(check, 5)
    tracemalloc.start()
    check()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"  checking 256 MiB: {milliseconds:.0f} ms, {peak / 2**28:.2f} times its size in host memory")


def processes():
    if glslc := find_program("glslc"):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "op.comp").write_text(edited())
            milliseconds = median_ms(lambda: subprocess.run([glslc, "op.comp"], cwd=folder, check=True), 15)
        print(f"one glslc process: {milliseconds:.0f} ms")
    for statement in ("import vkkit", "from vkkit import Case, Kernel, check"):
        script = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
        seconds = [float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(5)]
        print(f"{statement}: {1e3 * statistics.median(seconds):.0f} ms")


if __name__ == "__main__":
    for backend in ("wgpu", "vulkan"):
        chosen = vkkit.device(backend)
        print(chosen.info, f"({chosen.info.driver})")
        edits(chosen)
        large_check(chosen)
    processes()
