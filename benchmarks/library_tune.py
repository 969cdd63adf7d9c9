"""Search for the tuned shaders' settings, and write the winners to vkkit/ops/tuned/stored.json.

    python benchmarks/library_tune.py --multiprocessors 132

With no other option it searches every shader, type and shape that the file holds. Each winner is saved at
once, under the device's name. Trials are kept in vkkit's cache, so a second run continues the search.

Candidates are compiled in parallel. They are timed one at a time, because two processes on one GPU would
spoil each other's times. With several like GPUs, name each with --device, and they share the searches.
"""

import argparse
import json
import math
import queue
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from library import Job, product_case

import vkkit
from vkkit import ops
from vkkit.files import write_atomically
from vkkit.ops.tuned.pieces import PIECES
from vkkit.ops.tuned.settings import STORED
from vkkit.ops.tuned.vectors import Q8_PIECES
from vkkit.runtime.backends import DIRECT

# The op that stands for each shader of the file. flatN is any element-wise op with N inputs.
OPS = {
    "band_f32": "mul_mat_vec",
    "band_q8": "mul_mat_vec_q8",
    "mul_mat": "mul_mat",
    "flat0": "fill",
    "flat1": "relu",
    "flat2": "add",
    "rms_norm": "rms_norm",
    "soft_max": "soft_max",
}
BAND = {
    "LOCAL_SIZE": [32, 64, 128, 224, 256, 448, 512],  # 224 and 448 divide the pieces of a row of 14,336
    "ROWS": [1, 2, 4, 8],
    "ROW_LANES": [1, 2, 4, 8],
    "PREFETCH": [False, True],
}
TILES = {
    "TILE_M": [64, 128, 256],
    "TILE_N": [32, 64, 128, 256],
    "PART_M": [16, 32, 64],
    "PART_N": [32, 64],
    "TILE_K": [32, 64],
    **{name: [1, 2] for name in ("DEPTH", "HELD", "TEAMS")},
}
ITEMS = [1, 2, 4, 8]
ELEMENTS = 1 << 26  # of an element-wise op or a norm: far more than any cache holds


def settings_space(shader, dtype, multiprocessors):
    """The values to try for each setting, by its name in the file."""
    if shader.startswith("flat"):
        return {"LOCAL_SIZE": [64, 128, 256, 512, 1024], "ITEMS": ITEMS}
    if shader in ("rms_norm", "soft_max"):
        return {"ITEMS": ITEMS}
    if shader == "band_q8":
        return {"PIECE": [Q8_PIECES[dtype]], **BAND, "SUBNORMALS": [0]}
    decoding = {"PIECE": list(PIECES[dtype][0]), "SUBNORMALS": [0] if dtype == "f16" else [0, 1]}
    if shader == "band_f32":
        return decoding | BAND
    return TILES | decoding | {"WORKGROUPS": [count * multiprocessors for count in (1, 2, 4)]}


def tune_key(shader, name):
    """What `vkkit.tune` calls a setting. mul_mat's tiles set its grid too, so they are values of the case."""
    if shader == "mul_mat" and name not in ("PIECE", "SUBNORMALS"):
        return name.lower()
    return ("multiply." if shader == "band_q8" else "") + ("0" if name == "LOCAL_SIZE" else name)


def constraints(shader, sizes, subgroup):
    def has_work_for_each_subgroup(s):
        """A call cuts a stored local size down to this, and would then run what was never timed."""
        return getattr(s, "0") <= math.ceil(sizes["k"] / s.PIECE * s.ROW_LANES / subgroup) * subgroup

    if shader == "mul_mat":
        return [
            lambda s: s.part_m <= s.tile_m and s.part_n <= s.tile_n and s.tile_k >= s.PIECE,
            lambda s: s.held * s.teams * 16 <= s.tile_k,  # a step holds no more matrices than the tile has
        ]
    return [has_work_for_each_subgroup] if shader.startswith("band") else []


def search(problem, device, options):
    """The fastest settings that are right for one shader, type and shape."""
    shader, dtype, sizes = problem["shader"], problem["dtype"], problem["sizes"]
    op, subgroup = getattr(ops, OPS[shader]).tuned, device.info.subgroup_size
    space = settings_space(shader, dtype, options.multiprocessors)

    def winner(case, values):
        rules = constraints(shader, sizes, subgroup)
        return vkkit.tune(
            op, case, values, constraints=rules, budget=options.budget, device=device, progress=False
        ).settings

    if "columns" in sizes:
        # The shader has no constant for the stored ITEMS. It sets the local size, so search that.
        columns = sizes["columns"]
        items = {math.ceil(columns / (4 * count * subgroup)) * subgroup: count for count in space["ITEMS"]}
        case = op.family.at(dtype=dtype, columns=columns, rows=max(1, options.elements // columns))
        return {"ITEMS": items[winner(case, {"0": list(items)})["0"]]}
    if "size" in sizes:
        case = op.family.at(dtype=dtype, n=sizes["size"])
    else:
        case = product_case(Job(OPS[shader], dtype, **sizes))
    found = winner(case, {tune_key(shader, name): values for name, values in space.items()})
    return {name: int(found[tune_key(shader, name)]) for name in space}


def problems(stored, options):
    """Each shader, type and shape of the file that the options select, once."""
    chosen = []
    for result in (result for entry in stored["devices"] for result in entry["results"]):
        shader, dtype, sizes = result["shader"], result["dtype"], result["sizes"]
        if shader not in options.shaders or dtype not in (options.types or [dtype]):
            continue
        if "n" in sizes and not options.shapes and sizes["n"] not in (options.columns or [sizes["n"]]):
            continue
        shapes = [sizes | {"size": options.elements} if "size" in sizes else sizes]
        if "m" in sizes and options.shapes:
            columns = options.columns or [sizes["n"]]
            shapes = [{"m": m, "k": k, "n": n} for m, k in options.shapes for n in columns]
        for shape in shapes:
            if (problem := {"shader": shader, "dtype": dtype, "sizes": shape}) not in chosen:
                chosen.append(problem)
    return chosen


def add(stored, device, result):
    """Put a result in the device's entry, in place of any for the same shader, type and shape."""
    entry = next((e for e in stored["devices"] if any(name in device for name in e["names"])), None)
    if entry is None:
        stored["devices"].append(entry := {"names": [device], "results": []})
    for old in entry["results"]:
        if old | {"settings": result["settings"]} == result:
            old.update(result)
            return
    entry["results"].append(result)


def text_of(stored):
    """JSON with one result on each line."""

    def listed(lines):
        return "[\n" + ",\n".join(lines) + "\n]"

    entries = (
        f'{{"names": {json.dumps(entry["names"])}, "results": {listed(map(json.dumps, entry["results"]))}}}'
        for entry in stored["devices"]
    )
    return f'{{"version": {stored["version"]}, "devices": {listed(entries)}}}\n'


def shape(text):
    rows, length = map(int, text.split("x"))
    return rows, length


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shaders", nargs="+", choices=OPS, default=list(OPS))
    parser.add_argument("--types", nargs="+", choices=[*PIECES, "f32"])
    parser.add_argument("--columns", nargs="+", type=int, help="counts of vectors; with --shapes, any counts")
    parser.add_argument("--shapes", nargs="+", type=shape, help="ROWSxLENGTH, in place of the file's")
    parser.add_argument("--elements", type=int, default=ELEMENTS, help="for the ops that are not products")
    parser.add_argument("--budget", type=float, default=60, help="seconds for each search")
    parser.add_argument("--multiprocessors", type=int, default=132, help="the GPU's; an H100 SXM has 132")
    parser.add_argument("--device", action="append", help="part of a GPU's name; may be repeated")
    parser.add_argument("--out", type=Path, default=STORED)
    return parser.parse_args(arguments)


def main(arguments=None):
    options = parse(arguments)
    stored = json.loads((options.out if options.out.exists() else STORED).read_bytes())
    chosen = problems(stored, options)
    if not chosen:
        raise SystemExit("the file holds no shader, type and shape that matches these options")
    devices = list({d.name: d for d in (vkkit.device(DIRECT, n) for n in options.device or [None])}.values())
    idle = queue.SimpleQueue()
    for device in devices:
        idle.put(device)

    def on_an_idle_device(problem):
        device = idle.get()
        try:
            return search(problem, device, options)
        finally:
            idle.put(device)

    failures = 0
    pool = ThreadPoolExecutor(len(devices))  # each device has a worker process of its own
    try:
        searches = {pool.submit(on_an_idle_device, problem): problem for problem in chosen}
        for done in as_completed(searches):
            try:
                result = searches[done] | {"settings": done.result()}
            except vkkit.Error as error:
                print(f"no winner for {json.dumps(searches[done])}: {error}", flush=True)
                failures += 1
                continue
            add(stored, devices[0].name, result)
            write_atomically(options.out, text_of(stored).encode())
            print(json.dumps(result), flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
