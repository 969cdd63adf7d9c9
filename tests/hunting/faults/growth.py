"""Errors that grow with size and values together. Neither a large case nor awkward values alone show them."""

import numpy as np
from hunting.faults.pair import Pair, head, wide

from vkkit import Case, Family

_TOTAL = """shared float parts[64];
float total(float own) {
    parts[gl_LocalInvocationID.x] = own;
    barrier();
    float sum = 0;
    for (uint k = 0; k < 64; k++) sum += parts[k];
    return sum;
}
"""


def _pooling(body, reference, dtype="f16", low=-1, high=1, side=100, **tolerance):
    """A workgroup for each channel, which reduces its `height * width` values."""

    def make(draw, channels, height, width):
        x = draw((channels, height, width), dtype, low, high)
        case = Case(src=x, n=height * width)
        case = case.expect(dst=reference(wide(x).reshape(channels, -1)))
        return case.within(**tolerance) if tolerance else case

    source = {"f16": "float16_t", "f32": "float", "u8": "uint8_t"}[dtype]
    return Pair(
        head("uint n;", src=source, dst="float")
        + _TOTAL
        + f"""void main() {{
        uint lane = gl_LocalInvocationID.x, first = gl_WorkGroupID.x * n;
        {body}
        if (lane == 0) dst[gl_WorkGroupID.x] = result;
        }}""",
        Family(make, channels=(1, 16), height=(1, side), width=(1, side)),
        "mismatch",
        host={"groups": lambda a: a.channels},
    )


def _mean(rows):
    return rows.mean(axis=1)


mean_summed_in_halves = _pooling(
    """[[float @ float16_t]] sum = 0.0hf;
    for (uint i = lane; i < n; i += 64) sum += src[first + i];
    float result = total(sum) / n;""",
    _mean,
    low=0.1,
    high=0.9,
    rtol=2e-3,
    atol=2e-3,
)
only_unround_values_drift_in_halves = _pooling(
    """[[float @ float16_t]] sum = 0.0hf;
    for (uint i = lane; i < n && lane < 16; i += 16) sum += src[first + i];
    float result = total(sum) / n;""",
    _mean,
    low=0,
    rtol=1e-2,
    atol=1e-2,
)
serial_mean_stalls_in_halves = _pooling(
    """[[float @ float16_t]] sum = 0.0hf;
    for (uint i = 0; i < n && lane == 0; i++) sum += src[first + i];
    float result = float(sum) / n;""",
    _mean,
    rtol=1e-2,
    atol=1e-2,
)
total_overflows_a_half = _pooling(
    """float sum = 0;
    for (uint i = lane; i < n; i += 64) sum += src[first + i];
    float result = [[total(sum) @ float(float16_t(total(sum)))]] / n;""",
    _mean,
    low=-8,
    high=8,
    rtol=2e-3,
    atol=2e-3,
)
bytes_summed_in_16_bits = _pooling(
    """[[uint @ uint16_t]] sum = uint16_t(0);
    for (uint i = lane; i < n; i += 64) sum += uint16_t(src[first + i]);
    float result = total(float(sum)) / n;""",
    _mean,
    "u8",
    0,
    255,
    side=150,
)
terms_divided_first_underflow = _pooling(
    """float sum = 0;
    for (uint i = lane; i < n; i += 64) sum += [[float @ float16_t]](float(src[first + i]) / n);
    float result = total(sum);""",
    _mean,
    low=-0.01,
    high=0.01,
    side=200,
    atol=5e-5,
    rtol=2e-3,
)


def _product(draw, m, n, k):
    a, b = draw((m, k), "f16", -1, 1), draw((n, k), "f16", -1, 1)
    return Case(a=a, b=b, m=m, n=n, k=k).expect(dst=wide(a) @ wide(b).T).within(nmse=5e-4)


product_accumulated_in_halves = Pair(
    head("uint m, n, k;", a="float16_t", b="float16_t", dst="float")
    + """void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i >= m * n) return;
    [[float @ float16_t]] sums[4] = {0.0hf, 0.0hf, 0.0hf, 0.0hf};
    for (uint j = 0; j < k; j++) sums[j % 4] += [[float @ float16_t]](a[i / n * k + j]) * b[i % n * k + j];
    dst[i] = float(sums[0]) + float(sums[1]) + float(sums[2]) + float(sums[3]);
    }""",
    Family(_product, m=(1, 64), n=(1, 64), k=(1, 14_336)),
    "mismatch",
)


def _long_row(draw, n):
    x = draw(n, "f32", -4, 4)
    return Case(src=x, n=n).expect(dst=[np.sqrt(np.mean(wide(x) ** 2))]).within(rtol=5e-3, atol=1e-3)


partial_sums_overflow_halves = Pair(
    head("uint n;", src="float", dst="float")
    + _TOTAL
    + """void main() {
    float sum = 0;
    for (uint i = gl_LocalInvocationID.x; i < n; i += 64) sum += src[i] * src[i];
    float result = sqrt(total([[sum @ float(float16_t(sum))]]) / n);
    if (gl_LocalInvocationID.x == 0) dst[0] = result;
    }""",
    Family(_long_row, n=(1, 400_000)),
    "mismatch",
    host={"groups": 1},
)
