"""Talking to a workbench as its page does, with no browser."""

import queue
import time

PATIENCE_SECONDS = 25  # only a failing test waits this long


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return found


def state(workbench):
    return workbench.get_state("_state")["_state"]


def ask(workbench, method, **arguments):
    """The answer's value, or its error as text."""
    answers = queue.Queue()
    workbench.comm.send = lambda data, **_: "request" in data["content"] and answers.put(data["content"])
    workbench._handle_custom_msg({"request": "1", "method": method, "arguments": arguments}, [])
    answer = answers.get(timeout=120)
    return answer["error"] or answer["value"]


def study(workbench, name, **options):
    """What a button's job has to show, once it is done."""
    before = state(workbench).get(f"study:{name}")
    assert ask(workbench, "study", study=name, **options) is None
    return wait_until(lambda: (found := state(workbench).get(f"study:{name}")) != before and found)


def type_in(workbench, path, text):
    assert ask(workbench, "edit", edits=[{"name": str(path), "text": text}], run=False) is None
