"""Our drop-in shaders against those of the llama.cpp on the PATH, as in docs/speed.md.

    python benchmarks/drop_ins.py time [--only REGEX] [--small]
    python benchmarks/drop_ins.py hunt [--only REGEX] [--budget SECONDS] [--device NAME]

Each dispatch is as ggml's host makes it on an H100, and ours has its default settings. With no GPU, --small
shrinks the sizes and leaves out the mat-mul.
"""

import argparse
import re
from functools import partial

import ggml_dispatches as stock
from ggml_dispatches import made

import vkkit
from vkkit.runtime.backends import DIRECT

# Weights, rows, their length, and vectors. The first lines are the layers of an 8B model in Q4_K_M. The
# defaults were not set on the shapes of the last three.
PRODUCTS = [
    *[("q4_k", 14336, 4096, n) for n in (1, 8, 512)],
    *[(dtype, 4096, 14336, n) for dtype in ("q4_k", "q6_k") for n in (1, 8, 512)],
    *[("q4_k", 4096, 4096, 1), ("q4_k", 1024, 4096, 1), ("q4_k", 4096, 14336, 128)],
    *[(dtype, 14336, 4096, n) for dtype in ("q4_0", "q8_0", "q5_k") for n in (1, 8)],
    *[("q4_k", 5120, 3584, 1), ("q6_k", 3584, 18944, 4), ("q4_k", 5120, 3584, 300)],
]
RIGHT_NMSE = 1e-4  # tells a right result from a wrong one, even if it is summed in f16


def product(dtype, m, k, n, subgroup):
    if n > 8:
        pipeline, k_split = stock.mat_mul_pipeline(dtype, m, n, k)
        tile = pipeline.constants[1], pipeline.constants[2]
        return pipeline, made(stock.mat_mul_case, dtype, m, n, k, k_split, tile=tile)
    x_type = stock.nvidia_x_type(dtype, n, k)
    pipeline = stock.mat_vec_pipeline(dtype, x_type, n, m, k, subgroup=subgroup)
    return pipeline, made(stock.mat_vec_case, dtype, x_type, n, m, k, rows_per_group=pipeline.constants[1])


def experts(m, k, subgroup):
    pipeline = stock.mat_vec_pipeline("q4_k", "f32", 1, m, k, experts=True, subgroup=subgroup)
    sizes = {"experts": 32, "slots": 8, "shared": True, "flags": 0, "rows_per_group": pipeline.constants[1]}
    return pipeline, made(stock.experts_case, "q4_k", "f32", m, k, **sizes)


def rms_norm(columns):
    return stock.StockPipeline("rms_norm_f32", {0: 0, 1: 1}), made(stock.rms_norm_case, 1, columns, 1)


def timed_rows(small, subgroup):
    """The first cells of each line, and a function that makes its pipeline and case."""
    yield "rms_norm with a product | 4096 | 1", partial(rms_norm, 4096)
    yield "q4_k, 8 experts | 768 x 2048 | 1", partial(experts, 16 if small else 768, 2048, subgroup)
    for dtype, m, k, n in PRODUCTS:
        if not small or n <= 8:
            yield f"{dtype} | {m} x {k} | {n}", partial(product, dtype, 64 if small else m, k, n, subgroup)


def time_all(options, device):
    print(f"{device.name}, {device.info.driver}\n")
    print("| Weights | Shape | Vectors | Cold: stock | Ours | Speed-up ", end="")
    print("| Warm: stock | Ours | NMSE: stock | Ours |")
    print("| --- " * 10 + "|")
    for label, make in timed_rows(options.small, device.info.subgroup_size):
        if not re.search(options.only, label):
            continue
        pipeline, case = make()
        kernels = {"stock": pipeline.kernel(case), "ours": pipeline.chosen(case, device).kernel}
        loose = case.within(nmse=RIGHT_NMSE)
        reports = [vkkit.check(kernels["stock"], loose, device=device, timeout=60)]
        reports.append(vkkit.check(kernels["ours"], case, device=device))
        assert all(reports), reports
        cold, warm = (
            [
                vkkit.bench(one, case, mode=mode, budget=0.05, device=device).median_us
                for one in kernels.values()
            ]
            for mode in ("cold", "warm")
        )
        cells = [*(f"{us:.1f}" for us in cold), f"{cold[0] / cold[1]:.2f}x", *(f"{us:.1f}" for us in warm)]
        cells += [f"{report.cases[0].outputs['dst'].nmse:.0e}" for report in reports]
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


def hunted():
    """Each pipeline that has drop-ins, with a family of the dispatches for which they hold."""
    batches, sizes = list(stock.BATCHES), {"m": (1, 70), "k": (1, 4096)}

    def family(make, fixed, **domains):
        return vkkit.Family(lambda draw, **chosen: make(draw, *fixed, **chosen), **domains)

    for dtype in stock.TYPES:
        for x_type, n in [
            ("f32", 1),
            ("f16", 1),
            ("f32", 3),
            ("f16", 8),
            ("q8_1", 1),
            ("q8_1", 6),
            ("q8_1", 8),
        ]:
            cases = family(stock.mat_vec_case, (dtype, x_type, n), **sizes, batch=batches, flags=[3, 0, 1])
            yield stock.mat_vec_pipeline(dtype, x_type, n), cases
        for x_type in ("f32", "q8_1"):
            domains = {"experts": (1, 9), "slots": (1, 8), "shared": [True, False], "flags": [9, 0, 1, 4]}
            cases = family(stock.experts_case, (dtype, x_type), **sizes, **domains)
            yield stock.mat_vec_pipeline(dtype, x_type, 1, experts=True), cases
        domains = {"m": (1, 200), "n": (9, 140), "k": (1, 1024), "k_split": [1024, 256], "batch": batches}
        yield stock.mat_mul_pipeline(dtype, 512, 512, 512)[0], family(stock.mat_mul_case, (dtype,), **domains)
    for multiply in (0, 1):
        domains = {"columns": (1, 8192), "rows": (1, 9), "planes": (1, 3), "y_rows": [1, 2], "gap": [0, 1]}
        cases = family(stock.rms_norm_case, (multiply,), **domains)
        yield stock.StockPipeline("rms_norm_f32", {0: 0, 1: multiply}), cases


def hunt_all(options, device):
    failures = 0
    for pipeline, family in hunted():
        for drop_in in pipeline.drop_ins(device):
            label = f"{pipeline.name} {list(pipeline.constants.values())} by {drop_in.kernel.name}"
            if re.search(options.only, label):
                found = vkkit.hunt(drop_in.kernel, family, budget=options.budget, device=device)
                failures += not found.ok
                print(f"{label}: {found}", flush=True)
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("verb", choices=["time", "hunt"])
    parser.add_argument("--only", default="", help="a pattern that a line must contain")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--budget", type=float, default=10, help="seconds for each hunt")
    parser.add_argument("--device", default=DIRECT)
    options = parser.parse_args()
    return bool((time_all if options.verb == "time" else hunt_all)(options, vkkit.device(options.device)))


if __name__ == "__main__":
    raise SystemExit(main())
