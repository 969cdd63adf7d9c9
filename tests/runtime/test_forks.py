"""A child that is forked while other threads are inside vkkit."""

import subprocess
import sys
from pathlib import Path

import pytest

PRELUDE = """
import os, signal, sys, threading, time
import vkkit

def check(**settings):
    from samples import SCALES, scale
    return vkkit.check(scale(**settings), SCALES.at(), device="vulkan").ok

def fork_and_check():
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(not check(defines={"CHILD": os.getpid()}))
    assert os.waitpid(child, 0)[1] == 0, "the child hung or failed"

def start(work):
    thread = threading.Thread(target=work)
    thread.start()
    return thread

inside, done = threading.Event(), threading.Event()

def pause(_=None):
    inside.set()
    done.wait()
    return 1
"""
HOLDERS = {
    "compiling": "thread = start(lambda: check(defines={'A': pause}))",
    "the device": """
from vkkit.runtime.device import session_of
def hold():
    device = vkkit.device("vulkan")
    with session_of(device).locked(), device._pool._lock:
        pause()
thread = start(hold)
""",
    "importing": """
class Slow:
    def find_spec(self, name, *_):
        if name == "vkkit.model.kernel" and not inside.is_set():
            inside.set()
            time.sleep(0.1)
sys.meta_path.insert(0, Slow())
thread = start(lambda: vkkit.check)
""",
    "the compiler": """
from vkkit.glsl import shaderc
def slowly(size, real=threading.stack_size):
    inside.set()
    time.sleep(0.1)
    return real(size)
threading.stack_size = slowly
thread = start(lambda: check(defines={"NEW": time.time_ns()}))
""",
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_child_can_check_whatever_another_thread_held(holder):
    script = f"{PRELUDE}\n{HOLDERS[holder]}\ninside.wait()\ntry: fork_and_check()\nfinally: done.set()\n"
    script += "thread.join()\nassert check()"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
