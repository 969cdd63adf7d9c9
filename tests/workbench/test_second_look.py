"""The hunt that runs unasked, and all that it gives way to."""

import threading

import pytest
from messages import ask, state, type_in, wait_until
from scale_shader import FAMILY, RACE, RIGHT, SOURCE, make

import vkkit
from vkkit.workbench import second_look


@pytest.fixture(autouse=True)
def _short(monkeypatch):
    monkeypatch.setattr(second_look, "_PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(second_look, "_BUDGET_SECONDS", 0.3)


def looked(workbench):
    return wait_until(lambda: (line := state(workbench).get("result")) and line["second_look"] and line)


def test_a_race_that_the_driver_passes_is_marked_on_its_lines(edit, shader):
    shader.write_text(RACE)
    workbench = edit(shader, second_look=True)
    line = looked(workbench)
    (mark,) = line["marks"]
    assert (line["verdict"], mark["kind"]) == ("fail", "race")
    assert {mark["line"], mark["other"]["line"]} == {11, 12}
    assert not workbench.report.ok and "race" in ask(workbench, "show", tab="hunt")["html"]

    type_in(workbench, shader, RACE + "// mends nothing\n")
    assert not workbench.report.ok
    type_in(workbench, shader, RACE.replace("// barrier();", "barrier();"))
    assert workbench.report.ok
    assert "runs pass" in looked(workbench)["second_look"]
    assert "not tried" in state(workbench)["result"]["second_look"]


class Held:
    """A family that holds each second look at its first case, until that look is told to end."""

    def __init__(self):
        self.looks, self.begun = [], threading.Semaphore(0)
        self.family = vkkit.Family(self.make, n=(1, 100))

    def make(self, draw, n):
        thread = threading.current_thread()
        if thread.name == "vkkit-unasked" and thread not in self.looks:
            self.looks.append(thread)
            self.begun.release()
            assert vkkit.background._claims.background._cancelled.wait(25)
        return make(draw, n)

    def next_look(self):
        assert self.begun.acquire(timeout=25)
        return self.looks[-1]


def test_it_gives_way_to_an_edit_a_timing_and_stop(edit, shader):
    held = Held()
    workbench = edit(shader, held.family, second_look=True)

    first = held.next_look()
    assert state(workbench)["looking"] and not state(workbench)["activity"]
    type_in(workbench, shader, SOURCE + "// edited\n")
    assert workbench.timing and not first.is_alive()

    second, alive = held.next_look(), []
    kernel = vkkit.Kernel(shader, threads=lambda a: alive.append(second.is_alive()) or a.n)
    vkkit.bench(kernel, FAMILY.at(n=64), budget=0.01)
    assert alive and not any(alive)

    third = held.next_look()  # it begins again by itself
    ask(workbench, "stop")
    third.join(25)
    workbench._loop.look_again()
    assert not held.begun.acquire(timeout=0.5)
    assert state(workbench)["result"]["verdict"] == "pass" and not state(workbench)["looking"]


def test_a_failure_gets_none_and_an_error_is_a_warning(edit, shader):
    def picky(draw, n):
        if n == 2:
            raise ValueError("not two")
        return make(draw, n)

    shader.write_text(SOURCE.replace(RIGHT, "dst[i] = 0;"))
    workbench = edit(shader, vkkit.Family(picky, n=(1, 5000)), second_look=True)
    assert not workbench.report.ok
    type_in(workbench, shader, SOURCE)
    (warning,) = wait_until(lambda: state(workbench)["result"]["warnings"])
    assert warning == "The second look could not run: ValueError: not two" and workbench.report.ok
