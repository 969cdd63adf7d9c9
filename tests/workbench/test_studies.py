"""What the buttons begin: hunts, the debugger, tuning, the roofline and comparisons."""

import base64

import pytest
from messages import ask, state, study
from scale_shader import RACE, RIGHT, SOURCE

import vkkit
from vkkit.workbench.tabs import driver


def test_what_a_hunt_found_is_tried_on_every_later_edit(edit, shader):
    shader.write_text(RACE)
    workbench = edit(shader)
    assert workbench.report.ok  # the driver shows nothing
    study(workbench, "hunt", budget=20)
    assert "assert_ok" in ask(workbench, "show", tab="hunt")["test"]
    (mark, *_) = state(workbench)["result"]["marks"]
    assert (mark["kind"], {mark["line"], mark["other"]["line"]}) == ("race", {11, 12})
    workbench.source = RACE + "// this mends nothing\n"
    assert [finding.kind for finding in workbench.report.findings] == ["race"]
    ask(workbench, "set", values=state(workbench)["result"]["elsewhere"])  # Show keeps the device
    assert not workbench.report.ok and workbench.timing.device.backend == "vulkan"
    line = state(workbench)["result"]
    assert (line["elsewhere"], line["other_device"]["name"]) == (None, "the simulator")
    workbench.set(device=line["other_device"]["choice"])
    assert (workbench.report.ok, workbench.report.device.backend, workbench.timing) == (False, "sim", None)
    workbench.set(device=None)
    workbench.source = RACE.replace("// barrier", "barrier")
    assert workbench.report.ok


def test_the_debugger_has_the_subgroups_of_the_device_in_use(edit, shader):
    source = SOURCE.replace("\n", "\n#extension GL_KHR_shader_subgroup_basic : require\n", 1)
    shader.write_text(source.replace(RIGHT, "uint width = gl_SubgroupSize; dst[i] = float(width);"))
    workbench = edit(shader, device=vkkit.device("sim", subgroup_size=16), sizes={"n": 100})
    trace = study(workbench, "trace", output="dst", at=[70])
    assert trace["invocation"] == "invocation 6 of workgroup 1"
    assert [str(shader), 12, "width", "16"] in trace["assignments"]
    counts = {line["line"]: line for line in study(workbench, "lines")["lines"]}
    assert (counts[10]["executions"], counts[12]["executions"], counts[12]["written"]) == (128, 100, 400)


def test_the_values_beside_a_loop_are_of_the_turn_that_wrote_the_element(edit, shader):
    shader.write_text(SOURCE.replace(RIGHT, "for (uint k = i; k < n; k += 64)\ndst[k] = float(k);"))
    workbench = edit(vkkit.Kernel(shader, groups=1), device="sim", sizes={"n": 200})
    beside = {
        note["line"]: note["text"] for note in study(workbench, "trace", output="dst", at=[70])["beside"]
    }
    assert (beside[11], beside[12]) == ("k = 70 (last of 2)", "wrote dst[70] = 70.0")


def test_tuning_takes_only_what_is_right(edit, shader):
    shader.write_text(SOURCE.replace("local_size_x = 64", "local_size_x_id = 7"))
    workbench = edit(vkkit.Kernel(shader, constants={7: 64}))
    assert "takes an integer" in study(workbench, "tune", space={"STRIDE": "one"}, budget=5)["error"]
    best = study(workbench, "tune", space={"STRIDE": "2, 1", "7": "32"}, budget=20)["best"]
    assert best == {"constant:STRIDE": 1, "constant:7": 32}
    assert b"STRIDE" in base64.b64decode(ask(workbench, "export", tab="tune", suffix="csv"))


def test_a_baseline_from_the_call_stands_until_one_is_pinned(edit, shader):
    workbench = edit(shader, baseline=vkkit.Kernel(shader, constants={"STRIDE": 2}))
    assert (
        workbench.report.ok and state(workbench)["result"]["change"]["text"] == "the baseline is wrong here"
    )
    workbench.pin()
    assert "error" not in study(workbench, "compare", mode="warm", everywhere=False)
    assert "Against pinned #1" in ask(workbench, "show", tab="compare")["html"]


def test_the_roofline_has_no_place_for_a_wrong_shader(edit, shader):
    workbench = edit(shader)
    assert "error" not in study(workbench, "roofline", mode="warm")
    assert base64.b64decode(ask(workbench, "show", tab="roofline")["image"]).startswith(b"\x89PNG")
    workbench.set(STRIDE=2)
    assert "is wrong" in study(workbench, "roofline", mode="warm")["error"]


def test_statistics_as_a_difference():
    before, now = {"Register Count": 32, "Stack Size": 0}, {"Register Count": 255, "Stack Size": 0}
    table = driver.statistics_table(now, 5, before, "pinned #2")
    assert table.header == ["", "pinned #2", "revision 5", "change"]
    assert table.rows == [("Register Count", "32", "255", "+223"), ("Stack Size", "0", "0", "")]


@pytest.mark.parametrize(
    ("statistics", "text"),
    [
        ({}, ""),
        ({"Register Count": 40, "Binary Size": 900, "Stack Size": 0}, "40 registers"),
        ({"Register Count": 255, "Local Memory Size": 640}, "255 registers, Local Memory Size 640"),
        ({"norm: Register Count": 18, "norm: Local Memory Size": 0}, "18 registers"),
        ({"SGPRs": 48, "VGPRs": 256, "Spilled VGPRs": 12}, "256 registers, Spilled VGPRs 12"),
        ({"Push constant registers": 2, "GRF registers": 128, "Spills": 4}, "128 registers, Spills 4"),
        ({"Spill Count": 0, "Max live registers": 57}, "57 registers"),
        ({"Half-registers used": 3, "Registers used": 9, "STP Count": 2}, "9 registers, STP Count 2"),
        ({"Uniforms used": 8, "Spills": 0, "Registers used": 32}, "32 registers"),
    ],
)
def test_registers_and_spills_stand_beside_the_time(statistics, text):
    assert driver.headline(statistics) == text
