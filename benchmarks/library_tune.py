"""Tune the library's products on this device, and add the winners to the stored settings."""

import argparse
import itertools
import json
from pathlib import Path

from library import Job, product_case

import vkkit
from vkkit import ops
from vkkit.files import write_atomically
from vkkit.ops.tuned.pieces import PIECES
from vkkit.ops.tuned.settings import STORED
from vkkit.ops.tuned.vectors import Q8_PIECES

SHADERS = {"mul_mat_vec": "band_f32", "mul_mat_vec_q8": "band_q8", "mul_mat": "mul_mat"}
BAND = {
    "0": [32, 64, 128, 256, 512],
    "ROWS": [1, 2, 4, 8],
    "ROW_LANES": [1, 2, 4, 8],
    "PREFETCH": [False, True],
}
TILES = {
    **dict.fromkeys(("tile_m", "tile_n"), (32, 64, 128, 256)),
    **dict.fromkeys(("part_m", "part_n", "tile_k"), (32, 64)),
    **dict.fromkeys(("depth", "held", "teams"), (1, 2)),
}


def search(job, budget, multiprocessors):
    decoding = {"PIECE": PIECES[job.dtype][0], "SUBNORMALS": [0] if job.dtype == "f16" else [0, 1]}
    if job.op == "mul_mat":
        space = TILES | {name.lower(): values for name, values in decoding.items()}
        space["workgroups"] = [multiprocessors, 2 * multiprocessors]
        rules = [lambda s: s.part_m <= s.tile_m and s.part_n <= s.tile_n and s.piece <= s.tile_k]
    elif job.op == "mul_mat_vec":
        space, rules = BAND | decoding, []
    else:
        space, rules = {f"multiply.{name}": values for name, values in BAND.items()}, []
    tuning = vkkit.tune(
        getattr(ops, job.op).tuned, product_case(job), space, constraints=rules, budget=budget
    )
    names = {key: key.removeprefix("multiply.").upper() for key in space}
    return {names[key].replace("0", "LOCAL_SIZE"): int(value) for key, value in tuning.settings.items()}


def store(path, device, result):
    stored = json.loads((path if path.exists() else STORED).read_bytes())
    entry = next((e for e in stored["devices"] if any(name in device for name in e["names"])), None)
    if entry is None:
        stored["devices"].append(entry := {"names": [device], "results": []})
    others = [old for old in entry["results"] if old | {"settings": result["settings"]} != result]
    entry["results"] = [*others, result]
    write_atomically(path, json.dumps(stored).replace('{"shader"', '\n{"shader"').encode() + b"\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", choices=SHADERS, default=list(SHADERS))
    parser.add_argument("--types", nargs="+", choices=PIECES, default=list(PIECES))
    parser.add_argument("--shapes", nargs="+", default=["4096x14336"], help="rows x length")
    parser.add_argument("--columns", nargs="+", type=int, default=[1, 8, 512], help="over 8 are for mul_mat")
    parser.add_argument("--budget", type=float, default=60, help="seconds for each search")
    parser.add_argument("--multiprocessors", type=int, default=64, help="the GPU's, for splitting k")
    parser.add_argument("--out", type=Path, default=STORED)
    options = parser.parse_args()
    for op, dtype, shape, n in itertools.product(options.ops, options.types, options.shapes, options.columns):
        if (op == "mul_mat") != (n > 8) or (op == "mul_mat_vec_q8" and dtype not in Q8_PIECES):
            continue
        m, k = map(int, shape.split("x"))
        settings = search(Job(op, dtype, m, k, n), options.budget, options.multiprocessors)
        result = {
            "shader": SHADERS[op],
            "dtype": dtype,
            "sizes": {"m": m, "k": k, "n": n},
            "settings": settings,
        }
        store(options.out, vkkit.device("vulkan").name, result)
        print(result)


if __name__ == "__main__":
    main()
