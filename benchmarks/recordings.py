"""What recording costs, with the llama.cpp on the PATH: the figures of docs/recording.md.

    python tools/random_llama.py 8b 8b.gguf
    python benchmarks/recordings.py 8b.gguf [--tokens 128] [--long 2000]

With no GPU, use the tiny model, --tokens 4 and GGML_VK_VISIBLE_DEVICES=0.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import vkkit
from vkkit.replaying.repeats import repeat

OPENING = r"""
import re, sys, time, vkkit
def peak_mb():
    return int(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1]) / 1e3
started = time.perf_counter()
vkkit.read
imported, before = time.perf_counter(), peak_mb()
recording = vkkit.read(sys.argv[1])
recording.rows, recording.dispatches[-1]
opened = time.perf_counter()
count = sum(1 for _ in recording.dispatches)
print(f"{count:,} dispatches open in {opened - imported:.3f} s, after {imported - started:.2f} s of imports;")
print(f"reading them all takes {time.perf_counter() - opened:.1f} s, and {peak_mb() - before:.0f} MB more")
"""


def bench(model, tokens, repeats=1):
    return ["llama-bench", "-m", model, *f"-fa 1 -p 0 -n {tokens} -r {repeats} -o json".split()]


def rate(stdout):
    return statistics.median(json.loads(stdout)[0]["samples_ts"])


def logged_us(stderr):
    return sum(map(float, re.findall(r"Total time: (\S+) us", stderr)))


def timing_only(model, tokens, path):
    command, plain, recorded = bench(model, tokens, 3), [], []
    for _ in range(2):
        plain.append(rate(vkkit.Patch().run(command).stdout))
        recorded.append(rate((recording := vkkit.record(command, path, keep="none")).stdout))
    print(recording.device.name, recording.device.driver)
    kept = statistics.mean(recorded) / statistics.mean(plain)
    print(f"tokens a second: {plain} plain; {recorded} timed; {kept:.1%}")
    command, logger = bench(model, tokens), {"GGML_VK_PERF_LOGGER": "1"}
    ours, theirs = (
        vkkit.record(command, path, keep="none").total_us,
        logged_us(vkkit.Patch().run(command, env=logger).stderr),
    )
    print(
        f"sum of times, in two runs: {ours:,.0f} us, and ggml's logger {theirs:,.0f} us; {ours / theirs:.1%}"
    )
    both = vkkit.record(command, path, keep="none", env=logger)
    theirs = logged_us(both.stderr)
    print(f"and in one run: {both.total_us:,.0f} us and {theirs:,.0f} us; {both.total_us / theirs:.1%}")


def default_recording(model, tokens, path):
    command = bench(model, tokens)
    plain, started = vkkit.Patch().run(command).seconds, time.perf_counter()
    recording = vkkit.record(command, path)
    seconds, size = time.perf_counter() - started, os.path.getsize(path) / 1e6
    print(f"default recording: {seconds:.1f} s against {plain:.1f} s, {size:,.0f} MB\n{recording!r}")
    subprocess.run([sys.executable, "-c", OPENING, path], check=True)
    verdicts = [(dispatch, repeat(dispatch).verdict) for dispatch in recording.kept]
    print(
        "replayed:",
        dict(Counter(verdict for _, verdict in verdicts)),
        *(one for one in verdicts if one[1] != "same"),
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--long", type=int, metavar="TOKENS", help="also record so many, for a long table")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.vkrec")
        vkkit.Patch().run(bench(options.model, options.tokens))  # fills the driver's cache of pipelines
        timing_only(options.model, options.tokens, path)
        default_recording(options.model, options.tokens, path)
        if options.long:
            vkkit.record(bench(options.model, options.long), path, keep="none")
            print(f"a long run: {os.path.getsize(path) / 1e6:,.1f} MB")
            subprocess.run([sys.executable, "-c", OPENING, path], check=True)


if __name__ == "__main__":
    main()
