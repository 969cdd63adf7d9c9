"""Whatever happens to a call, it gives the right answer or a clear error, and the next one works."""

import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from samples import SCALES, buffers, kinds, passes, scale, shader

import vkkit
from vkkit import Case
from vkkit.runtime.device import session_of

ROUNDS = int(os.environ.get("DISTURBANCE_ROUNDS", 1))
RIGHT, WRONG = scale(), scale("i < n", "i < n - 1")
VERBS = {
    "run": lambda case, device: vkkit.run(RIGHT, case, device=device),
    "check": lambda case, device: vkkit.check(RIGHT, [case] * 3, device=device),
    "bench": lambda case, device: vkkit.bench(RIGHT, case, device=device),
    "compare": lambda case, device: vkkit.compare({"a": RIGHT, "b": RIGHT}, case, device=device),
    "tune": lambda case, device: vkkit.tune(
        scale("x = 64", "x = WG"), case, {"WG": [32, 64]}, device=device, progress=False, resume=False
    ),
    "hunt": lambda case, device: vkkit.hunt(RIGHT, SCALES, device=device),
    "roofline": lambda case, device: vkkit.roofline(device=device),
}


def isolated(backend):
    return vkkit.device(backend, "llvmpipe").isolated()


def workers(device):
    return [session.worker._process for session in device._pool.sessions]


@pytest.mark.parametrize("backend", ["wgpu", "vulkan"])
def test_a_worker_killed_at_any_moment_never_gives_a_wrong_answer(backend):
    device, rng = isolated(backend), random.Random(0)
    for seed in range(4 * ROUNDS):
        case = SCALES.at(n=rng.choice([10, 2_000_000]), seed=seed)
        passes(vkkit.check(RIGHT, SCALES.at(), device=device))
        (worker,) = workers(device)
        killer = threading.Timer(rng.uniform(0, 0.1), worker.kill)
        killer.start()
        while killer.is_alive():
            for kernel, expected in ((RIGHT, set()), (WRONG, {"unwritten"})):
                report = vkkit.check(kernel, case, device=device)
                if kinds(report) != expected:
                    assert kinds(report) == {"crash"} and "by another program" in report.findings[0].message
        worker.wait()
    passes(vkkit.check(RIGHT, case, device=device))
    device.close()


def test_a_worker_killed_as_it_starts_is_tried_again():
    device = isolated("auto")
    known = set(psutil.Process().children())

    def kill_the_newcomer():
        while not (new := set(psutil.Process().children()) - known):
            time.sleep(0.002)
        new.pop().kill()

    threading.Thread(target=kill_the_newcomer, daemon=True).start()
    with pytest.raises(vkkit.Error, match=r"did not start.*by another program"):
        vkkit.check(RIGHT, SCALES.at(), device=device)
    assert passes(vkkit.check(RIGHT, SCALES.at(), device=device)).device.backend == "wgpu"
    device.close()


@pytest.fixture(scope="module")
def interrupted():
    device = isolated("vulkan")
    yield device
    device.close()


# An interrupt that lands in a finalizer is lost, as anywhere in Python, and the user presses again.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_can_be_interrupted_at_any_moment(interrupted, verb):
    rng = random.Random(verb)
    for seed in range(ROUNDS):
        case, heard = SCALES.at(n=200_000, seed=seed), threading.Event()

        def press(delay, heard=heard):
            while not heard.wait(delay):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                delay = 3

        presser = threading.Thread(target=press, args=[rng.uniform(0.02, 0.3)])
        with pytest.raises(KeyboardInterrupt):
            try:
                presser.start()
                while True:
                    VERBS[verb](case, interrupted)
            finally:
                heard.set()
        presser.join()
        with ThreadPoolExecutor(1) as other:  # which would wait for ever for a lock that was left held
            passes(other.submit(vkkit.check, RIGHT, case, device=interrupted).result(60))


def test_a_call_is_not_blamed_for_the_one_that_it_waited_for():
    device = isolated("vulkan")
    passes(vkkit.check(RIGHT, SCALES.at(), device=device))
    (session,) = device._pool.sessions
    endless = shader(
        buffers(dst="float"),
        "float x = i; for (int n = 0; n < 60000; n++) x = sin(x) + 1; if (x == 1.5) dst[0] = x;",
        groups=(60000, 1000),
    )
    with ThreadPoolExecutor(3) as pool:
        guilty = pool.submit(
            vkkit.check, endless, Case().expect(dst=np.zeros(64)), device=device, timeout=0.5
        )
        while not session._depth and not guilty.done():
            time.sleep(0.002)
        waiting = [pool.submit(vkkit.check, RIGHT, SCALES.at(seed=seed), device=device) for seed in range(2)]
    assert kinds(guilty.result()) == {"timeout"}
    assert all(passes(future.result()) for future in waiting)
    (worker,) = workers(device)
    device.close()
    assert worker.poll() is not None


NOTEBOOK = """
import sys, vkkit
from samples import SCALES, scale
for i in range(15):
    report = vkkit.check(scale("* k", f"* k * {i + 1} / {i + 1}"), SCALES.at(seed=int(sys.argv[1])))
    report.save(sys.argv[2])
    assert report.ok and vkkit.read(sys.argv[2]).ok
"""


def test_two_notebooks_share_a_cache_a_device_and_a_file(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "VKKIT_CACHE_DIR": str(tmp_path)}
    commands = [[sys.executable, "-c", NOTEBOOK, seed, tmp_path / "r.json"] for seed in "12"]
    notebooks = [subprocess.Popen(command, env=environment) for command in commands]
    assert [notebook.wait() for notebook in notebooks] == [0, 0]


def test_edits_leave_descriptors_buffers_and_pipelines_flat(device):
    """benchmarks/endurance.py does the same ten thousand times, and watches memory too."""
    session = session_of(device)
    processes = psutil.Process(), psutil.Process(session.worker._process.pid)
    kernel = shader(buffers(dst="uint") + "layout(constant_id = 0) const uint K = 0;", "dst[i] = K;")

    def after(edits):
        for edit in edits:
            passes(
                vkkit.check(
                    kernel.replace(constants={0: edit}), Case().expect(dst=[edit] * 64), device=device
                )
            )
        return [process.num_fds() for process in processes], len(session._pipelines), len(session._buffers)

    first, second = after(range(35)), after(range(35, 45))
    assert np.all(np.array(second[0]) <= first[0]) and second[1:] == first[1:]
