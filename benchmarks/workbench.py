"""The workbench's latency and memory, in real JupyterLab through Chromium.

./dev run python benchmarks/workbench.py latency [EDITS]
./dev run python benchmarks/workbench.py memory [EDITS]
"""

import contextlib
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

TESTS = Path(__file__).parents[1] / "tests/workbench"
sys.path.insert(0, str(TESTS))

from jupyter_lab import Bench, jupyter_lab  # noqa: E402
from scale_shader import RIGHT  # noqa: E402

CELL = f"""import sys, vkkit
sys.path.append({str(TESTS)!r})
from scale_shader import *
vkkit.edit(vkkit.Kernel(write("shader")), vkkit.Family(make, n=(1, 1 << 20)), sizes={{"n": 65536}})"""

# A frame's callbacks run just before it is painted, and a task that they post runs just after.
STOPWATCH = """() => {
    const root = document.querySelector(".vk");
    const afterPaint = (work) => requestAnimationFrame(() => setTimeout(work));
    const signs = {
        verdict: ".vk-verdict[data-verdict=fail]",
        plot: ".vk-output[data-old=false]",
        time: ".vk-figures[data-old=false] > b",
    };
    let pressed;
    root.addEventListener("keydown", (event) => {
        pressed = event.timeStamp;
        window.laps = {};
    }, true);
    new MutationObserver(() => {
        const laps = window.laps;
        for (const [name, sign] of Object.entries(signs)) {
            if (!root.querySelector(sign)) delete laps[name];
            else if (!(name in laps)) {
                laps[name] = 0;
                afterPaint(() => name in laps && (laps[name] = performance.now() - pressed));
            }
        }
    }).observe(root, { subtree: true, attributes: true, childList: true });
}"""


def start(lab):
    """A shader that is wrong at the index before the cursor, so that every edit is a new module."""
    bench = Bench(lab.run_cell(0, CELL))
    bench.settles("pass")
    bench.retype(RIGHT, "dst[i] = scaled(src[i]); if (i == 10000) dst[i] = 9.0;")
    bench.settles("fail")
    for _ in ") dst[i] = 9.0;":
        lab.page.keyboard.press("ArrowLeft")
    return bench


def select_digits(page, count):
    for _ in range(count):
        page.keyboard.press("Shift+ArrowLeft")


def cpu_seconds():
    """Of all that this process has started, by the part that each process plays."""
    parts = {
        "vkkit.runtime.worker": "workers",
        "ipykernel": "kernel",
        "jupyterlab": "server",
        "chrom": "browser",
    }
    seconds = Counter()
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error, StopIteration):
            command = " ".join(child.cmdline())
            seconds[next(part for sign, part in parts.items() if sign in command)] += sum(
                child.cpu_times()[:2]
            )
    return seconds


def latency(lab, edits=40):
    start(lab)
    page = lab.page
    page.evaluate(STOPWATCH)
    numbers = iter(np.random.default_rng(0).permutation(9000) + 1000)
    for gap in (40, 150):
        laps, before = [], cpu_seconds()
        for _ in range(edits):
            select_digits(page, 4)
            page.keyboard.type(str(next(numbers)), delay=gap)
            page.wait_for_function("laps.verdict && laps.plot && laps.time", polling=100)
            laps.append(page.evaluate("laps"))
        print(f"From the last of four keys, {gap} ms apart, to the painted ... (ms; {edits} edits)")
        for name in ("verdict", "plot", "time"):
            median, high, worst = np.percentile([lap[name] for lap in laps], [50, 90, 100])
            print(f"  {name:8} median {median:4.0f}, 90th percentile {high:4.0f}, worst {worst:4.0f}")
        used = (f"{name} {1e3 * seconds / edits:.0f}" for name, seconds in (cpu_seconds() - before).items())
        print(f"  CPU time for the four keys and all that follows them: {', '.join(used)}")


def memory(lab, edits=1000):
    bench = start(lab)
    page = lab.page
    kernel = psutil.Process(lab.evaluate("__import__('os').getpid()"))
    browser = page.context.new_cdp_session(page)
    print("edits  notebook kernel  workers  page's heap (MB)")
    for count in range(1, edits + 1):
        select_digits(page, 5)
        page.keyboard.insert_text(str(10000 + count))
        bench.root.locator(".vk-problems", has_text=f"at index {10000 + count:,},").wait_for()
        if count % 200 == 0 or count == 50:
            bench.settles("fail")
            browser.send("HeapProfiler.collectGarbage")
            heap = browser.send("Runtime.getHeapUsage")["usedSize"]
            workers = sum(child.memory_info().rss for child in kernel.children())
            print(
                f"{count:5}  {kernel.memory_info().rss / 1e6:15.1f}  {workers / 1e6:7.1f}  {heap / 1e6:11.1f}"
            )


if __name__ == "__main__":
    measure = {"latency": latency, "memory": memory}[sys.argv[1] if sys.argv[1:] else "latency"]
    with tempfile.TemporaryDirectory() as home:
        os.environ["VKKIT_CACHE_DIR"] = os.path.join(home, "cache")
        with jupyter_lab(Path(home)) as lab:
            measure(lab, *map(int, sys.argv[2:]))
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
