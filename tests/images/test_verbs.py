"""What checks, chains, timings and files do with images."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from image_shaders import COPY, copy_kernel, kernel, noise

import vkkit
from vkkit.model.cards import pipeline_statistics
from vkkit.model.plan import Plan
from vkkit.runtime.loading import target_of
from vkkit.runtime.mirrors import Mirrors, Transfer
from vkkit.runtime.pool import Pool
from vkkit.runtime.seam import Pass
from vkkit.runtime.stopwatch import Sample, stopwatch
from vkkit.storage.challenges import load_challenge

PIXELS = noise(12, 10, 4)
CODES = (PIXELS * 256).astype(np.uint8)
SAVED = Path(__file__).parent / "case-2.safetensors"
on_drivers = pytest.mark.parametrize("device", ["vulkan", "wgpu"])


def mapping(expression, name="rgba32f", target=None):
    return copy_kernel(name, f"vec4 x = imageLoad(src, p.xy); imageStore(dst, p.xy, {expression});", target)


@on_drivers
@pytest.mark.parametrize(("name", "values"), [("rgba16f", PIXELS), ("rgba8", CODES), ("rgba8ui", CODES)])
def test_an_unwritten_texel_is_found_and_a_value_like_the_poison_is_not(device, name, values):
    values = np.where(np.arange(4) == 1, 0xFA, values).astype(values.dtype) if name != "rgba16f" else values
    case = vkkit.Case(src=values).expect(dst=values)
    assert vkkit.check(copy_kernel(name), case, device=device).ok
    (finding,) = vkkit.check(
        copy_kernel(name, f"if (p.xy != ivec2(3, 5)) {COPY}"), case, device=device
    ).findings
    assert (finding.kind, finding.figures["count"], finding.figures["index"]) == ("unwritten", 4, (5, 3, 0))


def test_unwritten_elements_of_a_packed_output_are_counted_without_its_unused_lanes():
    x = vkkit.image(noise(3, 5), packed=1)
    (finding,) = vkkit.check(
        copy_kernel("rgba32f", f"if (p.x < 1) {COPY}"), vkkit.Case(src=x).expect(dst=x)
    ).findings
    assert (finding.figures["count"], finding.figures["size"], finding.figures["index"]) == (3, 15, (0, 4))


def test_a_changed_input_is_found_in_its_own_shape():
    shader = mapping("x").replace(
        source=mapping("x); if (p.x == 9) imageStore(src, p.xy, -x").source.replace("readonly", "")
    )
    (finding,) = vkkit.check(shader, vkkit.Case(src=PIXELS).expect(dst=PIXELS)).findings
    assert (finding.kind, finding.tensor, finding.figures["index"]) == ("input-changed", "src", (0, 9, 0))


@pytest.mark.parametrize(
    ("name", "channels", "error"),
    [
        ("rgba8", 4, 1 / 255),
        ("rgba16_snorm", 4, 2 / 32767),
        ("rgb10_a2", 4, 1 / 1023),
        ("rgba16f", 4, 0.004),
        ("r11f_g11f_b10f", 3, 0.1),
    ],
)
def test_the_default_tolerance_allows_the_rounding_of_the_format_and_little_more(name, channels, error):
    reference = (PIXELS.astype(np.float64) * 1.25 - 0.1)[..., :channels]  # a store clamps some of it
    case = vkkit.Case(src=PIXELS).expect(dst=reference)
    right = vkkit.check(mapping("x * 1.25 - 0.1", target=name), case)
    assert right.ok and not right.cases[0].warnings, right
    assert not vkkit.check(mapping(f"x * 1.25 - 0.1 + vec4({error}, 0, 0, 0)", target=name), case).ok


def test_codes_are_compared_as_codes():
    case = vkkit.Case(src=CODES).expect(dst=255 - CODES)
    right = vkkit.check(mapping("1 - x", "rgba8"), case)
    assert right.ok and right.outputs["dst"].dtype == "u8" and not right.cases[0].warnings
    assert np.array_equal(vkkit.run(mapping("1 - x", "rgba8"), case)["dst"], 255 - CODES)
    (warning,) = vkkit.check(mapping("1 - x + 1 / 255.0", "rgba8"), case).cases[0].warnings
    assert "up to 1 in steps of rgba8" in warning
    assert not vkkit.check(mapping("1 - x + 2 / 255.0", "rgba8"), case).ok
    assert not vkkit.check(mapping("x", "rgba8"), vkkit.Case(src=CODES).expect(dst=CODES ^ 1)).ok


def test_a_mismatch_says_that_an_input_was_rounded():
    report = vkkit.check(mapping("x", "rgba8", "rgba32f"), vkkit.Case(src=PIXELS).expect(dst=PIXELS))
    assert 'vkkit.image(src, "rgba8").numpy()' in report.findings[0].message


@pytest.mark.parametrize(
    ("name", "src", "said"),
    [
        ("rgba32f", PIXELS[..., 0], "1 in each texel, but rgba32f has 4 channels"),
        ("rgba32f", PIXELS[None], r"takes \(H, W\), or \(H, W, C\)"),
        ("rgba32f", PIXELS[:0], "cannot be empty"),
        ("rgba32f", vkkit.image(PIXELS, "rgba16f"), "rgba16f and rgba32f"),
        ("rgba32f", 1.0, "is an image and takes an array"),
        ("rgba8", PIXELS * 255, "does not fit the format rgba8"),
        ("rgba8ui", PIXELS, "does not fit the format rgba8ui"),
        ("rgba8i", CODES, "does not fit the format rgba8i"),
        ("rgba16f", PIXELS * 1e6, "does not fit the format rgba16f"),
    ],
)
def test_an_array_that_does_not_fit_the_image_is_refused(name, src, said):
    with pytest.raises(vkkit.UsageError, match=said):
        vkkit.check(copy_kernel(name), vkkit.Case(src=src).expect(dst=PIXELS))


@pytest.mark.parametrize(
    "settings",
    [
        {"format": "rgb8"},
        {"filter": "cubic"},
        {"address": ()},
        {"packed": 3},
        {"address": "repeat", "normalized": False},
    ],
)
def test_wrong_settings_are_refused(settings):
    with pytest.raises(vkkit.UsageError):
        vkkit.image(PIXELS, **settings)


def test_an_image_over_the_limit_is_a_finding():
    line = np.zeros((1, vkkit.device("vulkan").info.limits.image_size_2d + 1), np.float32)
    (finding,) = vkkit.check(copy_kernel("r32f"), vkkit.Case(src=line).expect(dst=line)).findings
    assert (finding.kind, finding.figures["resource"]) == ("limit", "image_size_2d")


SAMPLING = kernel(
    "layout(binding = 0) uniform texture2D src; layout(binding = 1, rgba32f) uniform image2D dst;",
    "imageStore(dst, p.xy, texelFetch(src, p.xy, 0) + 1);",
    ["EXT_samplerless_texture_functions"],
)
FLAT = kernel(
    "layout(binding = 0) buffer S { vec4 src[]; }; layout(binding = 1) buffer D { vec4 dst[]; };",
    "if (p.x < dst.length()) dst[p.x] = 3 * src[p.x];",  # its default grid counts elements, not texels
)


def through_images(first=None):
    steps = {"double": (first or mapping("2 * x")).bind(dst="a"), "add": SAMPLING.bind(src="a")}
    return vkkit.Chain(steps, scratch={"a": lambda a: vkkit.empty(a.src.shape)})


@on_drivers
def test_a_chain_uses_its_scratch_as_an_image_and_as_a_buffer(device):
    steps = {
        "double": mapping("2 * x").bind(dst="a"),
        "triple": FLAT.bind(src="a", dst="b"),
        "add": SAMPLING.bind(src="b"),
    }
    chain = vkkit.Chain(steps, scratch=dict.fromkeys("ab", vkkit.empty(PIXELS.shape)))
    for pixels in (PIXELS, PIXELS[::-1]):  # the second run finds the images of the first
        case = vkkit.Case(src=pixels).expect(dst=6.0 * pixels + 1)
        report = vkkit.check(chain, case, device=device, validate=device == "vulkan")
        assert report.ok, report


def test_a_chain_names_the_step_that_left_a_texel_of_scratch_unwritten():
    lazy = copy_kernel("rgba32f", "if (p.y != 7) imageStore(dst, p.xy, 2 * imageLoad(src, p.xy));", "rgba16f")
    report = vkkit.check(through_images(lazy), vkkit.Case(src=PIXELS).expect(dst=2.0 * PIXELS + 1))
    (finding,) = [one for one in report.findings if one.kind == "unwritten"]
    assert (finding.step, finding.tensor, finding.figures["index"]) == ("double", "a", (7, 0, 0))


@pytest.mark.parametrize("cold", [False, True])
def test_no_copy_of_an_image_is_timed_or_follows_the_emptying_of_the_caches(cold):
    in_place = kernel(
        "layout(binding = 0, rgba32f) uniform image2D src;", "imageStore(src, p.xy, imageLoad(src, p.xy));"
    )
    chain = vkkit.Chain({"first": in_place, **through_images().steps}, through_images().scratch)
    device = vkkit.device("vulkan")
    plan = Plan(chain, vkkit.Case(src=PIXELS).expect(src=PIXELS, dst=PIXELS), target_of(device.info))
    with stopwatch([plan], device, 10) as watch:
        (loaded,) = watch.loaded
        slots = {
            launch.pipeline: one.program.slots
            for launch, one in zip(loaded.commands, plan.dispatches, strict=True)
        }
        passes = watch.record(Sample(job=0, runs=3, cold=cold))
    mirrors = Mirrors(lambda image: None, slots.get)
    for _ in range(2):
        steps = mirrors.scheduled(passes)
        assert any(isinstance(one, Transfer) for step in steps for one in step.commands)
        last = passes[-2:] if cold else passes[-1:]
        assert [Pass(*step) for step in steps[-len(last) :]] == last


@on_drivers
def test_bench_compare_and_tune(device):
    case = vkkit.Case(src=PIXELS).expect(dst=3.0 * PIXELS)
    timing = vkkit.bench(mapping("3 * x", target="rgba16f"), case, device=device, budget=0.05)
    assert timing.measurements[0].bytes == 120 * (16 + 8)
    kernels = {"buffer": FLAT, "image": mapping("3 * x"), "wrong": mapping("2 * x")}
    entries = vkkit.compare(kernels, case, device=device, budget=0.05).cases[0].entries
    assert [bool(entry.problems) for entry in entries] == [False, False, True]
    if device == "vulkan":
        tuning = vkkit.tune(
            mapping("K * x").replace(defines={"K": 3}),
            case,
            {"K": [2, 3]},
            device=device,
            budget=2,
            resume=False,
            progress=False,
        )
        assert tuning.best.defines["K"] == 3


def saved_case():
    return vkkit.Case(
        src=vkkit.image(
            np.arange(6).reshape(2, 3) / 8, "r16f", filter="linear", address=("repeat", "border")
        ),
        how=vkkit.sampler(border="white", address="border", normalized=False),
        parts=[vkkit.image(np.arange(5, dtype=np.int8), packed=0, unused=np.nan), np.ones(2)],
        dst=vkkit.image(vkkit.empty((2, 3)), "r8"),
    ).expect(dst=np.ones((2, 3)), more=[np.ones(1), vkkit.image(np.uint8([[7]]), "r8")])


def described(case):
    values = [*case.arguments.items(), *case.expected.items(), ("first", case.arguments["parts"][0])]
    return [(name, repr(one), isinstance(one, vkkit.Tensor) and one.tobytes()) for name, one in values]


def test_a_case_keeps_its_images_in_a_file_and_in_a_pickle(tmp_path):
    vkkit.testing.save_case(saved_case(), tmp_path / "case.safetensors")
    loaded = map(vkkit.testing.load_case, (tmp_path / "case.safetensors", SAVED))
    for case in (*loaded, pickle.loads(pickle.dumps(saved_case()))):
        assert described(case) == described(saved_case())
    assert b'\\"version\\": 2' in (tmp_path / "case.safetensors").read_bytes()


def test_a_report_and_a_challenge_with_images_are_read_back(tmp_path):
    case = vkkit.Case(src=vkkit.image(CODES, "rgba8")).expect(dst=CODES)
    report = vkkit.check(copy_kernel("rgba8"), case)
    report.save(tmp_path / "report.json")
    assert vkkit.read(tmp_path / "report.json").cases == report.cases
    vkkit.save_challenge(tmp_path / "copy.vkchallenge", copy_kernel("rgba8"), case)
    challenge, _ = load_challenge(tmp_path / "copy.vkchallenge")
    (bout,) = challenge.bouts
    assert all(vkkit.check(form, bout.case).ok for form in bout.forms[0].values())


def test_a_reference_of_three_channels_says_that_alpha_is_not_checked():
    report = vkkit.check(mapping("x"), vkkit.Case(src=PIXELS).expect(dst=PIXELS[..., :3]), device="vulkan")
    assert report.ok and any("dst's alpha" in line for line in report.not_tried)


def test_a_pipeline_is_made_with_no_case():
    assert len(pipeline_statistics(through_images(), vkkit.device("vulkan"))) == 2
    cube = kernel("layout(binding = 0) uniform samplerCube sky;", "")
    with pytest.raises(vkkit.UnsupportedError, match="cube map"):
        pipeline_statistics(cube, vkkit.device("vulkan"))


@on_drivers
def test_images_on_a_device_whose_memory_the_host_cannot_map(device):
    staged = vkkit.Device(device)
    staged._pool = Pool(None, staged=True)
    report = vkkit.check(through_images(), vkkit.Case(src=PIXELS).expect(dst=2.0 * PIXELS + 1), device=staged)
    staged.close()
    assert report.ok, report


def test_booleans_are_bytes():
    mask = PIXELS[..., 0] > 0.5
    assert np.array_equal(vkkit.run(copy_kernel("r8ui"), vkkit.Case(src=mask).expect(dst=mask))["dst"], mask)
