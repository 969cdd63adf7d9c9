"""How often the default tolerance passes a wrong shader in silence, and how often it blames a sound one.

    python benchmarks/tolerances.py [--batch first|second] [--seeds 3] [--device NAME] [--all] [--optimize]

The shaders are in tolerance_shaders.py. All of them end, and stay inside their tensors. Only public names are
used, so it also runs on an older vkkit. It prints each shader that got the wrong verdict, and then the rates.
"""

import argparse
from collections import Counter

import numpy as np
from tolerance_shaders import BATCHES

import vkkit

VERDICTS = ("passes", "warns", "fails, explained", "fails")


def verdict_of(report):
    if report.ok:
        return "warns" if getattr(report, "warnings", ()) else "passes"
    explained = all("Rounding can explain it" in finding.message for finding in report.findings)
    return "fails, explained" if explained else "fails"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch", choices=BATCHES, action="append")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--all", action="store_true", help="print every report that is not a silent pass")
    parser.add_argument("--optimize", action="store_true", help="compile with -O")
    options = parser.parse_args()
    for batch in options.batch or BATCHES:
        counts, skipped = {True: Counter(), False: Counter()}, 0
        for example in BATCHES[batch]:
            try:
                with np.errstate(all="ignore"):
                    cases = [example.case(np.random.default_rng(seed)) for seed in range(options.seeds)]
                kernel = example.kernel().replace(optimize=options.optimize)
                reports = [vkkit.check(kernel, case, device=options.device) for case in cases]
            except vkkit.UnsupportedError:
                skipped += 1
                continue
            # Of several seeds, the one that is least to the check's credit counts.
            report = (max if example.sound else min)(reports, key=lambda r: VERDICTS.index(verdict_of(r)))
            verdict = verdict_of(report)
            counts[example.sound][verdict] += 1
            if verdict != ("passes" if example.sound else "fails") or (options.all and verdict != "passes"):
                said = [*map(str, report.findings), *getattr(report, "warnings", ())]
                print(
                    f"{'sound' if example.sound else 'wrong'} {example.name}: {verdict}", *said, sep="\n    "
                )
        print(f"{batch} batch on {report.device}, {options.seeds} seeds, {skipped} shaders unsupported")
        for sound, count in counts.items():
            told = "; ".join(f"{count[verdict]} {verdict}" for verdict in VERDICTS)
            print(f"  {count.total()} {'sound' if sound else 'wrong'}: {told}")


if __name__ == "__main__":
    main()
