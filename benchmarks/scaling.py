"""Time and memory at a large usual size and at ten times that, and the first call in a fresh process.

Time is that of the processor, the worker's included, which other programs disturb less than the clock's.
Memory is the peak of what Python and NumPy allocate.
"""

import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import gguf
import numpy as np
import psutil
from safetensors.numpy import save_file

import vkkit

SOURCE = """#version 450
#extension GL_GOOGLE_include_directive : require
layout(local_size_x = 256) in;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1) writeonly buffer Target { float dst[]; };
layout(push_constant) uniform Parameters { uint n; };
// MORE
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) dst[i] = src[i];
}
"""
COPY = vkkit.Kernel(source=SOURCE)
fresh = itertools.count()


def copying(n, seed=0):
    x = np.random.default_rng(seed).normal(size=n).astype(np.float32)
    return vkkit.Case(src=x, n=n).expect(dst=x)


def compiling(text, **settings):
    """No cache has seen the source."""
    source = SOURCE.replace("// MORE", text)
    return lambda: vkkit.Kernel(source=f"{source}// {next(fresh)}", **settings).compile()


def source_lines(count, folder):
    text = "\n".join(f"dst[{i}] = fma(src[{i}], src[n], {i});" for i in range(count))
    return compiling(f"void more() {{\n{text}\n}}\n#define main() main() {{ more(); }} void unused()")


def included_files(count, folder):
    for i in range(count):
        (folder / f"{i}.glsl").write_text(f"const int C{i} = {i};\n" + "// a line of comment\n" * 100)
    return compiling("\n".join(f'#include "{i}.glsl"' for i in range(count)), include_dirs=folder)


def elements_checked(count, folder):
    case = copying(count)
    return lambda: vkkit.check(COPY, case).ok or sys.exit("the check failed")


def copying_chain(count):
    names = ["src", *(f"between{i}" for i in range(count - 1)), "dst"]
    steps = {target: COPY.bind(src=source, dst=target) for source, target in itertools.pairwise(names)}
    return vkkit.Chain(steps, dict.fromkeys(names[1:-1], vkkit.empty(1000))), copying(1000)


def steps_in_a_chain_checked_and_saved(count, folder):
    chain, case = copying_chain(count)

    def action():
        report = vkkit.check(chain, case)
        assert report.ok, report
        report.save(folder / "report.json")

    return action


def steps_in_a_chain_timed(count, folder):
    chain, case = copying_chain(count)
    return lambda: vkkit.bench(chain, case, budget=0.01)


def steps_in_a_chain_hunted(count, folder):
    """With so small a budget, a hunt makes only its first run on the simulator and on the driver."""
    chain, case = copying_chain(count)
    return lambda: vkkit.hunt(chain, case, budget=0.01, timeout=60)


def cases_checked_saved_and_read(count, folder):
    cases = [copying(100 + i % 100, seed=i) for i in range(count)]

    def action():
        vkkit.check(COPY, cases).save(folder / "report.json")
        vkkit.read(folder / "report.json")

    return action


def tensors_in_a_safetensors_file(count, folder):
    save_file({f"w{i}": np.ones(4096, "f4") for i in range(count)}, folder / "model.safetensors")
    return lambda: [tensor.size for tensor in vkkit.load(folder).values()]


def words_in_a_gguf_vocabulary(count, folder):
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_token_list([f"word{i}" for i in range(count)])
    writer.add_tensor("w", np.ones(4096, "f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return lambda: vkkit.load(folder)["w"]


USUAL = {
    source_lines: 2000,
    included_files: 50,
    elements_checked: 1_600_000,
    steps_in_a_chain_checked_and_saved: 200,
    steps_in_a_chain_timed: 200,
    steps_in_a_chain_hunted: 200,
    cases_checked_saved_and_read: 100,  # more than stay on the device, at either size
    tensors_in_a_safetensors_file: 500,
    words_in_a_gguf_vocabulary: 150_000,
}


def processor_seconds():
    total = time.process_time()
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            total += sum(child.cpu_times()[:2])
    return total


def cost(action):
    """Milliseconds and megabytes."""
    action()
    started, runs = processor_seconds(), 0
    while (spent := processor_seconds() - started) < 1 or runs < 3:
        action()
        runs += 1
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return 1e3 * spent / runs, peak / 1e6


def first_check(backend):
    script = f"""import time; started = time.perf_counter(); import vkkit
case = vkkit.Case(src=[1.0], n=1).expect(dst=[1.0])
assert vkkit.check(vkkit.Kernel(source={SOURCE!r}), case, device={backend!r})
print(time.perf_counter() - started)"""
    return statistics.median(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(5))


def main(scratch):
    os.environ["VKKIT_CACHE_DIR"] = scratch
    for backend in ("wgpu", "vulkan"):
        print(f"import and first check in a fresh process, on {backend}: {first_check(backend):.2f} s")
    print(vkkit.device().name)
    for prepare, usual in USUAL.items():
        (time1, memory1), (time10, memory10) = (
            cost(prepare(count, Path(tempfile.mkdtemp(dir=scratch)))) for count in (usual, 10 * usual)
        )
        print(
            f"{usual:,} {prepare.__name__.replace('_', ' ')}: {time1:.0f} ms, {memory1:.2f} MB. Ten times as "
            f"many: {time10 / time1:.1f} times the time, {memory10 / memory1:.1f} times the memory"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        main(made)
