"""The source keeps the rules of docs/architecture.md, and each rule catches a planted violation."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from design_rules import foreign_private_names, module_circles, named_backends, shared_class_names

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("rule", [foreign_private_names, shared_class_names, named_backends, module_circles])
def test_the_source_keeps_the_rule(rule):
    offenders = list(rule(ROOT / "vkkit"))
    if offenders:
        pytest.fail("\n".join([f"{len(offenders)} offenders:", *offenders]), pytrace=False)


def planted(folder, files):
    root = folder / "vkkit"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        for parent in Path(name).parents:
            (root / parent / "__init__.py").touch()
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize("user", ["model/user.py", "runtime/sim/user.py", "user.py"])
@pytest.mark.parametrize(
    "use",
    [
        "thing._secret",
        "thing._secret = 1",
        "thing.replace(_secret=1)",
        "getattr(thing, '_secret')",
        "vars(thing)['_secret']",
        "from vkkit.runtime.owner import _secret",
    ],
)
def test_a_foreign_private_name_is_caught(tmp_path, user, use):
    files = {"runtime/owner.py": "class Owner:\n    _secret = 0", "runtime/friend.py": use, user: f"\n{use}"}
    (offender,) = foreign_private_names(planted(tmp_path, files))
    assert offender.startswith(f"vkkit/{user}:2:")


def test_a_shared_class_name_is_caught(tmp_path):
    files = {"a/one.py": "class Run: ...\nclass Other: ...", "b/two.py": "def f():\n    class _Run: ..."}
    (offender,) = shared_class_names(planted(tmp_path, files))
    assert offender.startswith("vkkit/a/one.py:1, vkkit/b/two.py:2:")


@pytest.mark.parametrize(
    "use", ["name == 'sim'", "name in ('wgpu', 1)", "check(device='vulkan')", "def f(device='sim'): ..."]
)
def test_a_named_back_end_is_caught(tmp_path, use):
    files = {
        "runtime/choice.py": use,
        "model/user.py": f"version('wgpu'), dict({{'vulkan': 1, 'amd': 2}})\n{use}",
    }
    (offender,) = named_backends(planted(tmp_path, files))
    assert offender.startswith("vkkit/model/user.py:2:")


def test_a_circle_through_a_package_is_caught(tmp_path):
    files = {"a/__init__.py": "from .one import f", "a/one.py": "def f():\n    from vkkit import a"}
    (offender,) = module_circles(planted(tmp_path, files))
    assert "vkkit/a/__init__.py:1" in offender and "vkkit/a/one.py:2" in offender


@pytest.mark.parametrize("opening", ["def later():", "from typing import TYPE_CHECKING\nif TYPE_CHECKING:"])
def test_import_linter_as_it_is_set_up_catches_a_hidden_circle(tmp_path, opening):
    """The circle is between two inner packages, and no module of them is in a circle."""
    files = {
        "a/b/left/one.py": "import vkkit.a.b.right.one",
        "a/b/left/two.py": "",
        "a/b/right/one.py": "",
        "a/b/right/two.py": f"{opening}\n    import vkkit.a.b.left.two",
    }
    planted(tmp_path, files)
    (tmp_path / "pyproject.toml").write_bytes((ROOT / "pyproject.toml").read_bytes())
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache", "--contract", "circles"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and re.search(r"\.(left|right) -> \.(left|right)", done.stdout), done.stdout
