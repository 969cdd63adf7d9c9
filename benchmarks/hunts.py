"""Hunt each faulty kernel of the tests, each sound one and the library, within the default budget.

python benchmarks/hunts.py [faulty] [sound] [library] [--seed N] [--only REGEX]
"""

import argparse
import os
import re
import statistics
import sys
from pathlib import Path

import vkkit

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from hunting.faults import PAIRS, TWINS, device_warnings
from hunting.library import LIBRARY

GROUPS = ("faulty", "sound", "library")


def subjects(group):
    """Name, kernel, family, the limits to enforce, and the kinds of finding of which one is due."""
    if group == "library":
        return [(name, op, None, (), set()) for name, op in LIBRARY.items()]
    if group == "faulty":
        return [(name, p.kernel(True), p.family, p.limits, set(p.kinds.split())) for name, p in PAIRS.items()]
    return [(name, pair.kernel(False), pair.family, (), set()) for name, pair in TWINS.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    device = vkkit.device("vulkan", "llvmpipe")  # hangs and stray writes stay off real GPUs
    missed = 0
    for group in options.groups or GROUPS:
        hunts, right = {}, 0
        for name, kernel, family, limits, due in subjects(group):
            if re.search(options.only, name):
                found = hunts[name] = vkkit.hunt(
                    kernel, family, device=device, seed=options.seed, limits=limits
                )
                quiet = found.ok and not device_warnings(found)
                if due & {finding.kind for finding in found.findings} if due else quiet:
                    right += 1
                else:
                    print(name, found, flush=True)
        slowest = max(hunts, key=lambda name: hunts[name].seconds)
        print(
            f"{group}: {right} of {len(hunts)} right; median "
            f"{statistics.median(found.seconds for found in hunts.values()):.1f} s and "
            f"{statistics.median(found.runs for found in hunts.values()):.0f} runs; "
            f"slowest {slowest}, {hunts[slowest].seconds:.1f} s; load {os.getloadavg()[0]:.1f}",
            flush=True,
        )
        missed += len(hunts) - right
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
