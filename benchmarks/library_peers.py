"""The peer of benchmarks/library.py: PyTorch on CUDA."""

import importlib.util
import statistics
import sys

import numpy as np

_BATCH, _SAMPLES = 10, 9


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
