"""Finding the faulty step of a chain, in real JupyterLab."""

from pathlib import Path

from jupyter_lab import Bench, jupyter_lab
from mlp_block import COLUMNS, SWIGLU
from playwright.sync_api import expect

CELL = f"""import sys, vkkit
sys.path.append({str(Path(__file__).parent)!r})
from mlp_block import *
vkkit.edit(BLOCK, CASE, device="vulkan")"""


def test_from_a_wrong_output_back_to_its_step(tmp_path):
    with jupyter_lab(tmp_path) as lab:
        bench = Bench(lab.run_cell(0, CELL))
        problems, tensors = bench.root.locator(".vk-problems"), bench.panel.get_by_label("Output", exact=True)
        sources = bench.panel.get_by_label("Trace through the steps")
        bench.says("pass")
        tensors.select_option(label="hidden")
        expect(bench.panel).to_contain_text("no reference")
        expect(bench.panel.locator(".vk-chart")).to_have_count(1)

        bench.open("swiglu.comp")
        bench.retype(SWIGLU, "return sigmoid(x) * y;")
        expect(problems).to_contain_text("step swiglu: out: ")
        bench.says("fail")
        expect(bench.panel).to_contain_text("changed since revision 1")

        tensors.select_option(label="out")
        expect(bench.panel.locator("code")).to_have_text("f32[4, 32]")
        bench.button("Trace").click()
        expect(bench.panel).to_contain_text("was written in step down")
        sources.get_by_role("button", name="hidden[").click()
        expect(bench.panel).to_contain_text("was written in step swiglu")
        expect(tensors.locator("option:checked")).to_have_text("hidden, after swiglu")
        expect(bench.root.locator(".vk-values", has_text="step swiglu: wrote")).to_be_visible()
        expect(bench.root.get_by_role("tab", name="binary.glsl")).to_be_in_viewport()

        bench.open("rms_norm.comp")
        bench.retype(COLUMNS, "uint columns = x_shape.x - 1;")
        expect(problems).to_contain_text("step norm: normed: 4 of 128 elements were left unwritten")
        bench.says("fail")
        expect(tensors).to_contain_text("normed, after norm")
        tensors.select_option(label="normed, after norm")
        expect(bench.panel.locator("td[aria-selected=true]").nth(1)).to_have_text("unwritten")
        assert bench.export("csv").path().read_text().count("unwritten") == 1
        assert not [error for error in lab.errors if "blob:" in error]
