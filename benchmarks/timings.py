"""How far timings can be trusted. Parts that need PyTorch with CUDA run where it is installed.

Arguments name the parts to run: idling, tuning, peers. The default is all.
"""

import importlib.util
import statistics
import sys
import time
import uuid
from collections import Counter

import numpy as np

import vkkit

# Its time is in proportion to `steps`, and its result is 2 for any number of them above 30.
SPIN = """#version 450
layout(local_size_x_id = 0) in;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1) writeonly buffer Target { float dst[]; };
layout(push_constant) uniform Parameters { uint steps; };
void main() {
    float x = src[gl_GlobalInvocationID.x];
    for (uint i = 0; i < steps; i++) x = x * 0.5 + 1;
    dst[gl_GlobalInvocationID.x] = x + ZERO;
}
"""
ADD = """#version 450
layout(local_size_x = 512) in;
layout(binding = 0) readonly buffer A { vec4 a[]; };
layout(binding = 1) readonly buffer B { vec4 b[]; };
layout(binding = 2) writeonly buffer C { vec4 c[]; };
void main() { c[gl_GlobalInvocationID.x] = a[gl_GlobalInvocationID.x] + b[gl_GlobalInvocationID.x]; }
"""


def spin(steps, name="x"):
    """Another `name` gives the same code in a pipeline of its own."""
    source = SPIN.replace(" x", f" {name}")
    return vkkit.Kernel(source=source, constants={0: 128}, defines={"ZERO": 0}).bind(steps=steps)


def spin_case(size):
    return vkkit.Case(src=np.zeros(size, np.float32)).expect(dst=np.full(size, 2.0))


def tally(label, kernels, case, device, repeats):
    rows, seconds = [], []
    for _ in range(repeats):
        started = time.perf_counter()
        rows += vkkit.compare(kernels, case, device=device).rows
        seconds.append(time.perf_counter() - started)
    verdicts = dict(Counter(row["verdict"] for row in rows))
    speedup, baseline = (statistics.median(row[key] for row in rows) for key in ("speedup", "baseline_us"))
    print(
        f"  {label}, {baseline:.1f} us: {verdicts}, median {speedup:.4f}x; "
        f"each took {statistics.median(seconds):.2f} s, at most {max(seconds):.2f} s"
    )


def idling():
    """A card drops its clock within seconds. Open CUDA contexts hold it up, so this goes before PyTorch."""
    times = []
    for pause in (0, 5, 5):
        time.sleep(pause)
        started = time.perf_counter()
        median = vkkit.bench(spin(1600), spin_case(1 << 20)).median_us
        times.append(f"after {pause} s: {median:.1f} us, in {time.perf_counter() - started:.2f} s")
    print("idling:", "; ".join(times))


def peers():
    if not importlib.util.find_spec("torch"):
        return
    import torch

    a, b = np.random.default_rng(0).random((2, 2**26), np.float32)
    case = vkkit.Case(a=a, b=b).expect(c=a.astype(np.float64) + b)
    kernel = vkkit.Kernel(source=ADD, threads=2**24)
    x, y = torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda()
    z = torch.empty_like(x)

    def event_us(call):
        """PyTorch by its own clock alone: the median of 30 batches of 10."""
        samples = []
        for _ in range(30):
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            call()
            start.record()
            for _ in range(10):
                call()
            end.record()
            end.synchronize()
            samples.append(100 * start.elapsed_time(end))
        return statistics.median(samples)

    print(f"PyTorch {torch.__version__} add: {event_us(lambda: torch.add(x, y, out=z)):.1f} us")
    for backend in ("wgpu", "vulkan"):
        print(f"  {backend}: {vkkit.bench(kernel, case, device=backend).median_us:.1f} us")
        print(vkkit.compare({"torch": lambda: torch.add(x, y, out=z), "add": kernel}, case, device=backend))
        tally("the add against itself", {"a": kernel, "b": kernel}, case, backend, 3)
    print(f"PyTorch copy: {2 * a.nbytes / event_us(lambda: z.copy_(x)) / 1e3:,.0f} GB/s")
    print(vkkit.roofline())


def tuning():
    fresh = uuid.uuid4().int % 10**6  # so that neither compiler nor driver has seen these
    space = {0: [32, 64, 128, 256], "ZERO": [f"float(steps == {10**6 + fresh + i})" for i in range(25)]}
    vkkit.bench(spin(64), spin_case(1 << 14))
    started = time.perf_counter()
    result = vkkit.tune(spin(64), spin_case(1 << 14), space, progress=False)
    print(f"tune: {len(result.rows) / (time.perf_counter() - started):.1f} candidates a second")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (idling, tuning, peers)}
    for name in sys.argv[1:] or parts:
        parts[name]()
