"""`vkkit record` and `vkkit show`, and a recorded dispatch as the target of other commands."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from recording.programs import SHADERS

import vkkit
from vkkit.cli import main

RECORD = [sys.executable, "-m", "vkkit", "record", "-o"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture(scope="module")
def plain(client, tmp_path_factory):
    path = tmp_path_factory.mktemp("plain") / "my café.vkrec"
    vkkit.record(client("plain"), path)
    return path


def test_the_program_keeps_its_streams_its_flags_and_its_status(client, tmp_path):
    script = 'read line; echo "$line $WORD"; "$@" >/dev/null; exit 7'
    command = ["--keep", "all", "--env", "WORD=a=b", "sh", "-c", script, "sh", *client("plain")]
    done = subprocess.run(
        [*RECORD, tmp_path / "a.vkrec", *command], input="typed\n", capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (7, "typed a=b\n")
    assert "3 dispatches" in done.stderr and "your weights and your data" in done.stderr
    assert len(vkkit.read(tmp_path / "a.vkrec").kept) == 3


def test_check_takes_a_recording_under_any_name_and_says_how_to_check_a_part(run, plain):
    shutil.copy(plain, "run")
    assert "1 of 3 dispatches replayed" in run("check", "run").output
    assert "--save part.vkrec" in run("check", f"{plain}:0:2").output


def test_sources_name_the_kernels(run, client):
    assert run("record", "-o", "a.vkrec", "--sources", SHADERS, *client("unnamed")).exit_code == 0
    assert vkkit.read("a.vkrec").rows[0]["kernel"] == "scale"


def test_the_status_of_a_crash_a_timeout_and_a_mistake(run, client):
    assert run("record", "-o", "a.vkrec", "--", *client("abort")).exit_code == 128 + signal.SIGABRT
    assert run("record", "-o", "a.vkrec", "--timeout", 0.1, "--", "sleep", 60).exit_code == 124
    for wrong in (["--", "no-such-program"], ["--limit", "much", "true"], ["--env", "A", "true"], []):
        assert run("record", "-o", "b.vkrec", *wrong).exit_code == 2
    assert os.listdir() == ["a.vkrec"]


@pytest.mark.parametrize(("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill)])
def test_a_signal_leaves_a_recording_that_opens(client, tmp_path, number, send):
    script = '"$@" >/dev/null; echo ready; exec sleep 60'
    command = [*RECORD, tmp_path / "a.vkrec", "--", "sh", "-c", script, "sh", *client("plain")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdout.readline() == b"ready\n"
        send(process.pid, number)
        assert process.wait(30) == 128 + number
    recording = vkkit.read(tmp_path / "a.vkrec")
    assert (recording.ending, len(recording.dispatches)) == ("interrupt", 3)
    assert vkkit.check(recording.kept[0]).ok


def test_show_prints_the_profile_the_list_and_one_dispatch(run, plain):
    whole, profile = run("show", plain, "--save", "a.json").stdout, run("show", "a.json").stdout
    assert whole.splitlines()[2:] == profile.splitlines()[2:] and "holds no tensors" in profile
    assert json.loads(run("show", plain, "--json").stdout)["format"] == "vkkit.Recording"
    listed = run("show", plain, "--list").stdout.splitlines()
    assert [line.split()[0] for line in listed] == ["dispatch", "0", "1", "2"]
    assert [one["index"] for one in json.loads(run("show", f"{plain}:1:", "--json").stdout)] == [1, 2]
    last = json.loads(run("show", f"{plain}:2", "--json").stdout)
    assert not last["kept"] and 4.0 in [one["value"] for one in last["push_constants"]]
    assert [(one["access"], one["bytes"]) for one in last["bindings"]] == [("read", 256), ("written", 256)]
    assert "OpEntryPoint GLCompute" in run("show", f"{plain}:0", "--disassembly").stdout


def test_show_cuts_a_recording_but_never_over_itself(run, plain):
    assert run("show", f"{plain}:0", "--save", "one.vkrec").exit_code == 0
    assert run("show", f"{plain}:1:3", "--save", "two.vkrec").exit_code == 0
    assert [len(vkkit.read(name).dispatches) for name in ("one.vkrec", "two.vkrec")] == [1, 2]
    Path("cut.vkrec").write_bytes(plain.read_bytes()[:500])
    for wrong in (["two.vkrec:0", "--save", "two.vkrec"], ["two.vkrec:2"], ["cut.vkrec"], ["none.vkrec:1"]):
        result = run("show", *wrong)
        assert result.exit_code == 2 and "Traceback" not in result.stderr
    assert len(vkkit.read("two.vkrec").dispatches) == 2


def test_a_dispatch_is_a_target(run, plain):
    assert run("bench", f"{plain}:0", "--budget", 0.05).exit_code == 0
    assert run("hunt", f"{plain}:0", "--budget", 5).exit_code == 0
    for target, told in ((f"{plain}:1", "not kept"), (f"{plain}:3", "no dispatch 3"), (plain, ":INDEX")):
        result = run("bench", target)
        assert result.exit_code == 2 and told in result.stderr


def test_a_programs_names_and_output_stay_text(run, client, tmp_path):
    command = client("labels")
    command[0] = shutil.copy(command[0], tmp_path / "a\x1b[2J")
    Path(command[0]).write_bytes(Path(command[0]).read_bytes().replace(b"first\0", b"\x1b<b>\n\0"))
    recording = vkkit.record(command, "a.vkrec")
    failed = vkkit.record(["sh", "-c", r"printf '\033]0;<b>\a' >&2; exit 1"], "b.vkrec")
    assert recording.dispatches[0].name == r"\x1b<b>\n"
    for arguments in (["a.vkrec"], ["a.vkrec", "--list"], ["a.vkrec:0"], ["b.vkrec"]):
        printed = CliRunner().invoke(main, ["show", *arguments], color=True).stdout
        assert r"\x1b" in printed and "\x1b" not in printed
    for one in (recording, failed):
        assert "\x1b" not in one.markdown() and "&lt;b&gt;" in one._repr_html_()
