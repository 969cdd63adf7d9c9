"""Faults of arithmetic that the driver at hand forgives: undefined results, liberties, and lost range."""

import numpy as np
from hunting.faults.pair import Pair, head, wide

from vkkit import Case, Family

_GLSL = {"f32": "float", "f16": "float16_t", "u32": "uint", "i32": "int"}


def _pair(body, reference, x, y, kinds, says, kind="f32", target=None, limits=(), **tolerance):
    """`x` and `y` are the ranges of two inputs, or lists of their values."""

    def drawn(draw, n, values):
        if isinstance(values, list):
            return np.array(values, np.float32)[draw(n, "i32", 0, len(values) - 1)]
        return draw(n, kind, *values)

    def make(draw, n):
        xs, ys = drawn(draw, n, x), drawn(draw, n, y)
        with np.errstate(all="ignore"):
            expected = reference(*(v.astype("f8" if kind[0] == "f" else "i8") for v in (xs, ys)))
        case = Case(xs=xs, ys=ys, n=n).expect(dst=expected)
        return case.within(**tolerance) if tolerance else case

    text = f"""void main() {{
    uint i = gl_GlobalInvocationID.x;
    if (i >= n) return;
    {_GLSL[kind]} x = xs[i], y = ys[i];
    {body}
    }}"""
    declarations = head("uint n;", xs=_GLSL[kind], ys=_GLSL[kind], dst=_GLSL[target or kind])
    family = Family(make, n=(1, 100_000))
    return Pair(declarations + text, family, kinds, says=says, limits=limits)


def _undefined(body, reference, x, y, says, **more):
    return _pair(body, reference, x, y, "undefined", says, **more)


def _fragile(body, reference, x, y, says, **more):
    return _pair(body, reference, x, y, "device-dependent", says, limits="vulkan", **more)


_WORD, _UNIT = (0, 2**32 - 1), (-1, 1)

rotation_by_zero = _undefined(
    """uint low = x >> [[(32 - y & 31) @ 32 - y]]; // <-
    dst[i] = x << y | low;""",
    lambda x, y: (x << y | x >> 32 - y) & 0xFFFFFFFF,
    _WORD,
    (0, 31),
    ">> 32 is undefined",
    kind="u32",
)
field_past_the_word = _undefined(
    "dst[i] = bitfieldExtract(x, int(y), [[min(8, 32 - int(y)) @ 8]]); // <-",
    lambda x, y: x >> y & 255,
    (0, 2**24),
    (0, 30),
    "the field does not lie within",
    kind="u32",
)
quotient_that_overflows = _undefined(
    "dst[i] = [[y == -1 ? -x : @ ]] x / y; // <-",
    lambda x, y: np.trunc(x / y).astype("i8").astype("i4"),
    (-(2**31), 0),
    (-3, -1),
    "-2147483648 / -1",
    kind="i32",
)
remainder_of_a_negative = _undefined(
    "dst[i] = ([[x + 8 * y @ x]]) % y; // <-", np.mod, (-8, 100), (1, 9), "negative operand", kind="i32"
)
unused_division_by_zero = _undefined(
    """uint unused = x % [[max(y, 1) @ y]]; // <-
    dst[i] = x + y;""",
    np.add,
    (0, 100),
    (0, 1000),
    "% 0 is undefined",
    kind="u32",
)
negative_made_unsigned = _undefined(
    "dst[i] = [[uint(max(x, 0)) @ uint(x)]]; // <-",
    lambda x, y: np.maximum(x, 0).astype("u4"),
    (-2, 100),
    _UNIT,
    "cannot hold it",
    target="u32",
)
undefined_field_under_another = _undefined(
    """uint word = bitfieldInsert(0u, uint([[max(x, 0) @ x]]), 0, 8); // <-
    dst[i] = bitfieldInsert(word, 1u, 8, 8);""",
    lambda x, y: np.maximum(x, 0).astype("u4") + 256,
    (-2, 100),
    _UNIT,
    "cannot hold it",
    target="u32",
)
zero_to_the_zeroth = _undefined(
    "dst[i] = [[y == 0 ? 1 : @ ]] pow(x, y); // <-", np.power, (0, 2), (0, 2), "pow(0, 0)", atol=1e-4
)
angle_of_the_origin = _undefined(
    """float angle = atan(y, x); // <-
    dst[i] = [[mix(angle, 0.0, x == 0 && y == 0) @ angle]];""",
    lambda x, y: np.arctan2(y, np.abs(x)),
    (0.0, 1),
    (0.0, 1),
    "both operands are zero",
    atol=2e-3,
)
bounds_that_cross = _undefined(
    "dst[i] = [[min(max(x, 0.5), y) @ clamp(x, 0.5, y)]]; // <-",
    lambda x, y: np.minimum(np.maximum(x, 0.5), y),
    _UNIT,
    (0, 9),
    "the lower bound is above",
)
edges_in_reverse = _undefined(
    "dst[i] = [[1 - smoothstep(0, 1, x) @ smoothstep(1, 0, x)]]; // <-",
    lambda x, y: 1 - x * x * (3 - 2 * x),
    (0, 1),
    _UNIT,
    "smoothstep(1, 0, ",
    atol=1e-5,
)
maximum_that_should_drop_a_nan = _undefined(
    "dst[i] = [[isnan(x) ? 1 : @ ]] max(1, x); // <-",
    lambda x, y: np.fmax(1, x),
    [np.nan, 0, 2],
    _UNIT,
    "max(1, NaN)",
)
root_of_a_negative_then_hidden = _undefined(
    """float root = sqrt(x); // <-
    dst[i] = [[x @ root]] > 0 ? root : 0;""",
    lambda x, y: np.sqrt(np.maximum(x, 0)),
    _UNIT,
    _UNIT,
    "the operand is negative",
)

tie_left_to_the_device = _pair(
    "dst[i] = [[roundEven @ round]](x); // <-",
    lambda x, y: np.rint(x),
    (-9, 9),
    _UNIT,
    "device-dependent",
    "either way",
)

tanh_overflows_inside = _fragile(
    """float u = 0.7978845608 * x * (1 + 0.044715 * x * x);
    float t = tanh([[clamp(u, -15, 15) @ u]]); // <-
    dst[i] = 0.5 * x * (1 + t);""",
    lambda x, y: 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    (-30, 30),
    _UNIT,
    "may be NaN instead of",
)
asinh_cancels_inside = _fragile(
    "dst[i] = [[sign(x) * asinh(abs(x)) @ asinh(x)]]; // <-",
    lambda x, y: np.arcsinh(x),
    (-1e4, 1e4),
    _UNIT,
    "a formula",
    atol=1e-4,
)
quotient_taken_for_exact = _fragile(
    "dst[i] = floor((x * y [[+ 0.5 @ ]]) / y); // <-", lambda x, y: x, [1, 2, 5], [3, 7], "the error that"
)
remainder_taken_for_exact = _fragile(
    "dst[i] = [[uint(x * y) % uint(y) @ mod(x * y, y)]]; // <-", lambda x, y: 0 * x, [1, 2, 3], [3, 7], "mod("
)
sine_taken_for_exact = _fragile(
    "dst[i] = [[x * (1 - x * x / 6 * (1 - x * x / 20)) @ sin(x)]]; // <-",
    lambda x, y: np.sin(x),
    (-0.1, 0.1),
    _UNIT,
    "the error that",
    atol=1e-4,
)
halves_packed_with_no_rounding_mode = _fragile(
    """uint bits = floatBitsToUint(x);
    float rounded = uintBitsToFloat(bits + 0xFFF + (bits >> 13 & 1) & ~0x1FFFu);
    dst[i] = packHalf2x16(vec2([[rounded @ x]], 0)); // <-""",
    lambda x, y: x.astype("f2").view("u2").astype("u4"),
    (1, 2),
    _UNIT,
    "converts to f16 with no rounding mode",
    target="u32",
)
mediump_square = _fragile(
    """[[highp @ mediump]] float near = x, square = near * near; // <-
    dst[i] = square;""",
    lambda x, y: x * x,
    (-300, 300),
    _UNIT,
    "16 bits",
    rtol=1e-2,
    atol=1e-3,
)
mediump_index = _fragile(
    """[[highp @ mediump]] uint at = i;
    dst[i] = xs[at]; // <-""",
    lambda x, y: x,
    _UNIT,
    _UNIT,
    "16 bits",
)
subnormal_on_the_way = _fragile(
    """[[float @ float16_t]] small = [[float @ float16_t]](x * 4e-5); // <-
    dst[i] = float(small) * 25000;""",
    lambda x, y: x,
    (0.5, 1),
    _UNIT,
    "flush subnormals",
    rtol=1e-2,
)
subnormal_inputs = _fragile(
    """uint bits = floatBitsToUint(x) >> 13;
    dst[i] = [[ldexp(float(bits), -24) @ unpackHalf2x16(bits).x]]; // <-""",
    lambda x, y: x * 2.0**112,
    [2.0**-130, 2.0**-129],
    _UNIT,
    "flush subnormals",
)
difference_that_must_not_be_fused = _fragile(
    """[[precise @ ]] float top = x * y, below = x * y - top; // <-
    dst[i] = exp(below);""",
    lambda x, y: np.ones_like(x),
    (-1e4, 1e4),
    (-1e4, 1e4),
    "fuse",
)
fma_taken_for_fused = _fragile(
    """precise float rounded = x * y;
    dst[i] = [[float(double(x) * y - rounded) @ fma(x, y, -rounded)]]; // <-""",
    lambda x, y: x * y - wide((x * y).astype("f4")),
    (1, 2),
    (1, 2),
    "fuse",
    atol=1e-12,
)
rounding_by_a_sum_that_cancels = _fragile(
    """[[precise @ ]] float whole = x + 12582912.0 - 12582912.0; // <-
    dst[i] = whole;""",
    lambda x, y: np.rint(x),
    (-99, 99),
    _UNIT,
    "simplify sums",
)
rounding_by_a_sum_that_cancels.kinds += " mismatch"  # lavapipe simplifies it too
nan_tested_after_the_fact = _fragile(
    """float ratio = x / y;
    dst[i] = [[y == 0 @ isnan(ratio) || isinf(ratio)]] ? 0 : ratio; // <-""",
    lambda x, y: np.where(y == 0, 0, x / y),
    [0, 1, 2],
    [0, 1, 2],
    "no NaN or infinity",
)

overflow_hidden_by_int = _pair(
    """float product = float([[x * y @ float16_t(x) * float16_t(y)]]); // <-
    int whole = int(product / 1024);
    dst[i] = whole;""",
    lambda x, y: (x * y // 1024).astype("i4"),
    [16, 512],
    [16, 512],
    "mismatch",
    "overflows f16",
    target="i32",
)
overflow_hidden_by_a_division = _pair(
    """float square = float([[x * x @ float16_t(x * x)]]); // <-
    float scale = inversesqrt(square + 1);
    dst[i] = x * scale;""",
    lambda x, y: x / np.sqrt(x * x + 1),
    (1, 300),
    _UNIT,
    "mismatch",
    "overflows f16",
    rtol=1e-2,
)
subnormal_scale_divided_by = _pair(
    """float scale = float([[x / 127 @ float16_t(x / 127)]]); // <-
    float inverse = 1 / scale;
    dst[i] = x * inverse;""",
    lambda x, y: np.full_like(x, 127),
    (1e-5, 1),
    _UNIT,
    "mismatch",
    "underflows f16 to a subnormal",
    rtol=1e-2,
)
subnormal_scale_read_back = _pair(
    """dst[i] = float([[x / 127 @ float16_t(x / 127)]]); // <-
    float inverse = 1 / dst[i];
    dst[i] = x * inverse;""",
    lambda x, y: np.full_like(x, 127),
    [1e-5, 1],
    _UNIT,
    "mismatch",
    "underflows f16 to a subnormal",
    rtol=1e-2,
)
tie_taken_to_go_up = _pair(
    """float whole = [[floor(x + 0.5) @ round(x)]]; // <-
    dst[i] = whole;""",
    lambda x, y: np.floor(x + 0.5),
    [0.25, 2.5],
    _UNIT,
    "mismatch",
    "round(2.5) is a tie",
)
scale_that_underflows_to_zero = _pair(
    """float scale = [[x @ unpackHalf2x16(packHalf2x16(vec2(x))).x]]; // <-
    float inverse = scale != 0 ? 1 / scale : 0;
    dst[i] = x * inverse;""",
    lambda x, y: np.ones_like(x),
    [1e-9, 1, 2],
    _UNIT,
    "mismatch",
    "underflows f16 to zero",
)
