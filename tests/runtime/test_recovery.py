"""Hangs, crashes and stray accesses. They run on the CPU driver, whatever else the machine has."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from samples import SCALES, buffers, kinds, passes, scale, shader

import vkkit
from vkkit import Case
from vkkit.runtime.device import session_of

# lavapipe ends any loop after 65,535 turns, so the length comes from the grid.
ENDLESS = shader(
    buffers(dst="float"),
    "float x = i; for (int n = 0; n < 60000; n++) x = sin(x) + 1; if (x < 0) dst[0] = x;",
    groups=(60000, 1000),
)
ANY = Case().expect(dst=np.zeros(64))


@pytest.fixture(params=["wgpu", "vulkan"])
def cpu(request):
    made = vkkit.device(request.param, "llvmpipe").isolated()
    passes(vkkit.check(scale(), SCALES.at(), device=made))
    yield made
    made.close()


def worker_of(device):
    return psutil.Process(session_of(device).worker._process.pid)


def when_busy(worker, action):
    """Act once the worker has spent a while on a dispatch."""
    start = worker.cpu_times().user

    def wait():
        while worker.cpu_times().user < start + 0.3:
            threading.Event().wait(0.01)
        action()

    threading.Thread(target=wait, daemon=True).start()


def test_a_driver_that_is_still_compiling_is_no_finding(cpu, monkeypatch):
    monkeypatch.setattr("vkkit.runtime.session.COMPILING_SECONDS", 0)
    # It takes seconds to compile, and its compiling never ends here, so no cache has it.
    body = "".join(f"x = sin(x * {i}.5) + cos(x);" for i in range(1000))
    source = f"""#version 450
    layout(binding = 0) buffer B {{ float dst[]; }};
    void main() {{ float x = dst[0]; {body} dst[0] = x; }}"""
    slow = vkkit.Kernel(source=source, groups=1)
    with pytest.raises(vkkit.UnsupportedError, match="still compiling"):
        vkkit.run(slow, vkkit.Case(dst=np.zeros(1, np.float32)), device=cpu, timeout=0.01)


def test_a_hang_is_a_timeout_and_the_next_call_works(cpu):
    worker = worker_of(cpu)
    assert kinds(vkkit.check(ENDLESS, ANY, device=cpu, timeout=0.3)) == {"timeout"}
    assert not worker.is_running()
    passes(vkkit.check(scale(), SCALES.at(), device=cpu))


def test_a_worker_that_dies_in_a_dispatch_is_a_crash(cpu):
    worker = worker_of(cpu)
    when_busy(worker, worker.kill)
    assert kinds(vkkit.check(ENDLESS, ANY, device=cpu)) == {"crash"}
    passes(vkkit.check(scale(), SCALES.at(), device=cpu))


def test_an_interrupt_ends_the_dispatch(cpu):
    worker = worker_of(cpu)
    when_busy(worker, lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        vkkit.check(ENDLESS, ANY, device=cpu)
    assert not worker.is_running()
    passes(vkkit.check(scale(), SCALES.at(), device=cpu))


def test_close_stops_a_call_in_another_thread(cpu):
    when_busy(worker_of(cpu), cpu.close)
    with pytest.raises(vkkit.StoppedError):
        vkkit.check(ENDLESS, ANY, device=cpu)


def test_a_wild_address_crashes_the_driver_and_nothing_else():
    kernel = shader(
        "#extension GL_EXT_buffer_reference : require\nlayout(buffer_reference) buffer Far { float x; };"
        + buffers(dst="float"),
        "Far(uint64_t(4096 + i * 16)).x = 1; dst[i] = 0;",
    )
    cpu = vkkit.device("vulkan", "llvmpipe")
    (finding,) = vkkit.check(kernel, ANY, device=cpu).findings
    assert finding.kind == "crash" and "Segmentation fault" in finding.message
    passes(vkkit.check(scale(), SCALES.at(), device=cpu))


def test_robust_access_reads_zeros_past_the_end():
    kernel = shader(buffers(src="float", dst="float"), "dst[i] = src[i];", robust=True)
    case = Case(src=np.ones(32)).expect(dst=np.arange(64) < 32)
    for backend in ("auto", "vulkan"):
        passes(vkkit.check(kernel, case, device=vkkit.device(backend, "llvmpipe")))


def test_no_worker_outlives_a_parent_that_is_killed():
    script = "import vkkit, sys; vkkit.device('vulkan', 'llvmpipe'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        parent.stdout.readline()
        (worker,) = psutil.Process(parent.pid).children()
        parent.kill()
    for _ in range(2000):
        try:
            if worker.status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        threading.Event().wait(0.01)
    pytest.fail("the worker is still running")


def test_an_edit_uploads_nothing_again(device):
    case = SCALES.at(n=9999)
    passes(vkkit.check(scale(), case, device=device))
    before = device.memory.uploaded
    passes(vkkit.check(scale("src[i] * k", "k * src[i]"), case, device=device))
    assert device.memory.uploaded == before > 0


def test_threads_share_a_device(device):
    with ThreadPoolExecutor(4) as pool:
        reports = pool.map(
            lambda n: vkkit.check(scale(), SCALES.at(n=n, seed=n), device=device), range(500, 540)
        )
    assert all(reports)
