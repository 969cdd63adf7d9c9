"""The simulator's speed, and how many of a ggml checkout's variants it accepts.

python benchmarks/simulator.py [--ggml CHECKOUT] [--build FOLDER]
"""

import argparse
import os
import statistics
import time
from collections import Counter

import vkkit

CASES = {
    "gelu, 2^20 elements": (vkkit.ops.gelu, {"n": 1 << 20, "dtype": "f32"}),
    "add, 2^20 elements": (vkkit.ops.add, {"n": 1 << 20, "dtype": "f32"}),
    "Q4_K mat-vec, 64 x 4096": (vkkit.ops.mul_mat_vec, {"m": 64, "k": 4096, "n": 1, "dtype": "q4_k"}),
}


def timed_check(op, case):
    started = time.perf_counter()
    vkkit.testing.assert_ok(vkkit.check(op, case, device="sim"))
    return time.perf_counter() - started


def speed(name, op, sizes):
    """All of `check`. The first call also compiles, and the very first starts the worker."""
    case = op.family.at(**sizes)
    first, *rest = (timed_check(op, case) for _ in range(6))
    print(f"{name}: {statistics.median(rest):.2f} s; the first call {first:.2f} s", flush=True)


def verdict(kernel):
    """A dispatch of no workgroups translates every instruction, and runs none."""
    kernel = kernel.replace(optimize=False, debug=True)
    interface = kernel.compile().interface
    sizes = {c.id: c.default for c in interface.constants[::-1] if c.id in interface.local_size_ids}
    if "CooperativeMatrixKHR" in interface.capabilities and sizes.get(0) == 1:
        sizes[0] = 256  # as ggml's host sets it; a matrix needs whole subgroups
    names = [*(b.binding for b in interface.bindings), *(m.name for m in interface.push_constants)]
    try:
        vkkit.run(
            kernel.replace(groups=0, constants=sizes).bind(dict.fromkeys(names)), vkkit.Case(), device="sim"
        )
    except vkkit.Error as error:
        return str(error)
    return "accepted"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ggml", metavar="CHECKOUT")
    parser.add_argument("--build", help="of the checkout, if it lies elsewhere")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    for name, (op, sizes) in CASES.items():
        speed(name, op, sizes)
    if options.ggml:
        checkout = vkkit.ggml.Checkout(options.ggml, options.build, device="sim")
        sizes = {"m": 64, "k": 4096, "n": 1}
        speed("ggml's Q4_K mat-vec, 64 x 4096", checkout.op("mul_mat_vec_q4_k_f32_f32"), sizes)
        verdicts = {name: verdict(checkout.kernel(name)) for name in checkout.variants}
        for text, count in Counter(verdicts.values()).most_common():
            example = next(name for name, found in verdicts.items() if found == text)
            print(f"{count:5,} of {len(verdicts):,}: {text} (such as {example})")


if __name__ == "__main__":
    main()
