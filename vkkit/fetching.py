"""Fetching the compiler, the loader, a driver and the validation layer into the user's cache."""

from __future__ import annotations

import contextlib
import json
import shutil
import sys
from pathlib import Path

from vkkit import conda_forge
from vkkit.errors import FileError
from vkkit.native import CXX_LINKS, LOADER_LINKS, fetched_folder

_RECEIPT = "vkkit-setup.json"
_RECEIPT_VERSION = 1
_LINKS = {
    LOADER_LINKS: ["libvulkan.so.1", "libVkLayer_khronos_validation.so"],  # the loader looks beside itself
    CXX_LINKS: ["libstdc++.so.6", "libgcc_s.so.1"],
}


def is_fetched() -> bool:
    """Whether the cache holds what this version of vkkit asks for, with every file of it."""
    folder = fetched_folder()
    try:
        receipt = json.loads((folder / _RECEIPT).read_bytes())
        same = receipt["version"] == _RECEIPT_VERSION and receipt["request"] == _request()
        return same and all((folder / name).exists() for name in receipt["files"])
    except (OSError, ValueError, LookupError, TypeError):
        return False


def fetch(again: bool = False) -> list[str]:
    """Fill `fetched_folder()`, if need be or `again` is set. Returns the optional packages that it lacks.

    The folder appears in one step, so a failed or interrupted call leaves the earlier one as it was.
    """
    folder = fetched_folder()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with conda_forge.installing_alone(folder.with_name(f"{folder.name}.lock")):
            if again or not is_fetched():
                _replace(folder)
            return list(json.loads((folder / _RECEIPT).read_bytes())["left_out"])
    except OSError as error:
        raise FileError(
            f"cannot write {folder}: {error.strerror or error}. End any program that uses it, "
            "or name another folder in VKKIT_CACHE_DIR."
        ) from None


def _request() -> list[object]:
    """What decides the folder's contents. Its own path is among that, since the packages hold it."""
    return [str(fetched_folder()), *map(list, conda_forge.vulkan_packages())]


def _replace(folder: Path) -> None:
    draft, old = (folder.with_name(f"{folder.name}.{state}") for state in ("draft", "old"))
    for leftover in (draft, old):
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(leftover)
    try:
        left_out = conda_forge.install(conda_forge.vulkan_packages(), draft, folder)
        if sys.platform == "linux":
            _link_libraries(draft)
        files = [path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file()]
        receipt = {"version": _RECEIPT_VERSION, "request": _request(), "left_out": left_out, "files": files}
        (draft / _RECEIPT).write_text(json.dumps(receipt), encoding="utf-8")
        with contextlib.suppress(FileNotFoundError):
            folder.rename(old)
        draft.rename(folder)
    finally:
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)


def _link_libraries(prefix: Path) -> None:
    """Give these libraries folders of their own, so that a program can get them without all of lib/."""
    for place, names in _LINKS.items():
        (prefix / place).mkdir()
        for name in names:
            if (prefix / "lib" / name).exists():
                (prefix / place / name).symlink_to(Path("../lib", name))
