"""Time `vkkit build` on the variants of a ggml checkout, against that checkout's own generator.

    python benchmarks/build.py CHECKOUT [--alone]

Both get the cores that this process may use, so pin it with taskset. Both write one translation unit for
each shader, and neither C++ compile is timed.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from vkkit.ggml import Checkout
from vkkit.native import find_program

CORES = len(os.sched_getaffinity(0))


def timed(label, commands, **settings):
    def cpu():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def run(command):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **settings)

    start, used = time.perf_counter(), cpu()
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(run, commands))
    print(f"{label}: {time.perf_counter() - start:.2f} s, {cpu() - used:.2f} s of CPU, on {CORES} cores")


def manifest(variants):
    for variant in variants:
        defines = ", ".join(f"{name} = {json.dumps(value)}" for name, value in variant.defines.items())
        yield f'[[shader]]\nsource = "{variant.source.name}"\nname = "{variant.name}"\n'
        yield f"flags = {json.dumps(['-O0', *variant.flags])}\ndefines = {{ {defines} }}\n"


def main(checkout, scratch, alone):
    shaders, ours, theirs = scratch / "shaders", scratch / "ours", scratch / "theirs"
    shutil.copytree(checkout.shaders, shaders)
    (shaders / "shaders.toml").write_text('exclude = ["*"]\n' + "".join(manifest(checkout.variants.values())))
    build = [sys.executable, "-m", "vkkit", "build", "--split", "--input-dir", shaders, "--output-dir", ours]
    build += ["--target-hpp", ours / "all.hpp", "--target-cpp", ours / "all.cpp"]
    empty_cache = {**os.environ, "VKKIT_CACHE_DIR": str(scratch / "cache")}
    timed(f"vkkit, {len(checkout.variants):,} variants", [build], env=empty_cache)
    for _ in range(3):
        timed("vkkit, no change", [build], env=empty_cache)
    if alone:
        return
    theirs.mkdir()
    generator = [checkout.generator, "--glslc", find_program("glslc"), "--output-dir", theirs]
    generator += ["--target-hpp", theirs / "all.hpp"]
    sources = sorted(shaders.glob("*.comp"))
    each = [[*generator, "--source", path, "--target-cpp", theirs / f"{path.name}.cpp"] for path in sources]
    timed("vulkan-shaders-gen", [generator, *each])
    same = sum(path.read_bytes() == (ours / path.name).read_bytes() for path in theirs.glob("*.spv"))
    print(f"{same:,} modules are identical")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Checkout(sys.argv[1]), Path(folder), "--alone" in sys.argv)
