"""The workbench from Python, with no browser. Requests go in as the browser's messages do."""

import contextlib
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import scale_shader
from jupyter_lab import wait_until
from messages import ask, state, type_in
from scale_shader import FAMILY, RIGHT, SLOW, SOURCE

import vkkit
from vkkit.workbench.controls import device_label

WRONG = SOURCE.replace(RIGHT, "dst[i] = src[i];")


def test_the_report_is_always_of_the_present_kernel(edit, shader):
    workbench = edit(shader, live=False)
    for number in range(20):
        workbench.source = f"{SOURCE}// {number}"
    assert workbench.report.ok and workbench.report.kernel.source.endswith("// 19")
    assert workbench.timing.median_us > 0
    workbench.source = WRONG
    assert workbench.kernel.source == WRONG
    assert not workbench.report.ok
    assert not vkkit.check(workbench, device="vulkan").ok
    workbench.source = "#version 450\nnonsense"
    with pytest.raises(vkkit.CompileError):
        _ = workbench.report
    assert state(workbench)["result"]["serial"] < state(workbench)["serial"]
    assert shader.read_text() == SOURCE


def test_a_pass_at_one_size_does_not_hide_a_fault_at_another(edit, shader):
    shader.write_text(SOURCE.replace("if (i >= n) return;", ""))
    workbench = edit(shader, sizes={"n": 256})
    assert [finding.kind for finding in workbench.report.findings] == ["out-of-bounds-write"]
    line = state(workbench)["result"]
    assert (line["verdict"], line["error"]) == ("fail", "out-of-bounds-write at n=1")
    ask(workbench, "set", values=line["elsewhere"])
    assert workbench.case.sizes == {"n": 1}


def test_a_list_is_checked_whole(edit, shader):
    cases = [FAMILY.at(n=5), FAMILY.at(n=9).expect(dst=np.ones(9))]
    workbench = edit(shader, cases)
    assert [case.ok for case in workbench.report.cases] == [True, False]
    assert workbench.case is cases[1]
    workbench.set(case="#0")
    assert workbench.report.ok


def test_controls(edit, shader):
    shader.write_text(SOURCE.replace("layout(local", "#ifndef BIAS\n#define BIAS 0\n#endif\nlayout(local"))
    real = np.arange(6, dtype=np.float32).reshape(2, 3)
    workbench = edit(shader, tensors={"blk.0": real})
    workbench.set(STRIDE=3, BIAS="0.5", n=8, seed=4, tensor="blk.0")
    assert (dict(workbench.kernel.constants), dict(workbench.kernel.defines)) == (
        {"STRIDE": 3},
        {"BIAS": "0.5"},
    )
    assert workbench.case.arguments["src"].tolist() == [0, 1, 2, 3, 4, 5, 0, 1]
    workbench.source = SOURCE.replace("STRIDE", "STEP")  # the moved control's constant is gone
    assert workbench.report.ok
    workbench.set(device="sim: subgroups of 8")
    assert (workbench.report.device.backend, workbench.report.device.subgroup_size) == ("sim", 8)
    for values, message in [
        ({"n": 10**12}, "from 1 to 5,000"),
        ({"m": 1}, "no control m"),
        ({"n": 1.5}, "integer"),
    ]:
        with pytest.raises(vkkit.Error, match=message):
            workbench.set(values)


def test_an_error_in_the_family_is_shown_and_is_not_the_end(edit, shader):
    family = vkkit.Family(lambda draw, n: scale_shader.make(draw, 100 // (n - 2) + 200), n=(1, 9))
    workbench = edit(shader, family, sizes={"n": 5})
    workbench.set(n=2)
    with pytest.raises(ZeroDivisionError):
        _ = workbench.report
    assert state(workbench)["problem"]["marks"][0]["message"].startswith("ZeroDivisionError")
    workbench.set(n=None)
    assert workbench.case.sizes == {"n": 5}


def test_a_chain_of_steps_with_no_files(edit, shader):
    step = vkkit.Kernel(source=SOURCE, include_dirs=shader.parent, threads=lambda a: a.n)
    steps = {"first": step.bind(dst="half"), "second": step.bind(src="half")}
    chain = vkkit.Chain(steps, {"half": vkkit.empty(4, "f32")})
    workbench = edit(chain, vkkit.Case(src=np.ones(4), n=4).expect(dst=np.full(4, 4.0)))
    assert workbench.report.ok
    assert [file["label"] for file in state(workbench)["files"]] == ["first", "second", "scaled.glsl"]
    workbench.set({"second.STRIDE": 2})
    assert [dict(step.constants) for step in workbench.kernel.steps.values()] == [{}, {"STRIDE": 2}]
    ask(workbench, "edit", edits=[{"name": "<second>", "text": SOURCE.replace(RIGHT, "oops;")}], run=False)
    with pytest.raises(vkkit.CompileError):
        _ = workbench.report
    assert [(mark["file"], mark["line"]) for mark in state(workbench)["problem"]["marks"]] == [
        ("<second>", 11)
    ]


def test_a_library_op_brings_its_family(edit):
    workbench = edit(vkkit.ops.rms_norm, None)
    assert workbench.report.ok and workbench.family is vkkit.ops.rms_norm.family


def test_a_constant_that_is_a_function_shows_its_value_and_can_be_overruled(edit, shader):
    shader.write_text(SOURCE.replace("local_size_x = 64", "local_size_x_id = 7"))
    workbench = edit(vkkit.Kernel(shader, constants={7: lambda a: min(a.n, 32)}), sizes={"n": 9})
    assert workbench.report.ok
    control = state(workbench)["controls"][1]
    assert (control["label"], control["value"], control["computed"]) == ("local_size_x", None, 9)
    workbench.set(local_size_x=4)
    assert workbench.report.ok and workbench.kernel.constants[7] == 4


def test_the_library_is_never_overwritten_unasked(edit, shader, tmp_path, monkeypatch):
    library = tmp_path / "library"
    (library / "include/vkkit").mkdir(parents=True)
    for module in ("glsl.source", "workbench.copies", "workbench.document"):
        monkeypatch.setattr(f"vkkit.{module}.SHADERS", library)
    include, op = library / "include/vkkit/scaled.glsl", library / "scale.comp"
    include.write_text(scale_shader.INCLUDE)
    op.write_text(original := SOURCE.replace('"scaled.glsl"', "<vkkit/scaled.glsl>"))
    workbench = edit(op, live=False)
    workbench.source = original + "// mine\n"
    type_in(workbench, include, scale_shader.INCLUDE + "// mine too\n")
    assert ask(workbench, "save") is None
    with pytest.raises(vkkit.Error, match=r"library: scale\.comp, scaled\.glsl"):
        workbench.save()
    assert ask(workbench, "copy", path=str(shader)) == ["scale.comp"]  # in the way
    workbench.save(tmp_path / "mine.comp")
    assert (op.read_text(), include.read_text(), shader.read_text()) == (
        original,
        scale_shader.INCLUDE,
        SOURCE,
    )
    copy = vkkit.Kernel(tmp_path / "mine.comp", include_dirs=tmp_path / "mine_includes")
    assert list(copy.files.values()) == list(workbench.kernel.files.values())
    workbench.save(library=True)
    assert op.read_text().endswith("// mine\n") and include.read_text().endswith("// mine too\n")


def test_what_cells_change_is_not_resumed_and_costs_no_typed_text(edit, shader, tmp_path):
    first = edit(shader, live=False)
    first.source = WRONG
    first.set(n=7)
    first.close()
    second = edit(shader, live=False)
    assert (second.source, second.case.sizes) == (SOURCE, {"n": 293})
    type_in(second, shader, "typed, and never run")
    second.source = SOURCE
    second.export(tmp_path / "history.html")
    assert "+typed, and never run" in (tmp_path / "history.html").read_text()


def test_a_journal_of_format_1_is_read(edit, shader, tmp_path):
    kernel = vkkit.Kernel(source=SOURCE, include_dirs=shader.parent)
    edit(kernel).close()
    (journal,) = (tmp_path / "state").rglob("*.sqlite")
    journal.unlink()
    script = Path(__file__).with_name("journal-1.sql").read_text()
    sqlite3.connect(journal).executescript(script).connection.close()
    workbench = edit(kernel)
    assert workbench.source == "typed last time"
    assert ask(workbench, "show", tab="history", newest=9)["rows"][-1]["time"] == "20.00 µs ± 5.0%"
    ask(workbench, "restore", number=1)
    assert workbench.source == "the first revision"


@pytest.mark.parametrize("label", ["sim: subgroups of 8", "vulkan: {}", "vulkan: a card that was sold"])
def test_a_device_that_a_journal_of_format_1_names_is_found_again(edit, shader, tmp_path, vulkan, label):
    label = label.format(vulkan.name)
    first = edit(shader, device="wgpu")
    ask(first, "set", values={"n": 7})
    first.close()
    (journal,) = (tmp_path / "state").rglob("*.sqlite")
    with contextlib.closing(sqlite3.connect(journal, isolation_level=None)) as database:
        database.execute("UPDATE notes SET value = json_set(value, '$.settings.device', ?)", [label])
    second = edit(shader, device="wgpu")
    if "sold" in label:
        with pytest.raises(vkkit.Error, match="no device 'vulkan: a card that was sold'"):
            _ = second.report
    else:
        assert device_label(second.report.device) == label


def test_the_change_from_the_baseline(edit, shader):
    workbench = edit(shader, sizes={"n": 64})
    workbench.source = SOURCE.replace(RIGHT, SLOW.replace("60000", "9000") + RIGHT)
    workbench.pin()
    assert workbench.report.ok and state(workbench)["result"]["change"]["text"] == "the baseline"
    workbench.source = SOURCE
    assert workbench.report.ok and state(workbench)["result"]["change"]["verdict"] in ("faster", "unclear")
    assert "pinned #" in ask(workbench, "show", tab="compare")["html"]
    workbench.source = WRONG
    assert not workbench.report.ok and state(workbench)["result"]["change"] is None


def test_closing_ends_a_hang_and_every_thread(edit, shader):
    before = set(threading.enumerate())
    shader.write_text(SOURCE.replace(RIGHT, SLOW))
    workbench = edit(scale_shader.hanging(shader).replace(defines={"PLANES": 4000}), timeout=3600)
    workbench.set()  # returns once it has compiled
    workbench.close()
    with pytest.raises(vkkit.StoppedError):
        _ = workbench.report
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_a_conflict_blocks_saving_and_loses_neither_side(edit, shader, tmp_path):
    workbench = edit(shader, live=False)
    workbench.source = SOURCE + "// mine\n"
    shader.write_text(SOURCE + "// theirs\n")
    with pytest.raises(vkkit.Error, match="changed on disk"):
        workbench.save()
    assert shader.read_text().endswith("// theirs\n")
    ask(workbench, "resolve", name=str(shader), keep_edits=True)
    workbench.save()
    assert shader.read_text().endswith("// mine\n")
    workbench.export(tmp_path / "history.html")
    assert "+// theirs" in (tmp_path / "history.html").read_text()


def test_a_keystroke_that_crosses_an_outside_edit_is_a_conflict(edit, shader):
    workbench = edit(shader, live=False)
    shader.write_text(SOURCE + "// theirs\n")
    wait_until(lambda: "theirs" in workbench.source)
    ask(workbench, "edit", edits=[{"name": str(shader), "text": SOURCE + "/", "reloads": 0}], run=False)
    assert state(workbench)["files"][0]["conflict"]


def test_an_include_that_is_made_later_is_found(edit, shader):
    workbench = edit(shader)
    workbench.source = SOURCE.replace("scaled.glsl", "later.glsl")
    with pytest.raises(vkkit.CompileError):
        _ = workbench.report
    shader.with_name("later.glsl").write_text(scale_shader.INCLUDE)
    wait_until(lambda: [file["label"] for file in state(workbench)["files"]] == ["scale.comp", "later.glsl"])
    assert workbench.report.ok


def test_the_next_session_resumes_and_notices_a_changed_file(edit, shader):
    first = edit(shader, live=False)
    type_in(first, shader, WRONG)
    ask(first, "set", values={"n": 7})
    assert edit(shader).source == SOURCE  # one that is open at the same time has a draft of its own
    first.close()
    shader.write_text(SOURCE + "// theirs\n")
    second = edit(shader)
    assert (second.source, second.case.sizes) == (WRONG, {"n": 7})
    assert state(second)["files"][0]["conflict"]
    second.close()
    third = edit(shader, sizes={"n": 9})  # the cell's own values outrank stored ones
    assert (third.source, third.case.sizes) == (WRONG, {"n": 9})


def test_a_closed_workbench_writes_nothing_more(edit, shader, tmp_path):
    closed = edit(shader)
    assert closed.report.ok
    closed.close()
    (journal,) = (tmp_path / "state").rglob("*.sqlite")
    before = journal.read_bytes()
    closed.pin(1)
    assert closed.report.ok
    assert journal.read_bytes() == before


@pytest.mark.parametrize(("line", "planes"), [(RIGHT, 1), (SLOW, 999)], ids=["quick", "hanging"])
def test_no_thread_outlasts_a_program_with_an_open_workbench(shader, tmp_path, monkeypatch, line, planes):
    """Python ends such a thread by force, which aborts the process if the thread is inside C++."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    shader.write_text(SOURCE.replace(RIGHT, line))
    script = f"""
import atexit, sys, threading, scale_shader, vkkit
kernel = scale_shader.hanging(sys.argv[1]).replace(defines={{"PLANES": {planes}}})
vkkit.edit(kernel, scale_shader.FAMILY, device="vulkan")
atexit.register(lambda: print([thread.name for thread in threading.enumerate() if "vkkit" in thread.name]))
"""
    command = [sys.executable, "-c", script, shader]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "[]\n", "")


@pytest.mark.parametrize("damage", ["garbage", "newer"])
def test_a_journal_that_cannot_be_read_is_left_alone(edit, shader, tmp_path, damage):
    edit(shader).close()
    (journal,) = (tmp_path / "state").rglob("*.sqlite")
    if damage == "garbage":
        journal.write_bytes(b"garbage" * 100)
    else:
        sqlite3.connect(journal).execute("PRAGMA user_version = 99").connection.close()
    before = journal.read_bytes()
    workbench = edit(shader)
    assert workbench.report.ok and "will not outlast" in state(workbench)["notice"]["text"]
    assert journal.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cases": None}, "give a Case"),
        ({"cases": FAMILY.at(), "sizes": {"n": 1}}, "need a Family"),
        ({"sizes": {"m": 1}}, "no size m"),
        ({"space": {"STRIDE": 2}}, "list of values"),
        ({"tensors": "model.gguf"}, "takes a dict"),
        ({"timeout": 0}, "positive"),
        ({"device": "cuda"}, "not a back end"),
    ],
)
def test_a_wrong_call_raises_at_once(edit, shader, arguments, message):
    with pytest.raises(vkkit.Error, match=message):
        edit(shader, **arguments)


def test_an_edit_gets_a_short_timeout_on_a_gpu_alone(edit, shader, monkeypatch):
    monkeypatch.setattr("vkkit.workbench.workbench._LIVE_GPU_SECONDS", 1e-6)
    assert edit(shader, device="sim").report.ok
    monkeypatch.setattr("vkkit.workbench.evaluator.runs_on_cpu", lambda device: False)
    assert edit(shader, timeout=60).report.ok
    shader.write_text(SOURCE.replace(RIGHT, SLOW))
    assert "within 1e-06 s" in str(edit(scale_shader.hanging(shader)).report)
