"""Plain, right kernels with the default tolerance, whose arithmetic awkward values strain."""

import numpy as np
from hunting.faults.pair import SUBGROUPS, Pair, head, per_row, wide

from vkkit import Case, Family

_REDUCE = """shared float parts[64];
float reduced(float x, bool largest) {
    uint t = gl_LocalInvocationID.x;
    barrier();
    parts[t] = x;
    for (uint s = 32; s > 0; s /= 2) {
        barrier();
        if (t < s) parts[t] = largest ? max(parts[t], parts[t + s]) : parts[t] + parts[t + s];
    }
    barrier();
    return parts[0];
}
#define EACH for (uint i = gl_WorkGroupID.x * columns + t; i < (gl_WorkGroupID.x + 1) * columns; i += 64)
"""


def _rowwise(body, reference, reach, target="float"):
    def make(draw, rows, columns):
        x = draw((rows, columns), "f32", -reach, reach)
        return Case(src=x, columns=columns).expect(dst=reference(wide(x)))

    main = f"void main() {{ uint t = gl_LocalInvocationID.x; float a = 0, b = 0; {body} }}"
    text = SUBGROUPS + head("uint columns;", src="float", dst=target) + _REDUCE + main
    return Pair(text, Family(make, rows=(1, 300), columns=(1, 8192)), "", host={"groups": per_row})


def _elementwise(formula, reference, low, high, kind="f32"):
    def make(draw, n):
        x, y = draw(n, kind, low, high), draw(n, kind, low, high)
        return Case(xs=x, ys=y, n=n).expect(dst=reference(wide(x), wide(y)))

    name = {"f32": "float", "f16": "float16_t"}[kind]
    main = f"""void main() {{
    uint i = gl_GlobalInvocationID.x;
    if (i < n) {{ float x = xs[i], y = ys[i]; dst[i] = {name}({formula}); }}
    }}"""
    return Pair(head("uint n;", xs=name, ys=name, dst=name) + main, Family(make, n=(1, 1_000_000)), "")


def _mean(x):
    return x.mean(axis=1, keepdims=True)


def _powers(x):
    return np.exp(x - x.max(axis=1, keepdims=True))


def _log_sum(x):
    return np.log(_powers(x).sum(axis=1)) + x.max(axis=1)


_TOP = """a = -3e38;
EACH a = max(a, src[i]);
a = reduced(a, true);
EACH b += exp(src[i] - a);
b = reduced(b, false);"""
SOUND = {
    "soft_max": _rowwise(
        _TOP + "EACH dst[i] = exp(src[i] - a) / b;", lambda x: np.exp(x - _log_sum(x)[:, None]), 100
    ),
    "log_soft_max": _rowwise(
        _TOP + "EACH dst[i] = src[i] - a - log(b);", lambda x: x - _log_sum(x)[:, None], 30
    ),
    "log_sum_exp": _rowwise(_TOP + "if (t == 0) dst[gl_WorkGroupID.x] = a + log(b);", _log_sum, 10),
    "rms_norm": _rowwise(
        """EACH a += src[i] * src[i];
        a = inversesqrt(reduced(a, false) / columns + 1e-6);
        EACH dst[i] = src[i] * a;""",
        lambda x: x / np.sqrt(_mean(x * x) + 1e-6),
        10,
    ),
    "layer_norm": _rowwise(
        """EACH a += src[i];
        a = reduced(a, false) / columns;
        EACH b += (src[i] - a) * (src[i] - a);
        b = inversesqrt(reduced(b, false) / columns + 1e-6);
        EACH dst[i] = (src[i] - a) * b;""",
        lambda x: (x - _mean(x)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-6),
        50,
    ),
    "variance": _rowwise(
        """EACH a += src[i];
        a = reduced(a, false) / columns;
        EACH b += (src[i] - a) * (src[i] - a);
        b = reduced(b, false) / columns;
        if (t == 0) dst[gl_WorkGroupID.x] = b;""",
        lambda x: x.var(axis=1),
        10,
    ),
    "serial_sum": _rowwise(
        """for (uint c = 0; t == 0 && c < columns; c++) a += src[gl_WorkGroupID.x * columns + c];
        if (t == 0) dst[gl_WorkGroupID.x] = a;""",
        lambda x: x.sum(axis=1),
        1,
    ),
    "running_sum": _rowwise(
        """uint first = gl_WorkGroupID.x * columns;
        for (uint i = first; t == 0 && i < first + columns; i++) dst[i] = a += src[i];""",
        lambda x: x.cumsum(axis=1),
        1,
    ),
    "mean_as_half": _rowwise(
        """EACH a += src[i];
        a = subgroupAdd(a);
        a = reduced(subgroupElect() ? a : 0, false);
        if (t == 0) dst[gl_WorkGroupID.x] = float16_t(a / columns);""",
        lambda x: x.mean(axis=1),
        4,
        "float16_t",
    ),
    "gelu": _elementwise(
        "0.5 * x * (1 + tanh(clamp(0.7978845608 * x * (1 + 0.044715 * x * x), -15, 15)))",
        lambda x, y: 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
        -100,
        100,
    ),
    "gelu_by_exp": _elementwise(
        "0.5 * x * (2 - 2 / (exp(1.5957691216 * x * (1 + 0.044715 * x * x)) + 1))",
        lambda x, y: 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
        -30,
        30,
    ),
    "swiglu": _elementwise("x / (1 + exp(-x)) * y", lambda x, y: x / (1 + np.exp(-x)) * y, -100, 100),
    "softplus": _elementwise("x > 20 ? x : log(1 + exp(x))", lambda x, y: np.logaddexp(0, x), -100, 100),
    "elu": _elementwise("x > 0 ? x : exp(x) - 1", lambda x, y: np.where(x > 0, x, np.expm1(x)), -10, 10),
    "tanh": _elementwise("1 - 2 / (exp(2 * x) + 1)", lambda x, y: np.tanh(x), -10, 10),
    "exp": _elementwise("exp(x)", lambda x, y: np.exp(x), -80, 80),
    "log": _elementwise("log(x)", lambda x, y: np.log(x), 0, 10),
    "quotient": _elementwise("x / y", lambda x, y: x / y, -1, 1),
    "rotation": _elementwise("y * cos(x) - sin(x)", lambda x, y: y * np.cos(x) - np.sin(x), -3, 3),
    "squares": _elementwise("x * x - y * y", lambda x, y: x * x - y * y, -1000, 1000),
    "product_of_halves": _elementwise("x * y", lambda x, y: x * y, -200, 200, "f16"),
}
