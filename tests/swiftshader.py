"""SwiftShader, the Vulkan driver that comes with Chromium, as a second device."""

import contextlib
import shutil
from pathlib import Path

import pytest

MANIFEST = "vk_swiftshader_icd.json"


def manifest():
    """It lies beside the browser's real program, whether the system or Playwright has installed that."""
    programs = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    found = [
        *(path for program in programs for path in Path(program).resolve().parent.glob(MANIFEST)),
        *Path("/usr").glob(f"lib*/chromium*/{MANIFEST}"),
        *Path.home().glob(f".cache/ms-playwright/*/*/{MANIFEST}"),
    ]
    assert found, f"found no {MANIFEST}; install Chromium"
    return str(found[0])


@contextlib.contextmanager
def installed():
    """Workers that start in this block find it. Use only devices of your own in it, not the shared ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VK_ADD_DRIVER_FILES", manifest())
        yield
