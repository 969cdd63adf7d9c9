"""Faults that only some values show."""

import ml_dtypes
import numpy as np
from hunting.faults.grids import argmax
from hunting.faults.pair import Pair, head, per_row, wide

from vkkit import Case, Family


def _unary(formula, reference, reach, says="", target="float", lines=" // <-", **tolerance):
    def make(draw, n):
        x = draw(n, "f32", -reach, reach)
        case = Case(src=x, n=n).expect(dst=reference(x))
        return case.within(**tolerance) if tolerance else case

    return Pair(
        head("uint n;", src="float", dst=target)
        + f"""void main() {{
        uint i = gl_GlobalInvocationID.x;
        if (i >= n) return;
        float x = src[i];
        {formula}{lines}
        }}""",
        Family(make, n=(1, 100_000)),
        "mismatch",
        says=says,
    )


def _gelu(x):
    x = wide(x)
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


gelu_overflows = _unary(
    """float e = exp(2 * 0.7978845608 * x * (1 + 0.044715 * x * x)); // <-
    dst[i] = 0.5 * x * [[(2 - 2 / (e + 1)) @ (1 + (e - 1) / (e + 1))]];""",
    _gelu,
    25,
    "The first NaN arose",
    rtol=1e-5,
    atol=1e-5,
)
softplus_overflows_at_the_very_end = _unary(
    "dst[i] = [[max(x, 0) + log(1 + exp(-abs(x))) @ log(1 + exp(x))]];",
    lambda x: np.logaddexp(0, wide(x)),
    88.73,
    "The first infinity arose",
)
sinc_at_zero = _unary(
    "dst[i] = [[abs(x) < 0.1 ? 1 - x * x / 6 : @ ]] sin(x) / x;",
    lambda x: np.sinc(wide(x) / np.pi),
    3,
    "The first NaN arose",
    atol=1e-2,
)
halves_rounded_to_even = _unary(
    "dst[i] = [[trunc(x) + (abs(x - trunc(x)) >= 0.5 ? sign(x) : 0) @ roundEven(x)]];",
    lambda x: np.copysign(np.floor(np.abs(wide(x)) + 0.5), x),
    100,
)


def _to_bfloat(x):
    return x.astype(ml_dtypes.bfloat16).view(np.uint16)


bfloat_ties_rounded_up = _unary(
    """uint bits = floatBitsToUint(x);
    dst[i] = uint16_t(bits + [[0x7FFF + (bits >> 16 & 1) @ 0x8000]] >> 16);""",
    _to_bfloat,
    10,
    target="uint16_t",
)


def _to_half(rounding):
    return _unary(
        f"""uint bits = floatBitsToUint(x);
        if (abs(x) < 6.103515625e-5) bits = floatBitsToUint(roundEven(x * 16777216.0) / 16777216.0);
        else bits = bits + [[0xFFF + (bits >> 13 & 1) @ {rounding}]] & ~0x1FFFu;
        dst[i] = float16_t(uintBitsToFloat(bits));""",
        lambda x: x.astype(np.float16),
        100,
        target="float16_t",
        ulp=0,
    )


half_truncated = _to_half("0")
half_ties_rounded_up = _to_half("0x1000")


def _soft_max(x):
    with np.errstate(all="ignore"):
        powers = np.exp(x - x.max(axis=1, keepdims=True))
        return np.nan_to_num(powers / powers.sum(axis=1, keepdims=True))


def masked_by_threshold(draw, rows, columns):
    x = draw((rows, columns), "f32", -5, 5)
    mask = np.where(draw((rows, columns), "f32", 0, 1) < 0.02, -np.inf, 0).astype(np.float32)
    mask[:, :8] = np.where(draw((rows, 1), "f32", 0, 1) < 0.0001, -np.inf, 0)
    return Case(src=x, mask=mask, columns=columns).expect(dst=_soft_max(wide(x) + mask))


def masked_by_specials(draw, rows, columns):
    x, odd = draw((rows, columns), "f32", -5, 5), draw((rows, columns), special=True)
    mask = np.where(odd == -np.inf, odd, 0)
    return Case(src=x, mask=mask, columns=columns).expect(dst=_soft_max(wide(x) + mask))


def unmasked(draw, rows, columns):
    x = draw((rows, columns), "f32", -120, 20)
    return Case(src=x, mask=np.zeros_like(x), columns=columns).expect(dst=_soft_max(wide(x)))


def _masked(make, start="[[-3e38 @ -1.0 / 0.0]]", share="[[sum == 0 ? 0 : @ ]] 1 / sum"):
    return Pair(
        head("uint columns;", "local_size_x = 1", src="float", mask="float", dst="float")
        + f"""void main() {{
        uint first = gl_WorkGroupID.x * columns, end = first + columns;
        float top = {start}, sum = 0;
        for (uint i = first; i < end; i++) top = max(top, src[i] + mask[i]);
        for (uint i = first; i < end; i++) sum += exp(src[i] + mask[i] - top);
        float share = {share};
        for (uint i = first; i < end; i++) dst[i] = exp(src[i] + mask[i] - top) * share;
        }}""",
        Family(make, rows=(1, 64), columns=(8, 300)),
        "mismatch",
        {"columns": 8},
        host={"groups": per_row},
    )


row_masked_by_a_threshold = _masked(masked_by_threshold)
row_masked_by_special_values = _masked(masked_by_specials)
maximum_started_from_zero = _masked(unmasked, "[[-3e38 @ 0]]", "1 / sum")
argmax_started_from_zero = argmax("mismatch", {}, start="[[-1.0 / 0.0 @ 0]]")
argmax_takes_any_of_a_tie = argmax("mismatch", {}, ties="[[&& at[t + s] < at[t] @ && false]]")


def standardized(draw, rows, columns):
    x = draw((rows, columns), "f32", -100, 100)
    centred = wide(x) - wide(x).mean(axis=1, keepdims=True)
    return Case(src=x, columns=columns).expect(
        dst=centred / np.sqrt(centred.var(axis=1, keepdims=True) + 1e-5)
    )


variance_that_goes_negative = Pair(
    head("uint columns;", "local_size_x = 1", src="float", dst="float")
    + """void main() {
    uint first = gl_WorkGroupID.x * columns, end = first + columns;
    float mean = 0, spread = 0;
    for (uint i = first; i < end; i++) mean += src[i];
    mean /= columns;
    for (uint i = first; i < end; i++) spread += [[pow(abs(src[i] - mean), 2) @ src[i] * src[i]]];
    spread = spread / columns [[ @ - mean * mean]];
    for (uint i = first; i < end; i++) dst[i] = (src[i] - mean) / sqrt(spread + 1e-5);
    }""",
    Family(standardized, rows=(1, 32), columns=(2, 500)),
    "mismatch",
    host={"groups": per_row},
)


def mean_squares(draw, rows, columns):
    x = draw((rows, columns), "f16", -8, 8)
    return Case(src=x, columns=columns).expect(dst=np.square(wide(x)).mean(axis=1)).within(nmse=1e-3)


half_accumulator_overflows = Pair(
    head("uint columns;", "local_size_x = 1", src="float16_t", dst="float")
    + """void main() {
    [[float @ float16_t]] sum = 0.0hf;
    for (uint c = 0; c < columns; c += 32) {
        float part = 0;
        for (uint k = c; k < min(c + 32, columns); k++) {
            float x = src[gl_WorkGroupID.x * columns + k];
            part += x * x;
        }
        sum += [[part @ float16_t(part)]];
    }
    dst[gl_WorkGroupID.x] = float(sum) / columns;
    }""",
    Family(mean_squares, rows=(1, 16), columns=(1, 2048)),
    "mismatch",
    host={"groups": per_row},
)
