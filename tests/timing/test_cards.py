"""Compiling for AMD cards that are not there, with a real RADV."""

import numpy as np
import pytest
from click.testing import CliRunner
from radv import with_shim
from samples import SCALES, buffers, scale, shader

import vkkit
from vkkit.cli import main
from vkkit.model.cards import compiled_for

pytestmark = pytest.mark.usefixtures("radv")
CASE = SCALES.at(n=64)
# It needs a register for each of COUNT values, as all are read before the barrier and written after it.
HOLDING = shader(
    "#extension GL_EXT_control_flow_attributes : require\n"
    + buffers(src="float", dst="float")
    + "shared float pad[SHARED];",
    """float held[COUNT];
    pad[i] = 0;
    [[unroll]] for (int k = 0; k < COUNT; k++) held[k] = src[i + k];
    memoryBarrierBuffer(); barrier();
    [[unroll]] for (int k = 0; k < COUNT; k++) dst[i] = held[k] * pad[63 - i] + held[0];""",
    defines={"COUNT": 4, "SHARED": 64},
)
HOLDING = HOLDING.replace(source=HOLDING.source.replace("buffer Block1", "volatile buffer Block1"))
X = np.arange(400, dtype=np.float32)
HELD = vkkit.Case(src=X).expect(dst=X[:64])


@pytest.fixture
def shim(radv, pytestconfig, monkeypatch):
    for name, value in with_shim(pytestconfig.cache.mkdir("radv-shim")).items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("mesa", ["radv", "shim"])
def test_a_comparison_has_registers_spills_shared_memory_occupancy_and_code(mesa, request, tmp_path):
    request.getfixturevalue(mesa)
    heavy = HOLDING.replace(defines={"COUNT": 300, "SHARED": 4096})
    comparison = vkkit.compare(
        {"old": HOLDING, "new": heavy}, HELD, budget=0.01, cards=["navi21", "Polaris10"]
    )
    old, new = (entry.compiled for entry in comparison.cases[0].entries)
    assert comparison.ok and [one.card for one in new] == ["navi21", "polaris10"]
    for light, spilling in zip(old, new, strict=True):
        assert not light.spills and "Spilled VGPRs" in spilling.spills and "s_endpgm" in light.code
        assert light.statistics["VGPRs"] < 32 and spilling.statistics["VGPRs"] == 256
        assert light.statistics["LDS size"] < spilling.statistics["LDS size"] == 4 * 4096
        assert light.statistics["Subgroups per SIMD"] > spilling.statistics["Subgroups per SIMD"]
    assert old[0].code != old[1].code
    assert "navi21, compiled, not run: new: SGPRs" in comparison.markdown() and "no spills" in repr(
        comparison
    )
    comparison.save(tmp_path / "c.json")
    assert vkkit.read(tmp_path / "c.json") == comparison


def test_the_shim_is_a_real_card_with_its_memory_and_matrix_units(shim):
    extensions = "KHR_cooperative_matrix KHR_memory_scope_semantics EXT_shader_explicit_arithmetic_types"
    matrix = "coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUse{}>".format
    product = shader(
        "".join(f"#extension GL_{name} : require\n" for name in extensions.split())
        + buffers(src="float16_t", dst="float16_t"),
        f"""{matrix("A")} a; {matrix("B")} b;
        coopMatLoad(a, src, 0, 16, 0); coopMatLoad(b, src, 0, 16, 0);
        coopMatStore(coopMatMulAdd(a, b, {matrix("Accumulator")}(0)), dst, 0, 16, 0);""",
        defines={"GIB": lambda a: seen.add(round(a.device.memory_bytes / 2**30)) or 0},
    )
    seen, ones = set(), np.ones(256, np.float16)
    case = vkkit.Case(src=ones).expect(dst=16 * ones)
    assert "v_wmma" in compiled_for("gfx1100", product, case).code
    assert seen == {24}  # an RX 7900 XTX's; the device of RADV_FORCE_FAMILY has other figures
    assert "ooperative" in compiled_for("navi21", product, case).problem


@pytest.mark.parametrize("mesa, chip", [("radv", "navi31"), ("shim", "gfx1100"), ("shim", "vega20")])
def test_a_chip_that_mesa_renamed_or_that_the_shim_lacks_is_found(mesa, chip, request):
    request.getfixturevalue(mesa)
    compiled = compiled_for(chip, HOLDING, HELD)
    assert compiled.card == chip and "s_endpgm" in compiled.code


def test_a_kernel_sees_the_card_and_what_it_lacks_is_said():
    by_device = scale(
        "* k", "* k + float(i > 1000 * SIZE)", defines={"SIZE": lambda a: a.device.subgroup_size}
    )
    chain = vkkit.Chain({"one": by_device, "two": scale()})
    kernels = {"chain": chain, "narrow": scale(subgroup_size=8)}
    comparison = vkkit.compare(kernels, CASE, budget=0.01, cards="navi21")
    (first,), (second,) = (entry.compiled for entry in comparison.cases[0].entries)
    assert f"{64_000:#x}" in first.code and {"one: VGPRs", "two: VGPRs"} <= first.statistics.keys()
    assert comparison.ok and "offers 32, 64" in second.problem and second.problem in repr(comparison)


def test_tune_leaves_out_what_spills_and_warns_of_what_it_could_not_compile():
    tuning = vkkit.tune(HOLDING, HELD, {"COUNT": [4, 300]}, cards="navi21", progress=False)
    assert [(row["COUNT"], row["status"]) for row in tuning.rows] == [(4, "ok"), (300, "spills")]
    assert tuning.trials[1].reason.startswith("navi21, compiled, not run: Spilled VGPRs")
    narrow = scale("x = 64", "x = WG", subgroup_size=8)
    for _ in range(2):  # the second takes the stored trial
        (warning,) = vkkit.tune(narrow, CASE, {"WG": [64]}, cards="navi21", progress=False).warnings
        assert warning.startswith("not compiled for navi21")


def test_a_card_that_cannot_be_had_is_an_error(monkeypatch, tmp_path):
    def compare(cards):
        vkkit.compare({"a": scale(), "b": scale()}, CASE, cards=cards)

    with pytest.raises(vkkit.UsageError, match="such as polaris10"):
        compare("RX 6800")
    assert (
        "knows no nonesuch" in CliRunner().invoke(main, ["compare", "relu", "gelu", "--card=nonesuch"]).stderr
    )
    monkeypatch.setenv("VKKIT_RADV", str(tmp_path / "absent.json"))
    with pytest.raises(vkkit.SetupError, match="mesa-vulkan-drivers"):
        compare("navi10")
    monkeypatch.setenv("VKKIT_AMDGPU_SHIM", str(spaced := tmp_path / "my shim.so"))
    with pytest.raises(vkkit.SetupError, match="is no file"):
        compare("navi10")
    spaced.touch()
    with pytest.raises(vkkit.SetupError, match="has a space"):
        compare("navi10")
