import shutil
import subprocess
from pathlib import Path

import vkkit.workbench

HOME = Path(vkkit.workbench.__file__).parent


def test_the_committed_bundle_is_what_its_source_builds(tmp_path):
    source, built = tmp_path / "frontend", tmp_path / "static"
    shutil.copytree(HOME / "frontend", source, ignore=shutil.ignore_patterns("node_modules"))
    for command in (["ci", "--prefer-offline", "--no-audit"], ["run", "build"]):
        subprocess.run(["npm", *command], cwd=source, check=True)
    names = sorted(path.name for path in built.iterdir())
    assert names == sorted(path.name for path in (HOME / "static").iterdir())
    stale = [name for name in names if (built / name).read_bytes() != (HOME / "static" / name).read_bytes()]
    assert not stale, "run `npm ci && npm run build` in vkkit/workbench/frontend"


def test_the_lock_file_names_no_registry():
    assert '"resolved"' not in (HOME / "frontend/package-lock.json").read_text()
