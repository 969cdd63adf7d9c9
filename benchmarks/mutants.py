"""How many small wrong edits of the library's shaders fail their op's suite.

python benchmarks/mutants.py [--count N] [--seed N] [--only REGEX] [--out FILE]
python benchmarks/mutants.py --again FILE     # the mutants of that run that changed a result, once more

Files take turns, and each gives an edit of a random kind that no earlier turn gave. An edit of an include is
tried on one op, picked at random among those whose SPIR-V it changes. A mutant that passes the suite is run
beside the original on random calls, to see whether it changes a result at all.
"""

import argparse
import collections
import functools
import json
import random
import re
import sys
from pathlib import Path
from typing import NamedTuple

from mutants_edits import Edit, edits_of

import vkkit
from vkkit import ops
from vkkit.glsl.source import SHADERS

TIMEOUT = 10.0
OPS_TO_TRY = 6  # for an edit of an include
FAILED, MISSED, SAME = "fails its suite", "MISSED", "changes no result"
PLAIN = {name: getattr(ops, name) for name in ops.names()}
LIBRARY = PLAIN | {f"{name}.tuned": op.tuned for name, op in PLAIN.items() if op.tuned}


class Mutant(NamedTuple):
    op: str
    file: str  # below shaders/
    edit: Edit

    def __str__(self):
        return f"{self.op}: {self.file}:{self.edit.line}: {self.edit.new.strip()}"


@functools.cache
def original(name):
    """The op's kernel. lavapipe takes seconds to compile cooperative matrices in tiles of the usual size."""
    kernel = LIBRARY[name].kernel
    return kernel.replace(constants={"TILE": 8}) if name == "mul_mat" else kernel


def steps_of(kernel):
    return kernel.steps if isinstance(kernel, vkkit.Chain) else {"": kernel}


@functools.cache
def files_of(name):
    return {str(Path(path).resolve()) for step in steps_of(original(name)).values() for path in step.files}


def kernel_of(mutant):
    def mutated(step):
        for path, text in step.files.items():
            if Path(path).resolve() == (SHADERS / mutant.file).resolve():
                lines = text.split("\n")
                # The line may have moved since the mutant was made.
                places = [i for i, line in enumerate(lines) if line == mutant.edit.old]
                lines[min(places, key=lambda i: abs(i + 1 - mutant.edit.line))] = mutant.edit.new
                return step.replace(files={path: "\n".join(lines)})
        return step

    kernel = original(mutant.op)
    if isinstance(kernel, vkkit.Chain):
        return vkkit.Chain({name: mutated(step) for name, step in kernel.steps.items()}, kernel.scratch)
    return mutated(kernel)


@functools.lru_cache(maxsize=1)
def suite_of(name):
    """The suite's cases. Those of one type go together, as they share a pipeline, and the largest go last."""
    op = LIBRARY[name]
    cases = [op.family.at(**sizes) for sizes in op.suite()]
    types = list(dict.fromkeys(case.sizes["dtype"] for case in cases))

    def cost(case):
        elements = max(getattr(value, "size", 0) for value in case.arguments.values())
        return not 100 < elements < 50_000, types.index(case.sizes["dtype"])

    return sorted(cases, key=cost)


@functools.cache
def one_case_of_each_type(name):
    op = LIBRARY[name]
    small = {size: domain[0] for size, domain in op.family.sizes.items() if isinstance(domain, tuple)}
    return [op.family.at(**small, dtype=dtype) for dtype in op.types]


def changes_the_spirv(mutant, device):
    def spirv(kernel, case):
        compiled = kernel.compile(case, device)
        return [step.spirv for step in compiled.values()] if isinstance(compiled, dict) else compiled.spirv

    kernels = original(mutant.op), kernel_of(mutant)
    return any(
        spirv(kernels[0], case) != spirv(kernels[1], case) for case in one_case_of_each_type(mutant.op)
    )


def sample(count, seed, only, device):
    """Yield that many mutants that compile, and that change their op's SPIR-V."""
    rng, left = random.Random(seed), {}
    for path in sorted(SHADERS.rglob("*.*")):
        file, text = path.relative_to(SHADERS).as_posix(), path.read_text(encoding="utf-8")
        users = [name for name in LIBRARY if str(path.resolve()) in files_of(name)]
        if users and re.search(only, file):
            case = one_case_of_each_type(users[0])[0]
            left[file] = users, edits_of(text, case.arguments)
    while files := [file for file, (_, edits) in left.items() if edits]:
        for file in rng.sample(files, len(files)):
            users, edits = left[file]
            kind = rng.choice(sorted({edit.kind for edit in edits}))
            edits.remove(edit := rng.choice([edit for edit in edits if edit.kind == kind]))
            tried = (Mutant(name, file, edit) for name in rng.sample(users, min(len(users), OPS_TO_TRY)))
            try:
                mutant = next((mutant for mutant in tried if changes_the_spirv(mutant, device)), None)
            except vkkit.Error:  # it does not compile, or no longer fits its kernel
                continue
            if mutant:
                yield mutant
                if not (count := count - 1):
                    return


def first_failure(kernel, cases, device):
    """Describe the first case that the kernel fails. One that it refuses is a failure too."""
    for case in cases:
        try:
            report = vkkit.check(kernel, case, device=device, timeout=TIMEOUT)
        except vkkit.Error as error:
            return f"{type(error).__name__} at {dict(case.sizes)}"
        if not report.ok:
            return f"{report.findings[0].kind} at {dict(case.sizes)}"
    return None


@functools.cache
def require_sound(name, device):
    """Otherwise every mutant would fail, and for no fault of its own."""
    if failure := first_failure(original(name), suite_of(name), device):
        sys.exit(f"{name} fails its own suite: {failure}")


def verdict(mutant, device, known_to_change=False):
    """FAILED, MISSED or SAME, and the case that shows it."""
    require_sound(mutant.op, device)
    kernel = kernel_of(mutant)
    if failure := first_failure(kernel, suite_of(mutant.op), device):
        return FAILED, failure
    if known_to_change:
        return MISSED, ""
    from mutants_oracle import first_change  # here, so that --again works with any version of vkkit

    change = first_change(LIBRARY[mutant.op], original(mutant.op), kernel, device, TIMEOUT)
    return (MISSED, change) if change else (SAME, "")


def stored_mutants(path):
    rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return [Mutant(row["op"], row["file"], Edit(*row["edit"])) for row in rows if row["verdict"] != SAME]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the files to edit")
    parser.add_argument("--out", type=Path, help="a line of JSON for each mutant")
    parser.add_argument("--again", type=Path)
    options = parser.parse_args(arguments)
    device = vkkit.device("vulkan", "llvmpipe")  # hangs and stray writes stay off real GPUs
    fresh = sample(options.count, options.seed, options.only, device)
    tally = collections.Counter()
    for mutant in sorted(stored_mutants(options.again) if options.again else fresh):
        found, detail = verdict(mutant, device, bool(options.again))
        tally[found] += 1
        if found == MISSED:
            print(f"{found} {mutant}\n    {detail}", flush=True)
        if options.out:
            with options.out.open("a", encoding="utf-8") as file:
                print(json.dumps({**mutant._asdict(), "verdict": found, "detail": detail}), file=file)
    changing = tally[FAILED] + tally[MISSED]
    share = tally[FAILED] / max(changing, 1)
    print(f"{tally.total()} mutants, of which {changing} change a result: {tally[FAILED]} fail ({share:.1%})")
    return int(share < 0.98)


if __name__ == "__main__":
    sys.exit(main())
