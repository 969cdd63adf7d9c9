"""The two ways to make Mesa's RADV take itself for a chip that is not there, each a worker's environment.

Mesa's drm-shim is a preloaded library that answers in place of the kernel's driver, with what a real card
once answered. Older versions of RADV also have a device of their own, which RADV_FORCE_FAMILY turns on.
"""

from __future__ import annotations

import os
import re
import sysconfig
from pathlib import Path
from typing import NamedTuple

from vkkit.errors import SetupError

MANIFEST_VARIABLE = "VKKIT_RADV"  # names the manifest of a RADV that the loader would not find
SHIM_VARIABLE = "VKKIT_AMDGPU_SHIM"  # names a shim that is not in the system's folders
_SHIM = "libamdgpu_noop_drm_shim.so"
# conda's Python would load conda's libdrm, which reaches `stat` by an old name that the shim does not catch.
_LIBDRM = ("libdrm.so.2", "libdrm_amdgpu.so.1")
_MULTIARCH = sysconfig.get_config_var("MULTIARCH") or ""
_SYSTEM_FOLDERS = (Path("/usr/lib", _MULTIARCH), Path("/usr/lib64"), Path("/usr/lib"))
_OTHER_NAME = {"gfx1100": "navi31", "navi31": "gfx1100"}  # Mesa renamed this chip


class Disguise(NamedTuple):
    """An environment in which RADV may offer a device of one chip."""

    chip: str  # as it would stand in the device's name
    variables: tuple[tuple[str, str], ...]


def disguises(chip: str) -> tuple[Disguise, ...]:
    """Those to try, in order. The shim comes first, as it has a real card's limits. It knows fewer chips."""
    # A shader from RADV's cache would come without its machine code.
    common = {"RADV_DEBUG": "nocache", "VK_LOADER_DRIVERS_SELECT": "*radeon*"}
    if manifest := os.environ.get(MANIFEST_VARIABLE):
        common |= {"VK_DRIVER_FILES": manifest, "VK_ICD_FILENAMES": manifest, "VK_LOADER_DRIVERS_SELECT": "*"}
    names = list(filter(None, (chip, _OTHER_NAME.get(chip))))
    ways = [(name, {"RADV_FORCE_FAMILY": name}) for name in names]
    if preloaded := _preloaded():
        ways[:0] = [(name, {"AMDGPU_GPU_ID": name, "LD_PRELOAD": preloaded}) for name in names]
    return tuple(Disguise(name, tuple((common | own).items())) for name, own in ways)


def is_unknown_chip(error: SetupError) -> bool:
    """Whether a worker failed to start because RADV or the shim has no chip of that name."""
    return "Unknown family" in str(error) or "Failed to find amdgpu GPU" in str(error)


def _preloaded() -> str:
    """LD_PRELOAD for the shim, with the libdrm that lies beside it or else the system's; "" with no shim."""
    given = os.environ.get(SHIM_VARIABLE)
    shim = Path(given).absolute() if given else _find(_SHIM)
    if shim is None:
        return ""
    if not shim.is_file():
        raise SetupError(f"{SHIM_VARIABLE} should name Mesa's {_SHIM}, but {shim} is no file")
    if re.search(r"[ :]", str(shim)):
        raise SetupError(f"Linux cannot preload {shim}, as its path has a space or a colon. Move it")
    return " ".join(str(path) for path in (shim, *(_find(name, shim.parent) for name in _LIBDRM)) if path)


def _find(library: str, *first: Path) -> Path | None:
    return next((path for folder in (*first, *_SYSTEM_FOLDERS) if (path := folder / library).is_file()), None)
