"""ggml's mat-vec: an edit in the workbench, and vkkit's time for it beside that of test-backend-ops.

    python benchmarks/ggml_mat_vec.py CHECKOUT [--peer PATH/test-backend-ops] [--types q4_K,q8_0]

At this size on NVIDIA's cards, ggml's host picks the `_subgroup` variant once integer dot products are off.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import vkkit

VARIANT = "mul_mat_vec_{}_f32_f32_subgroup"


def shown(workbench):
    """The result line that a browser would have."""
    return workbench.get_state("_state")["_state"]["result"]


def edits(checkout, op, case, count=10):
    """Each edit changes the code itself, so that no cache of the compiler's or the driver's has seen it."""
    workbench = vkkit.edit(op, case, device=checkout.device)
    assert workbench.report.ok, workbench.report
    source, entry = workbench.source, "void main() {"
    laps = {"the workbench's verdict": [], "the workbench's time too": [], "vkkit.check's report": []}
    verdict, settled, direct = laps.values()

    def leaving_out(group=None):
        group = group or 2**30 + uuid.uuid4().int % 2**30
        return source.replace(entry, f"{entry} if (gl_WorkGroupID.x == {group}) return;")

    for _ in range(count):
        last, started = shown(workbench)["serial"], time.perf_counter()
        workbench.source = leaving_out()
        while shown(workbench)["serial"] == last:
            time.sleep(0.002)
        verdict.append(time.perf_counter() - started)
        assert workbench.report.ok
        settled.append(time.perf_counter() - started)
    workbench.source = leaving_out(1)
    assert not workbench.report.ok
    workbench.close()
    for _ in range(count):
        started = time.perf_counter()
        assert vkkit.check(op.kernel.replace(source=leaving_out()), case, device=checkout.device).ok
        direct.append(time.perf_counter() - started)
    print(f"Weights of {case.arguments['w'].shape}. From an edit to")
    for what, seconds in laps.items():
        print(f"  {what}: median {statistics.median(seconds):.3f} s, worst {max(seconds):.3f} s")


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
    parser.add_argument("--peer")
    parser.add_argument("--types", default="q4_K")
    options = parser.parse_args()
    os.environ["XDG_STATE_HOME"] = str(scratch)
    checkout = vkkit.ggml.Checkout(options.checkout)
    print(checkout.device.info, checkout.device.info.driver)
    for kind in options.types.split(","):
        op = checkout.op(VARIANT.format(kind.lower()))
        case = op.typical()
        if options.peer:
            assert vkkit.check(op, case, device=checkout.device).ok
            before = vkkit.bench(op, case, device=checkout.device).median_us
            theirs = peer_time(options.peer, kind, case, scratch)
            after = vkkit.bench(op, case, device=checkout.device).median_us
            ratio = (before + after) / 2 / theirs
            print(f"{op.name}: {before:.2f} and {after:.2f} us, the peer {theirs:.2f} us: {ratio:.3f}")
        if kind == "q4_K":
            edits(checkout, op, case)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
