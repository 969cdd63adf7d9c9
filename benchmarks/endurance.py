"""Memory, descriptors and device objects over many edit-and-run cycles: endurance.py [CYCLES] [BACKEND...]

Every cycle compiles code that no cache has seen and checks it on new values of another size. One edit in ten
does not compile, one in ten is wrong, and on one in fifty the kernel is also timed.
"""

import gc
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

import vkkit

SOURCE = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1) writeonly buffer Target { float dst[]; };
layout(push_constant) uniform Parameters { uint n; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n && i != EDITu) dst[i] = RESULT;
}
"""
RESULTS = {3: "2 * src[i", 7: "3 * src[i]"}


def make(draw, n):
    x = draw(n, "f32")
    return vkkit.Case(src=x, n=n).expect(dst=2 * x)


FAMILY = vkkit.Family(make, n=(1, 20_000))


def cycle(number, device):
    result = RESULTS.get(number % 10, "2 * src[i]")
    kernel = vkkit.Kernel(source=SOURCE.replace("EDIT", str(2**30 + number)).replace("RESULT", result))
    case = FAMILY.at(n=10_000 + number * 7919 % 10_000, seed=number)
    try:
        assert vkkit.check(kernel, case, device=device).ok == (number % 10 != 7)
    except vkkit.CompileError:
        assert number % 10 == 3
    if number % 50 == 0:
        vkkit.bench(kernel, case, budget=0.01, device=device)


def state(device):
    gc.collect()
    (session,) = device._pool.sessions
    notebook, worker = psutil.Process(), psutil.Process(session.worker._process.pid)
    entries = [path.stat().st_blocks for path in Path(os.environ["VKKIT_CACHE_DIR"]).rglob("*")]
    return {
        "notebook MB": round(notebook.memory_info().rss / 1e6),
        "worker MB": round(worker.memory_info().rss / 1e6),
        "descriptors": f"{notebook.num_fds()} + {worker.num_fds()}",
        "threads": f"{threading.active_count()} + {worker.num_threads()}",
        "pipelines": len(session._pipelines),
        "buffers": len(session._buffers),
        "device MB": round(device.memory.in_use / 1e6),
        "cache MB": round(sum(entries) * 512 / 1e6),
        "worker": worker.pid,
    }


def endure(backend, cycles):
    device = vkkit.device(backend)
    print(device.info, f"({device.info.driver})")
    started = time.perf_counter()
    for number in range(1, cycles + 1):
        cycle(number, device)
        if number % (cycles // 10) == 0:
            figures = ", ".join(f"{name} {value}" for name, value in state(device).items())
            print(f"  {number:>6} after {time.perf_counter() - started:4.0f} s: {figures}", flush=True)
    device.close()


if __name__ == "__main__":
    for name in sys.argv[2:] or ("wgpu", "vulkan"):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["VKKIT_CACHE_DIR"], os.environ["MESA_SHADER_CACHE_DISABLE"] = folder, "true"
            endure(name, int(sys.argv[1]) if sys.argv[1:] else 10_000)
