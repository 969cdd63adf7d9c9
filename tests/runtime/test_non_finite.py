"""Infinity is how softmax and argmax start, and naga takes no such literal."""

import numpy as np
import pytest
from samples import buffers, shader

import vkkit
from vkkit import Case

INF = np.inf
MINUS = "uintBitsToFloat(0xFF800000u)"
X = np.arange(64, dtype=np.float32) - 80
ODD = np.arange(64) % 2 == 1
BODIES = {
    "scalar": (f"dst[i] = max({MINUS}, src[i]);", X),
    "stored": ("dst[i] = 1.0 / 0.0;", np.full(64, INF)),
    "vector": (f"dst[i] = vec3(1, {MINUS}, 3)[i % 2];", np.where(ODD, -INF, 1)),
    "table": (f"const float table[2] = {{2, {MINUS}}}; dst[i] = table[i % 2];", np.where(ODD, -INF, 2)),
    "two functions": (f"dst[i] = i % 2 == 1 ? -lowest() : {MINUS};", np.where(ODD, INF, -INF)),
    "loop": (
        f"float top = {MINUS}; for (uint j = 0; j < i; j++) top = max(top, src[j]); dst[i] = top;",
        [-INF, *X[:-1]],
    ),
    "half": (f"dst[i] = float(max(float16_t({MINUS}), float16_t(src[i])));", X),
    "double": ("dst[i] = float(min(1.0lf / 0.0lf, double(src[i])));", X),
    "not a number": ("dst[i] = i % 2 == 1 ? uintBitsToFloat(0x7FC00000u) : 0;", np.where(ODD, np.nan, 0)),
    "constant": ("dst[i] = i % 2 == 1 ? CHOSEN : 0;", np.where(ODD, -INF, 0)),
}
DECLARATIONS = f"""{buffers(src="float", dst="float")}
layout(constant_id = 0) const float CHOSEN = 0;
float lowest() {{ return {MINUS}; }}
"""


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", BODIES)
def test_infinite_and_nan_constants(device, name, optimize):
    body, expected = BODIES[name]
    kernel = shader(DECLARATIONS, body, optimize=optimize, constants={0: -INF})
    outputs = vkkit.run(kernel, Case(src=X, dst=vkkit.empty(64)), device=device)
    np.testing.assert_array_equal(outputs["dst"], expected)
