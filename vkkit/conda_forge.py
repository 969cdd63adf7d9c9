"""Installing conda-forge's packages with py-rattler, which needs no conda.

`vkkit setup` and `./dev` both use this. `./dev` does so before anything is installed, so only the standard
library may be imported at the top.
"""

from __future__ import annotations

import asyncio
import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from vkkit.errors import SetupError

CHANNEL = "conda-forge"


class Packages(NamedTuple):
    """Packages in conda's notation. An optional one is left out where it does not exist, or does not fit."""

    required: Sequence[str]
    optional: Sequence[str] = ()


def vulkan_packages(system: str = sys.platform) -> Packages:
    """The compiler, the loader, the drivers that need no GPU's maker, and the validation layer."""
    # An older spirv-tools fails to optimise NV_cooperative_matrix2 shaders.
    required = ["shaderc>=2026.3", "spirv-tools>=2026.4", "libvulkan-loader"]
    on_metal = ["moltenvk"] if system == "darwin" else []
    return Packages([*required, *on_metal], ["mesa-lavapipe>=26.2", "vulkan-validation-layers"])


def solve(packages: Packages, platform: str | None = None) -> tuple[list[Any], list[str]]:
    """The records to install, and the optional packages that were left out.

    `platform` is conda's name for a system other than this one, such as "osx-arm64".
    """
    import rattler
    from rattler.exceptions import SolverError

    gateway = rattler.Gateway()

    def attempt(optional: Sequence[str]) -> list[Any]:
        solving = rattler.solve(
            [CHANNEL],
            [*packages.required, *optional],
            gateway,
            [platform, "noarch"] if platform else None,
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        return list(asyncio.run(solving))

    with _explaining(f"cannot find {', '.join(packages.required)} on {CHANNEL}"):
        with contextlib.suppress(SolverError):
            return attempt(packages.optional), []
        kept: list[str] = []
        records = attempt(kept)
        for one in packages.optional:
            with contextlib.suppress(SolverError):
                records = attempt([*kept, one])
                kept.append(one)
    return records, [one for one in packages.optional if one not in kept]


def install(packages: Packages, prefix: Path, final_prefix: Path | None = None) -> list[str]:
    """Make `prefix` hold these packages and what they need. Returns the optional ones that were left out.

    Packages have their folder's path written into them. If `prefix` will be renamed, give `final_prefix`.
    """
    import rattler

    records, left_out = solve(packages)
    with _explaining(f"cannot install into {final_prefix or prefix}"):
        shown = sys.stderr.isatty()
        asyncio.run(
            rattler.install(records, prefix, show_progress=shown, alternative_target_prefix=final_prefix)
        )
    return left_out


@contextlib.contextmanager
def _explaining(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # py-rattler's errors have no base class of their own
        raise SetupError(f"{what}: {str(error).strip()}") from None


@contextlib.contextmanager
def installing_alone(lock_file: Path) -> Iterator[None]:
    """Wait until no other process holds this file. The system frees it when a holder dies."""
    with lock_file.open("ab") as file:
        if not _try_lock(file):
            print(f"Waiting for another installation into {lock_file.parent}.", file=sys.stderr)
            while not _try_lock(file):
                time.sleep(0.1)
        yield


def _try_lock(file: IO[bytes]) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
