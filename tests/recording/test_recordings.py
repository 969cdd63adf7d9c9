"""What is kept, and the file."""

import json
import os
import pickle
import random
import signal
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest

import vkkit
from vkkit.recording import profile
from vkkit.recording.keeping import selection_of

FIRST_FORMAT = Path(__file__).with_name("version_1") / "scale.vkrec"


def kept(recording):
    return [dispatch.index for dispatch in recording.dispatches if dispatch.kept]


@pytest.mark.parametrize(
    ("scenario", "keep", "indices"),
    [
        ("plain", "first", [0]),
        ("plain", "none", []),
        ("plain", "cal", [0, 1, 2]),
        ("plain", "x*", []),
        ("labels", ["sec*", "third"], [1, 2]),
        ("constants", "first", [0, 1]),
        ("plain", ["first", "2:"], [0, 2]),
        ("plain", ["1", 2], [1, 2]),
        ("resubmit", "first", [0]),
        ("resubmit", range(2, 3), [2]),
        ("secondary-twice", "2:4", [2, 3]),
        ("many", range(1998, 2002), [1998, 1999, 2000, 2001]),
    ],
)
def test_keep_chooses(scenario, keep, indices, client, tmp_path):
    recording = vkkit.record(client(scenario), tmp_path / "run.vkrec", keep=keep)
    assert kept(recording) == [one.index for one in recording.kept] == indices and not recording.left_out
    if scenario == "many":  # each dispatch adds 1 to the ramp
        assert [one.case.arguments["binding0"].numpy()[0] for one in recording.kept] == indices


def test_equal_tensors_are_stored_once(client, tmp_path):
    vkkit.record(client("plain"), tmp_path / "run.vkrec", keep="all")
    names = zipfile.ZipFile(tmp_path / "run.vkrec").namelist()
    assert sum(name.startswith("tensors/") for name in names) == 5  # the ramp, three results, and the -1s


def test_what_the_limit_leaves_out_is_listed(client, tmp_path):
    recording = vkkit.record(client("many", 50), tmp_path / "run.vkrec", keep="all", limit="2kB")
    (left_out,) = recording.left_out
    assert 0 < len(recording.kept) == 50 - left_out["count"] < 50 and "size limit" in left_out["reason"]
    with pytest.raises(vkkit.UsageError, match="size limit"):
        _ = recording.dispatches[-1].case


def test_only_what_was_asked_for_is_listed_as_left_out(client, tmp_path):
    recording = vkkit.record(client("plain"), tmp_path / "run.vkrec", keep="2:", limit=1)
    assert [(one["first"], one["count"]) for one in recording.left_out] == [(2, 1)]
    assert recording.dispatches[0].problem is None and "It holds no tensors" in repr(recording)


def test_a_pattern_takes_any_of_a_kernels_names():
    assert selection_of("add_*").names("sub_f32|add_f32") and not selection_of("add_*").names("multi_add_f32")


def test_only_a_recording_is_replaced(tmp_path):
    (model := tmp_path / "model.gguf").write_text("weights")
    with pytest.raises(vkkit.FileError, match="is not a recording"):
        vkkit.record(["true"], model)
    assert model.read_text() == "weights"
    assert [vkkit.record([name], tmp_path / "run").returncode for name in ("true", "false")] == [0, 1]


def test_a_long_run_is_paged_and_summed(client, tmp_path):
    recording = vkkit.record(client("many", 9000), tmp_path / "run.vkrec", keep=range(8999, 9000))
    times = [dispatch.time_us for dispatch in recording.dispatches]
    (row,) = recording.rows
    assert (row["count"], row["share"], row["total_us"]) == (9000, 1, pytest.approx(sum(times)))
    assert [recording.dispatches[i].time_us for i in (0, 4096, -1)] == [times[0], times[4096], times[-1]]
    recording.save(tmp_path / "part.vkrec", slice(4000, None))
    part = vkkit.read(tmp_path / "part.vkrec")
    assert [one.time_us for one in part.dispatches] == times[4000:] and kept(part) == [4999]
    assert vkkit.check(part.kept[0]).ok and part.command == ("client",) and not part.stdout


def test_shapes_past_the_most_share_a_row(client, tmp_path, monkeypatch):
    monkeypatch.setattr(profile, "MAX_SHAPES", 1)
    recording = vkkit.record(client("labels"), tmp_path / "run.vkrec")
    assert sorted((row["count"], row["groups"] is None) for row in recording.rows) == [(1, False), (2, True)]
    assert "other shapes" in repr(recording) and recording.plot()


def test_a_recording_is_a_result_like_the_others(tmp_path):
    recording = vkkit.read(FIRST_FORMAT)
    for suffix in ("json", "md", "csv", "svg", "vkrec"):
        recording.save(tmp_path / f"é run.{suffix}")
    summary = vkkit.read(tmp_path / "é run.json")
    assert repr(recording) == repr(vkkit.read(tmp_path / "é run.vkrec"))
    (title, held, *table), whole = repr(summary).splitlines(), repr(recording).splitlines()
    assert [title, *table] == [whole[0], *whole[2:]] and held.startswith("This profile holds no tensors")
    with pytest.raises(vkkit.UsageError, match="holds no dispatches"):
        _ = summary.dispatches
    assert "your weights and your data" in recording.markdown()


def test_the_first_format_opens_whole():
    recording, source = vkkit.read(FIRST_FORMAT), np.arange(64.0)
    assert [(row["kernel"], row["count"], row["groups"]) for row in recording.rows] == [
        ("scale", 3, (2, 1, 1))
    ]
    for k, dispatch in zip((2, 3, 4), recording.dispatches, strict=True):
        source = source * k + 1
        np.testing.assert_array_equal(dispatch.case.expected["binding1"], source)
        assert dispatch.time_us > 0 and vkkit.check(dispatch, device="sim").ok


def test_an_open_recording_outlives_its_file_and_travels_while_that_lasts(client, tmp_path):
    recording = vkkit.record(client("plain"), path := tmp_path / "run.vkrec")
    sent = pickle.dumps(recording)
    assert pickle.loads(sent).dispatches[0] == recording.dispatches[0]
    vkkit.record(client("uniform"), path)
    assert vkkit.check(recording.dispatches[0]).ok
    with pytest.raises(vkkit.FileError, match="replaced"):
        pickle.loads(sent)


def test_damage_is_a_file_error_or_changes_nothing(tmp_path):
    whole, path, chance = FIRST_FORMAT.read_bytes(), tmp_path / "run.vkrec", random.Random(0)

    def contents():
        recording = vkkit.read(path)
        cases = [one.case for one in recording.dispatches]
        return repr(recording), [one.expected["binding1"].tobytes() for one in cases]

    path.write_bytes(whole)
    intact = contents()
    for size in (0, 1, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(vkkit.FileError, match="cut off"):
            contents()
    refused = 0
    for at in chance.sample(range(len(whole)), 60):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :])
        try:
            assert contents() == intact
        except vkkit.FileError:
            refused += 1
    assert refused > 30


def test_a_later_format_is_refused(tmp_path):
    contents = json.loads(zipfile.ZipFile(FIRST_FORMAT).read("recording.json"))
    with zipfile.ZipFile(tmp_path / "run.vkrec", "w") as file:
        file.writestr("recording.json", json.dumps(contents | {"version": 99}))
    with pytest.raises(vkkit.FileError, match="update vkkit"):
        vkkit.read(tmp_path / "run.vkrec")


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"command": ["no such program"]}, vkkit.FileError, "cannot run no such program"),
        ({"command": []}, vkkit.UsageError, "empty"),
        ({"keep": 3.5}, vkkit.UsageError, "keep is"),
        ({"limit": "plenty"}, vkkit.UsageError, "limit is"),
        ({"cwd": "/no/such/folder"}, vkkit.FileError, "not a folder"),
    ],
)
def test_a_bad_call_leaves_the_old_file(arguments, error, words, tmp_path):
    (path := tmp_path / "run.vkrec").write_text("old")
    with pytest.raises(error, match=words):
        vkkit.record(**{"command": ["true"], "path": path} | arguments)
    assert [(one.name, one.read_text()) for one in tmp_path.iterdir()] == [("run.vkrec", "old")]


def test_env_adds_to_the_environment_and_a_program_without_vulkan_is_said_so(tmp_path, monkeypatch):
    monkeypatch.setenv("INHERITED", "a")
    script = "import os, sys; print(os.environ['INHERITED'], os.environ['ADDED']); sys.exit(3)"
    recording = vkkit.record([sys.executable, "-c", script], tmp_path / "run.vkrec", env={"ADDED": 1})
    assert (recording.returncode, recording.stdout, recording.rows) == (3, "a 1\n", [])
    assert (
        "opened no Vulkan device" in repr(recording) and recording.plot() and "VKKIT_SOCKET" not in os.environ
    )


def test_child_processes_are_recorded(client, tmp_path):
    recording = vkkit.record(
        ["sh", "-c", '"$@" & "$@"; wait', "sh", *client("plain")], tmp_path / "run.vkrec"
    )
    assert [row["count"] for row in recording.rows] == [6]


def test_an_interrupt_leaves_a_recording(client, tmp_path):
    started, done = tmp_path / "started", threading.Event()

    def interrupt():
        while not done.wait(0.05):
            if started.exists() and "submitted" in started.read_text():
                return signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            vkkit.record(["sh", "-c", 'exec "$@" > "$0"', started, *client("hang")], tmp_path / "run.vkrec")
    finally:
        done.set()
    recording = vkkit.read(tmp_path / "run.vkrec")
    assert (recording.ending, [one.index for one in recording.in_flight]) == ("interrupt", [1])
