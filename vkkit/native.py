"""Finding native libraries and programs, and saying how to install those that are missing."""

from __future__ import annotations

import ctypes
import ctypes.util
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

# A virtual environment made from a conda one has its native files under the base prefix.
PREFIXES = tuple(
    Path(prefix, "Library" if sys.platform == "win32" else "")
    for prefix in dict.fromkeys((sys.prefix, sys.base_prefix))
    if prefix not in ("/usr", "/usr/local")  # the system finds these itself, and would list a driver twice
)
_LIBRARY_FILE = {"win32": "bin/{}.dll", "darwin": "lib/lib{}.1.dylib"}.get(sys.platform, "lib/lib{}.so.1")
# Neither macOS's linker nor the PATH of a program started from the Dock has Homebrew in it.
_HOMEBREW = (Path("/opt/homebrew"), Path("/usr/local")) if sys.platform == "darwin" else ()

_PACKAGES = {  # that provide each part on conda-forge, Debian and Homebrew
    "compiler": ("shaderc", "libshaderc1 glslc", "shaderc"),
    "driver": ("mesa-lavapipe libvulkan-loader", "mesa-vulkan-drivers libvulkan1", "molten-vk vulkan-loader"),
    "layer": ("vulkan-validation-layers", "vulkan-validationlayers", "vulkan-validationlayers"),
    "spirv-tools": ("spirv-tools", "spirv-tools", "spirv-tools"),
}


def how_to_install(part: str) -> str:
    """The commands that install "compiler", "driver", "layer" or "spirv-tools" on this system."""
    conda, debian, homebrew = _PACKAGES[part]
    system = {"win32": "the Vulkan SDK from vulkan.lunarg.com", "darwin": f"`brew install {homebrew}`"}
    return f"`conda install -c conda-forge {conda}`, or {system.get(sys.platform, f'`apt install {debian}`')}"


def _roots() -> list[Path]:
    """The folders to search before the system's: the Python environment, the Vulkan SDK, then Homebrew."""
    sdk = os.environ.get("VULKAN_SDK")
    return [*PREFIXES, *([Path(sdk)] if sdk else []), *_HOMEBREW]


def find_library(*stems: str) -> str | None:
    """A path or name that loads, for the first of `stems` ("vulkan", "vulkan-1") that is installed."""
    files = [_LIBRARY_FILE.format(stem) for stem in stems]
    own = (root / file for root in _roots() for file in files)
    names = [*(str(path) for path in own if path.exists()), *(Path(file).name for file in files)]
    searched = filter(
        None, map(ctypes.util.find_library, stems)
    )  # slow, so it is evaluated only if no name loads
    return next(filter(_loads, names), None) or next(filter(_loads, searched), None)


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def with_paths(environment: Mapping[str, str], name: str, paths: Iterable[Path]) -> dict[str, str]:
    """A copy of the environment, with these added to the end of a variable that lists paths."""
    listed = [*filter(None, environment.get(name, "").split(os.pathsep)), *map(str, paths)]
    return {**environment, name: os.pathsep.join(dict.fromkeys(listed))} if listed else dict(environment)


def finding_drivers(environment: Mapping[str, str]) -> dict[str, str]:
    """A copy of the environment that adds conda's drivers and layers, which the loader would not find."""

    def installed(*patterns: str) -> list[Path]:
        return [path for prefix in PREFIXES for pattern in patterns for path in sorted(prefix.glob(pattern))]

    drivers = installed("share/vulkan/icd.d/*.json", "bin/*_icd*.json")
    layers = installed("share/vulkan/explicit_layer.d/*.json", "bin/VkLayer_*.json")
    with_drivers = with_paths(environment, "VK_ADD_DRIVER_FILES", drivers)
    return with_paths(with_drivers, "VK_ADD_LAYER_PATH", [manifest.parent for manifest in layers])


def find_program(name: str) -> str | None:
    """The path of an installed program, or None."""
    folders = [*(str(root / "bin") for root in _roots()), os.environ.get("PATH", os.defpath)]
    return shutil.which(name, path=os.pathsep.join(folders))
