"""Values that recordings of ggml's own host have shown. benchmarks/ggml_hosts.py makes the comparison."""

import struct

import numpy as np
import pytest
from ggml.lookalike import make

from vkkit.ggml import Checkout
from vkkit.model.plan import planner
from vkkit.runtime.loading import target_of


def planned(checkout, name, *arguments):
    op = checkout.op(name)
    return planner(op.kernel, op.case(*arguments))(target_of(checkout.device.info)).dispatches[-1]


@pytest.mark.parametrize(
    ("x", "mask", "strides"),
    [
        ((4, 1, 256), (1, 256), (256, 256, 256)),
        ((16, 16), (16, 16), (16, 256, 256)),
        ((3, 8), (1, 8), (0, 8, 8)),
    ],
)
def test_a_mask_has_ggmls_strides_unless_one_row_serves_all(checkout, edit, x, mask, strides):
    edit("soft_max.comp", "nb11; float", "nb11, nb12, nb13; float")
    dispatch = planned(checkout, "soft_max_f32", np.zeros(x, np.float32), np.zeros(mask, np.float32))
    assert struct.unpack_from("<3I", dispatch.push, 16) == strides


def test_only_the_newer_leaky_relu_has_a_folded_grid(pristine, tmp_path):
    older, x = Checkout(make(tmp_path / "ggml", "older")), np.zeros(600, np.float32)
    older.generator.write_text(older.generator.read_text().replace("relu_f32", "leaky_relu_f32"))
    assert planned(older, "leaky_relu_f32", x, 0.1).groups == (2, 1, 1)
    assert planned(pristine, "leaky_relu_f32", x, 0.1).groups == (1, 2, 1)
