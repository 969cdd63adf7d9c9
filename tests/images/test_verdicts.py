"""What the verdict on an image must not pass, fail or leave unsaid."""

import numpy as np
import pytest
from image_shaders import bilinear, copy_kernel, kernel, noise

import vkkit

PIXELS = noise(16, 16, 4)
CODES = (PIXELS * 256).astype(np.uint8)


def sampling(expression, target="rgba32f", **settings):
    return kernel(
        f"layout(binding = 0) uniform sampler2D src; layout(binding = 1, {target}) uniform image2D dst;",
        f"vec4 x = textureLod(src, (p.xy + 0.5) / imageSize(dst), 0);imageStore(dst, p.xy, {expression});",
        **settings,
    )


def kinds(report):
    return [finding.kind for finding in report.findings]


def names_strays(report):
    return any(text.startswith("coordinates outside an image") for text in report.not_tried)


@pytest.mark.parametrize("device", ["vulkan", "wgpu"])
def test_a_driver_says_that_it_cannot_see_a_load_outside_an_image(device, tmp_path):
    body = "imageStore(dst, p.xy, imageLoad(src, p.xy + ivec2(0, p.y == 15)) * float(p.y < 15));"
    reference = PIXELS * (np.arange(16) < 15)[:, None, None]
    stray, case = copy_kernel("rgba32f", body), vkkit.Case(src=PIXELS).expect(dst=reference)
    report = vkkit.check(stray, case, device=device)
    assert report.ok and not report.warnings and names_strays(report)
    assert str(report).splitlines()[0] == "PASS <source>" and "not checked: coordinates" in str(report)
    report.save(tmp_path / "report.json")
    assert vkkit.read(tmp_path / "report.json").not_tried == report.not_tried
    simulated = vkkit.check(stray, case, device="sim")
    assert kinds(simulated) == ["out-of-bounds-read"] and not simulated.not_tried


def test_nothing_is_said_of_coordinates_that_cannot_be_faults():
    case = vkkit.Case(src=PIXELS).expect(dst=PIXELS)
    for sound in (sampling("x"), copy_kernel("rgba32f", robust=True)):
        assert not names_strays(vkkit.check(sound, case, device="vulkan"))


@pytest.mark.parametrize(
    ("value", "target", "reference", "said"),
    [
        (1, "rgba8", 2 + 250.0 * PIXELS, "outside the range of rgba8"),
        (1, "rgba8", 300 + CODES.astype(int), "outside the range of rgba8"),
        (0, "rgba8", PIXELS / 1000, "too near zero for rgba8"),
        (0, "rgba8", PIXELS > 0.5, "too near zero for rgba8"),
        (0, "r11f_g11f_b10f", PIXELS[..., :3] * 5e-5, "too near zero for r11f"),
    ],
)
def test_a_reference_of_which_the_format_leaves_nothing_is_a_finding(value, target, reference, said):
    report = vkkit.check(sampling(f"x * 0 + {value}", target), vkkit.Case(src=PIXELS).expect(dst=reference))
    assert kinds(report) == ["unchecked"] and said in report.findings[0].message


def test_zeros_and_partly_clamped_codes_are_references():
    for expression, reference in (("x * 0", CODES * 0), ("x * 2", CODES.astype(int) * 2)):
        report = vkkit.check(sampling(expression, "rgba8"), vkkit.Case(src=CODES).expect(dst=reference))
        assert report.ok and not report.warnings, report


def test_both_codes_for_minus_one_are_equal():
    codes = np.arange(-128, 128, dtype=np.int8).reshape(8, 8, 4)
    assert vkkit.check(copy_kernel("rgba8_snorm"), vkkit.Case(src=codes).expect(dst=codes)).ok
    leaves = kernel(
        "layout(binding = 0, rgba8_snorm) uniform image2D dst;", "imageStore(dst, -1 - p.xy, vec4(0));"
    )
    assert vkkit.check(leaves, vkkit.Case(dst=codes).expect(dst=codes)).ok
    assert not vkkit.check(copy_kernel("rgba8_snorm"), vkkit.Case(src=codes | 2).expect(dst=codes)).ok


def test_one_texel_of_bytes_that_only_a_filter_excuses_is_a_warning():
    case = vkkit.Case(src=vkkit.image(CODES // 2, filter="linear")).expect(dst=CODES // 2)
    assert not vkkit.check(sampling("x", "rgba8"), case).warnings
    (warning,) = vkkit.check(sampling("x + (p == ivec3(0) ? 2 / 255.0 : 0)", "rgba8"), case).warnings
    assert "4 of 1,024 elements are off by up to 2," in warning and "linear filter" in warning


@pytest.mark.parametrize("name", ["rgba32f", "rgba16f"])
@pytest.mark.parametrize("large", [np.s_[..., 0], np.s_[3, 3]], ids=["channel", "texel"])
def test_large_texels_do_not_excuse_errors_in_all_the_others(name, large):
    pixels = PIXELS.copy()
    pixels[large] *= 1000
    src = vkkit.image(pixels, name, filter="linear")
    reference = bilinear(src.numpy(), (np.arange(37) + 0.5) / 37, (np.arange(33) + 0.5) / 33, "clamp")
    case = vkkit.Case(src=src).expect(dst=reference)
    assert vkkit.check(sampling("x"), case).ok
    assert kinds(vkkit.check(sampling("x.xzyw"), case)) == ["mismatch"]


def test_an_offset_needs_normalized_coordinates():
    shifted = sampling("textureLodOffset(src, vec2(0), 0, ivec2(1, 0))")
    reference = np.broadcast_to(PIXELS[0, 0], PIXELS.shape)
    with pytest.raises(vkkit.UsageError, match="an offset or a projection"):
        vkkit.check(shifted, vkkit.Case(src=vkkit.image(PIXELS, normalized=False)).expect(dst=reference))


def test_a_promise_for_the_unused_lanes_of_an_output_is_named_as_unchecked():
    packed = vkkit.image(PIXELS[:3, :, 0], packed=0, unused=0)
    report = vkkit.check(sampling("x + vec4(0, 0, 0, 1)"), vkkit.Case(src=packed).expect(dst=packed))
    assert report.ok and "dst's unused lanes" in report.cases[0].caveat


def test_a_packing_is_never_dropped_or_guessed():
    packed = vkkit.image(PIXELS, packed=0, unused=0)
    assert repr(vkkit.image(packed, "rgba16f")) == repr(vkkit.image(PIXELS, "rgba16f", packed=0, unused=0))
    with pytest.raises(vkkit.UsageError, match="packed=True is no axis"):
        vkkit.image(PIXELS, packed=True)
    with pytest.raises(vkkit.UsageError, match="packed=0 as an argument and packed=1 as a reference"):
        vkkit.check(
            sampling("x"), vkkit.Case(src=packed, dst=packed).expect(dst=vkkit.image(PIXELS, packed=1))
        )
    with pytest.raises(vkkit.UsageError, match="packed four to a texel, but r32f"):
        vkkit.check(sampling("x", "r32f"), vkkit.Case(src=packed).expect(dst=packed))


def test_a_code_that_the_worst_device_moves_from_one_poison_to_the_other_is_written():
    """The sample is 128 with exact weights, and 127 with 8 bits of them. Each is a byte of a poison."""
    between = sampling("textureLod(src, vec2((0.5 + 0.5015) / 2, 0.5), 0)", "r8")
    case = vkkit.Case(src=vkkit.image([[0, 0.999]], filter="linear")).expect(dst=[[0.999 * 0.5015]])
    found = vkkit.hunt(between, case, device="sim", limits="vulkan")
    assert found.ok and any("worst conforming device" in text for text in found.tried), found
