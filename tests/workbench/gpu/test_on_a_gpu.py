"""What only a GPU shows of the workbench. This folder is collected only when it is named.

Each test leaves what the page would get in a JSON file, for `replay.py`. The files go to the folder
$WORKBENCH_RECORDINGS, or else to pytest's temporary one. No shader here hangs or leaves its buffers.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from messages import ask, state, study, type_in
from scale_shader import FAMILY, RIGHT, SOURCE, make

import vkkit

# Each invocation keeps LIVE values through a loop whose length the compiler cannot know.
PRESSURE = """#version 450
#extension GL_EXT_control_flow_attributes : require
#ifndef LIVE
#define LIVE 4
#endif
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Src { float src[]; };
layout(binding = 1) writeonly buffer Dst { float dst[]; };
layout(push_constant) uniform Push { uint n; uint rounds; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i >= n) return;
    float kept[LIVE];
    [[unroll]] for (uint k = 0; k < LIVE; k++) kept[k] = src[(i + k) % n];
    for (uint turn = 0; turn < rounds; turn++) {
        [[unroll]] for (uint k = 1; k < LIVE; k++) kept[k] = max(kept[k], kept[k - 1]);
    }
    float least = kept[0];
    [[unroll]] for (uint k = 1; k < LIVE; k++) least = min(least, kept[k]);
    dst[i] = least;
}
"""


@pytest.fixture
def record(tmp_path):
    def record(workbench, name, tab):
        """Save the state and what `tab` shows, and return the two."""
        _ = workbench.report  # waits for the whole run
        shown = ask(workbench, "show", tab=tab)
        folder = Path(os.environ.get("WORKBENCH_RECORDINGS", tmp_path))
        folder.mkdir(parents=True, exist_ok=True)
        recording = {"state": state(workbench) | {"activity": None}, "tab": tab, "shown": shown}
        (folder / f"{name}.json").write_text(json.dumps(recording))
        return state(workbench)["result"], shown

    return record


def test_the_device_is_a_gpu(vulkan):
    assert vulkan.info.kind != "cpu", vulkan.info


def test_registers_and_spills(edit, shader, record):
    shader.write_text(PRESSURE)
    values = np.random.default_rng(0).random(65_536, np.float32)
    # Every value becomes the largest so far, so the least is the first.
    workbench = edit(shader, vkkit.Case(src=values, n=values.size, rounds=8).expect(dst=values), timeout=30)
    workbench.pin()
    few, _ = record(workbench, "registers", "driver")
    workbench.set(LIVE=400)  # more than any GPU has registers for one invocation
    many, shown = record(workbench, "spills", "driver")
    assert (few["verdict"], many["verdict"]) == ("pass", "pass")

    (before, *no_spill), (after, *spill) = (line["resources"].split(", ") for line in (few, many))
    assert before.endswith(" registers") and after.endswith(" registers"), shown
    before, after = before.split()[0], after.split()[0]
    assert 0 < int(before) < int(after)
    assert not no_spill and spill, shown
    table = shown["tables"][0]
    assert table["header"] == ["", "pinned #1", "revision 2", "change"]
    assert [before, after, f"+{int(after) - int(before)}"] in [row[1:] for row in table["rows"]]
    name, _, amount = spill[0].rpartition(" ")
    assert [name, "0", amount, f"+{amount}"] in table["rows"]


def test_printed_lines(edit, shader, record):
    source = SOURCE.replace("\n", "\n#extension GL_EXT_debug_printf : require\n", 1)
    source = source.replace(RIGHT, RIGHT + '\n    debugPrintfEXT("dst[%u] = %.2f", i, scaled(src[i]));')
    shader.write_text(source)
    values = np.arange(100, dtype=np.float32) / 4
    cases = [vkkit.Case(src=values, n=100).expect(dst=2 * values), FAMILY.at(n=5000)]
    workbench = edit(shader, cases, timeout=30)
    workbench.set(case="#0")
    line, shown = record(workbench, "printed", "printed")
    assert (line["verdict"], line["printed"], shown["warning"]) == ("pass", "100", "")
    assert sorted(shown["text"].split("\n")) == sorted(f"dst[{i}] = {i / 2:.2f}" for i in range(100))

    workbench.set(case="#1")
    line, shown = record(workbench, "printed-too-many", "printed")
    lines = shown["text"].split("\n")
    assert (line["verdict"], line["printed"]) == ("pass", f"{len(lines):,}+") and shown["warning"]
    assert all(text.startswith("dst[") for text in lines)


def test_an_edit_that_changes_nothing_is_the_same(edit, shader, record):
    source = SOURCE.replace("local_size_x = 64", "local_size_x = 512")
    shader.write_text(source)
    workbench = edit(shader, vkkit.Family(make, n=[1 << 24]), timeout=30)
    workbench.pin()
    changes = []
    while len(changes) < 5 and "same as #1" not in changes:  # noise may leave an edit's verdict unclear
        type_in(workbench, shader, f"{source}// {len(changes)}\n")
        changes.append(record(workbench, "same", "compare")[0]["change"]["text"])
    assert "error" not in study(workbench, "compare", mode="warm", everywhere=False)
    _, shown = record(workbench, "same", "compare")
    assert changes[-1] == "same as #1" and set(changes[:-1]) <= {"no clear change from #1"}, changes
    assert ": same (" in shown["html"]
