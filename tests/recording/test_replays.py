"""The check of a whole recording names the first dispatch that goes wrong, and no sound one."""

import json
import sys
import zipfile

import numpy as np
import pytest
from recording import assorted, programs

import vkkit
from vkkit.recording.dispatch import kept_of
from vkkit.recording.pages import Page, parse_page
from vkkit.recording.wire import Flag
from vkkit.replaying.repeats import repeat

AMPLE = 3600  # seconds, so that no result depends on the machine's load
INDEX = {name: index for index, name in enumerate(assorted.SHADERS)}
SWIFTSHADER = "/usr/lib/chromium/vk_swiftshader_icd.json"


def check(recording, **options):
    return vkkit.check(recording, budget=AMPLE, **options)


def found(report):
    return [(finding.kind, finding.dispatch) for finding in report.findings]


def part(recording, dispatches, folder):
    recording.save(folder / "part.vkrec", dispatches)
    return vkkit.read(folder / "part.vkrec")


def with_entry(recording, name, change, folder):
    """A copy of the file in which `change` has had the bytes of one entry."""
    with zipfile.ZipFile(recording.path) as old, zipfile.ZipFile(folder / "changed.vkrec", "w") as new:
        for entry in old.namelist():
            new.writestr(entry, change(old.read(entry)) if entry == name else old.read(entry))
    return vkkit.read(folder / "changed.vkrec")


def with_result(recording, index, result, folder):
    """That dispatch alone, as if the program's device had given this result."""
    alone = part(recording, index, folder)
    (name,) = (one.after for one in kept_of(alone.dispatches[0]).capture.regions if one.after)
    return with_entry(alone, f"tensors/{name}", lambda _: result.tobytes(), folder)


@pytest.mark.parametrize("scenario", [name for name in programs.SOUND if name not in ("many", "poll-memory")])
def test_a_sound_scenario_gives_no_alarm(scenario, kept_whole):
    report = check(recording := kept_whole(scenario))
    assert not report.findings and not report.warnings and report.ok == bool(recording.kept)
    assert {(one.driver, one.simulator) for one in report.replays} <= {("same bytes", "same bytes")}
    assert all(one["reason"] in repr(report) for one in recording.left_out)
    assert not any("a barrier before" in text for text in report.not_tried)


@pytest.mark.parametrize(
    ("scenario", "kind", "index"),
    [
        ("nan", "nan", 2),
        ("race", "race", 2),
        ("out-of-bounds", "out-of-bounds-read", 2),
        ("missing-barrier", "missing-barrier", 1),
        ("wrong-barrier", "missing-barrier", 1),
        ("early-event", "missing-barrier", 3),
        ("image-no-barrier", "missing-barrier", 3),
        ("wrong-layers", "missing-barrier", 2),
    ],
)
def test_the_fault_is_named_with_its_dispatch(scenario, kind, index, kept_whole, tmp_path):
    report = check(kept_whole(scenario))
    assert not report and found(report)[0] == (kind, index) and {at for _, at in found(report)} == {index}
    assert f"dispatch {index} (" in repr(report).splitlines()[0]
    report.save(tmp_path / "report.json")
    again = vkkit.read(tmp_path / "report.json")
    assert isinstance(again, vkkit.Report) and (again.findings, again.markdown()) == (
        report.findings,
        report.markdown(),
    )


def test_barriers_are_checked_with_no_tensors_kept(client, tmp_path):
    missing, halves = (
        check(vkkit.record(client(name), tmp_path / name, keep="none"))
        for name in ("missing-barrier", "halves")
    )
    assert found(missing) == [("missing-barrier", 1)] and missing.findings[0].figures["other_dispatch"] == 0
    assert not halves.findings and not any("barrier" in text for text in halves.not_tried)
    assert any("the order of copies" in text for text in halves.not_tried)
    assert halves.inconclusive and not halves.ok and 'keep="all"' in repr(halves)


def with_weak_barriers(recording, folder, flushed=None):
    """Each barrier flushes nothing, or else only so many bytes of the first dispatch's output."""

    def weakened(stored):
        page = parse_page(stored)
        rows, extra = page.rows.copy(), page.ranges_of(page.dispatch_rows[0])[1:2].copy()
        barriers, extra["size"] = rows["flags"] & Flag.BARRIER != 0, flushed or 0
        rows["flags"][barriers], rows["first_range"][barriers] = Flag.BARRIER, len(page.ranges)
        rows["range_count"][barriers] = bool(flushed)
        return bytes(Page(rows, np.concatenate([page.ranges, extra]), page.data))

    return with_entry(recording, "pages/0", weakened, folder)


@pytest.mark.parametrize(("flushed", "count"), [(None, 256), (64, 192), (256, 0)])
def test_a_barrier_must_flush_the_bytes_that_are_read(flushed, count, kept_whole, tmp_path):
    report = check(with_weak_barriers(kept_whole("barrier"), tmp_path, flushed))
    assert [finding.figures["count"] for finding in report.findings] == [count] * bool(count)


def test_a_missing_barrier_is_found_across_pages_and_counted(client, tmp_path):
    recording = vkkit.record(client("many", 5000), tmp_path / "run.vkrec", keep="none")
    assert not check(recording).findings

    def without_last_barrier(stored):
        page = parse_page(stored)
        rows, last = page.rows.copy(), page.dispatch_rows[-1]
        rows["flags"][last + 1 :] = Flag.BARRIER
        return bytes(Page(rows, page.ranges, page.data))

    def without_first_barrier(stored):
        page = parse_page(stored)
        rows = page.rows.copy()
        rows["flags"][: page.dispatch_rows[0]] = Flag.BARRIER
        return bytes(Page(rows, page.ranges, page.data))

    (tmp_path / "half").mkdir()
    half = with_entry(recording, "pages/0", without_last_barrier, tmp_path / "half")
    second = json.loads(zipfile.ZipFile(half.path).read("recording.json"))["page_starts"][1]
    assert found(check(with_entry(half, "pages/1", without_first_barrier, tmp_path))) == [
        ("missing-barrier", second)
    ]


def test_masks_and_garbage_are_no_alarm_but_a_nan_that_is_made_is(kept_whole, tmp_path):
    recording, first = kept_whole("assorted"), INDEX["mask"]
    report = check(part(recording, slice(first, None), tmp_path))
    assert found(report) == [("nan", INDEX["makes NaN"] - first)]
    assert (
        f"dispatch {INDEX['passes on'] - first} (" in report.warnings[0] and "hold NaN" in report.warnings[0]
    )
    # The second time, the NaNs are in the output already.
    assert found(check(part(recording, -1, tmp_path))) == [("nan", 0)]


def in_order(terms, dtype):
    return np.add.accumulate(terms.astype(dtype), axis=1, dtype=dtype)[:, -1].astype(np.float32)


def flipped(values, step):
    values = np.rint(values).astype(np.int8)
    values[::100] += step
    return values


TERMS = assorted.TERMS


@pytest.mark.parametrize(
    ("name", "result", "sound"),
    [
        ("half sum", in_order(TERMS[:, ::-1], np.float16), True),
        ("half sum", in_order(TERMS, np.float64), True),
        ("half sum", in_order(TERMS[:, :-32], np.float16), False),
        ("half sum", 1.1 * in_order(TERMS, np.float16), False),
        ("sum", in_order(TERMS[:, ::-1], np.float32), True),
        ("sum", in_order(TERMS[:, :-1], np.float32), False),
        ("sum", in_order(TERMS, np.float16), False),
        ("quantize", flipped(TERMS[0] * 20, 1), True),
        ("quantize", flipped(TERMS[0] * 20, 2), False),
        ("quantize", np.floor(TERMS[0] * 20).astype(np.int8), False),
    ],
)
def test_another_devices_rounding_is_allowed_and_its_faults_are_not(
    name, result, sound, kept_whole, tmp_path
):
    report = check(with_result(kept_whole("assorted"), INDEX[name], result, tmp_path), device="vulkan")
    assert found(report) == [("mismatch", 0)] * (not sound)
    assert (
        report.replays[0].driver == report.replays[0].simulator == ("within rounding" if sound else "differs")
    )


def test_a_shader_that_magnifies_rounding_gets_a_warning_unless_it_is_further_off(kept_whole, tmp_path):
    value = (100 + TERMS[0, :64] / 4096).astype(np.float64)
    fused = (value * value - 10000).astype(np.float32)
    sound, wrong = (
        check(with_result(kept_whole("assorted"), INDEX["cancels"], result, tmp_path), device="sim")
        for result in (fused, fused + np.float32(0.01))
    )
    assert not sound.findings and sound.inconclusive and "magnifies rounding" in sound.warnings[0]
    assert found(wrong) == [("mismatch", 0)]


def test_a_result_that_depends_on_the_order_of_atomics_is_not_checked(kept_whole, tmp_path):
    backwards = np.arange(64, -1, -1, dtype=np.uint32)
    report = check(with_result(kept_whole("assorted"), INDEX["compact"], backwards, tmp_path))
    assert not report.findings and report.inconclusive and "the order of its atomics" in repr(report)


def test_a_large_grid_is_simulated_at_both_ends(kept_whole, tmp_path):
    result = np.ones(assorted.LARGE, np.float32)
    result[::64], result[-1] = 3, 2
    report = check(
        with_result(kept_whole("assorted"), INDEX["large in place"], result, tmp_path), device="sim"
    )
    assert found(report) == [("mismatch", 0)] and report.replays[0].simulator == "differs, in part"
    assert report.outputs["dst"].wrong == 1 and report.plot("dst").axes and report.plot().axes
    assert "the middle of the grid" in repr(report) and "only the simulator" in repr(report)


def test_a_pipeline_is_replayed_only_at_its_subgroup_size(client, tmp_path):
    narrow = {"LP_NATIVE_VECTOR_WIDTH": "128"}
    report = check(
        vkkit.record(client("subgroup-size"), tmp_path / "run.vkrec", env=narrow), device="llvmpipe"
    )
    assert report.ok and (report.replays[0].driver, report.replays[0].simulator) == ("not run", "same bytes")
    assert "on the driver: it ran at subgroup size 4" in repr(report)


def test_a_crash_is_said_beside_the_verdict(client, tmp_path):
    report = check(vkkit.record(client("hang"), tmp_path / "run.vkrec", keep="all", timeout=4))
    assert "stopped after" in report.warnings[0] and "in flight as it ended: dispatch 1" in report.warnings[1]


def test_a_spent_budget_is_no_pass(kept_whole):
    report = vkkit.check(kept_whole("plain"), budget=1e-9)
    assert report.inconclusive and "dispatches 0, 1 and 2 on the driver: the budget was spent" in repr(report)


def test_wrong_calls_are_refused(kept_whole):
    recording = kept_whole("plain")
    for call, words in [
        (lambda: vkkit.check(recording, recording.kept[0].case), "neither cases nor"),
        (lambda: vkkit.check(recording, device="wgpu"), "translates"),
        (lambda: vkkit.check(recording, budget=float("inf")), "finite"),
        (lambda: vkkit.check(recording.kept[0], budget=1), "only for a recording"),
    ]:
        with pytest.raises(vkkit.UsageError, match=words):
            call()


def test_the_command_replays_on_another_driver(kept_whole):
    command = [
        sys.executable,
        "-m",
        "vkkit",
        "check",
        "--json",
        "--budget",
        str(AMPLE),
        kept_whole("race").path,
    ]
    both = {"VK_ADD_DRIVER_FILES": f"{programs.DRIVERS['VK_ADD_DRIVER_FILES']}:{SWIFTSHADER}"}
    done = programs.run_alone(command, both)
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"]) == (1, False) and "SwiftShader" in report["device"]["name"]
    assert ("race", 2) in [(one["kind"], one["dispatch"]) for one in report["cases"][0]["findings"]]
    assert not any("another device" in text for text in report["not_tried"])


@pytest.mark.parametrize(("step", "ok"), [(1, True), (2, False)])
def test_the_codes_of_a_normalised_image_may_all_round_the_other_way(step, ok, kept_whole, tmp_path):
    alone = part(kept_whole("image-formats"), 0, tmp_path)
    codes = alone.dispatches[0].case.expected["binding1"].numpy()
    (name,) = (one.after for one in kept_of(alone.dispatches[0]).capture.regions if one.span.size == 256)
    assert check(with_entry(alone, f"tensors/{name}", lambda _: (codes + step).tobytes(), tmp_path)).ok == ok


@pytest.mark.parametrize(("index", "error", "ok"), [(2, 2**-8, True), (2, 2**-3, False), (3, 2**-8, False)])
def test_only_a_linear_filter_may_be_coarse(index, error, ok, kept_whole, tmp_path):
    result = kept_whole("samplers").dispatches[index].case.expected["binding1"].numpy()
    assert check(with_result(kept_whole("samplers"), index, result * (1 + error), tmp_path)).ok == ok


def test_a_repeat_tells_other_bytes_from_the_same(kept_whole, tmp_path):
    assert repeat(kept_whole("assorted").dispatches[INDEX["sum"]]).verdict == "same"
    other = with_result(kept_whole("assorted"), INDEX["sum"], in_order(TERMS[:, ::-1], np.float32), tmp_path)
    assert repeat(other.dispatches[0]).verdict == "differs"


def assert_replays_whole(recording):
    report = check(recording)
    assert report.ok and not report.warnings and not recording.left_out, report
    assert not any("barrier" in text or "budget" in text for text in report.not_tried), report
    assert {one.driver for one in report.replays} == {"same bytes"}
    assert {one.simulator for one in report.replays} <= {"same bytes", "within rounding"}
    assert {repeat(one).verdict for one in recording.kept} == {"same"}


@pytest.mark.parametrize("program", ["ncnn", "wgpu_py"])
def test_a_real_program_is_undisturbed_and_gives_no_alarm(program, request, tmp_path):
    command = request.getfixturevalue(program)
    recording = vkkit.record(command, tmp_path / "run.vkrec", keep="all")
    assert recording.stdout == programs.run_alone(command).stdout != ""
    assert_replays_whole(recording)
    assert vkkit.check(recording.chain(slice(None)), device="vulkan").ok


def test_llama_is_undisturbed_and_gives_no_alarm(llama, tmp_path):
    with_layer, alone = ([*llama.perplexity, "--save-all-logits", str(tmp_path / name)] for name in "ab")
    recording = vkkit.record(with_layer, tmp_path / "run.vkrec", env=llama.env, keep=["first", range(24)])
    assert programs.run_alone(alone, llama.env).returncode == 0
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() and (
        tmp_path / "a"
    ).stat().st_size > 1000
    assert_replays_whole(recording)
    token = vkkit.check(recording.chain(range(24)), device="vulkan")
    assert token.ok and all(output.max_abs == 0 for output in token.outputs.values())
