"""Drafts and saving in real JupyterLab. These tests restart the kernel and rename the notebook."""

import os
import re
import signal
from pathlib import Path

import pytest
import scale_shader
from jupyter_lab import Bench, jupyter_lab, wait_until
from playwright.sync_api import expect
from scale_shader import INCLUDE, RIGHT, SOURCE

IMPORTS = f"""import os, sys, vkkit
sys.path.append({str(Path(__file__).parent)!r})
from scale_shader import FAMILY
%load_ext vkkit
edit = lambda kernel, cases=FAMILY: vkkit.edit(kernel, cases, device="vulkan", live=False)"""


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with jupyter_lab(tmp_path_factory.mktemp("lab"), viewport={"width": 1280, "height": 2400}) as lab:
        lab.run_cell(0, IMPORTS)
        yield lab


@pytest.fixture
def lab(session):
    yield session
    assert not [error for error in session.errors if "blob:" in error]  # the bundle is loaded from a blob


def opened(lab, index, source=None):
    bench = Bench(lab.run_cell(index, source))
    bench.says("pass")
    return bench


def comment(bench, text):
    """Type a comment on the first line, and wait until Python has it."""
    bench.retype("#version", f"#version 450 // {text}")
    bench.page.keyboard.press("Control+Enter")
    bench.says("pass")


def test_what_is_saved_is_what_is_on_screen(lab):
    shader = scale_shader.write(lab.folder / "branch")
    shader.write_bytes(SOURCE.replace("\n", "\r\n").encode("utf-8-sig"))
    old, new = shader.with_name("scaled.glsl"), lab.folder / "include/scaled.glsl"
    new.parent.mkdir()
    bench = opened(lab, 1, "edit(vkkit.Kernel('branch/scale.comp', include_dirs='include'))")
    alert = bench.root.get_by_role("alert")

    new.write_text(INCLUDE.replace("2.0", "3.0"))
    old.unlink()
    bench.says("fail")
    expect(alert).to_contain_text("scaled.glsl has been deleted, moved or renamed")
    bench.retype(RIGHT, "dst[i] = 2.0 * src[i];")
    lab.page.keyboard.press("Control+s")
    wait_until(lambda: b"2.0 * src" in shader.read_bytes())
    assert not old.exists()
    bench.button("Close it").click()
    expect(alert).to_have_count(0)

    renamed = shader.rename(shader.with_name("renamed.comp"))
    expect(alert).to_contain_text("scale.comp has been deleted")
    bench.button("Write it again").click()
    expect(alert).to_have_count(0)
    assert shader.read_bytes() == renamed.read_bytes()

    bench = opened(lab, 1, "edit(vkkit.ops.scale, None)")
    dialog, copy = bench.root.get_by_role("dialog", name="Save"), lab.folder / "mine.comp"
    comment(bench, "mine")
    lab.page.keyboard.press("Control+s")
    dialog.get_by_label("Path").fill("mine.comp")
    lab.page.keyboard.press("Enter")
    expect(bench.root.locator(".vk-notice[role=status]")).to_contain_text("Saved")
    copy.write_text("// theirs\n")

    opened(lab, 1)
    bench.button("Save").click()
    expect(dialog.get_by_label("Path")).to_have_value("mine.comp")
    bench.button("Save a copy").click()
    expect(dialog).to_contain_text("mine.comp is there already")
    bench.button("Replace").click()
    bench.button("Show in History").click()
    expect(bench.panel.locator("[data-kind=added]")).to_have_text("+// theirs")
    assert "// mine" in copy.read_text()


def test_a_draft_belongs_to_its_cell_and_its_shader(lab):
    scale_shader.write(lab.folder)
    first, second = (opened(lab, index, "edit(vkkit.Kernel('scale.comp'))") for index in (1, 2))
    comment(first, "draft A")
    comment(second, "draft B")
    # A kernel that never reads its messages again: these keystrokes stay in the browser.
    os.kill(lab.evaluate("os.getpid()"), signal.SIGSTOP)
    second.retype("#version", "#version 450 // draft B, and more")
    lab.save()
    lab.page.evaluate("jupyterapp.shell.currentWidget.context.rename('renamed.ipynb')")
    lab.restart_kernel()
    expect(second.root.get_by_role("alert")).to_contain_text("this editor is locked")
    second.retype("#version", "too late")
    expect(second.text).not_to_contain_text("too late")

    lab.run_cell(0)
    assert lab.evaluate("os.environ['JPY_SESSION_NAME']").endswith("renamed.ipynb")
    lab.run_cell(2)
    expect(second.root.locator(".vk-notice")).to_be_visible()
    expect(second.text).to_contain_text("// draft B, and more")
    revisions = second.open("History").locator("button[role=option]")
    expect(revisions.last).to_contain_text("1pass")

    second.root.get_by_label("History of").select_option(index=1)
    expect(second.panel.locator(".vk-difference")).to_contain_text("// draft A")
    second.button("Open here").click()
    expect(second.text).to_contain_text("// draft A")
    second.root.get_by_label("History of").select_option(label="This workbench")
    expect(revisions.first).to_contain_text("kept")
    assert "replaced by a draft from another workbench" in second.export("csv").path().read_text()
    second.button("Prune…").click()
    second.button("Delete").click()
    expect(revisions).to_have_count(1)

    lab.run_cell(1, f"%%glsl typed\n{SOURCE}// one")
    comment(opened(lab, 2, "edit(typed)"), "typed here")
    lab.run_cell(1, f"%%glsl typed\n{SOURCE}// two")
    opened(lab, 2)
    expect(second.root.get_by_role("alert")).to_contain_text("typed has changed in the notebook")
    second.button("Difference").click()
    expect(second.root.locator(".vk-conflict")).to_contain_text(re.compile(r"\+.*typed here.*-// two"))
    second.button("Load the cell's text").click()
    expect(second.text).to_contain_text("// two")
    assert "typed here" in second.export("html").path().read_text()
