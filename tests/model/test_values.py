import dataclasses

import numpy as np
import pytest
from samples import SCALE, SCALES, passes, scale

import vkkit


def test_replace_merges_and_leaves_the_original():
    first = scale(defines={"A": 1, "B": 2}, threads=5)
    second = first.replace(defines={"B": 3}, groups=1)
    assert (dict(first.defines), first.threads) == ({"A": 1, "B": 2}, 5)
    assert (dict(second.defines), second.threads, second.groups) == ({"A": 1, "B": 3}, None, 1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.threads = 6


def test_a_path_is_read_at_each_use_and_results_hold_snapshots(tmp_path):
    (tmp_path / "gain.glsl").write_text("#define GAIN k\n")
    path = tmp_path / "scale.comp"
    path.write_text(
        SCALE.replace("* k", "* GAIN").replace("layout(local", '#include "gain.glsl"\nlayout(local')
    )
    kernel, case = vkkit.Kernel(path), SCALES.at(n=10)
    report = passes(vkkit.check(kernel, case))
    (tmp_path / "gain.glsl").write_text("#define GAIN -k\n")
    assert not vkkit.check(kernel, case).ok
    path.unlink()
    passes(vkkit.check(report.kernel, case))


@pytest.mark.parametrize(
    "call",
    [
        lambda: vkkit.Kernel(),
        lambda: vkkit.Kernel(SCALE),
        lambda: vkkit.Kernel("no such file.comp").compile(),
        lambda: scale(threads=1, groups=1),
        lambda: scale(compiler="gcc"),
        lambda: scale(defines={"A B": 1}),
        lambda: scale(defines={"A": "1\n#error"}).compile(),
        lambda: scale(constants={"NONE": 1}).compile(),
        lambda: scale(float_controls=["rte"]),
        lambda: scale().replace(thread=1),
        lambda: vkkit.run(scale().bind(nothing=1), SCALES.at()),
        lambda: vkkit.run(scale(threads=1.5), SCALES.at()),
        lambda: vkkit.run(scale(), SCALES),
        lambda: vkkit.run(scale(), SCALES.at(), timeout=0),
        lambda: vkkit.run(scale(), SCALES.at(), device="cuda"),
        lambda: vkkit.check(scale()),
        lambda: vkkit.check(scale(), []),
        lambda: vkkit.check("scale.comp", SCALES),
        lambda: vkkit.device(name="no such device"),
        lambda: vkkit.Case(x=np.zeros(3)).expect(x=np.zeros(4)),
        lambda: vkkit.Case().within(),
        lambda: vkkit.Case().within(rtol=float("nan")),
        lambda: vkkit.Family(lambda draw: None, n=(1, 2)),
        lambda: vkkit.Family(lambda draw, n: None, n=(2, 1)),
        lambda: vkkit.Family(lambda draw: None).at(),
        lambda: SCALES.at(m=1),
    ],
)
def test_a_wrong_call_raises_a_vkkit_error(call):
    with pytest.raises(vkkit.Error):
        call()


def test_a_family_is_seeded():
    first, again, other = (SCALES.at(n=9, seed=seed).arguments["src"] for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).all()


def test_a_sample_has_both_ends_and_every_choice():
    sample = vkkit.Family(lambda draw, n, kind: None, n=(0, 1000), kind=list("abc")).sample()
    assert {0, 1000} <= {sizes["n"] for sizes in sample}
    assert {sizes["kind"] for sizes in sample} == set("abc")


def drawn(*arguments, **options):
    return vkkit.Family(lambda draw: vkkit.Case(x=draw(*arguments, **options))).at().arguments["x"]


@pytest.mark.parametrize("dtype", ["f64", "f32", "f16", "bf16", "i8", "u64"])
def test_draw_keeps_to_its_range(dtype):
    values = drawn(1000, dtype, low=2, high=5).astype(np.float64)
    assert 2 <= values.min() < 2.1 and 4.9 < values.max() <= 5


@pytest.mark.parametrize("dtype", ["q4_0", "q4_k", "q6_k", "iq2_xs", "mxfp4", "tq1_0"])
def test_draw_makes_valid_blocks(dtype):
    values = drawn((4, 512), dtype).numpy()
    assert 0.01 < np.abs(values).max() <= 1


def test_special_values_come_only_on_request():
    assert np.isfinite(drawn(1000)).all()
    special = drawn(1000, special=True)
    assert np.isnan(special).any() and np.isinf(special).any()
