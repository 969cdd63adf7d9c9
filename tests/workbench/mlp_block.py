"""A small MLP block of the library's ops, as a chain."""

import numpy as np

import vkkit
from vkkit import ops

BLOCK = vkkit.Chain(
    {
        "norm": ops.rms_norm.kernel.bind(x="tokens", dst="normed"),
        "gate": ops.mul_mat_vec.kernel.bind(w="gate", x="normed", dst="gated"),
        "up": ops.mul_mat_vec.kernel.bind(w="up", x="normed", dst="raised"),
        "swiglu": ops.swiglu.kernel.bind(x="gated", y="raised", dst="hidden"),
        "down": ops.mul_mat_vec.kernel.bind(w="down", x="hidden", dst="out"),
    },
    scratch={
        "normed": vkkit.empty((4, 32)),
        **dict.fromkeys(("gated", "raised", "hidden"), vkkit.empty((4, 48))),
    },
)


def _case():
    random = np.random.default_rng(0)
    x, gate, up, down = (
        random.normal(size=shape).astype("f4") for shape in ((4, 32), (48, 32), (48, 32), (32, 48))
    )
    normed = x / np.sqrt(np.mean(np.square(x, dtype="f8"), axis=-1, keepdims=True) + 1e-5)
    gated = normed @ gate.T
    out = (gated / (1 + np.exp(-gated)) * (normed @ up.T)) @ down.T
    return vkkit.Case(tokens=x, gate=gate, up=up, down=down, eps=1e-5).expect(out=out)


CASE = _case()
SWIGLU = "return x * sigmoid(x) * y;"
COLUMNS = "uint columns = x_shape.x;"
