"""The workbench in real JupyterLab, handled through Chromium. All tests share one notebook and its kernel."""

import os
import re
from pathlib import Path

import pytest
import scale_shader
import swiftshader
from jupyter_lab import Bench, jupyter_lab, wait_until
from playwright.sync_api import expect
from scale_shader import RACE, RIGHT, SLOW, SOURCE

IMPORTS = f"""import sys, numpy as np, vkkit
sys.path.append({str(Path(__file__).parent)!r})
from scale_shader import *"""
MARKUP = "<img src=x onerror=window.injected=1>"


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with jupyter_lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.run_cell(0, IMPORTS)
        yield lab


@pytest.fixture
def lab(session):
    session.errors.clear()
    yield session
    assert not [error for error in session.errors if "blob:" in error]  # the bundle is loaded from a blob


@pytest.fixture
def shader(lab, request):
    return scale_shader.write(lab.folder / request.node.name)


def opened(lab, shader, kernel="vkkit.Kernel", options=""):
    call = f"vkkit.edit({kernel}({str(shader)!r}), FAMILY, device='vulkan', {options})"
    bench = Bench(lab.run_cell(1, f"w = {call}\nw"))
    bench.says("pass")
    return bench


def test_typing_an_error_and_its_fix(lab, shader):
    bench = opened(lab, shader)
    expect(bench.verdict).to_contain_text(re.compile(r"max error 0.*[µm]s ± .*GB/s"))
    expect(bench.panel.locator("svg")).to_have_count(3)

    bench.retype(RIGHT, "dst[i] = i == 77 ? 9.0 : scaled(src[i]);")
    bench.says("fail")
    expect(bench.verdict).to_contain_text("1 of 293 wrong")
    expect(bench.panel.locator("td[aria-selected=true]").first).to_have_text("77")
    expect(bench.root.locator(".vk-problems")).to_contain_text("at index 77")

    bench.retype("dst[i] =", "dst[i] = nonsense;")
    bench.says("error")
    expect(bench.verdict).to_contain_text("old result")
    expect(bench.panel.locator("[data-old=true] svg")).to_have_count(3)
    expect(bench.root.locator(".cm-lintRange-error")).to_have_text("nonsense")
    expect(bench.root.locator(".cm-lint-marker-error")).to_have_count(1)

    bench.open("scaled.glsl")
    bench.root.get_by_role("button", name="scale.comp:11").first.click()
    expect(bench.root.locator(".cm-activeLine")).to_contain_text("nonsense")
    bench.retype("nonsense", RIGHT)
    bench.says("pass")
    expect(bench.root.locator(".cm-lint-marker")).to_have_count(0)
    assert lab.evaluate("[w.kernel.source, w.report.ok]") == [SOURCE, True]
    assert all(address.startswith((lab.url, "blob:", "data:")) for address in lab.addresses)


# On SwiftShader the grid is not known until the test allows it, so lavapipe always answers first.
OTHER_DEVICES = """import contextlib, os, threading, unittest.mock
environment = contextlib.ExitStack()
environment.enter_context(unittest.mock.patch.dict(os.environ, {variables!r}))
allowed = threading.Event()
def held_back(path):
    return vkkit.Kernel(path, threads=lambda a: ("llvmpipe" in a.device.name or allowed.wait()) and a.n)"""


@pytest.fixture
def other_devices(lab, radv):
    variables = {"VK_ADD_DRIVER_FILES": swiftshader.manifest(), "VKKIT_RADV": os.environ["VKKIT_RADV"]}
    lab.evaluate("vkkit.device('vulkan').name")  # the shared device must not list SwiftShader
    lab.run_cell(0, OTHER_DEVICES.format(variables=variables))
    yield
    lab.evaluate("[allowed.set(), environment.close()]")
    lab.run_cell(0, IMPORTS)


def test_a_fleets_rows_fill_as_answers_arrive_and_a_card_shows_its_code(lab, shader, other_devices):
    bench = opened(lab, shader, "held_back", "second_look=False")
    panel = bench.open("Fleet")
    first, second = (panel.locator("tr", has_text=name) for name in ("llvmpipe", "SwiftShader"))
    expect(bench.button("Compare")).to_be_disabled()

    bench.button("Check").click()
    expect(first.locator("[data-kind=good]")).to_have_text("pass")
    expect(second.locator("[data-column=verdict]")).to_have_text("waiting")
    bench.button("Stop").click()
    expect(panel).to_contain_text("Stopped at 1 of 2 devices")
    expect(second).to_have_count(0)

    lab.evaluate("allowed.set()")
    bench.retype(RIGHT, RIGHT + " // again")
    bench.settles("pass")
    bench.button("Check").click()
    expect(panel).to_contain_text("PASS check of scale.comp on 2 devices")
    lab.evaluate("w.pin()")

    bench.retype(RIGHT, "dst[i] = 1.0 * scaled(src[i]);")
    expect(panel.locator(".vk-survey")).to_have_attribute("data-old", "true")
    bench.settles("pass")
    panel.get_by_label("Cases").select_option("this")
    bench.button("Compare").click()
    expect(panel.locator("[data-old=false] [data-column=speedup]", has_text="x")).to_have_count(2)
    expect(panel).to_contain_text("PASS compare")
    exported = Path(bench.export("md").path()).read_text(encoding="utf-8")
    assert "| SwiftShader" in exported and "| speedup |" in exported

    bench.open("Driver").get_by_label("Card").select_option("navi21")
    expect(panel.locator("caption")).to_contain_text("compiled, not run")
    expect(panel.locator("tr").first).to_contain_text("pinned #")
    expect(panel.locator("pre")).to_contain_text("v_mul_f32")
    bench.retype("dst[i] =", "dst[i] = 7.0;")
    bench.settles("fail")
    expect(panel.locator("pre")).not_to_contain_text("v_mul_f32")
    assert "Subgroups per SIMD" in Path(bench.export("csv").path()).read_text(encoding="utf-8")

    bench.open("Fleet")
    bench.button("Check").click()
    expect(panel.locator("[data-kind=bad]")).to_have_text(["fail", "fail"])


def test_keys_go_to_the_editor_and_not_to_the_notebook(lab, shader):
    bench = opened(lab, shader, options="live=False")
    cells = lab.page.locator(".jp-Notebook .jp-Cell").count()
    execution = lab.evaluate("id(w)")
    bench.retype(RIGHT, "dst[i] = 0.0; // a b dd m x 00 ii")
    bench.says("old")
    expect(bench.verdict).to_contain_text("Ctrl+Enter")
    lab.page.keyboard.press("Control+Enter")
    bench.says("fail")

    lab.page.keyboard.press("Enter")
    lab.page.keyboard.type("gl_SubgroupInv")
    expect(bench.root.locator(".cm-completionLabel")).to_have_text(["gl_SubgroupInvocationID"])
    lab.page.keyboard.press("Escape")
    lab.page.keyboard.press("Control+z")
    expect(bench.text).not_to_contain_text("gl_SubgroupInv")
    bench.text.locator(".cm-line", has_text="#include").click()
    lab.page.keyboard.press("F12")
    expect(bench.text).to_contain_text("float scaled(float x)")
    bench.open("scale.comp")
    bench.text.focus()
    lab.page.keyboard.press("Control+f")
    lab.page.keyboard.type("STRIDE")
    expect(bench.root.locator(".cm-searchMatch")).to_have_count(2)
    assert lab.page.locator(".jp-Notebook .jp-Cell").count() == cells
    assert lab.evaluate("id(w)") == execution


def test_controls_and_history(lab, shader):
    bench = opened(lab, shader)
    bench.control("STRIDE slider").press("ArrowRight")
    bench.says("fail")
    expect(bench.control("STRIDE")).to_have_value("2")
    expect(bench.verdict).to_contain_text("146 of 293 unwritten")
    bench.control("n").fill("10")
    bench.control("n").press("Enter")
    expect(bench.verdict).to_contain_text("5 of 10 unwritten")
    assert lab.evaluate("[dict(w.kernel.constants), dict(w.case.sizes)]") == [{"STRIDE": 2}, {"n": 10}]

    bench.control("n").fill("a lot")
    bench.control("n").press("Enter")
    expect(bench.root.get_by_role("alert")).to_contain_text("n takes an integer")
    expect(bench.control("n")).to_have_value("10")

    revisions = bench.open("History").locator("button[role=option]")
    expect(revisions).to_have_text([re.compile(text) for text in ("^3fail", "^2fail", "^1pass")])
    revisions.nth(1).click()
    expect(bench.panel.locator("[data-kind=added]")).to_have_text("+constant STRIDE = 2")
    revisions.last.click()
    bench.button("Restore").click()
    bench.says("pass")
    expect(bench.control("STRIDE")).to_have_value("1")


def test_a_hanging_shader_blocks_nothing_and_stops(lab, shader):
    bench = opened(lab, shader, kernel="hanging", options="timeout=3600")
    bench.retype(RIGHT, SLOW)
    bench.control("PLANES").fill("4000")
    bench.control("PLANES").press("Enter")
    expect(bench.root.locator(".vk-control[data-moved=true]")).to_have_count(1)
    expect(bench.verdict).to_contain_text("running")
    expect(lab.run_cell(2, "6 * 7")).to_contain_text("42")
    bench.says("old")
    bench.button("Stop").click()
    bench.settles("stopped")

    bench.button("Run").click()
    expect(bench.verdict).to_contain_text("running")
    bench.button("Revert").click()  # a newer draft does not wait for the hang
    bench.says("pass")


def test_save_and_outside_edits(lab, shader):
    shader.write_bytes(SOURCE.replace("\n", "\r\n").encode())
    bench = opened(lab, shader)
    bench.retype(RIGHT, "dst[i] = src[i] + src[i];")
    lab.page.keyboard.press("Control+s")
    saved = SOURCE.replace(RIGHT, "dst[i] = src[i] + src[i];").replace("\n", "\r\n").encode()
    wait_until(lambda: shader.read_bytes() == saved)
    expect(bench.button("Save")).to_be_disabled()

    shader.write_text(SOURCE)
    expect(bench.text).to_contain_text(RIGHT)
    shader.with_name("scaled.glsl").write_text("float scaled(float x) { return 3.0 * x; }\n")
    bench.says("fail")

    bench.retype(RIGHT, "dst[i] = 2.0 * src[i]; // mine")
    bench.says("pass")
    shader.write_text(SOURCE + "// theirs\n")
    expect(bench.root.get_by_role("alert")).to_contain_text("scale.comp has changed on disk")
    bench.button("Difference").click()
    expect(bench.root.locator(".vk-conflict")).to_contain_text(re.compile(r"\+.*// mine.*-// theirs"))
    bench.button("Load the file").click()
    expect(bench.text).to_contain_text("// theirs")
    assert "// mine" in bench.export("html").path().read_text()


def test_tabs_and_export(lab, shader):
    bench = opened(lab, shader)
    bench.settles("pass")
    starts = {"png": b"\x89PNG", "svg": b"<?xml", "pdf": b"%PDF"}
    for tab, (suffix, start) in zip(("Output", "Workgroups", "Time"), starts.items(), strict=True):
        expect(bench.open(tab).locator("svg").first).to_be_visible()
        download = bench.export(suffix)
        assert download.suggested_filename == f"scale-{tab.lower()}.{suffix}"
        assert download.path().read_bytes().startswith(start)

    expect(bench.open("Interface")).to_contain_text("uint STRIDE, default 1")
    bench.open("SPIR-V")
    bench.text.locator(".cm-line", has_text="i >= n").click()
    expect(bench.panel.locator("[data-linked=true]", has_text="OpUGreaterThanEqual")).to_be_visible()
    bench.panel.locator("[data-line='11']").first.click()
    expect(bench.root.locator(".cm-activeLine")).to_contain_text(RIGHT)

    bench.open("Output")
    bench.button("Zoom to worst").click()
    expect(bench.panel.locator(".vk-dots").first).to_have_attribute("d", re.compile(r"^(M[^M]+){24}$"))


def test_a_pause_in_typing_brings_a_second_look_but_a_running_cell_does_not(lab, shader):
    shader.write_text(RACE)
    call = f"w = vkkit.edit(vkkit.Kernel({str(shader)!r}), FAMILY, device='vulkan')"
    waiting = "w.report; __import__('time').sleep(1.5); looked = 'looking' in w._channel.state"
    bench = Bench(lab.run_cell(1, f"{call}\n{waiting}\nw"))
    assert lab.evaluate("looked") is False
    bench.says("fail")
    expect(bench.root.locator(".vk-problems")).to_contain_text("race")
    expect(bench.root.locator(".cm-lintRange-error")).to_have_count(2)
    bench.button("found by a second look").click()
    expect(bench.panel).to_contain_text("assert_ok")

    bench.retype("// barrier();", "seen[i % 64] = float(i); barrier();\nif (i > 1e9)\nreturn;")
    expect(bench.verdict).to_contain_text(re.compile(r"second look: \d+ runs pass.*not tried"))
    bench.says("pass")
    expect(bench.root.locator(".cm-lint-marker")).to_have_count(0)
    expect(bench.panel).to_contain_text("not tried: ")
    expect(bench.root.locator(".vk-unreached")).to_have_text([re.compile("return;")])


def test_a_hunt_marks_the_editor_and_a_wrong_element_leads_to_its_invocation(lab, shader):
    shader.write_text(RACE)
    bench = opened(lab, shader, options="second_look=False")
    bench.button("Hunt").click()
    bench.says("fail")
    expect(bench.root.locator(".cm-lint-marker-error")).to_have_count(2)
    expect(bench.panel).to_contain_text("assert_ok")

    shader.write_text(SOURCE.replace(RIGHT, "dst[i] = i == 77 ? 9.0 : scaled(src[i]);"))
    bench.open("Output").locator("td", has_text=re.compile("^77$")).click()
    expect(bench.panel).to_contain_text("dst[77] was written by invocation 13 of workgroup 1")
    expect(bench.root.locator(".vk-values").first).to_have_text("i = 77")
    bench.open("Debug")
    bench.button("Count lines").click()
    expect(bench.root.locator(".vk-counts").last).to_contain_text("\u00d7")
    bench.retype("i == 77", RIGHT)
    expect(bench.root.locator(".vk-values, .vk-counts")).to_have_count(0)


def test_a_library_op_is_saved_as_a_copy(lab):
    bench = Bench(lab.run_cell(1, "vkkit.edit(vkkit.ops.rms_norm, device='vulkan')"))
    bench.says("pass")
    installed = Path(lab.evaluate("str(vkkit.ops.rms_norm.kernel.path)"))
    before = installed.read_text()
    bench.button("Expand").click()
    assert bench.root.bounding_box() == {"x": 0, "y": 0, **lab.page.viewport_size}
    bench.retype("#version", "#version 450 // mine")
    lab.page.keyboard.press("Control+s")
    bench.button("Save a copy").click()
    expect(bench.root.get_by_role("dialog", name="Save")).to_have_count(0)
    expect(bench.root.locator(".vk-notice")).to_contain_text("Saved")
    assert "// mine" in (lab.folder / "my_rms_norm.comp").read_text()
    assert installed.read_text() == before
    bench.button("Expand").click()


def test_markup_stays_text(lab, shader):
    named = shader.with_name(f"{MARKUP}.comp")
    printing = SOURCE.replace("\n", "\n#extension GL_EXT_debug_printf : require\n", 1)
    named.write_text(printing.replace(RIGHT, f'{RIGHT} if (i == 3) debugPrintfEXT("{MARKUP} %u", i);'))
    bench = opened(lab, named, options=f"tensors={{{MARKUP!r}: np.ones(3)}}")
    expect(bench.root.get_by_role("tab").first).to_have_text(f"{MARKUP}.comp")
    expect(bench.open("Printed")).to_contain_text(f"{MARKUP} 3")
    bench.control("tensor").select_option(MARKUP)
    expect(bench.open("History")).to_contain_text(f"tensor={MARKUP}")
    named.write_text(f"#version 450\n#error {MARKUP}\n")
    expect(bench.root.locator(".vk-problems")).to_contain_text(f"'#error' : {MARKUP[:1]}")
    assert MARKUP not in bench.export("html").path().read_text()
    assert lab.page.locator("img[src=x]").count() == 0
    assert lab.page.evaluate("window.injected") is None


def test_two_workbenches_and_the_magic(lab, shader):
    lab.run_cell(2, "%load_ext vkkit")
    lab.run_cell(2, f"%%glsl typed threads=lambda a: a.n, include_dirs={str(shader.parent)!r}\n{SOURCE}")
    cell = lab.run_cell(1, "display(*(vkkit.edit(typed, FAMILY, device='vulkan') for _ in range(2)))")
    first, second = Bench(cell, 0), Bench(cell, 1)
    second.says("pass")
    first.retype(RIGHT, "dst[i] = 1.0;")
    first.says("fail")
    second.settles("pass")
    expect(second.text).to_contain_text(RIGHT)


def test_edits_survive_a_reload_and_a_restart(lab, shader):
    bench = opened(lab, shader)
    bench.retype(RIGHT, "dst[i] = 1.0; // kept")
    bench.settles("fail")
    static = lab.page.locator("[class^=vkkit-static]")
    expect(static).to_contain_text("// kept")
    expect(static).to_be_hidden()
    saved = lab.save().cells[1].outputs[1].data["text/html"]
    assert "FAIL scale.comp" in saved and "// kept" in saved and "data:image/png" in saved

    lab.reload()
    expect(bench.text).to_contain_text("// kept")
    bench.says("fail")
    bench.retype("// kept", "dst[i] = // broken")
    bench.says("error")

    lab.restart_kernel()
    lab.run_cell(0)
    lab.run_cell(1)
    expect(bench.root.locator(".vk-notice")).to_contain_text("unsaved changes")
    expect(bench.text).to_contain_text("// broken")
    expect(bench.open("History").locator("button[role=option]").last).to_contain_text("1pass")
    assert shader.read_text() == SOURCE
