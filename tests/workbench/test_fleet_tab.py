"""Other devices in Chromium: the tab Fleet on two real drivers, and the tab Driver for an AMD card."""

from pathlib import Path

import scale_shader
import swiftshader
from jupyter_lab import Bench, jupyter_lab
from playwright.sync_api import expect
from scale_shader import RIGHT

# On SwiftShader the grid is not known until the test allows it, so lavapipe always answers first.
CELL = """import sys, threading, vkkit
sys.path.append({folder!r})
from scale_shader import *
allowed = threading.Event()
def size_when_allowed(a):
    return ("llvmpipe" in a.device.name or allowed.wait()) and a.dst.size
kernel = vkkit.Kernel({shader!r}, threads=size_when_allowed)
w = vkkit.edit(kernel, FAMILY, device="vulkan", second_look=False)
w"""


def test_rows_fill_as_answers_arrive_and_a_card_shows_its_registers(tmp_path, radv):
    with swiftshader.installed(), jupyter_lab(tmp_path) as lab:
        shader = scale_shader.write(lab.folder / "fleet")
        bench = Bench(lab.run_cell(0, CELL.format(folder=str(Path(__file__).parent), shader=str(shader))))
        bench.says("pass")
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
        assert not [error for error in lab.errors if "blob:" in error]
