"""ggml's mat-vec: vkkit's time beside that of test-backend-ops.

    python benchmarks/ggml_mat_vec.py CHECKOUT --peer PATH/test-backend-ops [--types q4_K,q8_0]

At this size on NVIDIA's cards, ggml's host picks the `_subgroup` variant once integer dot products are off.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import vkkit

VARIANT = "mul_mat_vec_{}_f32_f32_subgroup"


def peer_time(program, kind, case, scratch):
    m, k = case.arguments["w"].shape
    wanted = f"type_a={kind},type_b=f32,m={m},n=1,k={k},"
    command = [program, "perf", "-b", "Vulkan0", "-o", "MUL_MAT", "-p", wanted, "--output", "sql"]
    with open(scratch / "perf.sql", "w") as file:
        settings = {**os.environ, "GGML_VK_DISABLE_MMVQ": "1"}
        subprocess.run(command, check=True, stdout=file, stderr=subprocess.DEVNULL, env=settings)
    return vkkit.ggml.read_perf(scratch / "perf.sql", "MUL_MAT").median_us


def main(scratch):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout")
    parser.add_argument("--peer", required=True)
    parser.add_argument("--types", default="q4_K")
    options = parser.parse_args()
    checkout = vkkit.ggml.Checkout(options.checkout)
    print(checkout.device.info, checkout.device.info.driver)
    for kind in options.types.split(","):
        op = checkout.op(VARIANT.format(kind.lower()))
        case = op.typical()
        assert vkkit.check(op, case, device=checkout.device).ok
        before = vkkit.bench(op, case, device=checkout.device).median_us
        theirs = peer_time(options.peer, kind, case, scratch)
        after = vkkit.bench(op, case, device=checkout.device).median_us
        ratio = (before + after) / 2 / theirs
        print(f"{op.name}: {before:.2f} and {after:.2f} us, the peer {theirs:.2f} us: {ratio:.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
