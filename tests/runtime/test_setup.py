"""Machines that lack something, and limits of memory."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest
from samples import SCALES, buffers, passes, scale, shader

import vkkit
from vkkit import Case, host, native
from vkkit.glsl import compile as compiling
from vkkit.runtime.device import session_of
from vkkit.runtime.job import Buffer, Job
from vkkit.runtime.limits import enforce_limits


@pytest.fixture
def without(monkeypatch):
    """Hide ways of finding a compiler."""

    def hide(*finders):
        for finder in finders:
            monkeypatch.setattr(compiling, finder, lambda *names: None)
        compiling.find_compiler.cache_clear()

    yield hide
    compiling.find_compiler.cache_clear()


def test_glslc_serves_where_there_is_no_library(without):
    without("find_library")
    passes(vkkit.check(scale(), SCALES.at()))
    assert compiling.find_compiler("auto").name == "glslc"


def test_no_compiler_names_the_package(without):
    without("find_library", "find_program")
    with pytest.raises(
        vkkit.Error, match=r"no GLSL compiler.*vkkit setup.*conda-forge shaderc.*apt install libshaderc1"
    ):
        scale().compile()


def test_no_driver_names_the_package_once_and_a_later_call_finds_it(monkeypatch, tmp_path):
    device = vkkit.Device("auto")
    with monkeypatch.context() as patch:
        patch.setenv("VK_DRIVER_FILES", str(tmp_path / "absent.json"))  # the loader then looks nowhere else
        with pytest.raises(
            vkkit.Error, match=r"no Vulkan driver.*vkkit setup.*mesa-lavapipe.*mesa-vulkan-drivers"
        ) as caught:
            vkkit.check(scale(), SCALES.at(), device=device)
    assert str(caught.value).count("conda install") == 1
    passes(vkkit.check(scale(), SCALES.at(), device=device))
    device.close()


def test_a_process_that_cannot_start_is_an_error_and_leaks_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    before = psutil.Process().num_fds()
    with pytest.raises(vkkit.Error, match="cannot start a process for the vulkan back end"):
        vkkit.check(scale(), SCALES.at(), device=vkkit.Device("vulkan"))
    assert psutil.Process().num_fds() <= before


@pytest.mark.parametrize(
    ("platform", "file", "advice"),
    [
        ("win32", "bin/shaderc_shared.dll", "the Vulkan SDK"),
        ("darwin", "lib/libshaderc_shared.1.dylib", "brew install shaderc"),
        ("linux", "lib/libshaderc_shared.so.1", "apt install libshaderc1"),
    ],
)
def test_each_system_has_its_names_in_the_vulkan_sdk(tmp_path, platform, file, advice):
    """The library is this machine's, under that system's name."""
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).symlink_to(compiling.find_compiler("shaderc").location)
    script = f"""import ctypes.util, shutil, sys, vkkit.cache
sys.platform, sys.prefix, sys.base_prefix = {platform!r}, "/nowhere", "/nowhere"
from vkkit import native
print(native.find_library("shaderc", "shaderc_shared"), native.how_to_install("compiler"))"""
    sdk = os.environ | {"VULKAN_SDK": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=sdk, text=True)
    assert printed.startswith(f"{tmp_path / file} ") and advice in printed


def test_the_environments_own_library_comes_first(monkeypatch):
    own = native.find_library("vulkan")
    monkeypatch.setenv("VULKAN_SDK", "/usr")
    assert native.find_library("vulkan") == own and native.find_library("no-such-library") is None


def test_nothing_lies_in_dev_shm(device):
    """A container has 64 MB there by default, and a process that fills it dies of a bus error."""
    passes(vkkit.check(scale(), SCALES.at(), device=device))
    session = session_of(device)
    for process in (psutil.Process(), psutil.Process(session.worker._process.pid)):
        maps = process.memory_maps()
        assert any("memfd:vkkit" in found.path for found in maps)
        assert (
            sum(found.size for found in maps if "/dev/shm" in found.path) <= 1 << 16
        )  # tqdm has a semaphore


def test_a_tensor_beyond_the_device_is_refused_before_anything_is_allocated(device):
    before = device.memory.in_use
    with pytest.raises(vkkit.ShaderError, match=r"needs 4,000,000,000,000 bytes at binding 0; .* allows"):
        kernel = shader(buffers(dst="float"), "dst[i] = 1;", groups=1)
        vkkit.run(kernel, Case(dst=vkkit.empty(10**12)), device=device)
    assert device.memory.in_use == before


def test_tensors_beyond_the_hosts_memory_are_refused(monkeypatch):
    assert 1 << 28 < host.memory_bytes() <= psutil.virtual_memory().total
    monkeypatch.setattr(host, "memory_bytes", lambda: 1_000_000)
    (finding,) = vkkit.check(scale(), Case(src=np.ones(10**6), n=1, k=1).expect(dst=np.ones(10**6))).findings
    assert finding.kind == "limit" and "this machine has no room" in finding.message


def test_tensors_that_fit_a_gpu_only_one_by_one_are_refused(vulkan):
    card = replace(vulkan.info, kind="discrete", memory_bytes=3 << 30)
    gigabyte = Buffer(1 << 30, (), 0, 0, False)
    enforce_limits(Job((gigabyte,) * 3, ()), card)
    with pytest.raises(vkkit.ShaderError, match="needs 4,294,967,296 bytes of memory, of 3,221,225,472"):
        enforce_limits(Job((gigabyte,) * 4, ()), card)
