"""Stock llama.cpp with and without our drop-in shaders: the first table of docs/speed.md.

    python tools/random_llama.py 8b 8b.gguf
    python benchmarks/patches.py speed 8b.gguf [--tests "-p 512,8 -n 128"] [--turns 3] [--patch FILE]
    python benchmarks/patches.py quality real.gguf text.txt [--batch 1]

Unless a patch is given, every pipeline that has a drop-in gets the first that holds, with its default
settings. That takes seconds, where `vkkit tune` searches for minutes and keeps only what wins.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

import vkkit
from vkkit.ggml.drop_ins import drop_ins
from vkkit.recording.dispatch import pipeline_of


def default_patch(command, folder):
    recording = vkkit.record(command, Path(folder, "run.vkrec"), keep="none")
    firsts = (recording.dispatches[row["first"]] for row in recording.rows)
    patch, device = vkkit.Patch(), vkkit.device("vulkan", recording.device.name).info
    for dispatch in {pipeline_of(one): one for one in firsts}.values():
        binary = dispatch.binary
        for one in drop_ins(dispatch.name, binary.compile().interface, binary.constants, device)[::-1]:
            patch = patch.replace(dispatch, one.kernel, when=one.when)
    return patch


def speed(options, folder):
    command = ["llama-bench", "-m", options.model, "-fa", "1", "-o", "json", *options.tests.split()]
    patch = vkkit.read(options.patch) if options.patch else default_patch([*command, "-r", "1"], folder)
    rates = {}
    for _ in range(1 + options.turns):  # the first, in which the driver compiles, is only printed
        for name, one in (("patched", patch), ("stock", vkkit.Patch())):
            for test in json.loads(one.run([*command, "-r", str(options.repeats)]).stdout):
                label = f"pp{test['n_prompt']}" if test["n_prompt"] else f"tg{test['n_gen']}"
                rates.setdefault(label, {}).setdefault(name, []).append(statistics.median(test["samples_ts"]))
            print(
                test["gpu_info"], name, {label: round(found[name][-1], 1) for label, found in rates.items()}
            )
    for label, found in rates.items():
        stock, patched = (statistics.median(found[name][1:]) for name in ("stock", "patched"))
        print(f"| {label} | {stock:,.0f} | {patched:,.0f} | {patched / stock:.2f}x |")


def quality(options, folder):
    """The mean KL divergence from the CPU's logits."""
    logits = ["--kl-divergence-base", str(Path(folder, "logits"))]
    sizes = f"-c {options.context} -b {options.context} -ub {options.batch} --chunks {options.chunks}"
    command = ["llama-perplexity", "-m", options.model, "-f", options.text, *sizes.split(), *logits]
    subprocess.run([*command, "-dev", "none"], check=True, capture_output=True)
    command.append("--kl-divergence")
    patch = vkkit.read(options.patch) if options.patch else default_patch(command, folder)
    for name, run in (("stock", vkkit.Patch().run(command)), ("patched", patch.run(command))):
        divergence = re.search(r"Mean\s+KLD:(.*)", run.stdout + run.stderr)[1].strip()
        print(f"{name}: {divergence}; {run.replaced:,} dispatches replaced")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["speed", "quality"])
    parser.add_argument("model")
    parser.add_argument("text", nargs="?")
    parser.add_argument("--patch")
    parser.add_argument("--tests", default="-p 512,8 -n 128")
    for name, default in {"turns": 3, "repeats": 5, "batch": 1, "context": 256, "chunks": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"speed": speed, "quality": quality}[options.what](options, folder)


if __name__ == "__main__":
    main()
