"""From a changed source to its verdict and its time, and what a large check and an import cost.

    python benchmarks/edit_loop.py [edits] [look] [large] [processes] [--ggml CHECKOUT [--build FOLDER]]

With a checkout, ggml's Q4_K mat-vec is edited too. CPU time includes the workers', and needs Linux.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
import uuid
from functools import partial
from pathlib import Path

import numpy as np
import psutil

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


def edited(source=SOURCE):
    """The edit changes the code itself, so that no cache of the compiler's or the driver's has seen it."""
    return source.replace("EDIT", str(2**30 + uuid.uuid4().int % 2**30))


def stopwatch():
    """A function that gives the milliseconds since now: on the wall clock, and of CPU time."""
    # Linux numbers the CPU clock of a process so.
    clocks = [~one.pid << 3 | 2 for one in (psutil.Process(), *psutil.Process().children())]
    last = dict.fromkeys(clocks, 0.0)

    def now():
        for clock in clocks:
            with contextlib.suppress(OSError):  # its process has ended
                last[clock] = time.clock_gettime(clock)
        return 1e3 * np.array([time.perf_counter(), sum(last.values())])

    started = now()
    return lambda: now() - started


def show(what, laps):
    wall, cpu = np.median(laps, axis=0)
    print(f"  {what}: {wall:.1f} ms, {cpu:.1f} ms of CPU time", flush=True)


def median_ms(action, count):
    times = []
    for _ in range(count):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times)


def small_op():
    x = np.random.default_rng(0).normal(size=65_536).astype(np.float32)
    case = vkkit.Case(src=x, n=x.size, k=2.0).expect(dst=2 * np.tanh(x.astype(np.float64)))
    return vkkit.Kernel(source=SOURCE), case


def mat_vec(checkout):
    op, entry = checkout.op("mul_mat_vec_q4_k_f32_f32_subgroup"), "void main() {"
    source = op.kernel.source.replace(entry, f"{entry} if (gl_WorkGroupID.x == EDITu) return;")
    return op.kernel.replace(source=source), op.typical()


def checks(kernel, case, device, count):
    laps = []
    for number in range(count + 1):
        uploaded, elapsed = device.memory.uploaded, stopwatch()
        assert vkkit.check(kernel.replace(source=edited(kernel.source)), case, device=device).ok
        laps.append(elapsed())
        assert not number or device.memory.uploaded == uploaded, "an edit has uploaded something again"
    show("edit to the report of vkkit.check", laps[1:])


def workbench_edits(kernel, case, device, count):
    """In a workbench with no browser, from assigning to `.source` until each part is sent to the page."""
    workbench = vkkit.edit(kernel.replace(source=edited(kernel.source)), case, device=device)
    assert workbench.report.ok
    parts = {
        "first verdict": lambda line: True,
        "verdict on the kernel as given": lambda line: not line.get("unoptimised"),
        "time": lambda line: line["time"],
    }
    laps = {part: {} for part in parts}

    def sent(data, **_):
        line = data["content"].get("patch", {}).get("result")
        for part, is_in in parts.items():
            if line and line["serial"] > last and is_in(line):
                laps[part].setdefault(line["serial"], elapsed())

    for _ in range(count):
        last, elapsed = workbench.get_state("_state")["_state"]["serial"], stopwatch()
        workbench.comm.send = sent
        workbench.source = edited(kernel.source)
        assert workbench.report.ok
    workbench.close()
    for part, by_serial in laps.items():
        show(f"edit to the workbench's {part}", list(by_serial.values()))


def edits_during_a_look(device, count):
    """In turns: an edit while a second look is hunting, and one after as long a pause with no look."""

    def make(draw, n):
        x = draw(n)
        return vkkit.Case(src=x, n=n, k=2.0).expect(dst=2 * np.tanh(x.astype(np.float64)))

    kernel, family = vkkit.Kernel(source=edited()), vkkit.Family(make, n=(1, 1 << 20))
    laps, times = {True: [], False: []}, {True: [], False: []}
    for looks in [True, False] * count:
        workbench = vkkit.edit(kernel, family, sizes={"n": 65_536}, device=device, second_look=looks)
        assert workbench.report.ok
        time.sleep(2.5)
        state = workbench.get_state("_state")["_state"]
        assert bool(state.get("looking")) == looks
        verdicts, elapsed = [], stopwatch()
        workbench.comm.send = partial(note_verdict, verdicts, elapsed)
        workbench.source = edited()
        times[looks].append(workbench.timing.median_us)
        laps[looks].append(verdicts[0])
        workbench.close()
    for looks, during in ((True, "during a second look"), (False, "with none")):
        show(f"edit to verdict {during}, then timed at {np.median(times[looks]):.0f} us", laps[looks])


def note_verdict(verdicts, elapsed, data, **_):
    if "result" in data["content"].get("patch", {}):
        verdicts.append(elapsed())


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["edits", "look", "large", "processes"])
    parser.add_argument("--ggml", metavar="CHECKOUT")
    parser.add_argument("--build", metavar="FOLDER")
    parser.add_argument("--count", type=int, default=30, help="edits for each median")
    options = parser.parse_args()
    for device in map(vkkit.device, ("wgpu", "vulkan")):
        print(device.info, f"({device.info.driver})")
        if "edits" in options.parts:
            checks(*small_op(), device, options.count)
            workbench_edits(*small_op(), device, options.count)
        if "look" in options.parts and device.abilities.exact:
            edits_during_a_look(device, max(1, options.count // 5))
        if "large" in options.parts:
            large_check(device)
    if options.ggml:
        checkout = vkkit.ggml.Checkout(options.ggml, options.build)
        kernel, case = mat_vec(checkout)
        print(f"ggml's Q4_K mat-vec, with weights of {case.arguments['w'].shape}, on {checkout.device.info}")
        checks(kernel, case, checkout.device, options.count)
        workbench_edits(kernel, case, checkout.device, options.count)
    if "processes" in options.parts:
        processes()
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        main()
