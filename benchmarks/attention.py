"""The tuned flash_attention against ggml's, at the shape of an 8B llama: the table of docs/speed.md.

    python benchmarks/attention.py CHECKOUT [--build FOLDER] [--cores 132]

ggml's shaders are unmodified, and dispatched as its host does. With no GPU, pass --small.
"""

import argparse

import numpy as np

import vkkit
from vkkit.ops.op import problem_maker

HEADS, KEY_HEADS, SIZE = 32, 8, 128
SHAPES = [(1, 512), (1, 8192), (4, 8192), (1, 32768), (32, 8192), (512, 512), (512, 8192)]  # queries, keys
FORMS = [f"flash_attn_f32_f16{end}" for end in ("_f16acc_cm2", "_cm2", "_f16acc_cm1", "_cm1", "")]
RIGHT_NMSE = 1e-5
# A plain read of as many bytes shows what the timer and the start of a dispatch leave to be had.
READ = """#version 450
layout(local_size_x = 256) in;
layout(binding = 0) readonly buffer X { uvec4 x[]; };
layout(binding = 1) buffer Found { uint found[]; };
void main() {
    uvec4 bits = uvec4(0);
    for (uint i = 0; i < 8; i++) bits |= x[(gl_WorkGroupID.x * 8 + i) * 256 + gl_LocalInvocationID.x];
    if (bits != uvec4(0)) found[0] = 1;
}
"""


def tensors(queries, keys):
    """As llama.cpp has them: the heads lie inside the tokens, and the mask is causal."""
    rng = np.random.default_rng(0)
    drawn = [(4, queries, HEADS, np.float32), *[(1, keys, KEY_HEADS, np.float16)] * 2]
    q, k, v = (
        rng.uniform(-most, most, (rows, heads, SIZE)).astype(kind) for most, rows, heads, kind in drawn
    )
    mask = np.where(np.tri(queries, keys, keys - queries), 0, -np.inf).astype(np.float16)
    return *(vkkit.view(one.swapaxes(0, 1)) for one in (q, k, v)), mask


def expected(q, k, v, mask):
    q, k, v = (one.numpy().astype(np.float64) for one in (q, k, v))
    for head in range(HEADS):
        shared = head // (HEADS // KEY_HEADS)
        weights = np.exp(q[head] @ k[shared].T / SIZE**0.5 + mask)
        yield weights @ v[shared] / weights.sum(axis=1, keepdims=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout")
    parser.add_argument("--build")
    parser.add_argument("--cores", type=int, default=132, help="the GPU's, by which ggml splits the keys")
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    checkout = vkkit.ggml.Checkout(options.checkout, options.build)
    device, ours = checkout.device, vkkit.ops.flash_attention.tuned
    theirs = [checkout.op(name) for name in (FORMS[-1:] if options.small else FORMS)]
    copy = vkkit.roofline(device=device).gb_per_s

    def cold_us(kernel, case):
        return vkkit.bench(kernel, case, mode="cold", budget=0.05, device=device, timeout=90).median_us

    print(f"{device.name}, {device.info.driver}; a copy moves {copy:,.0f} GB/s\n")
    print("| Queries | Keys | ggml's fastest | Ours | Speed-up | Of copy bandwidth | A plain read | NMSE |")
    print("| --- " * 8 + "|")
    for queries, keys in [(1, 64)] if options.small else SHAPES:
        given = tensors(queries, keys)
        cases = {op: problem_maker(op)(*given).call().given(cores=options.cores) for op in (ours, *theirs)}
        judged = cases[ours].expect(dst=np.stack(list(expected(*given)))).within(nmse=RIGHT_NMSE)
        report = vkkit.check(ours.kernel, judged, device=device)
        assert report.ok, report
        times = {op: cold_us(op.kernel, case) for op, case in cases.items()}
        best, words = min(theirs, key=times.get), np.zeros(keys * KEY_HEADS * SIZE, np.uint32)
        reading = vkkit.Kernel(source=READ, groups=words.size // (4 * 8 * 256))
        read = cold_us(reading, vkkit.Case(x=words, found=np.zeros(1, np.uint32)))
        print(
            f"| {queries} | {keys:,} | {times[best]:.1f} ({best.name}) | {times[ours]:.1f} "
            f"| {times[best] / times[ours]:.2f}x | {words.nbytes / times[ours] / 1e3 / copy:.0%} "
            f"| {read:.1f} | {report.cases[0].outputs['dst'].nmse:.0e} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
