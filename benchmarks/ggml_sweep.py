"""Count the variants of a ggml checkout that compile and reflect, make a pipeline, and pass their check.

    python benchmarks/ggml_sweep.py CHECKOUT [--jobs N] [--cases N] [--unchecked REGEX] [--log FILE]

An op's pipelines are those of its suite. Any other variant gets one with workable constants.
With --log, a sweep that was stopped goes on where it was.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import cache, partial

import vkkit

TIMEOUT = float(os.environ.get("SWEEP_TIMEOUT", 60))  # seconds for a driver to compile or run one
checkout_at = cache(vkkit.ggml.Checkout)


def workable_constants(name, interface, device):
    """The defaults will do, except for local sizes and tiles."""
    # A local size's own default is 1. Where a constant shares its id, that one has the default that is meant.
    constants = {c.id: c.default for c in interface.constants[::-1] if c.id in interface.local_size_ids}
    shapes = [s[:3] for s in device.matrix_shapes if (s.operands, s.accumulator) == ("f16", "f32")]
    if re.match("conv(2d|3d|_transpose_2d)_f", name):
        constants |= {0: 256, "BS_K": 64}
    elif re.match("matmul(?!.*_cm2)", name):  # a small tile, since drivers take seconds to unroll a large one
        unit = shapes[0] if shapes and name.endswith("_cm1") else (2, 2, 1)
        constants |= {0: 32, "BM": 16, "BN": 16, "WM": 16, "WN": 16, "WMITER": 1}
        constants |= dict(zip(("TM", "TN", "TK"), unit, strict=True))
    elif re.match("matmul", name):
        constants["BK"] = 32
    elif re.match("flash_attn.*_cm", name):
        constants["Br"] = 16 if name.endswith("cm1") else 32
    return constants


def make_pipeline(name, kernel, device):
    """A dispatch of no workgroups, with nothing bound."""
    interface = kernel.compile().interface
    constants = workable_constants(name, interface, device.info)
    unbound = dict.fromkeys(
        [*(b.binding for b in interface.bindings), *(m.name for m in interface.push_constants)]
    )
    vkkit.run(
        kernel.replace(groups=0, constants=constants).bind(unbound),
        vkkit.Case(),
        device=device,
        timeout=TIMEOUT,
    )


def spread(suite, count):
    """Evenly from the end, where the edge cases are. The first has only sizes of 1."""
    return suite if count is None or count >= len(suite) else suite[: 0 : -(len(suite) // count)][:count]


def examine(path, count, name, checked):
    checkout, started = checkout_at(path), time.perf_counter()
    outcome, detail = "failed to compile", ""
    try:
        checkout.kernel(name).compile()
        outcome = "failed"
        if not checked:
            make_pipeline(name, checkout._host(name).kernel, checkout.device)
            outcome = "pipeline"
        else:
            op = checkout.op(name)
            cases = [op.family.at(**sizes) for sizes in spread(op.suite(), count)]
            report = vkkit.check(op, cases, device=checkout.device, timeout=TIMEOUT)
            late = any(finding.kind == "timeout" for finding in report.findings)
            outcome = "checked" if report.ok else "timeout" if late else "wrong"
            detail = "; ".join(f"{finding.kind}: {finding.message}" for finding in report.findings[:2])
    except vkkit.UnsupportedError as error:
        outcome, detail = "unsupported" if outcome == "failed" else outcome, str(error)
    except vkkit.Error as error:
        outcome, detail = "timeout" if getattr(error, "kind", "") == "timeout" else outcome, str(error)
    return {"name": name, "outcome": outcome, "detail": detail, "seconds": time.perf_counter() - started}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--cases", type=int, help="for each op; by default its whole suite")
    parser.add_argument("--only", default="")
    parser.add_argument("--unchecked", default="^$", help="ops that only get a pipeline")
    parser.add_argument("--log", type=argparse.FileType("a+", 1))
    options = parser.parse_args()
    checkout = checkout_at(options.checkout)
    ops = set(checkout.op_names)
    ops -= set(filter(re.compile(options.unchecked).search, ops))
    names = list(filter(re.compile(options.only).search, checkout.variants))
    random.Random(0).shuffle(names)  # so that a part is a fair sample
    names.sort(key=lambda name: (name.endswith("_cm2"), name not in ops))  # _cm2 can take a driver 40 s
    done = {}
    if options.log:
        options.log.seek(0)
        done = {row["name"]: row["outcome"] for row in map(json.loads, options.log)}
    counts = Counter(done[name] for name in names if name in done)
    work = partial(examine, options.checkout, options.cases)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for future in as_completed([pool.submit(work, n, n in ops) for n in names if n not in done]):
            row = future.result()
            counts[row["outcome"]] += 1
            if options.log:
                print(json.dumps(row), file=options.log)
            if row["outcome"] not in ("checked", "pipeline", "unsupported"):
                print(row["name"], row["outcome"], row["detail"][:400], flush=True)
    print(f"{checkout.device.info}: {len(names):,} variants: {dict(counts)}")


if __name__ == "__main__":
    main()
