"""The tuned ops against the plain ones and PyTorch: the library's tables in docs/speed.md.

    python benchmarks/library.py --out results

PyTorch takes part if it is installed with CUDA. With no GPU, --small shrinks every size.
"""

import argparse
import dataclasses
import json
from functools import lru_cache
from pathlib import Path

import library_peers as peers
import library_report as report
import numpy as np

import vkkit
from vkkit import ops
from vkkit.runtime.backends import DIRECT

TYPES = ("q4_0", "q8_0", "q4_k", "q6_k", "f16")
Q8_TYPES = ("q4_0", "q8_0", "q4_k")
# Rows and their length. Only the first is among those that the stored settings were tuned on.
LAYERS = {"8B": (4096, 14336), "1B": (8192, 2048), "70B": (8192, 28672), "odd": (5002, 11008)}
EXPERTS, SLOTS = 128, 8
UNARY = ["cpy", "relu", "step", "ceil", "floor", "trunc", "round", "exp", "softplus", "silu", "gelu"]
DISTINCT_ROWS = (
    251  # weights repeat this many rows in random order, so that quantizing and the reference stay quick
)
# Limits that tell a right result from a wrong one. The table gives the error itself.
NMSE = {"mul_mat": 3e-7, "mul_mat_vec_q8": 4e-5}
F32_NMSE = 1e-11


@dataclasses.dataclass(frozen=True)
class Job:
    op: str
    dtype: str
    m: int
    k: int
    n: int = 1
    layer: str = ""


def jobs():
    for op in (*UNARY, "add1", "scale", "add", "sub", "mul", "div", "swiglu", "fill", "arange"):
        yield Job(op, "f32", 16384, 4096)
    yield Job("rms_norm", "f32", 16384, 4096)
    yield Job("soft_max", "f32", 20480, 4096)
    yield Job("mul_mat_vec_id", "q4_k", 768, 2048, layer="MoE")
    for layer, (m, k) in LAYERS.items():
        for dtype in TYPES:
            for n in (1, 8):
                yield Job("mul_mat_vec", dtype, m, k, n, layer)
                if dtype in Q8_TYPES:
                    yield Job("mul_mat_vec_q8", dtype, m, k, n, layer)
            yield Job("mul_mat", dtype, m, k, 500 if layer == "odd" else 512, layer)


@lru_cache(maxsize=2)
def uniform(shape, seed=0):
    """The distribution that test-backend-ops draws from."""
    return np.random.default_rng(seed).random(shape, np.float32) * 2 - 1


@lru_cache(maxsize=1)
def weights_of_few_rows(dtype, shape):
    """A tensor, its distinct rows in float64, and which of them each row is."""
    distinct = vkkit.quantize(uniform((DISTINCT_ROWS, shape[-1]), 1), dtype)
    picks = np.random.default_rng(2).integers(0, DISTINCT_ROWS, shape[:-1])
    rows = np.frombuffer(distinct.tobytes(), np.uint8).reshape(DISTINCT_ROWS, -1)[picks]
    return vkkit.Tensor.from_bytes(rows, dtype, shape), distinct.numpy().astype(np.float64), picks


def product_case(job):
    experts = job.op == "mul_mat_vec_id"
    w, distinct, picks = weights_of_few_rows(
        job.dtype, (EXPERTS, job.m, job.k) if experts else (job.m, job.k)
    )
    x = uniform((job.n, job.k))
    products = x @ distinct.T
    if experts:
        ids = np.random.default_rng(3).permutation(EXPERTS)[None, :SLOTS].astype(np.int32)
        arguments, expected = {"w": w, "x": x[None], "ids": ids}, products[0][picks[ids]]
    else:
        arguments, expected = {"w": w, "x": x}, products[:, picks]
    case = vkkit.Case(**arguments, dst=vkkit.empty(expected.shape)).expect(dst=expected)
    return case.within(nmse=NMSE.get(job.op, F32_NMSE)).given(f16_operands=True)


def streaming_case(job):
    """With no reference: `vkkit check --all` has cases of half this size."""
    x = uniform((job.m, job.k))
    arguments = {
        "fill": {"value": 1.5},
        "arange": {"start": 0.0, "step": 1.0},
        "add1": {"x": x, "scalar": 1.5},
        "scale": {"x": x, "factor": 1.5, "bias": 0.5},
        "rms_norm": {"x": x, "eps": 1e-6},
        "soft_max": {"x": x, "scale": 1.0},
    }.get(job.op, {"x": x} if job.op in UNARY else {"x": x, "y": uniform(x.shape, 1)})
    return vkkit.Case(**arguments, dst=vkkit.empty(x.shape))


def measure(job, device):
    op, case = getattr(ops, job.op), product_case(job) if job.layer else streaming_case(job)
    kernel = op.kernel_for(case, device)
    row = dataclasses.asdict(job) | {"tuned": kernel is not op.kernel}
    if job.layer:
        checked = vkkit.check(kernel, case, device=device)
        assert checked.ok, checked
        row["nmse"] = checked.cases[0].outputs["dst"].nmse
    elif job.op in ("rms_norm", "soft_max"):
        few = op.case(case.arguments["x"][:64])
        row["nmse"] = vkkit.check(kernel, few, device=device).cases[0].outputs["dst"].nmse
    timing = vkkit.bench(kernel, case, device=device, budget=0.2)
    row |= {"us": timing.median_us, "gb_per_s": timing.gb_per_s, "steps_us": timing.steps_us}
    if job.layer:
        row["cold_us"] = vkkit.bench(kernel, case, device=device, mode="cold", budget=0.1).median_us
    if job.layer in ("", "8B", "MoE"):
        row["plain_us"] = vkkit.bench(op.kernel, case, device=device, budget=0.05).median_us
    return row | peers.time_pytorch(job, case)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path(), help="for speed.json and speed.md")
    parser.add_argument(
        "--only", nargs="+", default=[], help="ops, types and layers that a row must all match"
    )
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--redraw", action="store_true", help="measure nothing, and read speed.json")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    saved = options.out / "speed.json"
    if options.redraw:
        report.write(json.loads(saved.read_bytes()), options.out)
        return

    chosen = [job for job in jobs() if {*options.only} <= {job.op, job.dtype, job.layer}]
    if options.small:
        chosen = [dataclasses.replace(job, m=64, k=512, n=min(job.n, 32)) for job in chosen]
    device = vkkit.device(DIRECT)
    results = {
        "device": device.name,
        "driver": device.info.driver,
        "pytorch": peers.start_pytorch(),
        "rows": [],
    }
    roofs = vkkit.roofline(device=device)
    results |= {"copy_gb_per_s": roofs.gb_per_s, "gflop_per_s": roofs.gflop_per_s}
    for job in chosen:
        results["rows"].append(measure(job, device))
        saved.write_text(json.dumps(results, indent=1), encoding="utf-8")
    report.write(results, options.out)
    print((options.out / "speed.md").read_text(encoding="utf-8"))


if __name__ == "__main__":
    main()
