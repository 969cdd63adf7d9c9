"""Time one sweep of a ggml checkout on one Dask worker, and then on two. The target is 1.7x on 2 cores.

    python benchmarks/fleet_sweep.py CHECKOUT [--build DIR] [--variants N] [--without REGEX] [--pinned]

Each run starts with empty caches, and starting the workers is not timed. One worker may use every core,
as a CPU driver does, unless --pinned holds each worker to one. Run it on a quiet machine.
"""

import argparse
import os
import random
import re
import sys
import tempfile
import time

import psutil
from distributed import Client, LocalCluster

import vkkit

TARGET = 1.7


def timed_sweep(checkout, names, workers, pinned):
    """The seconds, the share of the machine's cores that were busy, and the verdicts."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {"VKKIT_CACHE_DIR": cache, "MESA_SHADER_CACHE_DISABLE": "true"}
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        cluster = LocalCluster(n_workers=workers, threads_per_worker=1, env=environment, **loopback)
        with cluster, Client(cluster) as client:
            for pid, core in zip(client.run(os.getpid).values(), os.sched_getaffinity(0), strict=False):
                for thread in psutil.Process(pid).threads() if pinned else ():
                    os.sched_setaffinity(thread.id, {core})
            fleet = vkkit.Fleet(client, name=checkout.device.name)
            psutil.cpu_percent()
            started = time.perf_counter()
            survey = fleet.sweep(checkout, names)
            seconds, busy = time.perf_counter() - started, psutil.cpu_percent()
    if not all(hasattr(result, "verdicts") for result in survey.results):
        sys.exit(repr(survey))
    for one in survey.results[0].verdicts:
        if one.status in ("FAIL", "ERROR"):
            print(one)
    return seconds, busy, [(one.name, one.status, one.cases) for one in survey.results[0].verdicts]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout")
    parser.add_argument("--build")
    parser.add_argument("--variants", type=int, default=60, help="a seeded sample of this many")
    parser.add_argument("--without", default="^matmul", help="each of these takes a CPU driver minutes")
    parser.add_argument("--pinned", action="store_true")
    options = parser.parse_args()
    checkout = vkkit.ggml.Checkout(options.checkout, options.build)
    names = [name for name in checkout.op_names if not re.search(options.without, name)]
    names = random.Random(0).sample(names, min(options.variants, len(names)))
    runs = []
    for workers in (1, 2):
        runs.append(run := timed_sweep(checkout, names, workers, options.pinned))
        statuses = [status for _, status, _ in run[2]]
        told = ", ".join(f"{statuses.count(status)} {status}" for status in sorted(set(statuses)))
        print(f"workers: {workers}; {run[0]:.1f} s; cores {run[1]:.0f}% busy; {told}", flush=True)
    (one, _, verdicts), (two, _, same) = runs
    print(f"{one / two:.2f}x on {checkout.device.name}, with {os.cpu_count()} cores; the target is {TARGET}x")
    if verdicts != same:
        sys.exit("the verdicts differ")
    sys.exit(one / two < TARGET)


if __name__ == "__main__":
    main()
