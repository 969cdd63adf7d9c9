"""Sound and wrong shaders for tolerances.py. All are model-written, and so are their labels.

The first batch was used to design the default tolerance. The second was written once that was fixed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import vkkit

_TYPES = {"f4": "float", "f2": "float16_t"}
_HALVES = "#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require\n"
_REDUCE = """shared float parts[64];
float reduced(float v, bool largest) {
    uint t = gl_LocalInvocationID.x;
    barrier();
    parts[t] = v;
    for (uint s = 32; s > 0; s /= 2) {
        barrier();
        if (t < s) parts[t] = largest ? max(parts[t], parts[t + s]) : parts[t] + parts[t + s];
    }
    barrier();
    return parts[0];
}
#define SUM(v) reduced(v, false)
#define EACH for (uint j = r * n + t; j < (r + 1) * n; j += 64)
#define ROW for (uint j = r * n; j < (r + 1) * n; j++)
"""


@dataclass
class Example:
    name: str
    sound: bool
    body: str
    inputs: tuple[Callable, ...]  # each makes an array from a generator; they are `xs` and `ys` in the shader
    reference: Callable
    types: tuple[str, str]  # of the inputs and of the output
    per_row: bool  # a workgroup for each row `r` of xs; otherwise an invocation for each element `i` of dst

    def kernel(self):
        source, target = (_TYPES[name] for name in self.types)
        names = [*((source, name) for name in ("xs", "ys")[: len(self.inputs)]), (target, "dst")]
        blocks = (
            f"layout(binding = {k}) buffer B{k} {{ {kind} {name}[]; }};\n"
            for k, (kind, name) in enumerate(names)
        )
        start = "uint r = gl_WorkGroupID.x, t = gl_LocalInvocationID.x;"
        if not self.per_row:
            start = "uint i = gl_GlobalInvocationID.x, r = i; if (i >= count) return;"
        text = (
            "#version 450\n#extension GL_KHR_shader_subgroup_arithmetic : enable\n"
            + _HALVES * ("f2" in self.types or "float16_t" in self.body)
            + f"layout(local_size_x = 64) in;\n{''.join(blocks)}"
            + "layout(push_constant) uniform P { uint count; uint n; };\n"
            + f"{_REDUCE}void main() {{ {start} float a = 0, b = 0; {self.body} }}\n"
        )
        return vkkit.Kernel(source=text, **({"groups": lambda a: a.xs.shape[0]} if self.per_row else {}))

    def case(self, rng):
        arrays = [np.asarray(make(rng)).astype(self.types[0]) for make in self.inputs]
        expected = self.reference(*(array.astype("f8") for array in arrays))
        tensors = dict(zip(("xs", "ys"), arrays, strict=False))
        return vkkit.Case(**tensors, count=expected.size, n=arrays[0].shape[-1]).expect(dst=expected)


def _group(name, inputs, reference, sound, wrong, types=("f4", "f4"), per_row=False, wrap=str):
    """Shaders for one reference and one kind of data."""
    inputs = inputs if isinstance(inputs, tuple) else (inputs,)
    return [
        Example(
            f"{name} [{' '.join(text.split())[-70:]}]",
            is_sound,
            wrap(text),
            inputs,
            reference,
            types,
            per_row,
        )
        for is_sound, texts in ((True, sound), (False, wrong))
        for text in texts
    ]


def each(name, inputs, reference, sound=(), wrong=(), types=("f4", "f4"), inside="float"):
    """Formulas of `x` and `y`, element by element."""
    loads = f"{inside} x = xs[i]{', y = ys[i]' * isinstance(inputs, tuple)};"
    return _group(
        name,
        inputs,
        reference,
        sound,
        wrong,
        types,
        wrap=lambda f: f"{loads} dst[i] = {_TYPES[types[1]]}({f});",
    )


def serial(name, inputs, reference, sound=(), wrong=(), types=("f4", "f4")):
    return _group(name, inputs, reference, sound, wrong, types)


def rows(name, inputs, reference, sound=(), wrong=(), types=("f4", "f4")):
    return _group(name, inputs, reference, sound, wrong, types, per_row=True)


N = 20_000
HALF, TO_HALF = ("f2", "f2"), ("f4", "f2")


def uniform(low, high, shape=N):
    return lambda rng: rng.uniform(low, high, shape)


def normal(shape=N, spread=1.0, mean=0.0):
    return lambda rng: rng.normal(mean, spread, shape)


def whole(low, high, shape=N):
    return lambda rng: rng.integers(low, high, shape)


def decades(low, high, shape=N):
    """Both signs, spread evenly over the powers of ten."""
    return lambda rng: 10 ** rng.uniform(low, high, shape) * rng.choice([-1, 1], shape)


def two_scales(share=0.6, large=1e6):
    return lambda rng: rng.uniform(1, 2, N) * np.where(np.arange(N) < share * N, large, 1)


def scaled_rows(count, length, low=-4, high=6):
    return lambda rng: rng.normal(size=(count, length)) * np.logspace(high, low, count)[:, None]


def centred(x):
    return x - x.mean(-1, keepdims=True)


def soft_max(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def row_sum(x):
    return x.sum(-1)


def layer_norm(x):
    return centred(x) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def rms_norm(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


GELU = "0.5 * x * (1 + tanh(0.7978845608 * x * (1 + 0.044715 * x * x)))"
SUM = "ROW a += xs[j]; dst[i] = a;"
TREE = "EACH a += xs[j]; a = SUM(a); if (t == 0) dst[r] = a;"
POWERS = "a = -3e38; EACH a = max(a, xs[j]); a = reduced(a, true); EACH b += exp(xs[j] - a); b = SUM(b);"
SOFT = POWERS + "EACH { float p = exp(xs[j] - a) / b; dst[j] = %s; }"
RMS = "EACH a += xs[j] * xs[j]; a = inversesqrt(SUM(a) / %s); EACH dst[j] = xs[j] * a;"
LAYER = """EACH a += xs[j]; a = SUM(a) / n; EACH b += (xs[j] - a) * (xs[j] - a);
    b = inversesqrt(SUM(b) / %s); EACH dst[j] = (xs[j] - a) * b;"""
PRODUCT = "for (uint k = %s; k < n; k++) a += xs[i / 48 * n + k] * ys[k * 48 + i %% 48]; dst[i] = %s;"
SCAN = "if (t == 0) ROW { a += xs[j]; dst[j] = %s; }"
BLUR = "a = 0.25 * xs[max(i, 1) - 1] + 0.5 * xs[i] + 0.25 * xs[min(i + 1, n - 1)]; dst[i] = %s;"


def blur(x):
    return np.convolve(np.pad(x, 1, "edge"), [0.25, 0.5, 0.25], "valid")


FIRST = [
    *each(
        "exp",
        uniform(0, 80),
        np.exp,
        ["exp(x)", "exp2(x * 1.44269504)"],
        ["x < 29 ? 0 : exp(x)", "exp(max(x, 10))"],
    ),
    *each("exp below 1", uniform(-80, 0), np.exp, ["exp(x)"], ["x < -60 ? 0 : exp(x)", "exp(x) + 1e-25"]),
    *each("expm1", uniform(0, 80), np.expm1, ["exp(x) - 1"], ["x < 20 ? 0 : exp(x) - 1", "exp(x)"]),
    *each(
        "copy",
        two_scales(),
        np.copy,
        ["x"],
        ["x < 9 ? 0 : x", "(x + 3e7) - 3e7 * sign(x)", "x < 9 ? 1.01 * x : x"],
    ),
    *each(
        "copy, 1% small",
        two_scales(0.99),
        np.copy,
        ["x * 0.1 * 10"],
        ["x < 9 ? 0 : x", "x < 9 ? 0 * sin(x) : x"],
    ),
    *each(
        "axpy",
        (normal(), normal()),
        lambda x, y: 1.7 * x + y,
        ["1.7 * x + y", "fma(1.7, x, y)"],
        ["1.7 * x + y + 1e-4"],
    ),
    *each(
        "wide axpy",
        (decades(-6, 6), decades(-6, 6)),
        lambda x, y: 1.7 * x + y,
        ["1.7 * x + y"],
        ["1.7 * x + y + 1e-4", "abs(y) < 1e-3 ? 1.7 * x : 1.7 * x + y"],
    ),
    *each(
        "squares",
        (normal(N, 100), normal(N, 100)),
        lambda x, y: x * x - y * y,
        ["x * x - y * y", "(x - y) * (x + y)"],
    ),
    *each(
        "scaled difference",
        (normal(), normal()),
        lambda x, y: (x - y) * 1e-6,
        ["(x - y) * 1e-6"],
        ["(x - y) * 1.01e-6"],
    ),
    *each("third", normal(), lambda x: x / 3, ["x / 3", "x * 0.333333"], ["x * 0.33332"]),
    *each("round", uniform(0, 1e5), lambda x: np.floor(x + 0.5), ["floor(x + 0.5)"], ["floor(x)"]),
    *each("round, large", uniform(5e4, 1e6), np.rint, ["roundEven(x)"], ["floor(x)", "x", "ceil(x)"]),
    *each("cents", uniform(1e3, 1e5), lambda x: np.rint(x * 100), ["roundEven(x * 100)"]),
    *each("indices", whole(10**5, 10**7), lambda x: x + 1, ["x + 1", "float(int(x) + 1)"], ["x", "x + 2"]),
    *each("whole squares", whole(200, 2000), np.square, ["x * x", "pow(x, 2)"], ["x * x - 1"]),
    *each("half indices", whole(1024, 2000), lambda x: x + 1, ["x + 1"], ["x"], HALF),
    *each(
        "gelu",
        uniform(-8, 8),
        gelu,
        [GELU, "x / (1 + exp(-1.5957691216 * x * (1 + 0.044715 * x * x)))"],
        [f"x < -4 ? 0 : {GELU}", "x / (1 + exp(-1.702 * x))"],
    ),
    *each("gelu, f32 reference", normal(N, 2), lambda x: gelu(x.astype("f4")), [GELU]),
    *each(
        "silu",
        uniform(-100, 100),
        lambda x: x / (1 + np.exp(-x)),
        ["x / (1 + exp(-x))"],
        ["x < -15 ? 0 : x / (1 + exp(-x))"],
    ),
    *each(
        "softplus",
        uniform(-30, 30),
        lambda x: np.logaddexp(0, x),
        ["log(1 + exp(x))", "max(x, 0) + log(1 + exp(-abs(x)))"],
        ["x < -10 ? 0 : log(1 + exp(x))"],
    ),
    *each(
        "elu",
        normal(),
        lambda x: np.where(x > 0, x, np.expm1(x)),
        ["x > 0 ? x : exp(x) - 1"],
        ["x > -0.02 ? x : exp(x) - 1"],
    ),
    *each("tanh", normal(), np.tanh, ["tanh(x)", "1 - 2 / (exp(2 * x) + 1)"], ["tanh(clamp(x, -3.5, 3.5))"]),
    *each("sin", uniform(-3, 3), np.sin, ["sin(x)"], ["sin(x * 1.001)"]),
    *each("cos", uniform(-3, 3), np.cos, ["cos(x)"], ["sin(x + 1.57)"]),
    *each("asin", uniform(-1, 1), np.arcsin, ["asin(x)"], ["asin(x * 0.999)"]),
    *each("acos", uniform(-1, 1), np.arccos, ["acos(x)"]),
    *each("atan", (normal(), normal()), np.arctan2, ["atan(x, y)"], ["atan(x, y + 1e-3)"]),
    *each("log near 1", uniform(0.999, 1.001), np.log, ["log(x)"], ["log(x) * 1.01"]),
    *each("log", uniform(0.01, 10), np.log, ["log(x)"], ["log(x + 1e-5)"]),
    *each("sqrt", lambda rng: np.abs(decades(-20, 20)(rng)), np.sqrt, ["sqrt(x)"], ["sqrt(x + 1e-12)"]),
    *each("quotient", (normal(), normal()), np.divide, ["x / y"], ["x / (y + 1e-6)"]),
    *each("NaN throughout", uniform(-2, -1), np.sqrt, [], ["inversesqrt(x)"]),
    *each("beyond f16", uniform(300, 400), np.square, [], ["x * 1000"], TO_HALF),
    *each("below f16", uniform(1e-5, 1e-4), np.square, [], ["0 * x"], TO_HALF),
    *each(
        "half axpy",
        (normal(), normal()),
        lambda x, y: 1.5 * x + y,
        ["1.5 * x + y", "1.5hf * x + y"],
        ["1.51hf * x + y"],
        HALF,
        "float16_t",
    ),
    *each("half gelu", normal(N, 2), gelu, [GELU], [f"x < -3.5 ? 0 : {GELU}"], HALF),
    *each("through f16", normal(), lambda x: 2 * x, [], ["float16_t(x) * 2.0hf"]),
    *serial("blur", normal(), blur, [BLUR % "a"], [BLUR % "a + 1e-4"]),
    *serial(
        "blur, two scales",
        lambda rng: two_scales()(rng) * rng.choice([-1, 1], N),
        blur,
        [BLUR % "a"],
        [BLUR % "abs(a) < 3 ? 0 : a"],
    ),
    *serial(
        "sum",
        normal((256, 4096)),
        row_sum,
        [SUM],
        [
            "ROW a += xs[j]; dst[i] = a - xs[r * n];",
            "float16_t h = 0.0hf; ROW h += float16_t(xs[j]); dst[i] = h;",
        ],
    ),
    *serial("one sum", normal((1, 50_000)), row_sum, [SUM], ["ROW a += xs[j]; dst[i] = a - xs[7];"]),
    *serial(
        "tenths", lambda rng: np.full((4, 16_000), 0.1), row_sum, [SUM], ["ROW a += xs[j]; dst[i] = a - 3.2;"]
    ),
    *serial(
        "centred sums",
        lambda rng: centred(normal((64, 4096))(rng)),
        row_sum,
        [SUM],
        ["ROW a += xs[j]; dst[i] = a - xs[r * n];"],
    ),
    *serial(
        "sums of all scales",
        scaled_rows(64, 512),
        row_sum,
        [SUM],
        ["ROW a += xs[j]; dst[i] = abs(a) < 0.01 ? 0 : a;", "a = 1e-3;" + SUM],
    ),
    *serial("counts", whole(0, 100, (64, 4096)), row_sum, [SUM], ["a = 1;" + SUM]),
    *serial(
        "product",
        uniform(0.9, 1.1, (256, 1000)),
        lambda x: x.prod(-1),
        ["a = 1; ROW a *= xs[j]; dst[i] = a;"],
    ),
    *serial(
        "wide product",
        uniform(0.1, 3, (256, 100)),
        lambda x: x.prod(-1),
        ["a = 1; ROW a *= xs[j]; dst[i] = a;"],
        ["a = 1; ROW a *= xs[j]; dst[i] = max(a, 1);"],
    ),
    *serial(
        "norms",
        scaled_rows(64, 512),
        lambda x: np.sqrt((x * x).sum(-1)),
        ["ROW a += xs[j] * xs[j]; dst[i] = sqrt(a);"],
        ["ROW a += xs[j] * xs[j]; dst[i] = sqrt(a + 1e-6);"],
    ),
    *serial(
        "mat-mul",
        (normal((64, 1024)), normal((1024, 48))),
        np.matmul,
        [PRODUCT % (0, "a")],
        [PRODUCT % (1, "a"), PRODUCT % (0, "uintBitsToFloat(floatBitsToUint(a) & ~0xFFFu)")],
    ),
    *serial(
        "mat-mul, all scales",
        (scaled_rows(64, 256), normal((256, 48))),
        np.matmul,
        [PRODUCT % (0, "a")],
        [PRODUCT % (0, "i >= 48 * 60 ? 0 : a")],
    ),
    *serial(
        "dense sigmoid",
        (normal((64, 1024)), normal((1024, 48), 0.5)),
        lambda x, y: 1 / (1 + np.exp(-x @ y)),
        [PRODUCT % (0, "1 / (1 + exp(-a))")],
        [PRODUCT % (0, "1 / (1 + exp(-max(a, -16)))")],
    ),
    *rows(
        "tree sum",
        normal((64, 20_000)),
        row_sum,
        [
            TREE,
            "EACH a += xs[j]; a = subgroupAdd(a); a = SUM(subgroupElect() ? a : 0); if (t == 0) dst[r] = a;",
        ],
    ),
    *rows(
        "tree sum of tenths",
        lambda rng: np.full((4, 16_000), 0.1),
        row_sum,
        [TREE],
        ["if (t == 0) a = -0.2;" + TREE],
    ),
    *rows(
        "tree sum of ones", lambda rng: np.ones((2, 100_000)), row_sum, [TREE], ["if (t == 0) a = -1;" + TREE]
    ),
    *rows(
        "centred tree sums",
        lambda rng: centred(normal((64, 4096))(rng)),
        row_sum,
        [TREE],
        ["a = 1e-4;" + TREE],
    ),
    *rows(
        "softmax",
        normal((16, 2048), 8),
        soft_max,
        [SOFT % "p"],
        [SOFT % "p < 1e-20 ? 0 : p", SOFT % "p + 1e-18"],
    ),
    *rows(
        "half softmax",
        normal((4, 8192)),
        soft_max,
        [SOFT % "float16_t(p)"],
        [SOFT % "float16_t(p < 6e-5 ? 0 : p)"],
        TO_HALF,
    ),
    *rows(
        "flat half softmax",
        normal((4, 8192), 0.6),
        soft_max,
        [SOFT % "float16_t(p)"],
        [SOFT % "float16_t(p < 6e-5 ? 0 : p)"],
        TO_HALF,
    ),
    *rows(
        "log softmax",
        normal((64, 1000), 8),
        lambda x: np.log(soft_max(x)),
        [POWERS + "EACH dst[j] = xs[j] - a - log(b);"],
        [POWERS + "EACH dst[j] = xs[j] - a - log(b + 1e-4);"],
    ),
    *rows("rms norm", normal((32, 4096)), rms_norm, [RMS % "n + 1e-6"], [RMS % "(n - 1) + 1e-6"]),
    *rows(
        "rms norm of outliers",
        decades(-8, 2, (32, 1024)),
        rms_norm,
        [RMS % "n + 1e-6"],
        [(RMS % "n + 1e-6").replace("xs[j] * a", "abs(xs[j]) < 1e-7 ? 0 : xs[j] * a")],
    ),
    *rows(
        "layer norm", normal((32, 768), 2, 5), layer_norm, [LAYER % "n + 1e-5"], [LAYER % "(n - 1) + 1e-5"]
    ),
    *rows("layer norm, offset", normal((32, 768), 1, 100), layer_norm, [LAYER % "n + 1e-5"]),
    *rows("scan", normal((8, 4096)), lambda x: x.cumsum(-1), [SCAN % "a"], [SCAN % "a - xs[j]"]),
    *rows(
        "growing scan",
        lambda rng: np.exp(np.linspace(0, 40, 2048)) * rng.uniform(1, 2, (2, 2048)),
        lambda x: x.cumsum(-1),
        [SCAN % "a"],
        [SCAN % "j % n < 64 ? 0 : a"],
    ),
    *rows(
        "scan of counts",
        whole(1000, 2000, (2, 4096)),
        lambda x: x.cumsum(-1),
        [SCAN % "a"],
        [SCAN % "j % n > 2048 ? a + 1 : a"],
    ),
]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def positive(low, high, shape=N):
    return lambda rng: 10 ** rng.uniform(low, high, shape)


def rotated(x):
    pairs = x.reshape(-1, 2)
    turned = (pairs[:, 0] + 1j * pairs[:, 1]) * np.exp(0.3j)
    return np.stack([turned.real, turned.imag], 1).reshape(-1)


def decayed(x):
    return np.stack([np.convolve(row, 0.1 * 0.9 ** np.arange(row.size))[: row.size] for row in x])


def attended(x, y):
    return soft_max(x) @ y


HORNER = "(((x - 10) * x + 35) * x - 50) * x + %s"
MISH = "x * tanh(log(1 + exp(x)))"
TURN = """a = xs[i & ~1u]; b = xs[i | 1];
    a = i %% 2 == 0 ? a * 0.9553365 - b * 0.2955202 : a * 0.2955202 + b * 0.9553365; dst[i] = %s;"""
DOT = "ROW a += xs[j] * ys[j - r * n]; dst[i] = %s;"
COLUMNS = "for (uint k = 0; k < 500; k++) a += xs[k * n + i]; dst[i] = %s;"
MEAN = "EACH a += xs[j]; a = SUM(a); if (t == 0) dst[r] = %s;"
KAHAN = """precise float s = 0, e = 0;
    ROW { precise float v = xs[j] - e, u = s + v; e = (u - s) - v; s = u; } dst[i] = s;"""
WELFORD = "ROW { float d = xs[j] - a; a += d / (j - r * n + 1); b += d * (xs[j] - a); } dst[i] = %s;"
ONLINE = """a = -1e30; ROW { float top = max(a, xs[j]); b = b * exp(a - top) + exp(xs[j] - top); a = top; }"""
STEPS = """parts[t] = xs[r * n + t];
    for (uint s = 1; s < 64; s *= 2) { barrier(); a = t >= s ? parts[t - s] : 0; barrier(); parts[t] += a; }
    dst[r * n + t] = %s;"""
ATTEND = """a = -1e30; for (uint k = 0; k < n; k++) a = max(a, xs[i / 16 * n + k]); float s = 0;
    for (uint k = 0; k < n; k++) {
        float p = exp(xs[i / 16 * n + k] - a); b += p; s += %s * ys[k * 16 + i %% 16];
    }
    dst[i] = s / b;"""
DISTANCE = "ROW { float d = xs[j] - ys[j]; a += d * d; } dst[i] = %s;"
COSINE = """float s = 0; ROW { s += xs[j] * ys[j]; a += xs[j] * xs[j]; b += ys[j] * ys[j]; }
    dst[i] = s / sqrt(a * b%s);"""
HALF_PRODUCT = "for (uint k = 0; k < n; k++) %s; dst[i] = float16_t(a);"
AT = "xs[i / 48 * n + k]", "ys[k * 48 + i % 48]"

SECOND = [
    *each(
        "sigmoid",
        uniform(-40, 40),
        sigmoid,
        ["1 / (1 + exp(-x))", "0.5 + 0.5 * tanh(0.5 * x)"],
        ["1 / (1 + exp(-clamp(x, -12, 12)))", "max(1 / (1 + exp(-x)), 1e-7)"],
    ),
    *each(
        "gaussian",
        uniform(-9, 9),
        lambda x: np.exp(-((x - 1) ** 2) / 2),
        ["exp(-0.5 * (x - 1) * (x - 1))"],
        ["abs(x - 1) > 6 ? 0 : exp(-0.5 * (x - 1) * (x - 1))"],
    ),
    *each(
        "cube",
        decades(-5, 5),
        lambda x: x**3 + x,
        ["x * x * x + x", "x * (x * x + 1)"],
        ["x * x * x", "x * x * x + 1.001 * x"],
    ),
    *each(
        "power", positive(-6, 6), lambda x: x**2.2, ["pow(x, 2.2)"], ["pow(x + 1e-7, 2.2)", "pow(x, 2.2001)"]
    ),
    *each(
        "reciprocal",
        decades(-10, 10),
        lambda x: 1 / x,
        ["1 / x"],
        ["1 / (x + 1e-12)", "abs(x) > 1e6 ? 0 : 1 / x"],
    ),
    *each(
        "polynomial",
        uniform(0, 5),
        lambda x: (x - 1) * (x - 2) * (x - 3) * (x - 4),
        [HORNER % 24],
        [HORNER % 24.002],
    ),
    *each(
        "mix",
        (normal(), normal()),
        lambda x, y: 0.7 * x + 0.3 * y,
        ["mix(x, y, 0.3)", "x + 0.3 * (y - x)"],
        ["mix(x, y, 0.3001)"],
    ),
    *each(
        "celsius",
        uniform(250, 320),
        lambda x: 1.8 * x - 459.67,
        ["1.8 * x - 459.67", "1.8 * (x - 273.15) + 32"],
        ["1.8 * (x - 273.16) + 32"],
    ),
    *each(
        "hypot",
        (decades(-8, 8), decades(-8, 8)),
        np.hypot,
        ["length(vec2(x, y))", "sqrt(x * x + y * y)"],
        ["sqrt(x * x + y * y + 1e-10)"],
    ),
    *each("mish", normal(N, 3), lambda x: x * np.tanh(np.logaddexp(0, x)), [MISH], [f"x < -8 ? 0 : {MISH}"]),
    *each(
        "hard swish",
        normal(N, 3),
        lambda x: x * np.clip(x + 3, 0, 6) / 6,
        ["x * clamp(x + 3, 0, 6) / 6"],
        ["x * clamp(x + 3, 0, 6) * 0.1667"],
    ),
    *each(
        "leaky relu",
        normal(N, 1e4),
        lambda x: np.maximum(x, 1e-6 * x),
        ["x > 0 ? x : 1e-6 * x"],
        ["max(x, 0)"],
    ),
    *each(
        "sinh",
        uniform(-60, 60),
        np.sinh,
        ["sinh(x)", "0.5 * (exp(x) - exp(-x))"],
        ["0.5 * sign(x) * exp(abs(x))", "abs(x) < 10 ? 0 : 0.5 * (exp(x) - exp(-x))"],
    ),
    *each(
        "decibels",
        positive(-9, 3),
        lambda x: 10 * np.log10(x),
        ["3.0103 * log2(x)"],
        ["3.01 * log2(x)", "3.0103 * log2(x + 1e-10)"],
    ),
    *each("entropy", uniform(1e-6, 1), lambda x: -x * np.log(x), ["-x * log(x)"], ["-x * log(x + 1e-4)"]),
    *each(
        "logit",
        uniform(0.001, 0.999),
        lambda x: np.log(x / (1 - x)),
        ["log(x / (1 - x))", "log(x) - log(1 - x)"],
        ["log(x / (1.00001 - x))"],
    ),
    *each("tan", uniform(-1.4, 1.4), np.tan, ["tan(x)"], ["tan(x) * 1.005"]),
    *each(
        "versine", uniform(-3, 3), lambda x: 1 - np.cos(x), ["1 - cos(x)"], ["abs(x) < 0.1 ? 0 : 1 - cos(x)"]
    ),
    *each(
        "adam",
        (normal(N, 1e-3), positive(-12, -4)),
        lambda x, y: x / (np.sqrt(y) + 1e-8),
        ["x / (sqrt(y) + 1e-8)"],
        ["x / sqrt(y)", "x / sqrt(y + 1e-16)"],
    ),
    *each("fraction", uniform(0, 1000), lambda x: x % 1, ["fract(x)", "x - floor(x)"], ["fract(x + 1e-3)"]),
    *each(
        "truncation",
        uniform(-9e5, -1e5),
        np.trunc,
        ["trunc(x)", "float(int(x))"],
        ["floor(x)", "roundEven(x)"],
    ),
    *each(
        "offsets",
        (whole(1000, 4000), whole(0, 4000)),
        lambda x, y: x * 4000 + y,
        ["x * 4000 + y"],
        ["x * 4000 + y + 1", "x * 4000 + max(y, 1)"],
    ),
    *each(
        "buckets",
        whole(10**6, 10**7),
        lambda x: x // 8,
        ["floor(x / 8)", "float(uint(x) >> 3)"],
        ["ceil(x / 8)", "roundEven(x / 8)"],
    ),
    *each("half exp", uniform(-14, 8), np.exp, ["exp(x)"], ["x < -9 ? 0 : exp(x)", "exp(max(x, -12))"], HALF),
    *each(
        "half silu",
        normal(N, 2),
        lambda x: x * sigmoid(x),
        ["x / (1.0hf + exp(-x))"],
        ["x / (1.0hf + exp(-1.02hf * x))"],
        HALF,
        "float16_t",
    ),
    *each(
        "half residual",
        (normal(), normal()),
        lambda x, y: x * y + x,
        ["x * y + x"],
        ["x * y + x + 0.004hf"],
        HALF,
        "float16_t",
    ),
    *each("half counts", uniform(600, 2000), np.rint, ["roundEven(x)"], ["floor(x)"], TO_HALF),
    *each("log of negatives", uniform(-5, -1), np.log, [], ["sqrt(x)"]),
    *serial("rotation", normal(), rotated, [TURN % "a"], [TURN % "a * 1.0002"]),
    *serial(
        "rotation, two scales",
        lambda rng: two_scales(0.9)(rng) * rng.normal(size=N),
        rotated,
        [TURN % "a"],
        [TURN % "i >= 19000 ? 0 : a"],
    ),
    *serial(
        "differences",
        lambda rng: np.sin(np.arange(N) / 300) + 5,
        lambda x: np.diff(x, append=x[-1]) * 300,
        ["dst[i] = (xs[min(i + 1, n - 1)] - xs[i]) * 300;"],
        ["dst[i] = (xs[i] - xs[max(i, 1) - 1]) * 300;"],
    ),
    *serial(
        "transpose",
        decades(-6, 6, (96, 96)),
        np.transpose,
        ["dst[i] = xs[i % n * n + i / n];"],
        ["a = xs[i % n * n + i / n]; dst[i] = abs(a) < 1e-5 ? 0 : a;"],
    ),
    *serial(
        "symmetric part",
        decades(-6, 6, (96, 96)),
        lambda x: 0.3 * x + 0.7 * x.T,
        ["dst[i] = 0.3 * xs[i] + 0.7 * xs[i % n * n + i / n];"],
        ["dst[i] = 0.3 * xs[i] + 0.7 * xs[i % n * n + i / n] + 1e-4;"],
    ),
    *serial(
        "mat-vec",
        (normal((512, 4096), 0.02), normal(4096)),
        np.matmul,
        [DOT % "a"],
        [DOT % "a - xs[r * n] * ys[0]", DOT % "a + 2e-4"],
    ),
    *serial(
        "mat-vec, all scales",
        (scaled_rows(128, 1024), normal(1024)),
        np.matmul,
        [DOT % "a"],
        [DOT % "i == 127 ? -a : a", DOT % "a + 1e-4"],
    ),
    *serial(
        "column sums",
        lambda rng: scaled_rows(200, 500)(rng).T.copy(),
        lambda x: x.sum(0),
        [COLUMNS % "a"],
        [COLUMNS % "i >= 192 ? 0 : a"],
    ),
    *serial("compensated sum", normal((64, 8192)), row_sum, [KAHAN], [KAHAN.replace("= s;", "= s + 0.02;")]),
    *serial(
        "positive sum", uniform(0, 1, (16, 100_000)), row_sum, [SUM], ["ROW a += xs[j]; dst[i] = a - 32;"]
    ),
    *serial(
        "variance",
        normal((128, 2000), 1, 10),
        lambda x: x.var(-1),
        [WELFORD % "b / n"],
        [
            WELFORD % "b / (n - 1)",
            "ROW { a += (xs[j] + 1e3); b += (xs[j] + 1e3) * (xs[j] + 1e3); } dst[i] = b / n - a / n * a / n;",
        ],
    ),
    *serial(
        "log-sum-exp",
        normal((128, 1000), 5),
        lambda x: np.log(np.exp(x).sum(-1)),
        [ONLINE + "dst[i] = a + log(b);"],
        [ONLINE + "dst[i] = a + log(b + 0.01);"],
    ),
    *serial(
        "distance",
        (scaled_rows(64, 256), scaled_rows(64, 256)),
        lambda x, y: np.linalg.norm(x - y, axis=1),
        [DISTANCE % "sqrt(a)"],
        [DISTANCE % "sqrt(max(a, 1e-4))"],
    ),
    *serial(
        "cosine",
        (normal((512, 384), 1e-3), normal((512, 384), 1e-3)),
        lambda x, y: (x * y).sum(1) / np.sqrt((x * x).sum(1) * (y * y).sum(1)),
        [COSINE % ""],
        [COSINE % " + 1e-10"],
    ),
    *serial(
        "attention",
        (normal((64, 512), 3), normal((512, 16))),
        attended,
        [ATTEND % "p"],
        [ATTEND % "(p < 1e-5 ? 0 : p)"],
    ),
    *serial(
        "half mat-mul",
        (normal((32, 512)), normal((512, 48))),
        np.matmul,
        [HALF_PRODUCT % f"a += float({AT[0]}) * float({AT[1]})"],
        [HALF_PRODUCT % f"a += float({AT[0]}) * float({AT[1]}) * float(k > 0)"],
        HALF,
    ),
    *serial(
        "whole mat-mul",
        (whole(0, 128, (32, 512)), whole(0, 128, (512, 48))),
        np.matmul,
        [PRODUCT % (0, "a")],
        [PRODUCT % (0, "a + float(i == 77)")],
    ),
    *serial(
        "likelihood",
        uniform(0.01, 1, (256, 40)),
        lambda x: x.prod(-1),
        ["a = 1; ROW a *= xs[j]; dst[i] = a;", "ROW a += log(xs[j]); dst[i] = exp(a);"],
        ["a = 1; ROW a *= xs[j]; dst[i] = a + 1e-22;"],
    ),
    *rows("mean", normal((200, 3000)), lambda x: x.mean(-1), [MEAN % "a / n"], [MEAN % "a / (n + 1)"]),
    *rows(
        "mean of all scales",
        scaled_rows(40, 3000),
        lambda x: x.mean(-1),
        [MEAN % "a / n"],
        [MEAN % "a / n + 1e-6"],
    ),
    *rows(
        "half mean",
        uniform(0, 4, (32, 3000)),
        lambda x: x.mean(-1),
        [MEAN % "float16_t(a / n)"],
        [MEAN % "float16_t(a / (n + 16))"],
        TO_HALF,
    ),
    *rows(
        "online softmax",
        normal((16, 500), 10),
        soft_max,
        [ONLINE + "EACH dst[j] = exp(xs[j] - a) / b;"],
        [ONLINE + "EACH dst[j] = exp(max(xs[j] - a, -20)) / b;"],
    ),
    *rows(
        "half softmax of 32,000",
        normal((2, 32_000), 2),
        soft_max,
        [SOFT % "float16_t(p)"],
        [SOFT % "float16_t(p < 1e-5 ? 0 : p)"],
        TO_HALF,
    ),
    *rows("small rms norm", scaled_rows(32, 512, -5, 1), rms_norm, [RMS % "n + 1e-6"], [RMS % "n + 1e-5"]),
    *rows(
        "centring",
        scaled_rows(32, 512),
        centred,
        ["EACH a += xs[j]; a = SUM(a) / n; EACH dst[j] = xs[j] - a;"],
        ["EACH a += xs[j]; a = SUM(a) / n; EACH dst[j] = xs[j] - (abs(a) < 1e-3 ? 0 : a);"],
    ),
    *rows(
        "parallel scan",
        normal((200, 64)),
        lambda x: x.cumsum(-1),
        [STEPS % "parts[t]"],
        [STEPS % "parts[t] + 1e-3"],
    ),
    *rows(
        "parallel scan of all scales",
        scaled_rows(200, 64),
        lambda x: x.cumsum(-1),
        [STEPS % "parts[t]"],
        [STEPS % "r >= 190 ? 0 : parts[t]"],
    ),
    *rows(
        "moving average",
        normal((4, 2000)),
        decayed,
        ["if (t == 0) ROW dst[j] = a = 0.9 * a + 0.1 * xs[j];"],
        ["if (t == 0) ROW dst[j] = a = 0.9001 * a + 0.1 * xs[j];"],
    ),
    *rows(
        "running product",
        uniform(0.5, 1, (8, 200)),
        lambda x: x.cumprod(-1),
        ["a = 1; if (t == 0) ROW dst[j] = a *= xs[j];"],
        ["a = 1; if (t == 0) ROW dst[j] = a = a < 1e-20 ? 0 : a * xs[j];"],
    ),
]

BATCHES = {"first": FIRST, "second": SECOND}
