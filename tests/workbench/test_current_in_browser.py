"""The page shows a result in colour only for the text and controls in sight. It is 1,280 pixels wide."""

from pathlib import Path

import pytest
import scale_shader
from jupyter_lab import Bench, jupyter_lab
from playwright.sync_api import expect
from scale_shader import RIGHT, SLOW, SOURCE

IMPORTS = f"""import sys, time, pathlib, numpy as np, vkkit
sys.path.append({str(Path(__file__).parent)!r})
from scale_shader import *"""
DEFAULT = "#ifndef GAIN\n#define GAIN 1\n#endif\n"
# With SLOW in it, the shader takes hours at n=1, and as long at the first size if PLANES is large.
HANGS = "groups=lambda a: (-(-a.n // 64), *[4000 if a.n == 1 and a.ARMED else a.PLANES] * 2)"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with jupyter_lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.run_cell(0, IMPORTS)
        yield lab
        assert not [error for error in lab.errors if "blob:" in error]  # the bundle is loaded from a blob


def opened(lab, name, source, kernel="", options="", cases="FAMILY"):
    shader = scale_shader.write(lab.folder / name)
    shader.write_text(source)
    call = f"vkkit.edit(vkkit.Kernel({str(shader)!r}, {kernel}), {cases}, device='vulkan', {options})"
    bench = Bench(lab.run_cell(1, f"w = {call}\nw"))
    bench.settles("pass")
    return bench


def enter(bench, control, value):
    bench.control(control).fill(value)
    bench.control(control).press("Enter")


def is_old(bench, old):
    expect(bench.panel.locator(".vk-findings")).to_have_attribute("data-old", str(old).lower())


def test_stop_and_the_status_line(lab):
    kernel = f"{HANGS}, defines={{'PLANES': 1, 'ARMED': 0}}"
    bench = opened(lab, "stop", SOURCE, kernel, "timeout=3600")
    badge, status = bench.root.locator(".vk-badge"), bench.root.locator(".vk-status")
    bench.retype(RIGHT, f"while (true) {{ }} {RIGHT}")
    expect(bench.root.get_by_label("Problems")).to_contain_text("scale.comp:11this loop has no way out")
    expect(bench.verdict).to_contain_text("1 warning")
    bench.settles("pass")

    bench.retype(RIGHT, RIGHT[:-1])
    bench.settles("error")
    expect(bench.root.get_by_label("Problems")).to_contain_text("scale.comp:11expected ';'")
    enter(bench, "PLANES", "4000")
    bench.settles("error")
    bench.retype("dst[i] =", f"if (n == 1 || PLANES > 1) {SLOW} {RIGHT}")
    expect(badge).to_have_text("running")
    expect(bench.verdict).not_to_contain_text("does not compile")
    expect(bench.root.locator(".vk-problems, .cm-lint-marker")).to_have_count(0)
    assert status.evaluate("element => element.scrollWidth <= element.clientWidth")
    bench.says("old")

    lab.evaluate("w.set(PLANES=1, ARMED=1)")
    expect(status).to_have_text("checking, n=1")
    expect(badge).to_have_attribute("data-provisional", "true")
    bench.says("pass")
    bench.button("Stop").click()
    bench.settles("stopped")
    expect(bench.verdict).to_contain_text("Stopped at n=1")


def test_studies_are_current_for_their_own_press_and_choices(lab):
    source = SOURCE.replace(RIGHT, f"if (PLANES > 1) {SLOW}\n{RIGHT}")
    kernel = "groups=lambda a: (-(-a.n // 64), a.PLANES, a.PLANES), defines={'PLANES': 1}"
    bench = opened(lab, "studies", source, kernel, "timeout=3600, sizes={'n': 256}")
    tune = bench.open("Tune").get_by_role("button", name="Tune")
    bench.panel.get_by_label("Values of PLANES").fill("1")
    tune.click()
    expect(bench.button("Use the best")).to_be_visible()
    is_old(bench, False)
    bench.panel.get_by_label("Values of PLANES").fill("4000, 1")  # the search begins with the second
    is_old(bench, True)
    tune.click()
    expect(bench.verdict).to_contain_text("tuning, 1 of 2 candidates")
    bench.button("Stop").click()
    expect(bench.panel).to_contain_text("Stopped at 1 of 2 candidates")
    bench.panel.get_by_label("Values of PLANES").fill("1")
    is_old(bench, True)
    expect(bench.button("Use the best")).to_have_count(0)
    bench.settles("pass")

    bench.button("Pin").click()
    bench.retype("i >= n", "// no guard")
    bench.settles("fail")
    bench.open("Compare").get_by_role("button", name="Compare").click()
    expect(bench.panel).to_contain_text("This revision fails at n=1")
    expect(bench.panel).to_contain_text("(fails at n=1)")
    is_old(bench, False)
    bench.settles("fail")
    bench.panel.get_by_label("Cache").select_option("cold")
    is_old(bench, True)


def test_a_long_message_and_a_long_label_hide_nothing(lab):
    source = SOURCE.replace("void main", "// padding\n" * 40 + "void main")
    bench = opened(lab, "room", source, cases="vkkit.Family(make, n=[1_000_001])")
    label = bench.panel.locator("svg").last.locator("text", has_text="1,000,000").bounding_box()
    panel = bench.panel.bounding_box()
    assert label["x"] + label["width"] <= panel["x"] + panel["width"]

    bench.text.focus()
    lab.page.keyboard.press("Control+End")
    lab.page.keyboard.insert_text("#error " + "a very long message " * 60)
    bench.settles("error")
    lab.page.wait_for_function(
        """root => root.querySelector(".cm-activeLine").getBoundingClientRect().bottom
            <= root.querySelector(".vk-problems").getBoundingClientRect().top""",
        arg=bench.root.element_handle(),
    )


def test_controls_that_python_has_not_confirmed(lab):
    source = SOURCE.replace("void main", DEFAULT + "void main").replace(RIGHT, f"{RIGHT} dst[i] *= GAIN;")
    bench = opened(lab, "controls", source, options="tensors={'real': np.ones(3)}")
    enter(bench, "GAIN", "2")
    bench.says("fail")
    bench.text.locator(".cm-line", has_text="#ifndef").click()
    for key in ("Home", "Shift+ArrowDown", "Shift+ArrowDown", "Shift+End"):
        lab.page.keyboard.press(key)
    lab.page.keyboard.insert_text("const float GAIN = 1;")
    expect(bench.control("GAIN")).to_have_count(0)
    bench.says("pass")

    bench.control("values").select_option("zeros")
    bench.control("tensor").select_option("real")
    expect(bench.control("values")).to_be_disabled()
    expect(bench.control("seed")).to_be_disabled()
    bench.settles("pass")

    bench.control("STRIDE").fill("2")
    bench.says("old")
    expect(bench.verdict).to_contain_text("Enter runs the new value")
    bench.control("STRIDE").fill("1")
    bench.says("pass")

    # A cell keeps the kernel busy until the file `go` appears.
    waits = "print('busy')\nwhile not pathlib.Path('go').exists(): time.sleep(0.02)"
    cell = lab.run_cell(2, "pass")
    cell.locator(".cm-content").fill(waits)
    lab.page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")
    expect(cell.locator(".jp-OutputArea")).to_contain_text("busy")
    bench.control("STRIDE slider").press("ArrowRight")
    expect(bench.verdict).to_contain_text("no answer from the notebook's kernel")
    bench.says("old")
    (lab.folder / "go").touch()
    bench.says("fail")
    enter(bench, "STRIDE", "1")
    bench.settles("pass")

    lab.restart_kernel()
    bench.says("old")
    expect(bench.panel.locator("[data-old=true] svg")).to_have_count(3)
