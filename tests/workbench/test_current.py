"""A result says what it was made for and how complete it is."""

import base64

import numpy as np
import pytest
from messages import ask, state, study, wait_until
from scale_shader import FAMILY, RACE, RIGHT, SLOW, SOURCE, make

import vkkit

WRONG = SOURCE.replace(RIGHT, "dst[i] = src[i];")
DEFAULT = "#ifndef GAIN\n#define GAIN 1\n#endif\n"
GAINED = SOURCE.replace("void main", DEFAULT + "void main").replace(RIGHT, "dst[i] = GAIN * scaled(src[i]);")


def line(workbench):
    return state(workbench)["result"]


def control(workbench, key):
    return next((found for found in state(workbench)["controls"] if found["key"] == key), None)


def test_a_define_goes_with_its_control(edit, shader):
    shader.write_text(GAINED)
    workbench = edit(shader)
    workbench.set(GAIN=2)
    assert not workbench.report.ok
    workbench.source = GAINED.replace(DEFAULT, "const float GAIN = 1;\n")
    assert workbench.report.ok and not workbench.kernel.defines
    assert control(workbench, "define:GAIN") is None
    assert "GAIN" not in ask(workbench, "show", tab="history", newest=1)["rows"][0]["settings"]
    workbench.source = GAINED.replace(DEFAULT, "")
    with pytest.raises(vkkit.CompileError, match="GAIN"):
        _ = workbench.report
    workbench.source = GAINED
    assert not workbench.report.ok and control(workbench, "define:GAIN")["value"] == 2


def test_stop_at_another_size_leaves_no_pass(edit, shader):
    shader.write_text(SOURCE.replace(RIGHT, f"if (n == 1) {SLOW}\n{RIGHT}"))
    kernel = vkkit.Kernel(shader, groups=lambda a: (1, 4000, 4000) if a.n == 1 else -(-a.n // 64))
    workbench = edit(kernel, timeout=3600)
    wait_until(lambda: state(workbench).get("activity") == "checking, n=1")
    assert (line(workbench)["verdict"], line(workbench)["provisional"]) == ("pass", True)
    ask(workbench, "stop")
    assert (line(workbench)["verdict"], line(workbench)["error"]) == ("stopped", "Stopped at n=1")
    with pytest.raises(vkkit.StoppedError, match="at n=1"):
        _ = workbench.report
    wait_until(lambda: state(workbench)["activity"] is None)
    assert ask(workbench, "show", tab="history", newest=1)["rows"][0]["verdict"] == "stopped"
    assert "Stopped at n=1" in ask(workbench, "page")


def test_a_loop_that_the_driver_drops_is_marked(edit, shader):
    shader.write_text(SOURCE.replace(RIGHT, "while (true) { }\n" + RIGHT))
    workbench = edit(shader)
    _ = workbench.report
    (mark,) = [mark for mark in line(workbench)["marks"] if mark["kind"] == "warning"]
    assert (mark["file"], mark["line"]) == (str(shader), 11) and "no way out" in mark["message"]
    assert line(workbench)["warnings"] == []  # it is not said twice


@pytest.mark.parametrize("listed", [False, True])
def test_the_winner_of_tune_passes_the_other_cases(edit, shader, listed):
    # With UNROLL = 1 it is slow. With any other, it leaves a remainder unwritten.
    body = f"if (UNROLL == 1) {SLOW.replace('60000', '50')}\nif (i < n / UNROLL * UNROLL) {RIGHT}"
    source = SOURCE.replace("void main", DEFAULT.replace("GAIN", "UNROLL") + "void main").replace(RIGHT, body)
    shader.write_text(source.replace("local_size_x = 64", "local_size_x_id = 7"))
    cases = [FAMILY.at(n=4096), FAMILY.at(n=1)] if listed else FAMILY
    workbench = edit(vkkit.Kernel(shader, constants={7: 64}), cases)
    workbench.set({"case": "#0"} if listed else {"n": 4096})
    found = study(workbench, "tune", space={"UNROLL": "1 2 4", "local_size_x": "32"}, budget=60)
    assert found["best"] == {"define:UNROLL": 1, "constant:7": 32}
    html = ask(workbench, "show", tab="tune")["html"]
    assert "Tuned on n=4096" in html and "2 unwritten" in html
    assert "<th>local_size_x</th>" in html and "7=" not in html
    ask(workbench, "set", values=found["best"])
    assert workbench.report.ok


def test_compare_follows_a_mended_shader_and_warns_of_a_failure_elsewhere(edit, shader):
    shader.write_text(WRONG)
    workbench = edit(shader, sizes={"n": 256})
    workbench.pin()
    assert "error" not in study(workbench, "compare", mode="warm", everywhere=False)
    workbench.source = SOURCE
    assert workbench.report.ok
    shown = ask(workbench, "show", tab="compare")
    assert shown["serial"] == state(workbench)["serial"] and "revision 2" in shown["html"]

    workbench.pin()
    workbench.source = SOURCE.replace("if (i >= n) return;", "")
    assert not workbench.report.ok and "fails at n=1" in line(workbench)["doubt"]
    study(workbench, "compare", mode="warm", everywhere=False)
    assert b"revision 3 (fails at n=1)" in base64.b64decode(
        ask(workbench, "export", tab="compare", suffix="md")
    )


def test_a_hunt_takes_back_the_change_and_show_keeps_the_device(edit, shader):
    shader.write_text(SOURCE.replace(RIGHT, "dst[i] = src[i] == 0 ? 1 : scaled(src[i]);"))
    workbench = edit(shader, baseline=vkkit.Kernel(shader))
    assert workbench.report.ok and line(workbench)["change"]
    study(workbench, "hunt", budget=60)
    assert (line(workbench)["verdict"], line(workbench)["change"]) == ("fail", None)
    ask(workbench, "set", values=line(workbench)["elsewhere"])
    assert (workbench.report.ok, workbench.report.device.backend) == (False, "vulkan")
    assert line(workbench)["elsewhere"] is None


def test_the_status_line_has_warnings_and_an_inconclusive_hunt(edit, shader, monkeypatch):
    body = (
        "float x = src[0]; for (uint k = 0; k < TURNS; k++) x = sin(x);\n"
        + RIGHT
        + " if (x == 7) dst[i] = 0;"
    )
    shader.write_text(SOURCE.replace(RIGHT, body))
    hangs = []  # once it has an entry, the driver takes hours
    kernel = vkkit.Kernel(
        shader,
        defines={"TURNS": lambda a: 60_000 if hangs and a.device.abilities.driver else 1},
        groups=lambda a: (-(-a.n // 64), *[4000 if a.TURNS > 1 else 1] * 2),
    )
    workbench = edit(kernel)
    assert workbench.report.ok and line(workbench)["warnings"] == []
    hangs.append(True)
    monkeypatch.setattr("vkkit.hunting.timeouts._DRIVER_MIN_SECONDS", 0.01)
    study(workbench, "hunt", budget=0.01)
    assert "INCONCLUSIVE" in ask(workbench, "show", tab="hunt")["html"]
    assert line(workbench)["coverage"] == "hunt inconclusive"
    assert "inconclusive" in line(workbench)["warnings"][0]


def test_values_and_seed_have_no_effect_while_they_are_disabled(edit, shader):
    def with_gain(draw, n):
        x, gain = draw((n,)), draw((1,))
        return vkkit.Case(src=x * gain, n=n).expect(dst=2.0 * (x * gain))

    workbench = edit(shader, vkkit.Family(with_gain, n=(1, 9)), tensors={"real": np.ones(3)})
    workbench.set(values="zeros", seed=5, tensor="real")
    assert workbench.case.arguments["src"].all() and workbench.case.seed == 0
    assert all(control(workbench, key)["disabled"] for key in ("values", "seed"))
    workbench.set(tensor="random")
    assert workbench.case.seed == 5
    assert (control(workbench, "values")["value"], control(workbench, "values")["disabled"]) == ("zeros", "")


def test_the_failing_case_of_a_list_is_named(edit, shader):
    cases = [vkkit.Case(src=np.ones(4), n=4).expect(dst=np.full(4, value)) for value in (2.0, 3.0, 2.0)]
    workbench = edit(shader, cases)
    assert not workbench.report.ok
    assert line(workbench)["error"].startswith("4 of 4 wrong in case #1")
    assert line(workbench)["marks"][0]["message"].startswith("case #1: ")
    ask(workbench, "set", values=line(workbench)["elsewhere"])
    assert workbench.case is cases[1]
    workbench.set(case="#0")
    study(workbench, "hunt", budget=20)
    assert (line(workbench)["error"], line(workbench)["elsewhere"]) == ("mismatch at #1", {"case": "#1"})


def test_a_baseline_from_the_call_says_which_pin_it_replaces(edit, shader):
    first = edit(shader)
    first.pin()
    first.close()
    second = edit(shader, baseline=vkkit.Kernel(shader))
    assert (state(second)["pinned"], state(second)["unpinned"]) == (None, 1)
    ask(second, "pin", revision=1)
    assert (state(second)["pinned"], state(second)["unpinned"]) == (1, None)


def test_printed_says_when_lines_are_lost(edit, shader):
    source = SOURCE.replace("\n", "\n#extension GL_EXT_debug_printf : require\n", 1)
    shader.write_text(source.replace(RIGHT, RIGHT + 'debugPrintfEXT("%u", i);'))
    workbench = edit(shader, [FAMILY.at(n=700), FAMILY.at(n=1000), FAMILY.at(n=1001)])

    def printed(case):
        workbench.set(case=case)
        assert workbench.report.ok
        shown = ask(workbench, "show", tab="printed")
        assert all(text.isdigit() for text in shown["text"].split("\n"))
        return line(workbench)["printed"], len(shown["text"].split("\n")), bool(shown["warning"])

    assert printed("#0") == ("700", 700, False)
    assert printed("#1") == ("1,000", 1000, False)
    assert printed("#2") == ("1,000+", 1000, True)
    # Long lines fill the layer's buffer before there are a thousand.
    wide = f'debugPrintfEXT("{"%u0" * 16}"{", i" * 16});'
    workbench.source = source.replace(RIGHT, RIGHT + wide)
    count, kept, lost = printed("#1")
    assert (count, lost) == (f"{kept}+", True)


def test_the_exported_time_plot_names_the_device_that_timed(edit, shader):
    workbench = edit(shader, device="auto")
    timed_on = str(workbench.timing.device)
    plot = base64.b64decode(ask(workbench, "export", tab="time", suffix="svg")).decode()
    assert f"Timed on {timed_on}" in plot
    assert ("CPU driver" in plot) == (workbench.timing.device.kind == "cpu")


def test_the_plot_of_a_race_shows_the_race(shader):
    shader.write_text(RACE)
    report = vkkit.check(vkkit.Kernel(shader), vkkit.Family(make, n=[1]), device="sim")
    (axes,) = report.plot().axes
    assert axes.texts[0].get_text().startswith("race: ")
    assert "0 wrong" in report.plot("dst").axes[1].get_title()


def test_a_define_in_a_comment_has_no_control(edit, shader):
    shader.write_text("// a /* in a comment\n" + GAINED)
    workbench = edit(shader)
    workbench.set(GAIN=2)
    workbench.source = GAINED.replace(DEFAULT, f"/*\n{DEFAULT}*/\nconst float GAIN = 1;\n")
    assert workbench.report.ok and control(workbench, "define:GAIN") is None


def test_a_cell_that_writes_a_file_gets_that_files_verdict_at_once(edit, shader):
    workbench = edit(shader)
    assert workbench.report.ok
    shader.write_text(WRONG)
    assert not workbench.report.ok
    shader.write_text(SOURCE)
    assert workbench.kernel.source == SOURCE
