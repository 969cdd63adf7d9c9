"""The peers of benchmarks/library.py: ggml through its test-backend-ops, and PyTorch on CUDA."""

import importlib.util
import math
import re
import statistics
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np

import vkkit

# ggml's name for each op, and its number in `enum ggml_op` of 0.21. The names that come back are checked.
GGML_OPS = {
    "rms_norm": ("RMS_NORM", 25),
    "soft_max": ("SOFT_MAX", 46),
    "mul_mat_vec_id": ("MUL_MAT_ID", 30),
    **dict.fromkeys(("mul_mat", "mul_mat_vec", "mul_mat_vec_q8"), ("MUL_MAT", 29)),
}
_ERROR = re.compile(r"-- NMSE_F64 \w+ name=(\w+),.* (\S+)")
_BATCH, _SAMPLES = 10, 9


def _source(dtype, *sizes):
    """Type, sizes and strides in bytes, fastest axis first."""
    kind = gguf.GGMLQuantizationType[dtype.upper()]
    block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    sizes = [*sizes, 1, 1, 1][:4]
    strides = [block_bytes, *(block_bytes * math.prod(sizes[:axis]) // block for axis in (1, 2, 3))]
    return [int(kind), *sizes, *strides]


def _test_line(job, experts, slots):
    """In the format that `--test-file` reads, but for the name at the end."""
    parameters = []
    if job.op == "mul_mat_vec_id":
        result = _source("f32", job.m, slots)
        sources = [_source(job.dtype, job.k, job.m, experts), _source("f32", job.k), _source("i32", slots)]
    elif job.layer:
        result = _source("f32", job.m, job.n)
        sources = [_source(job.dtype, job.k, job.m), _source("f32", job.k, job.n)]
    else:
        result = _source("f32", job.k, job.m)
        sources = [result]
        parameters = struct.unpack("i", struct.pack("f", 1e-6 if job.op == "rms_norm" else 1.0))
    fields = [GGML_OPS[job.op][1], *result[:5], len(parameters), *parameters, len(sources)]
    return " ".join(map(str, [*fields, *(field for source in sources for field in source)]))


def time_ggml(program, jobs, experts, slots, backend="Vulkan0"):
    lines = {job: _test_line(job, experts, slots) for job in jobs if job.op in GGML_OPS}
    names = {line: f"case{i}" for i, line in enumerate(dict.fromkeys(lines.values()))}
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        tests, output = Path(folder, "tests.txt"), Path(folder, "perf.sql")
        tests.write_text("".join(f"{line} {name}\n" for line, name in names.items()), encoding="utf-8")
        command = [program.absolute(), "perf", "-b", backend, "--output", "sql", "--test-file", tests]
        output.write_bytes(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        errors = dict(_ERROR.findall(output.read_text(encoding="utf-8")))
        for job, line in lines.items():
            timing = vkkit.ggml.read_perf(output, GGML_OPS[job.op][0], name=names[line])
            found[job] = {"ggml_us": timing.median_us}
            if names[line] in errors:
                found[job]["ggml_nmse"] = float(errors[names[line]])
    return found


def start_pytorch():
    """Its version, or None. Its open context also keeps the card at full clock for everyone."""
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    if not torch.cuda.is_available():
        return None
    torch.zeros(1, device="cuda")
    return torch.__version__


def time_pytorch(job, case):
    torch = sys.modules.get("torch")
    functions = {
        "softplus": lambda x: torch.nn.functional.softplus(x),
        "add": lambda x, y: x + y,
        "soft_max": lambda x: torch.softmax(x, -1),
        "rms_norm": lambda x: torch.nn.functional.rms_norm(x, x.shape[-1:], eps=1e-6),
    }
    if job.dtype == "f16":
        functions[job.op] = lambda w, x: torch.mm(x.half(), w.T, out_dtype=torch.float32)
    if not torch or not torch.cuda.is_available() or job.op not in functions:
        return {}
    function = functions[job.op]
    tensors = [
        torch.tensor(np.asarray(case.arguments[name])).cuda() for name in "wxy" if name in case.arguments
    ]
    exact = case.expected.get("dst")
    exact = function(*(t.double() for t in tensors)) if exact is None else torch.tensor(exact).cuda()
    nmse = float((function(*tensors) - exact).square().sum() / exact.square().sum())

    samples = []
    for _ in range(_SAMPLES):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(
            4_000_000
        )  # cycles in which Python queues the batch, so that it is not what is timed
        start.record()
        for _ in range(_BATCH):
            function(*tensors)
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) * 1e3 / _BATCH)
    return {"pytorch_us": statistics.median(samples), "pytorch_nmse": nmse}
