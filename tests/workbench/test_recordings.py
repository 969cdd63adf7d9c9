"""A workbench on a recorded dispatch or a whole recording, through the messages that its page sends."""

import os
import queue
import shutil
from pathlib import Path

import pytest
from messages import ask, state, study, type_in, wait_until
from recording.programs import SHADERS

import vkkit
from vkkit.model.kernel import UNNAMED
from vkkit.workbench.recorded import with_skeletons

BODY = """uint i = p.push3 + gl_GlobalInvocationID.x;
if (i < p.push2) binding1[i] = binding0[i] * p.push0 + p.push1;"""


def with_body(text, body=BODY):
    return text.replace("void main() {\n", f"void main() {{\n{body}")


@pytest.fixture(scope="module")
def plain(client, tmp_path_factory):
    return vkkit.record(client("plain"), tmp_path_factory.mktemp("plain") / "run.vkrec")


def run_program(workbench):
    return study(workbench, "program", shown=state(workbench)["program"]["shown"])


def ask_inside(workbench, key, method, **arguments):
    """As `ask`, of the kernel that the profile opened under this key."""
    answers = queue.Queue()

    def hear(data, **_):
        if "request" in (message := data["content"].get("message", {})):
            answers.put(message)

    workbench.comm.send = hear
    request = {"request": "1", "method": method, "arguments": arguments}
    workbench._handle_custom_msg({"inner": key, "message": request}, [])
    answer = answers.get(timeout=120)
    return answer["error"] or answer["value"]


def test_with_no_source_the_binary_runs_until_the_skeleton_is_edited(edit, plain):
    workbench = edit(plain.kept[0], None)
    skeleton = workbench.source
    assert workbench.report.ok and workbench.timing.median_us > 0 and state(workbench)["result"]["binary"]
    assert workbench.kernel.compile().spirv == plain.kept[0].binary.compile().spirv
    assert (
        "error" not in study(workbench, "hunt", budget=2) and state(workbench)["result"]["verdict"] == "pass"
    )
    for tab in (
        "output",
        "workgroups",
        "time",
        "interface",
        "spirv",
        "recorded",
        "printed",
        "driver",
        "hunt",
    ):
        assert isinstance(ask(workbench, "show", tab=tab), dict)
    _, _, pushed = ask(workbench, "show", tab="interface")["tables"]
    assert [row[-1] for row in pushed["rows"]] == ["2.0", "1.0", "64", "0"]
    assert "no source lines" in study(workbench, "lines")["error"]
    assert study(workbench, "trace", output="binding1", at=[3])["element"] == "binding1[3]"

    type_in(workbench, UNNAMED, skeleton + "// an empty body\n")
    assert not workbench.report.ok and not state(workbench)["result"]["binary"]
    type_in(workbench, UNNAMED, with_body(skeleton))
    assert workbench.report.ok and "the original" in state(workbench)["result"]["change"]["text"]
    workbench.close()
    assert edit(plain.kept[0], None).source == with_body(skeleton)


def test_a_dispatch_with_images_is_edited_from_its_skeleton(edit, client, tmp_path):
    dispatch = vkkit.record(client("image-chain"), tmp_path / "run.vkrec").kept[1]
    workbench = edit(dispatch, None)
    assert workbench.report.ok and "uniform sampler2D binding0;" in workbench.source
    for tab in ("output", "interface", "recorded"):
        assert isinstance(ask(workbench, "show", tab=tab), dict)
    assert study(workbench, "trace", output="binding1", at=[3, 2])["element"] == "binding1[3, 2]"
    body = """ivec2 at = ivec2(gl_GlobalInvocationID.x % 8, gl_GlobalInvocationID.x / 8);
    imageStore(binding1, at, texelFetch(binding0, at, 0) * p.push0 + p.push1);"""
    type_in(workbench, UNNAMED, with_body(workbench.source, body))
    assert workbench.report.ok and not state(workbench)["result"]["binary"]
    ran = run_program(workbench)
    assert (ran["replaced"], ran["same_output"]) == (1, True)


def test_another_local_size_may_keep_the_invocations(edit, plain):
    workbench = edit(plain.kept[0], None)
    workbench.source = with_body(workbench.source).replace("local_size_x = 32", "local_size_x = 8")
    assert not workbench.report.ok
    workbench.set(grid="invocations")
    assert workbench.report.ok
    ran = run_program(workbench)
    assert (ran["replaced"], ran["same_output"]) == (3, True)


def test_a_source_is_opened_with_what_it_is_worth(edit, plain, tmp_path):
    folder = tmp_path / "shaders"
    folder.mkdir()
    for name in ("scale.comp", "push.glsl"):
        shutil.copy(SHADERS / name, folder)
    file, text = folder / "scale.comp", (SHADERS / "scale.comp").read_text()
    spellings = {"module": "src[i] * k + offset", "results": "offset - src[i] * -k", "different": "k"}
    for kind, spelled in spellings.items():
        file.write_text(text.replace(spellings["module"], spelled))
        workbench = edit(plain.with_sources(folder).kept[0], None)
        assert (state(workbench)["origin"]["match"], state(workbench)["changed"]) == (kind, False)
        assert workbench.source == file.read_text() and workbench.report.ok == (kind != "different")
        type_in(workbench, file, text + "// typed\n")
        assert state(workbench)["changed"] and "typed" not in file.read_text()
        ask(workbench, "revert")
        workbench.close()


def test_the_program_runs_with_the_edit_and_its_patch_is_saved(edit, plain, client, tmp_path):
    workbench, path = edit(plain.kept[0], None), tmp_path / "my edit.vkpatch"
    workbench.source = with_body(workbench.source, BODY.replace("+ p.push1", "+ 100"))
    ran = run_program(workbench)
    original, edited = ran["sides"]
    assert (ran["replaced"], ran["same_output"]) == (3, False)
    assert (original["stdout"].split()[0], edited["stdout"].split()[0]) == ("1", "100")
    assert (original["failed"], edited["failed"]) == (False, True) and edited["kernel"] and edited["device"]

    path.write_text("precious")
    assert ask(workbench, "save_patch", path=str(path), replace=False) == {"exists": True}
    assert path.read_text() == "precious"
    assert "vkkit run --patch" in ask(workbench, "save_patch", path=str(path), replace=True)["use"]
    assert vkkit.read(path).run(client("plain")).stdout == edited["stdout"]
    workbench.source += "// later\n"
    assert "Run it first" in ask(workbench, "save_patch", path=str(path), replace=True)


def test_only_the_command_in_sight_runs_and_only_when_asked(edit, client, tmp_path):
    trace = tmp_path / "ran"
    command = ["sh", "-c", 'echo >> "$TRACE"; exec "$@"', "\x1b[2K\u202e", *client("plain")]
    recording = vkkit.record(command, tmp_path / "run.vkrec", env={"TRACE": trace})
    trace.unlink()
    workbench = edit(recording.kept[0], None)
    shown = state(workbench)["program"]["shown"]
    assert r"\x1b[2K\u202e" in shown["command"] and shown["env"] == [f"TRACE={trace}"]
    assert workbench.report.ok
    assert "has changed" in study(workbench, "program", shown=shown | {"env": []})["error"]
    assert not trace.exists()
    assert run_program(workbench)["replaced"] == 3 and trace.read_text() == "\n\n"


def test_a_program_that_is_gone_matches_nothing_or_never_ends(edit, plain, tmp_path):
    workbench = edit(plain.kept[0], None)

    def use(line):
        return ask(workbench, "command", line=line, folder=str(tmp_path))

    assert "names no program" in use("A=b") and "cannot read" in use("'open")
    use("./moved")
    assert "cannot run ./moved" in run_program(workbench)["error"]
    use("A='b c' printenv A")
    ran = run_program(workbench)
    assert (ran["replaced"], ran["sides"][1]["stdout"]) == (0, "b c\n") and "did not run" in ran["notes"][0]

    use("sh -c 'echo $$ > id.new; mv id.new id; exec sleep 100'")
    ask(workbench, "study", study="program", shown=state(workbench)["program"]["shown"])
    wait_until((tmp_path / "id").exists)
    ask(workbench, "stop")
    assert "of the original" in wait_until(lambda: state(workbench)["study:program"].get("stopped"))
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "id").read_text()), 0)


def test_a_kernel_of_ones_own_stands_in_for_a_dispatch(edit, plain):
    workbench = edit(vkkit.Kernel(SHADERS / "scale.comp", threads=lambda a: a.n), plain.kept[0])
    assert workbench.report.ok and workbench.dispatch == plain.kept[0]
    assert run_program(workbench)["replaced"] == 3


def test_a_profile_opens_kernels_and_keeps_their_drafts(edit, client, tmp_path):
    path = tmp_path / "run.vkrec"
    workbench = edit(vkkit.record(client("sets"), path), None)
    path.rename(tmp_path / "renamed.vkrec")
    with pytest.raises(vkkit.UsageError, match="no kernel is open"):
        _ = workbench.kernel
    first, second, *_ = (row["kept"] for row in ask(workbench, "rows", search="", count=10)["rows"])
    ask(workbench, "open", index=first)
    key, typed = state(workbench)["opened"]["key"], workbench.source + "// typed\n"
    edits = [{"name": UNNAMED, "text": typed}]
    assert ask_inside(workbench, key, "edit", edits=edits, run=False) is None

    workbench.select(second)
    assert "another kernel" in ask_inside(workbench, key, "edit", edits=edits, run=False)
    assert workbench.report.ok and "typed" not in workbench.source
    workbench.source += "// from a cell\n"
    assert "no dispatch 99" in ask(workbench, "open", index=99) and workbench.dispatch.index == second
    workbench.select(first)
    assert workbench.source == typed
    workbench.select(second)
    assert workbench.source.endswith("// from a cell\n")
    workbench.close()

    again = edit(vkkit.read(tmp_path / "renamed.vkrec"), None)
    rows = ask(again, "rows", search="", count=10)["rows"]
    assert [row["kept"] for row in rows if row["edited"]] == [first]
    again.select(first)
    assert again.source == typed


def test_a_row_that_is_not_kept_says_why(edit, client, tmp_path):
    workbench = edit(vkkit.record(client("odd-images"), tmp_path / "a.vkrec", keep="none"), None)
    rows = sorted(ask(workbench, "rows", search="", count=10)["rows"], key=lambda row: row["first"])
    assert "partially bound" in rows[4]["why"] and "keep=" in rows[6]["why"]
    assert "were not kept" in ask(workbench, "open", index=6)
    found = ask(workbench, "rows", search=rows[6]["kernel"].upper(), count=0)
    assert (found["total"], found["rows"]) == (1, [])
    vkkit.read(tmp_path / "a.vkrec").save(summary := Path(tmp_path, "a.json"))
    with pytest.raises(vkkit.UsageError, match="holds no dispatches"):
        edit(vkkit.read(summary), None)


def test_a_run_opens_with_a_skeleton_for_each_step(edit, client, tmp_path):
    run = vkkit.record(client("plain"), tmp_path / "run.vkrec", keep="all").chain(range(3))
    workbench = edit(run, None)
    assert workbench.report.ok and "own recorded result" in state(workbench)["result"]["warnings"][0]
    skeleton = with_skeletons(run)[0].steps["1 scale"].source
    type_in(workbench, "<1 scale>", skeleton + "// an empty body\n")
    assert ("unwritten", "d1_binding1") in [(found.kind, found.tensor) for found in workbench.report.findings]
    type_in(workbench, "<1 scale>", with_body(skeleton))
    assert workbench.report.ok and workbench.kernel.steps["1 scale"].source == with_body(skeleton)
