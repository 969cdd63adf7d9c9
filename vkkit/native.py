"""Finding native libraries and programs, and saying how to install those that are missing."""

from __future__ import annotations

import ctypes
import ctypes.util
import os
import platform
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from vkkit.cache import cache_folder

BUILT = Path(__file__).parent / "recording" / "native"  # what tools/build_layer.py compiles for the wheel
SOCKET_VARIABLE = "VKKIT_SOCKET"  # tells the layer in a recorded or patched program where vkkit listens
# In `fetched_folder()` on Linux, these folders hold links to the loader, and to the C++ runtime.
LOADER_LINKS, CXX_LINKS = "links-loader", "links-c++"
_CXX_RUNTIME = "libstdc++.so.6"
_LIBRARY_FILE = {"win32": "bin/{}.dll", "darwin": "lib/lib{}.1.dylib"}.get(sys.platform, "lib/lib{}.so.1")
# Neither macOS's linker nor the PATH of a program started from the Dock has Homebrew in it.
_HOMEBREW = (Path("/opt/homebrew"), Path("/usr/local")) if sys.platform == "darwin" else ()
_DRIVERS = ("share/vulkan/icd.d/*.json", "bin/*_icd*.json")
_LAYERS = ("share/vulkan/explicit_layer.d/*.json", "bin/VkLayer_*.json")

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
    own = system.get(sys.platform, f"`apt install {debian}`")
    return f"run `vkkit setup`, or use `conda install -c conda-forge {conda}` or {own}"


def fetched_folder() -> Path:
    """Where `vkkit setup` puts its packages. Machines of several kinds may share one home folder."""
    return cache_folder().absolute() / f"tools-{sys.platform}-{platform.machine().lower()}"


def _prefixes() -> list[Path]:
    """The folders that may hold conda's packages: the Python environment, then what `vkkit setup` fetched."""
    # A virtual environment made from a conda one has its native files under the base prefix.
    return [
        Path(prefix, "Library" if sys.platform == "win32" else "")
        for prefix in dict.fromkeys((sys.prefix, sys.base_prefix, str(fetched_folder())))
        if prefix
        not in ("/usr", "/usr/local")  # the system finds these itself, and would list a driver twice
    ]


def _roots() -> list[Path]:
    """The folders to search before the system's: those of conda's packages, the Vulkan SDK, then Homebrew."""
    sdk = os.environ.get("VULKAN_SDK")
    return [*_prefixes(), *([Path(sdk)] if sdk else []), *_HOMEBREW]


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


def loaded_from(library: str) -> str:
    """The file behind a name that the dynamic linker has resolved, or the name if that cannot be told."""
    maps = Path("/proc/self/maps")
    if Path(library).is_absolute() or not maps.exists():
        return library
    stem = library.partition(".so")[0]
    paths = (line.split(maxsplit=5)[-1] for line in maps.read_text(errors="replace").splitlines())
    return next((path for path in paths if Path(path).name.startswith(stem)), library)


def _manifests(*patterns: str) -> list[Path]:
    """The drivers' or layers' manifests among conda's packages. Of two with one name, the first counts."""
    found: dict[str, Path] = {}
    for prefix in _prefixes():
        for path in (path for pattern in patterns for path in sorted(prefix.glob(pattern))):
            found.setdefault(path.name, path)
    return list(found.values())


def finding_drivers(environment: Mapping[str, str]) -> dict[str, str]:
    """A copy of the environment that adds conda's drivers and layers, which the loader would not find."""
    added = {
        "VK_ADD_DRIVER_FILES": _manifests(*_DRIVERS),
        "VK_ADD_LAYER_PATH": [manifest.parent for manifest in _manifests(*_LAYERS)],
        "PATH" if sys.platform == "win32" else "LD_LIBRARY_PATH": _fetched_libraries(),
    }
    for name, paths in added.items():
        environment = with_paths(environment, name, paths)
    return dict(environment)


def _fetched_libraries() -> list[Path]:
    """The folders of the fetched loader, and of the fetched C++ runtime if it is newer than this process's.

    A process has one C++ runtime. If that is an old system's, the fetched layer and driver fail to load.
    """
    if sys.platform == "win32":  # PATH is searched last, so a GPU driver's loader still wins
        return list(fetched_folder().glob("Library/bin"))
    loader, runtime = fetched_folder() / LOADER_LINKS, fetched_folder() / CXX_LINKS
    if not loader.is_dir():
        return []

    def version(library: Path | str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", Path(library).resolve().name)]

    newer = not _loads(_CXX_RUNTIME) or version(runtime / _CXX_RUNTIME) > version(loaded_from(_CXX_RUNTIME))
    return [loader, runtime] if newer else [loader]


def registry_advice(what: str, drivers: Iterable[Path] = (), layers: Iterable[Path] = ()) -> str | None:
    """What to do if the loader will not find these manifests, or None if it will.

    In an administrator's process on Windows, it ignores the variables that name them and reads the registry.
    """
    keys = [("Drivers", path) for path in drivers] + [("ExplicitLayers", path) for path in layers]
    named = [(rf"SOFTWARE\Khronos\Vulkan\{key}", path) for key, path in keys]
    commands = [
        f'`reg add HKLM\\{key} /v "{path}" /t REG_DWORD /d 0`' for key, path in named if _unseen(key, path)
    ]
    if not commands:
        return None
    return (
        f"Vulkan's loader does not find {what} in an administrator's process. Start vkkit as an ordinary "
        f"user, or else run {' and '.join(commands)}."
    )


def conda_registry_advice() -> str | None:
    """`registry_advice` for the drivers and layers among conda's packages."""
    return registry_advice("conda-forge's drivers and layers", _manifests(*_DRIVERS), _manifests(*_LAYERS))


def _unseen(key: str, manifest: Path) -> bool:
    if sys.platform == "win32" and ctypes.windll.shell32.IsUserAnAdmin():
        import winreg

        try:
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as opened:
                return bool(winreg.QueryValueEx(opened, str(manifest))[0])  # 0 means that it is enabled
        except OSError:
            return True
    return False


def find_program(name: str) -> str | None:
    """The path of an installed program, or None."""
    folders = [*(str(root / "bin") for root in _roots()), os.environ.get("PATH", os.defpath)]
    return shutil.which(name, path=os.pathsep.join(folders))
