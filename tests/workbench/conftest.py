import sys
from pathlib import Path

import pytest
from recording.conftest import client as client

import vkkit

sys.path.insert(0, str(Path(__file__).parent))

import scale_shader

collect_ignore = ["gpu"]  # its tests need a GPU, so they run only when the folder is named


@pytest.fixture
def shader(tmp_path):
    return scale_shader.write(tmp_path / "späce d")


@pytest.fixture
def edit(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    made = []

    def edit(kernel, cases=scale_shader.FAMILY, device="vulkan", second_look=False, **options):
        kernel = vkkit.Kernel(kernel) if isinstance(kernel, Path) else kernel
        made.append(vkkit.edit(kernel, cases, device=device, second_look=second_look, **options))
        return made[-1]

    yield edit
    for workbench in made:
        workbench.close()
