"""Mesa's RADV for the tests. It is unpacked and not installed, since its package has a lavapipe too."""

import fcntl
import json
import os
import subprocess


def manifest(folder):
    """The one that VKKIT_RADV names, or else that of the system's package, which is kept in `folder`."""
    if given := os.environ.get("VKKIT_RADV"):
        return given
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return _unpacked(folder)


def _unpacked(folder):
    if not (ours := folder / "radeon.json").exists():
        # With lists of its own, apt needs no root and changes nothing outside the folder.
        (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
        apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
        for words in (["update"], ["download", "mesa-vulkan-drivers"]):
            subprocess.run([*apt, *words], cwd=folder, check=True)
        subprocess.run(["dpkg-deb", "-x", max(folder.glob("*.deb")), folder], check=True)
        described = json.loads(next(folder.glob("usr/share/vulkan/icd.d/radeon*")).read_text())
        described["ICD"]["library_path"] = str(next(folder.glob("usr/lib/*/libvulkan_radeon.so")))
        ours.write_text(json.dumps(described))
    return str(ours)
