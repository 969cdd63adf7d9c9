"""Our shaders to ggml's interfaces, offered for the SPIR-V of a stock llama.cpp and held against NumPy."""

import importlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import vkkit
from vkkit.ggml.drop_ins import drop_ins

FORMS = [
    *(("q4_k", "f32", 1), ("q4_k", "q8_1", 8), ("q5_k", "f16", 1), ("q5_k", "q8_1", 1), ("q6_k", "f32", 1)),
    *(("q6_k", "f32", 3), ("q4_0", "f32", 1), ("q4_0", "q8_1", 2), ("q8_0", "f16", 1), ("q8_0", "q8_1", 5)),
]


@pytest.fixture
def stock(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("ggml_dispatches")


def require_right(stock, offered, case, device):
    assert offered
    for drop_in in offered:
        assert stock.holds(drop_in, case, device)
        report = vkkit.check(drop_in.kernel, case, device=device)
        assert report.ok, report


@pytest.mark.parametrize(("dtype", "x_type", "n"), FORMS)
def test_mat_vec_with_broadcast_and_both_additions(dtype, x_type, n, stock, vulkan):
    case = stock.made(stock.mat_vec_case, dtype, x_type, n, m=11, k=1216, batch="broadcast", flags=3)
    require_right(stock, stock.mat_vec_pipeline(dtype, x_type, n).drop_ins(vulkan), case, vulkan)


@pytest.mark.parametrize(("x_type", "flags"), [("f32", 1 | 8), ("q8_1", 4)])
def test_experts_with_their_bias_and_scales(x_type, flags, stock, vulkan):
    case = stock.made(stock.experts_case, "q4_k", x_type, 9, 512, 5, 3, x_type == "f32", flags)
    require_right(
        stock, stock.mat_vec_pipeline("q4_k", x_type, 1, experts=True).drop_ins(vulkan), case, vulkan
    )


@pytest.mark.parametrize(("dtype", "m", "batch"), [("q4_k", 36, "broadcast"), ("q6_k", 17, "none")])
def test_mat_mul_with_shares_and_tiles_that_hang_over(dtype, m, batch, stock, vulkan):
    case = stock.made(stock.mat_mul_case, dtype, m, 19, 768, k_split=512, batch=batch)
    require_right(stock, stock.mat_mul_pipeline(dtype, 512, 512, 512)[0].drop_ins(vulkan), case, vulkan)


@pytest.mark.parametrize(("dtype", "m", "n"), [("q4_0", 20, 9), ("q5_k", 40, 70)])
def test_mat_mul_with_a_gpus_matrices_and_several_teams(dtype, m, n, stock):
    simulator = vkkit.device("sim", subgroup_size=32)
    case = stock.made(stock.mat_mul_case, dtype, m, n, 512)
    tiling = {"TILE_M": 32, "TILE_N": 32, "TILE_K": 128, "PART_M": 16, "PART_N": 32, "TEAMS": 4}
    (offered,) = stock.mat_mul_pipeline(dtype, 512, 512, 512)[0].drop_ins(simulator)
    require_right(stock, [replace(offered, kernel=offered.kernel.replace(constants=tiling))], case, simulator)


@pytest.mark.parametrize(
    ("subgroup", "dtype", "x_type", "n"), [(4, "q4_k", "f32", 1), (64, "q4_0", "q8_1", 6)]
)
def test_mat_vec_at_other_subgroup_sizes(subgroup, dtype, x_type, n, stock):
    simulator = vkkit.device("sim", subgroup_size=subgroup)
    case = stock.made(stock.mat_vec_case, dtype, x_type, n, m=11, k=768, flags=1)
    require_right(stock, stock.mat_vec_pipeline(dtype, x_type, n).drop_ins(simulator), case, simulator)


@pytest.mark.parametrize("multiply", [0, 1])
def test_rms_norm_with_gaps_and_repeats(multiply, stock, vulkan):
    case = stock.made(stock.rms_norm_case, multiply, 1100, 4, planes=3, y_rows=2, gap=1)
    pipeline = stock.StockPipeline("rms_norm_f32", {0: 0, 1: multiply})
    require_right(stock, pipeline.drop_ins(vulkan), case, vulkan)
    assert vkkit.check(pipeline.kernel(case), case, device=vulkan).ok


@pytest.mark.parametrize(("x_type", "experts"), [("f32", False), ("q8_1", False), ("f32", True)])
def test_the_stock_shaders_read_the_cases_as_ours_do(x_type, experts, stock, vulkan):
    pipeline = stock.mat_vec_pipeline("q4_0", x_type, 1, experts=experts, subgroup=8)
    sizes = {"experts": 5, "slots": 3, "shared": False, "flags": 1 | 8}
    sizes = sizes if experts else {"n": 1, "batch": "broadcast", "flags": 3}
    make = stock.experts_case if experts else stock.mat_vec_case
    case = stock.made(make, "q4_0", x_type, m=6, k=256, rows_per_group=pipeline.constants[1], **sizes)
    report = vkkit.check(pipeline.kernel(case), case, device=vulkan)
    assert report.ok, report


def test_integers_of_24_bits_are_as_close_as_floats_and_keep_a_nan(stock, vulkan):
    case = stock.made(stock.mat_vec_case, "q4_k", "f32", 1, m=64, k=2048)
    split, floats = (one.kernel for one in stock.mat_vec_pipeline("q4_k", "f32", 1).drop_ins(vulkan))
    assert split.defines["METHOD"] == "SPLIT"
    assert vkkit.check(split, case.within(nmse=1e-13), device=vulkan).ok
    assert vkkit.check(floats, case.within(nmse=1e-13), device=vulkan).ok

    x = np.array(case.arguments["x"])
    x[..., 77] = np.nan
    spoilt = vkkit.Case(**{**case.arguments, "x": x}, dst=vkkit.empty(64)).given(groups=(64, 1, 1))
    assert np.isnan(vkkit.run(split, spoilt, device=vulkan)["dst"]).all()


@pytest.mark.parametrize(
    ("dtype", "x_type", "n", "pushed"),
    [
        ("q4_0", "f32", 1, {"ncols": 96, "stride_d": 3}),  # the last word would be half outside
        ("q4_0", "q8_1", 2, {"ncols": 192, "batch_stride_b": 192}),  # a vector starts inside four blocks
        ("q4_k", "f32", 1, {"fusion_flags": 16}),
        ("q4_k", "f32", 1, {"ncols": 2**16, "stride_d": 2**16}),
        ("q4_k", "f32", 2, {"batch_stride_b": 1024}),
    ],
)
def test_what_a_shader_would_misread_is_left_to_the_original(dtype, x_type, n, pushed, stock, vulkan):
    case = stock.made(stock.mat_vec_case, dtype, x_type, n, m=4, k=256)
    changed = vkkit.Case(**{**case.arguments, **pushed}).given(groups=(1, 1, 1))
    for drop_in in stock.mat_vec_pipeline(dtype, x_type, n).drop_ins(vulkan):
        assert stock.holds(drop_in, case, vulkan)
        assert not stock.holds(drop_in, changed, vulkan)


def test_nothing_is_offered_for_another_interface_or_device(stock, vulkan):
    pipeline = stock.mat_vec_pipeline("q4_k", "f32", 1)
    offered = partial(drop_ins, pipeline.name, constants=pipeline.constants, device=vulkan.info)
    interface = pipeline.interface
    assert offered(interface)
    assert not offered(replace(interface, push_constants=interface.push_constants[:-1]))
    assert not offered(replace(interface, bindings=interface.bindings[:3]))
    assert not offered(stock.mat_vec_pipeline("q5_k", "f32", 1).interface)
    assert not offered(stock.mat_vec_pipeline("q4_k", "q8_1", 1).interface)
    assert not offered(interface, constants={2: 9})
    assert not offered(
        interface, device=replace(vulkan.info, features=vulkan.info.features - {"shaderInt64"})
    )
    assert not drop_ins("mul_mat_vec_q2_k_f32_f32", interface, pipeline.constants, vulkan.info)
