"""From a recording's profile to a patch, in real JupyterLab."""

from jupyter_lab import Bench, jupyter_lab
from playwright.sync_api import expect

import vkkit

CELL = 'import vkkit\nvkkit.edit(vkkit.read("{}"), device="vulkan")'
BODY = "uint i = gl_GlobalInvocationID.x; binding1[i] = binding0[i] * p.push0 + p.push1;"


def test_from_the_profile_to_a_patch_and_back_after_a_restart(client, tmp_path):
    with jupyter_lab(tmp_path) as lab:
        recording = vkkit.record(client("sets"), lab.folder / "run.vkrec", env={"NOTE": "<img src=x>"})
        scale = recording.dispatches[0].name
        cell = lab.run_cell(0, CELL.format("run.vkrec"))
        bench, rows = Bench(cell, 1), cell.locator("button.vk-kernel")
        rows.filter(has_text=scale).click()
        bench.says("pass")
        expect(bench.verdict).to_contain_text("the recorded binary")
        expect(bench.panel).to_contain_text("OpEntryPoint")

        bench.text.click()
        for key in ("Control+End", "ArrowUp", "ArrowUp"):
            lab.page.keyboard.press(key)
        lab.page.keyboard.insert_text(BODY)
        bench.button("← Profile").click()
        expect(rows.filter(has_text="edited")).to_contain_text(scale)
        rows.filter(has_not_text=scale).first.click()
        expect(bench.root.get_by_label("Origin")).not_to_contain_text(scale)
        bench.button("← Profile").click()
        rows.filter(has_text=scale).click()
        expect(bench.root.get_by_label("Origin")).to_contain_text("your GLSL runs")
        bench.settles("pass")

        bench.button("Run the program…").click()
        expect(bench.panel.get_by_label("What will run")).to_contain_text("NOTE='<img src=x>'")
        bench.button("Run this command").click()
        ran = bench.panel.locator(".vk-ran")
        expect(ran).to_contain_text("2 dispatches ran the new shader. Its standard output is the same.")
        bench.button("Save the patch").click()
        expect(ran).to_contain_text("vkkit run --patch")
        assert len(vkkit.read(lab.folder / f"{scale}.vkpatch")) == 1
        bench.text.click()
        lab.page.keyboard.press("Control+End")
        lab.page.keyboard.type("// later")
        expect(ran).to_have_attribute("data-old", "true")
        expect(bench.button("Save the patch")).to_have_count(0)
        bench.says("pass")

        lab.restart_kernel()
        expect(bench.root).to_contain_text("this editor is locked")
        (lab.folder / "run.vkrec").rename(lab.folder / "other.vkrec")
        lab.run_cell(0, CELL.format("other.vkrec"))
        rows.filter(has_text="edited").click()
        expect(bench.root).to_contain_text("Your unsaved changes from last time are back.")
        bench.says("pass")
        expect(bench.verdict).not_to_contain_text("the recorded binary")
        assert not [error for error in lab.errors if "blob:" in error]
