"""Mesa's RADV and shim for the tests. They are unpacked and not installed, as RADV comes with a lavapipe."""

import fcntl
import json
import os
import platform
import subprocess
from contextlib import contextmanager


def manifest(folder):
    """The one that VKKIT_RADV names, or else that of the system's package, which is kept in `folder`."""
    if given := os.environ.get("VKKIT_RADV"):
        return given
    with _locked(folder):
        if not (folder / "radeon.json").exists():
            _unpack(folder, "mesa-vulkan-drivers")
    return str(folder / "radeon.json")


def with_shim(folder):
    """vkkit's variables for a RADV and its shim. Debian 12 has the shim only in its backports."""
    with _locked(folder):
        if not (folder / "radeon.json").exists():
            packages = ["mesa-vulkan-drivers", "mesa-drm-shim", "libdrm2", "libdrm-amdgpu1"]
            if platform.freedesktop_os_release().get("VERSION_CODENAME") == "bookworm":
                mirror, key = _mirror(), "/usr/share/keyrings/debian-archive-keyring.gpg"
                (folder / "sources.list").write_text(
                    f"deb [signed-by={key}] {mirror} bookworm-backports main"
                )
                packages = [f"{name}/bookworm-backports" for name in packages]
            _unpack(folder, *packages)
    shim = next(folder.glob("usr/lib/*/libamdgpu_noop_drm_shim.so"))
    return {"VKKIT_RADV": str(folder / "radeon.json"), "VKKIT_AMDGPU_SHIM": str(shim)}


def _mirror():
    """Where this machine's apt gets Debian 12."""
    asked = ["apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)", "Release: bookworm"]
    return subprocess.check_output(asked, text=True).split()[0]


@contextmanager
def _locked(folder):
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _apt(folder, *words):
    """With lists of its own, apt needs no root and changes nothing outside the folder."""
    (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
    options = [f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}"]
    if (sources := folder / "sources.list").exists():
        options += [f"-oDir::Etc::SourceList={sources}", "-oDir::Etc::SourceParts=/dev/null"]
    return subprocess.check_output(["apt-get", "-qq", *options, *words], cwd=folder, text=True)


def _unpack(folder, *packages):
    """Unpack them, and last of all write a manifest with the driver's whole path."""
    _apt(folder, "update")
    _apt(folder, "download", *packages)
    for package in sorted(folder.glob("*.deb")):
        subprocess.run(["dpkg-deb", "-x", package, folder], check=True)
    described = json.loads(next(folder.glob("usr/share/vulkan/icd.d/radeon*")).read_text())
    described["ICD"]["library_path"] = str(next(folder.glob("usr/lib/*/libvulkan_radeon.so")))
    (folder / "radeon.json").write_text(json.dumps(described))
