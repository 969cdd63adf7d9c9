"""The workbench from Python, with no browser. Requests go in as the browser's messages do."""

import queue
import sqlite3
import threading
from pathlib import Path

import numpy as np
import pytest
import scale_shader
from jupyter_lab import wait_until
from scale_shader import FAMILY, RIGHT, SLOW, SOURCE

import vkkit

WRONG = SOURCE.replace(RIGHT, "dst[i] = src[i];")


@pytest.fixture
def shader(tmp_path):
    return scale_shader.write(tmp_path / "späce d")


@pytest.fixture
def edit(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    made = []

    def edit(kernel, cases=FAMILY, device="vulkan", **options):
        kernel = vkkit.Kernel(kernel) if isinstance(kernel, Path) else kernel
        made.append(vkkit.edit(kernel, cases, device=device, **options))
        return made[-1]

    yield edit
    for workbench in made:
        workbench.close()


def state(workbench):
    return workbench.get_state("_state")["_state"]


def ask(workbench, method, **arguments):
    """The answer's value, or its error as text."""
    answers = queue.Queue()
    workbench.comm.send = lambda data, **_: "request" in data["content"] and answers.put(data["content"])
    workbench._handle_custom_msg({"request": "1", "method": method, "arguments": arguments}, [])
    answer = answers.get(timeout=120)
    return answer["error"] or answer["value"]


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


def test_the_change_from_the_baseline(edit, shader):
    workbench = edit(shader, sizes={"n": 64})
    workbench.source = SOURCE.replace(RIGHT, SLOW.replace("60000", "9000") + RIGHT)
    workbench.pin()
    assert workbench.report.ok and state(workbench)["result"]["change"]["text"] == "the baseline"
    workbench.source = SOURCE
    assert workbench.report.ok and state(workbench)["result"]["change"]["verdict"] in ("faster", "unclear")
    assert "baseline (" in ask(workbench, "show", tab="compare")["html"]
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
    first.source = WRONG
    first.set(n=7)
    assert edit(shader).source == SOURCE  # one that is open at the same time has a draft of its own
    first.close()
    shader.write_text(SOURCE + "// theirs\n")
    second = edit(shader)
    assert (second.source, second.case.sizes) == (WRONG, {"n": 7})
    assert state(second)["files"][0]["conflict"]
    second.close()
    third = edit(shader, sizes={"n": 9})  # the cell's own values outrank stored ones
    assert (third.source, third.case.sizes) == (WRONG, {"n": 9})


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
