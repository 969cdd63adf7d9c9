"""How often `compare` tells equal kernels apart, and how often it finds a planted slowdown.

Each size has three conditions: a kernel against itself, against the same code from another source text, and
against more turns of its loop. They run in fresh processes, one after another, each in a new random order.
"""

import argparse
import multiprocessing
import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

from timings import spin, spin_case

import vkkit

EQUAL = ("itself", "a copy")
SLOWER = "slower"


def size(text):
    invocations, steps = map(int, text.split("x"))
    if invocations % 128 or steps <= 30:
        raise argparse.ArgumentTypeError("a size is a multiple of 128, an x, and over 30 turns: 8192x64")
    return invocations, steps


def compare(conditions, options):
    """The row of a comparison for each condition, with the seconds that it took."""
    device = vkkit.device(options.device)
    rows = []
    for (invocations, steps), rival in conditions:
        more = round(steps * (1 + options.slowdown / 100))
        other = {"itself": spin(steps), "a copy": spin(steps, "y"), SLOWER: spin(more)}[rival]
        case, started = spin_case(invocations), time.perf_counter()
        (row,) = vkkit.compare(
            {"a": spin(steps), "b": other}, case, budget=options.budget, device=device
        ).rows
        rows.append(row | {"seconds": time.perf_counter() - started})
    return rows


def report(condition, rows, slowdown):
    (invocations, steps), rival = condition
    verdicts = ", ".join(f"{n} {word}" for word, n in Counter(row["verdict"] for row in rows).most_common())
    baseline, speedup, seconds = (
        statistics.median(row[key] for row in rows) for key in ("baseline_us", "speedup", "seconds")
    )
    print(
        f"{invocations}x{steps} ({baseline:,.1f} us) against "
        f"{f'{slowdown:g}% more turns' if rival == SLOWER else rival}: {verdicts}; median {speedup:.4f}x; "
        f"each took {seconds:.2f} s, at most {max(row['seconds'] for row in rows):.2f} s"
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--sizes", type=size, nargs="+", default=[(512, 64), (8192, 64)], help="each as INVOCATIONSxTURNS")
    add("--count", type=int, default=50, help="comparisons for each size and each kind of equal kernel")
    add("--slower-count", type=int, default=10, help="comparisons for each size with the slowdown")
    add("--slowdown", type=float, default=25, help="in percent of the loop's turns")
    add("--processes", type=int, default=20, help="fresh processes that share the comparisons")
    add("--load", type=int, default=0, help="busy processes to run meanwhile")
    add("--budget", type=float, help="seconds for each comparison; by default, as in compare")
    add("--device", default="vulkan", help="a back end, or part of a name")
    options = parser.parse_args()
    rivals = [*EQUAL] * options.count + [SLOWER] * options.slower_count
    conditions = [(one, rival) for one in options.sizes for rival in rivals]
    results = {condition: [] for condition in conditions}
    random.shuffle(conditions)
    with ExitStack() as cleanup:
        for _ in range(options.load):
            busy = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            cleanup.callback(busy.kill)
        for first in range(min(options.processes, len(conditions))):
            share = conditions[first :: options.processes]
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                for condition, row in zip(share, fresh.submit(compare, share, options).result(), strict=True):
                    results[condition].append(row)
    print(f"{vkkit.device(options.device).info}, beside {options.load} busy processes")
    for condition, rows in results.items():
        report(condition, rows, options.slowdown)
    equal = [row["verdict"] for (_, rival), rows in results.items() if rival in EQUAL for row in rows]
    print(f"false verdicts: {equal.count('faster') + equal.count('slower')} of {len(equal)}")


if __name__ == "__main__":
    main()
