"""Hunt a sample of the ggml variants that vkkit has a reference for, on the simulator alone.

    python benchmarks/ggml_hunts.py CHECKOUT [--build FOLDER] [--only REGEX] [--sample N] [--budget SECONDS]

The ops are set up as ggml's host would for a card with subgroups of 32 and NVIDIA's matrices.
"""

import argparse
import random
import re
from collections import Counter

import vkkit


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout")
    parser.add_argument("--build", help="of the checkout, if it lies elsewhere")
    parser.add_argument("--only", default="")
    parser.add_argument("--sample", type=int, default=100)
    parser.add_argument("--budget", type=float, default=3)
    options = parser.parse_args()
    checkout = vkkit.ggml.Checkout(options.checkout, options.build, device="sim")
    names = sorted(filter(re.compile(options.only).search, checkout.op_names))
    counts, runs = Counter(), 0
    for name in sorted(random.Random(0).sample(names, min(options.sample, len(names)))):
        found = vkkit.hunt(checkout.op(name), device="sim", budget=options.budget)
        kinds = sorted({finding.kind for finding in found.findings})
        counts[" and ".join(kinds) or ("inconclusive" if found.inconclusive else "clean")] += 1
        runs += found.runs
        print(name, f"({found.runs} runs)", *found.findings[:3], sep="\n    " if kinds else " ", flush=True)
    print(f"{counts.total()} of {len(names)} variants in {runs:,} runs: {dict(counts)}")


if __name__ == "__main__":
    main()
