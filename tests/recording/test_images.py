"""Recorded images, samplers and arrays of descriptors, against what the clients are known to bind."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from recording import programs

import vkkit
from vkkit.recording.details import details_of
from vkkit.recording.dispatch import kept_of
from vkkit.tensor.tensor import image_settings
from vkkit.testing import load_case, save_case

RAMP = np.arange(64, dtype=np.float32)
SQUARE = RAMP.reshape(8, 8)
SECOND_FORMAT = Path(__file__).with_name("version_2") / "images.vkrec"
FETCH = """#version 450
layout(local_size_x = 4, local_size_y = 4) in;
layout(binding = 0) uniform {source};
layout(binding = 1, {format}) writeonly uniform image2D y;
layout(push_constant) uniform Arguments {{ float factor, offset; }};
void main() {{ ivec2 at = ivec2(gl_GlobalInvocationID); {body} }}"""


def fetch(body="imageStore(y, at, texelFetch(x, at, 0) * factor + offset);", **parts):
    """What fetch.comp does, on a grid of two axes."""
    source = FETCH.format(**{"source": "sampler2D x", "format": "r32f", "body": body} | parts)
    return vkkit.Kernel(source=source, name="edited", threads=lambda a: a.y.extent)


def given(dispatch, name):
    return dispatch.case.arguments[name].numpy()


def got(dispatch, name):
    return dispatch.case.expected[name].numpy()


def kinds(report):
    return [finding.kind for finding in report.findings]


def test_each_image_is_kept_before_and_after(kept_whole):
    paint, fetched, in_place, read = kept_whole("image-chain").dispatches
    for found, (slope, intercept) in [
        (got(paint, "binding1"), (2, 1)),
        (given(fetched, "binding0"), (2, 1)),
        (got(fetched, "binding1"), (6, 4)),
        (given(in_place, "binding0"), (6, 4)),
        (got(in_place, "binding0"), (24, 17)),
        (given(read, "binding0"), (24, 17)),
    ]:
        np.testing.assert_array_equal(found, SQUARE * slope + intercept, strict=True)
    shown = details_of(fetched)["bindings"]
    assert [one["texels"] for one in shown] == ["r32f 8 x 8, nearest, repeat", "r32f 8 x 8"]


def test_a_view_has_its_own_level_layers_and_format(kept_whole):
    _, other, second, _ = kept_whole("image-parts").dispatches
    assert given(other, "binding0").shape == (2, 8, 16)
    np.testing.assert_array_equal(given(second, "binding0"), (RAMP * 2 + 1).reshape(2, 4, 8))
    np.testing.assert_array_equal(got(second, "binding1"), (RAMP * 9 + 4).reshape(2, 4, 8))
    written, read = kept_whole("image-formats").dispatches
    np.testing.assert_array_equal(got(written, "binding1"), np.dstack([SQUARE, *[0 * SQUARE] * 3]))
    np.testing.assert_array_equal(given(read, "binding1"), SQUARE.astype(np.uint32), strict=True)
    halves = np.stack(np.broadcast_arrays(RAMP.reshape(4, 4, 4) * 2, 1, 2, 3), -1).astype(np.float16)
    np.testing.assert_array_equal(given(read, "binding0"), halves, strict=True)
    texels = given(kept_whole("texel-buffers").dispatches[0], "binding0")
    np.testing.assert_array_equal(texels, RAMP.reshape(16, 4) + 64)


def test_samplers_and_the_elements_of_arrays_are_the_programs(kept_whole):
    *_, written, immutable, separate, fixed = kept_whole("samplers").dispatches
    nearest, white = vkkit.sampler(address="repeat"), vkkit.sampler(address="border", border="white")
    combined = [image_settings(one.case.arguments["binding0"]).sampler for one in (written, immutable)]
    assert combined == [vkkit.sampler(filter="linear", address="repeat"), nearest]
    for dispatch, samplers in [(separate, [nearest, white]), (fixed, [white, nearest])]:
        assert [dispatch.case.arguments[f"binding1[{i}]"] for i in (0, 1)] == samplers
        assert [given(dispatch, f"binding0[{i}]")[0, 1] for i in (0, 1)] == [3, 4]
    (buffers,) = kept_whole("array").dispatches
    assert [given(buffers, f"binding0[{i}]")[0] for i in range(3)] == [0, 64, 128]


def test_what_is_not_followed_is_named(kept_whole, tmp_path):
    *refused, fetched = (recording := kept_whole("odd-images")).dispatches
    reasons = ["mip levels", "swizzles", "VkFormat 44", "two filters", "partially bound", "shares memory"]
    reasons.append("through two different views")
    for dispatch, words in zip(refused, reasons, strict=True):
        assert not dispatch.kept and words in dispatch.problem
    report = vkkit.check(fetched)
    assert report.ok and "two filters" in repr(report)
    recording.save(tmp_path / "part.vkrec", range(1, 3))
    part = vkkit.read(tmp_path / "part.vkrec")
    assert [one.problem for one in part.dispatches] == [one.problem for one in refused[1:3]]


def test_an_image_that_a_constant_rules_out_is_left_out(client, kept_whole):
    dispatch = kept_whole("image-tricks").dispatches[0]
    assert "binding2" not in dispatch.case.arguments and vkkit.check(dispatch).ok
    assert not vkkit.check(dispatch.kernel.replace(constants={0: 1}), dispatch.case).ok
    assert vkkit.Patch().replace(dispatch, dispatch.kernel).run(client("image-tricks")).replaced == 1


def test_an_edit_is_held_to_the_recorded_texels(kept_whole):
    dispatch = kept_whole("image-chain").dispatches[1]
    assert vkkit.check(fetch(), dispatch.case).ok
    lazy = fetch("if (at.y < 7) imageStore(y, at, texelFetch(x, at, 0) * factor + offset);")
    assert kinds(vkkit.check(lazy, dispatch.case)) == ["unwritten"]
    turned = fetch("imageStore(y, at, texelFetch(x, at.yx, 0) * factor + offset);")
    assert kinds(vkkit.check(turned, dispatch.case)) == ["mismatch"]


def test_every_verb_takes_a_dispatch_with_images(kept_whole):
    dispatch = kept_whole("image-chain").dispatches[1].with_source(programs.SHADERS / "fetch.comp")
    assert dispatch.source_match.kind in ("module", "results") and "src" in dispatch.case.arguments
    assert vkkit.check(dispatch.with_reference(lambda src, k: src * k + 1)).ok
    assert not vkkit.check(dispatch.with_reference(lambda src, k: src * k)).ok
    assert vkkit.hunt(dispatch).ok and vkkit.bench(dispatch).median_us > 0
    with pytest.raises(vkkit.UsageError, match="r32f 8 x 8"):
        dispatch.with_tensors(src=("f16", -1))


@pytest.mark.parametrize(
    "scenario",
    ["image-chain", "image-parts", "image-formats", "image-tricks", "texel-buffers", "wgpu-textures"],
)
def test_a_run_shares_its_texels_as_the_program_did(scenario, kept_whole, tmp_path):
    run = kept_whole(scenario).chain(slice(None))
    save_case(run.case, tmp_path / "run.safetensors")
    case = load_case(tmp_path / "run.safetensors")
    assert vkkit.check(run.kernel, case).ok
    # If the first step is idle, the last, which reaches its result through other views, must go wrong too.
    first, *_, last = steps = dict(run.kernel.steps)
    idle = vkkit.Chain(steps | {first: steps[first].replace(groups=0)})
    outputs = vkkit.check(idle, case).outputs
    (result,) = (name for name in outputs if name.startswith(f"d{last.split()[0]}_"))
    assert not outputs[result].ok


def test_a_recording_is_cut_down_to_one_dispatch_with_its_views(kept_whole, tmp_path):
    (recording := kept_whole("samplers")).save(tmp_path / "one.vkrec", 4)
    (alone,) = vkkit.read(tmp_path / "one.vkrec").dispatches
    assert kept_of(alone).views == kept_of(recording.dispatches[4]).views and vkkit.check(alone).ok
    assert len(json.loads(zipfile.ZipFile(tmp_path / "one.vkrec").read("recording.json"))["views"]) == 3


def test_the_second_format_opens_whole():
    *_, linear, _, separate, _ = (recording := vkkit.read(SECOND_FORMAT)).dispatches
    np.testing.assert_array_equal(given(linear, "binding0"), SQUARE * 2 + 1)
    assert separate.case.arguments["binding1[1]"] == vkkit.sampler(address="border", border="white")
    assert len(recording.kept) == 6 and all(vkkit.check(one).ok for one in recording.kept)


def test_wgpu_with_textures_is_undisturbed_and_gives_no_alarm(kept_whole):
    recording, doubled = kept_whole("wgpu-textures"), SQUARE * 8
    total = doubled + (doubled + np.roll(doubled, -1, axis=1)) / 2
    np.testing.assert_array_equal(np.array(recording.stdout.split(), np.float32), total.ravel())
    np.testing.assert_array_equal(got(recording.kept[2], "binding2"), total)
    report = vkkit.check(recording, budget=3600)
    assert report.ok and {(one.driver, one.simulator) for one in report.replays} == {("same bytes",) * 2}


def test_barriers_between_images_are_checked_with_no_tensors_kept(client, tmp_path):
    recording = vkkit.record(client("wrong-layers"), tmp_path / "run.vkrec", keep="none")
    (finding,) = vkkit.check(recording, budget=3600).findings
    assert (finding.kind, finding.dispatch) == ("missing-barrier", 2)
    assert (finding.figures["other_dispatch"], finding.figures["count"]) == (0, 4 * 8 * 4)


def test_a_replacement_runs_on_the_programs_images(client, kept_whole, tmp_path):
    kernel = fetch("imageStore(y, at, texelFetch(x, at, 0) * factor + 100);")
    dispatch = kept_whole("image-ways").dispatches[1]
    vkkit.Patch().replace(dispatch, kernel, when=lambda a: a.x.shape[0] == 8).save(tmp_path / "a.vkpatch")
    run = vkkit.read(tmp_path / "a.vkpatch").run(client("image-ways"), env=programs.VALIDATION)
    assert run.replaced == 4
    np.testing.assert_array_equal(np.array(run.stdout.split(), float), (RAMP * 2 + 401) * 3 + 1)
    elsewhere = vkkit.Patch().replace(dispatch, kernel, when=lambda a: a.y.extent[1] > 8)
    with pytest.warns(UserWarning, match="extent"):
        assert elsewhere.run(client("image-ways")).replaced == 0


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"format": "rgba16f"}, "binding 1 is declared as rgba16f and given r32f"),
        ({"source": "sampler3D x", "body": "imageStore(y, at, texelFetch(x, at.xyy, 0));"}, "a 2D view"),
        ({"source": "usampler2D x"}, "declared as usampler2D and given r32f"),
        ({"source": "sampler2D x[2]", "body": "imageStore(y, at, texelFetch(x[1], at, 0));"}, "but 1 in"),
        (
            {"source": "U { vec4 x; }", "body": "imageStore(y, at, x);"},
            "as a uniform buffer, but the program binds a combined image sampler",
        ),
    ],
)
def test_a_replacement_must_fit_the_programs_images(parts, words, kept_whole):
    with pytest.raises(vkkit.UsageError, match=words):
        vkkit.Patch().replace(kept_whole("image-chain").dispatches[1], fetch(**parts))
