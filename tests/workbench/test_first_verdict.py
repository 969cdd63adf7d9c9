"""The first verdict on a shader that is slow to compile. Each test says how slow, so that none is timed."""

import pytest
from messages import ask, state, type_in
from scale_shader import RACE, RIGHT, SOURCE

import vkkit
from vkkit.workbench import second_look
from vkkit.workbench.first_verdict import ON_DEVICE, ON_SIMULATOR


@pytest.fixture
def slow(edit, shader, monkeypatch):
    """Gives a workbench that takes its shader for a slow one, and a list of the lines that it sends."""
    monkeypatch.setattr(second_look, "_PAUSE_SECONDS", float("inf"))

    def slow(way):
        workbench = edit(vkkit.Kernel(shader, optimize=True), second_look=way == ON_SIMULATOR)
        first, lines, publish = workbench._loop.evaluator._first, [], workbench._channel.publish
        assert workbench.report.ok
        first._checking.extend([20.0] * 3)
        first._optimising, first._simulator_started = 10.0, True

        def recording(**parts):
            lines.extend(filter(None, [parts.get("result")]))
            publish(**parts)

        workbench._channel.publish = recording
        return workbench, lines

    return slow


@pytest.mark.parametrize("way", [ON_DEVICE, ON_SIMULATOR])
@pytest.mark.parametrize("verdict", ["pass", "fail"])
def test_it_is_marked_and_the_true_one_follows(slow, shader, way, verdict):
    workbench, lines = slow(way)
    type_in(workbench, shader, SOURCE.replace(RIGHT, f"dst[i] = {2 if verdict == 'pass' else 3} * src[i];"))
    report = workbench.report
    first, *later = lines
    assert (first["verdict"], first["unoptimised"], first["provisional"]) == (verdict, way, True)
    assert {(line["verdict"], line["unoptimised"]) for line in later} == {(verdict, "")}
    assert report.kernel.optimize and report.device.backend == "vulkan"
    assert list(workbench._loop.journal.summaries(10)) == [1, 2]


def test_what_only_the_simulator_saw_is_not_taken_back(slow, shader):
    workbench, lines = slow(ON_SIMULATOR)
    type_in(workbench, shader, RACE)
    assert [found.kind for found in workbench.report.findings] == ["race"]
    assert {line["verdict"] for line in lines} == {"fail"}


def test_it_never_stands_in_for_a_verdict_that_did_not_come(slow, shader):
    workbench, lines = slow(ON_DEVICE)
    publish = workbench._channel.publish

    def stopping(**parts):
        publish(**parts)
        if parts.get("result"):
            workbench._loop.stop()

    workbench._channel.publish = stopping
    type_in(workbench, shader, SOURCE + "// edited\n")
    with pytest.raises(vkkit.StoppedError):
        _ = workbench.report
    assert [line["unoptimised"] for line in lines] == [ON_DEVICE]
    assert state(workbench)["problem"]["kind"] == "stopped"
    assert ask(workbench, "show", tab="output")["serial"] == state(workbench)["serial"]


def test_a_change_of_case_needs_none(slow):
    workbench, lines = slow(ON_DEVICE)
    workbench.set(n=7)
    assert workbench.report.ok and not any(line["unoptimised"] for line in lines)
