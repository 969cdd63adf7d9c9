"""The ops of a model's token, on small shaders of our own that have ggml's interfaces."""

import struct

import numpy as np
import pytest
from ggml.lookalike import make

import vkkit
from vkkit.ggml import Checkout
from vkkit.model.plan import planner
from vkkit.runtime.loading import target_of

ATTENTION = "flash_attn_f32_f16_fp32"
# Each op, with an edit of its shader that only a fusion or an option of the host shows.
FAULTS = {
    ATTENTION: ("attend.comp", "2 * (head - series) + 1", "2 * (head - series) + 2"),
    "fa_mask_opt": ("summarise.comp", "uint(value != 0.0)", "uint(value < -2.0)"),
    "fa_split_k_reduce": ("merge.comp", "sum = float(p.sinks)", "sum = 0.0"),
    "swiglu_oai_f32": ("glu.comp", "mode == 1 ?", "mode == 3 ?"),
    "rope_neox_f32_f16": ("rope.comp", "rope_data_i[token].x", "token"),
    "set_rows_f32_f16_i64": ("binary.comp", "at.y % ne11 * nb11", "min(at.y, ne11 - 1) * nb11"),
    "rms_norm_f32": ("binary.comp", "at.x % ne10", "min(at.x, ne10 - 1)"),
    "rms_norm_partials_f32": ("binary.comp", "data_a[i] + data_b[i]", "2.0 * (data_a[i] + data_b[i])"),
    "mul_mat_vec_f32_f32_f32": ("product.comp", "sum += data_fuse1[at]", "sum -= data_fuse1[at]"),
    "mul_mat_vec_id_f32_f32_f32": ("product.comp", "sum *= data_fuse1[vector]", "sum *= data_fuse1[0]"),
    "matmul_id_f32_f32_fp32": ("count.comp", "= count;", "= min(count, 32);"),
    "argsort_f32": ("sort.comp", "other == mine ? i > me", "other == mine ? false"),
    "topk_argsort_f32": ("sort.comp", "i < ncols;", "i + 1 < ncols;"),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Checkout(make(tmp_path_factory.mktemp("model") / "ggml", "model"))


def cases_of(op):
    """Attention's shader here reads only f16, and is slow enough to meet a driver's limit on loops."""
    for sizes in op.suite():
        if op.name == ATTENTION:
            sizes |= {"dtype": "f16", "size": 8, "v_size": 0}
        yield op.family.at(**sizes)


@pytest.mark.parametrize("name", FAULTS)
def test_a_sound_shader_passes_and_a_faulty_one_fails(model, name):
    op, (file, old, new) = model.op(name), FAULTS[name]
    report = vkkit.check(op, list(cases_of(op)), device=model.device)
    assert report.ok, report

    path = model.shaders / file
    sound = path.read_text()
    assert old in sound
    path.write_text(sound.replace(old, new))
    try:
        assert not all(vkkit.check(model.op(name), case, device=model.device).ok for case in cases_of(op))
    finally:
        path.write_text(sound)


def attention_steps(model, **sizes):
    op = model.op(ATTENTION)
    return planner(op.kernel, op.family.at(size=8, **sizes))(target_of(model.device.info)).dispatches


def test_a_token_s_keys_are_split_as_on_an_h100(model):
    """llama.cpp had this grid for 32 heads on 8 key heads and 256 keys, with tiles of 32 keys."""
    token = {"queries": 1, "key_heads": 8, "group": 4, "keys": 256}
    op = model.op(ATTENTION)
    case = op.family.at(size=64, cores=132, **token)
    summarise, attend, merge = planner(op.kernel, case)(target_of(model.device.info)).dispatches
    assert attend.groups == (8, 8, 1) and struct.unpack("<3I", attend.push[-12:]) == (4, 32, 8)
    assert not np.prod(summarise.groups) and merge.groups[0] == 32
    assert not np.prod(attention_steps(model, cores=0, **token)[2].groups)


def test_only_a_large_mask_is_summarised(model):
    assert np.prod(attention_steps(model, queries=33, keys=1088)[0].groups)
    assert not np.prod(attention_steps(model, queries=31, keys=1088)[0].groups)


def test_attention_is_called_like_the_library_s(model):
    rng = np.random.default_rng(0)
    q, (k, v) = rng.normal(size=(4, 3, 16)), rng.normal(size=(2, 2, 40, 16)).astype(np.float16)
    np.testing.assert_allclose(model.op(ATTENTION)(q, k, v), vkkit.ops.flash_attention(q, k, v), atol=1e-5)
    with pytest.raises(vkkit.UsageError, match="a row of the mask"):
        model.op(ATTENTION)(q, k, v, np.zeros((1, 40), np.float16))
