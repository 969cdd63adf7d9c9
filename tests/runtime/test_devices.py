"""Naming a device, sending one to another process, and hearing why no back end will do."""

import copy
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
import swiftshader
from samples import SCALES, buffers, passes, scale, shader

import vkkit
from vkkit.runtime import device as choosing
from vkkit.runtime import spawn
from vkkit.runtime.adapters import Adapter, pick_adapter


def test_device_takes_a_gpus_name():
    assert passes(vkkit.check(scale(), SCALES.at(), device="LLVMpipe")).device.name.startswith("llvmpipe")
    assert vkkit.bench(scale(), SCALES.at(), device="llvmpipe", budget=0.01).device.backend == "vulkan"
    with pytest.raises(vkkit.UsageError, match=r"'vulcan' is not a back end \(auto.*There is: .*llvmpipe"):
        vkkit.check(scale(), SCALES.at(), device="vulcan")


def test_a_device_can_be_constructed():
    own = vkkit.Device("vulkan", "llvm")
    assert own.info == vkkit.device("vulkan", "llvmpipe").info and own.name == own.info.name
    own.close()
    with pytest.raises(vkkit.SetupError, match="no device has 'absent'"):
        _ = vkkit.Device("vulkan", "absent").info
    for wrong in (("cuda",), (3,), ("vulkan", 0)):
        with pytest.raises(vkkit.UsageError):
            vkkit.Device(*wrong)


def test_a_device_and_its_description_reach_another_process():
    devices = [vkkit.device(), vkkit.device("wgpu").isolated(), vkkit.device("sim", subgroup_size=8)]
    script = """import pickle, sys
print([(repr(device), device.info == info) for device, info in pickle.load(sys.stdin.buffer)])"""
    sent = pickle.dumps([(device, device.info) for device in devices])
    printed = subprocess.check_output([sys.executable, "-c", script], input=sent)
    assert printed.decode().strip() == str([(repr(device), True) for device in devices])
    assert pickle.loads(pickle.dumps(vkkit.device())) is vkkit.device()


def test_each_back_end_says_why_it_cannot_run_a_kernel():
    with pytest.raises(vkkit.UnsupportedError) as caught:
        vkkit.check(scale(subgroup_size=2), SCALES.at())
    _, wgpu, vulkan = str(caught.value).splitlines()
    assert "wgpu: wgpu cannot require a subgroup size" in wgpu
    assert "vulkan: the kernel requires subgroup size 2" in vulkan


@pytest.mark.parametrize("compiler", ["auto", "naga"])
def test_a_limit_on_every_back_end_is_one_finding_with_its_figures(compiler):
    kernel = shader(buffers(dst="float"), "dst[0] = 1;", groups=(1, 70_000), compiler=compiler)
    (finding,) = vkkit.check(kernel, vkkit.Case().expect(dst=[1.0])).findings
    assert finding.kind == "limit" and "wgpu: " in finding.message and "vulkan: " in finding.message
    assert finding.figures == {"resource": "workgroup_count", "need": 70_000, "limit": 65_535}


@pytest.mark.parametrize("step", [1, -1])
def test_lavapipe_comes_before_swiftshader_and_after_any_gpu(step):
    drivers = [
        Adapter("SwiftShader Device (Subzero)", "cpu", "SwiftShader driver "),
        Adapter("llvmpipe (LLVM 15.0.6, 256 bits)", "cpu", "llvmpipe Mesa 22.3.6 (LLVM 15.0.6)"),
        Adapter("llvmpipe (LLVM 23.1.1, 256 bits)", "cpu", "llvmpipe Mesa 26.2.3 (LLVM 23.1.1)"),
    ]

    def picked(adapters, wanted=None):
        index, names = pick_adapter(adapters[::step], wanted)
        return names[index]

    assert picked(drivers) == drivers[2].name and picked(drivers, "swift") == drivers[0].name
    assert picked([*drivers, Adapter("Mali-G610", "integrated", "panvk")]) == "Mali-G610"


def test_a_copy_of_an_isolated_device_is_not_the_shared_one():
    own = vkkit.device("sim").isolated()
    assert copy.copy(own) is own and copy.deepcopy(own) is own


OLD = r"llvmpipe .* has Vulkan 1\.1, and the vulkan back end needs 1\.2"


@pytest.fixture
def old_lavapipe(tmp_path):
    """The manifest of a lavapipe that has Vulkan 1.1."""
    manifest = json.loads(next(Path(sys.prefix).glob("share/vulkan/icd.d/lvp*.json")).read_text())
    source, library = Path(__file__).with_name("old_driver.c"), tmp_path / "old.so"
    define = f'-DDRIVER="{manifest["ICD"]["library_path"]}"'
    subprocess.run(["cc", "-shared", "-fPIC", define, source, "-o", library, "-ldl"], check=True)
    manifest["ICD"]["library_path"] = str(library)
    (tmp_path / "old.json").write_text(json.dumps(manifest))
    return str(tmp_path / "old.json")


def test_a_vulkan_1_1_device_is_reported_with_the_reason(monkeypatch, old_lavapipe):
    monkeypatch.setenv("VK_DRIVER_FILES", old_lavapipe)
    with pytest.raises(vkkit.SetupError, match=OLD):
        _ = vkkit.Device("vulkan").info
    monkeypatch.setenv("VK_DRIVER_FILES", f"{old_lavapipe}:{swiftshader.manifest()}")
    with pytest.raises(vkkit.SetupError, match=OLD + ".*There is: SwiftShader"):
        _ = vkkit.Device("vulkan", "llvmpipe").info
    with pytest.warns(UserWarning, match=OLD + ".*on the CPU, on SwiftShader"):
        _ = vkkit.Device("vulkan").info
    doctor = subprocess.run([sys.executable, "-m", "vkkit", "doctor"], capture_output=True, text=True)
    assert re.search("note: " + OLD, doctor.stdout), doctor.stdout


def test_where_wgpu_has_devices_of_its_own_auto_keeps_the_direct_back_end(monkeypatch):
    """As on macOS, where wgpu drives Metal. Here it sees only SwiftShader, and the other only lavapipe."""
    usual, apart = spawn._environment, {"wgpu": {"VK_DRIVER_FILES": swiftshader.manifest()}}
    monkeypatch.setattr(spawn, "_environment", lambda one: usual(one) | apart.get(one.backend, {}))
    monkeypatch.setattr(choosing, "_WGPU_USES_VULKAN", False)
    auto = vkkit.Device()
    checked = passes(vkkit.check(scale(), SCALES.at(), device=auto)).device
    assert checked.backend == "vulkan" and checked.name.startswith("llvmpipe")
    assert "There is: SwiftShader" in str(choosing.absent_backends(auto)["wgpu"])
    auto.close()
