"""How much of ggml's own history `vkkit ggml diff` and `vkkit ggml hunt` cover. docs/ggml.md has the method.

python benchmarks/ggml_history.py commits CLONE FOLDER --build-with COMMAND
python benchmarks/ggml_history.py fixes CLONE FOLDER --build-with COMMAND

Each revision needs its own vulkan-shaders-gen. It is looked for in FOLDER/generators, under the git hash of
its source. If it is not there, COMMAND is run with two more arguments: that source, and the program to write.
Each commit's result is kept in FOLDER, so a run can be resumed. --only measures some commits again.
"""

import argparse
import difflib
import io
import itertools
import json
import random
import shlex
import subprocess
import sys
import tarfile
from collections import Counter, defaultdict
from pathlib import Path

import vkkit
from vkkit.checking.accepted import ACCEPTABLE

NEWEST, COMMITS = "d99724f2", 40
SHADERS = "src/ggml-vulkan/vulkan-shaders"
SAMPLED_PER_SOURCE = (
    24  # of its old ops, to learn if any changed. New variants and those with no op all count.
)
TRIED_PER_SOURCE = 8  # of the new ones, and of those that changed, in search of one that the device can run
TIMEOUT = 300  # lavapipe may take minutes to compile a pipeline
MOST_SET_ASIDE = 8
# Each fix, with the plainest variant of the shader that it mends.
FIXES = {
    "a55769ce": "step_f32",
    "ec47d8e5": "flash_attn_f32_f16_f16",
    "616b937c": "l2_norm_f32",
    "ae11fb30": "fa_mask_opt",
    "64a58ad1": "matmul_f16_cm1",
    "037fdb12": "matmul_id_subgroup_f16",
    "defde0e7": "matmul_q4_0_q8_1",
    "32681905": "rope_norm_f32",
    "05a170a9": "flash_attn_f32_f16_f16",
    "e95bb22d": "topk_nary_search_f32",
}


def git(*arguments):
    return subprocess.run(["git", "-C", args.clone, *arguments], check=True, stdout=subprocess.PIPE).stdout


def exported(revision):
    """A folder with the revision's Vulkan back end and its generator."""
    name, source = git("rev-parse", revision, f"{revision}:{SHADERS}/vulkan-shaders-gen.cpp").decode().split()
    folder, generator = args.folder / "trees" / name[:8], args.folder.resolve() / "generators" / source
    link = folder / "build/vulkan-shaders-gen"
    if not link.exists():
        with tarfile.open(fileobj=io.BytesIO(git("archive", name, "src/ggml-vulkan"))) as archive:
            archive.extractall(folder, filter="data")
        if not generator.exists():
            if not args.build_with:
                sys.exit(f"there is no {generator} for {revision}. Give --build-with")
            generator.parent.mkdir(exist_ok=True)
            files = [folder / SHADERS / "vulkan-shaders-gen.cpp", generator]
            subprocess.run([*shlex.split(args.build_with), *files], check=True)
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(generator)
    return folder


def row_of(verb, folder, variant, *options):
    """What the command says of one variant."""
    command = [sys.executable, "-m", "vkkit", "ggml", verb, folder, variant, "--json", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    rows = json.loads(done.stdout or "{}").get("variants", [])
    failed = {"variant": variant, "status": "ERROR", "reason": done.stderr[-500:], "cases": 0, "findings": []}
    row = next((row for row in rows if row["variant"] == variant), failed)
    return {**row, "coverage": None, "not_tried": None}


def by_source(checkout):
    """Each file's variants, in an order that is random but the same for every commit."""
    groups = defaultdict(list)
    for name in sorted(checkout.variants, key=lambda name: random.Random(name).random()):
        groups[checkout.variants[name].source.name].append(name)
    return groups


def runnable(checkout, name):
    """Whether the device has what the variant's SPIR-V and its set-up need."""
    try:
        op = checkout.op(name)
        vkkit.check(op, op.family.at(**op.suite()[0]), device=checkout.device, timeout=TIMEOUT)
    except vkkit.UnsupportedError:
        return False
    except vkkit.Error:
        pass  # the command will report it
    return True


def measure_commit(commit):
    """For each shader file, diff the first of its ops that changed and that the device can run."""
    new, old = (vkkit.ggml.Checkout(exported(revision)) for revision in (commit, f"{commit}^"))
    ops, result = set(new.op_names), {"no op": [], "rows": [], "cannot run": []}
    for source, names in by_source(new).items():
        added = [name for name in names if name in ops and name not in old.variants]
        sample = [name for name in names if name in ops and name in old.variants][:SAMPLED_PER_SOURCE]
        refused = False
        changed = itertools.islice((name for name in sample if new.changed(old, [name])), TRIED_PER_SOURCE)
        for name in itertools.chain(added[:TRIED_PER_SOURCE], changed):
            if refused := not runnable(new, name):
                continue
            options = "--against-checkout", old.path, "--budget", "0.2", "--timeout", str(TIMEOUT)
            result["rows"].append(row_of("diff", new.path, name, *options))
            break
        if refused:
            result["cannot run"].append(source)
        else:
            result["no op"] += new.changed(old, sorted({*names} - ops))
    return result


def commit_verdict(result):
    rows = result["rows"]
    if result["no op"]:
        return "no op", " ".join(result["no op"][:8])
    if not rows:
        return "not run", " ".join(result["cannot run"])
    if short := [row for row in rows if not (row["cases"] and row.get("median_us"))]:
        return "not timed", "; ".join(f"{row['variant']}: {reason_of(row)}" for row in short)
    short = [row for row in rows if row["status"] != "PASS"]
    told = "; ".join(f"{row['variant']}: {reason_of(row)}" for row in short)
    return "checked and timed" + ", every changed line run" * (not short), told


def reason_of(row):
    kinds = (f"{one['kind']} at line {one['line']}" for one in row["findings"][:2])
    return " ".join([row["status"], ", ".join(kinds) or row["reason"][:200]]).strip()


def accept(finding, trees):
    """Accept the finding in both revisions, as a user would who had judged it harmless."""
    file = Path(finding["file"])
    old, new = ((tree / SHADERS / file.name).read_text().splitlines() for tree in trees)
    line = finding["line"] - 1
    blocks = difflib.SequenceMatcher(None, new, old, autojunk=False).get_opcodes()
    before = next(line - start + first for _, start, stop, first, _ in blocks if start <= line < stop)
    for tree, text in zip(trees, (old[before], new[line]), strict=True):
        code = json.dumps(text.strip())
        entry = f'[[finding]]\nkind = "{finding["kind"]}"\ncode = {code}\nreason = "the fix has it too"\n'
        accepted = tree / SHADERS / f"{file.name}.accepted.toml"
        accepted.write_text((accepted.read_text() if accepted.exists() else "version = 1\n") + entry)


def measure_fix(commit):
    """Hunt the fix, setting aside what it does not mend until it passes. Then hunt the parent alike."""
    trees, variant = [exported(revision) for revision in (f"{commit}^", commit)], FIXES[commit]
    options, set_aside = ["--backend", "sim", "--budget", str(args.budget)], []
    try:
        while (fixed := row_of("hunt", trees[1], variant, *options))["findings"]:
            finding, domains = (
                fixed["findings"][0],
                vkkit.ggml.Checkout(trees[1], device="sim").op(variant).family.sizes,
            )
            choices = {name: domain[0] for name, domain in domains.items() if isinstance(domain, list)}
            unusual = [
                f"{name}={first}" for name, first in choices.items() if finding["sizes"][name] != first
            ]
            if len(set_aside) == MOST_SET_ASIDE:
                break
            if finding["kind"] in ACCEPTABLE:
                accept(finding, trees)
            elif unusual:
                options += ["--size", unusual[0]]
            else:
                break
            set_aside.append(finding["message"] + f" [{options[-1]}]" * (finding["kind"] not in ACCEPTABLE))
        return {"rows": [row_of("hunt", trees[0], variant, *options), fixed], "set aside": set_aside}
    finally:
        for accepted in (file for tree in trees for file in (tree / SHADERS).glob("*.accepted.toml")):
            accepted.unlink()


def fix_verdict(result):
    rows, count = result["rows"], len(result["set aside"])
    found = [row["status"] for row in rows] == ["FAIL", "PASS"]
    verdict = "missed" if not found else "found, with other findings set aside" if count else "found"
    return verdict, f"{rows[0]['variant']}: {', then '.join(map(reason_of, rows))} ({count} set aside)"


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("what", choices=["commits", "fixes"])
parser.add_argument("clone", help="a clone of ggml with its history")
parser.add_argument("folder", type=Path, help="for the revisions, their generators and the results")
parser.add_argument("--build-with", metavar="COMMAND")
parser.add_argument("--only", nargs="+", metavar="COMMIT")
parser.add_argument("--budget", type=float, default=20, help="seconds for each hunt")
args = parser.parse_args()

if args.what == "fixes":
    commits, measure, verdict_of = list(FIXES), measure_fix, fix_verdict
else:
    log = git("log", f"-{COMMITS}", "--format=%H", NEWEST, "--", f"{SHADERS}/*.comp", f"{SHADERS}/*.glsl")
    commits, measure, verdict_of = [name[:8] for name in log.decode().split()], measure_commit, commit_verdict

counts = Counter()
for commit in args.only or commits:
    kept = args.folder / args.what / f"{commit}.json"
    if args.only or not kept.exists():
        result = measure(commit)
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(json.dumps(result, indent=1))
    verdict, detail = verdict_of(json.loads(kept.read_text()))
    counts[verdict] += 1
    print(f"{commit}  {verdict}  {detail}", flush=True)
for verdict, count in counts.most_common():
    print(f"{count} of {counts.total()}: {verdict}")
