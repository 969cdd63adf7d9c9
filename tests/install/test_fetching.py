"""`vkkit setup` and the code that it shares with `./dev`, on a channel of tiny packages in a folder.

`.ci/wheel` runs it on conda-forge itself, and runs shaders on what it fetched.
"""

import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import rattler
import yaml
from click.testing import CliRunner

from vkkit import cli, conda_forge, native

ROOT = Path(__file__).parents[2]
PLACEHOLDER = "/opt/placeholder"
CONTENTS = {
    "shaderc": {"bin/tiny-compiler": ""},
    "spirv-tools": {},
    "libvulkan-loader": {"lib/libvulkan.so.1": ""},
    "mesa-lavapipe": {"share/vulkan/icd.d/tiny.json": f"{PLACEHOLDER}/lib/driver.so"},
    "vulkan-validation-layers": {},
    "moltenvk": {},
}


def write_package(folder, name, depends):
    index = {"name": name, "version": "9999", "build": "0", "build_number": 0, "depends": depends}
    index["subdir"] = folder.name
    relocated = {"path_type": "hardlink", "file_mode": "text", "prefix_placeholder": PLACEHOLDER}
    paths = {"paths_version": 1, "paths": [{"_path": path, **relocated} for path in CONTENTS[name]]}
    files = CONTENTS[name] | {"info/index.json": json.dumps(index), "info/paths.json": json.dumps(paths)}
    with tarfile.open(folder / f"{name}-9999-0.tar.bz2", "w:bz2") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return f"{name}-9999-0.tar.bz2", index


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Fill the channel. A package that is named gets those dependencies, or is left out if they are None."""
    monkeypatch.setattr(conda_forge, "CHANNEL", (tmp_path / "channel").as_uri())
    monkeypatch.setenv("VKKIT_CACHE_DIR", str(tmp_path / "my caché"))
    monkeypatch.setenv("RATTLER_CACHE_DIR", str(tmp_path / "downloads"))

    def fill(changes=None, platform=None):
        wanted = dict.fromkeys(CONTENTS, ()) | (changes or {})
        for subdir, names in ((platform or str(rattler.Subdir.current()), wanted), ("noarch", {})):
            (folder := tmp_path / "channel" / subdir).mkdir(parents=True, exist_ok=True)
            packages = [write_package(folder, *one) for one in names.items() if one[1] is not None]
            listing = {"info": {"subdir": subdir}, "packages": dict(packages), "packages.conda": {}}
            (folder / "repodata.json").write_text(json.dumps(listing))

    return fill


def setup(*arguments):
    return CliRunner().invoke(cli.main, ["setup", *arguments])


def test_what_is_fetched_is_found_at_once_and_a_second_run_needs_no_channel(publish):
    publish()
    assert native.find_program("tiny-compiler") is None
    assert setup().exit_code == 0
    folder = native.fetched_folder()
    assert native.find_program("tiny-compiler") == str(folder / "bin/tiny-compiler")
    environment = native.finding_drivers({})
    manifest = Path(environment["VK_ADD_DRIVER_FILES"].split(":")[-1])
    assert manifest.read_text(encoding="utf-8") == f"{folder}/lib/driver.so"
    assert Path(environment["LD_LIBRARY_PATH"], "libvulkan.so.1").samefile(folder / "lib/libvulkan.so.1")
    publish(dict.fromkeys(CONTENTS))
    assert setup().exit_code == 0


def test_a_file_that_a_cache_cleaner_took_comes_back(publish):
    publish()
    setup()
    (native.fetched_folder() / "bin/tiny-compiler").unlink()
    assert setup().exit_code == 0 and native.find_program("tiny-compiler")


def test_a_failed_or_interrupted_run_leaves_what_was_there(publish, monkeypatch):
    publish()
    setup()
    publish({"shaderc": None})
    failed = setup("--again")
    assert failed.exit_code == 2 and "cannot find shaderc" in failed.stderr

    def interrupted(packages, draft, final):
        (draft / "bin").mkdir(parents=True)
        raise KeyboardInterrupt

    monkeypatch.setattr(conda_forge, "install", interrupted)
    assert "interrupted" in setup("--again").stderr
    folder = native.fetched_folder()
    assert native.find_program("tiny-compiler")
    assert [path for path in folder.parent.iterdir() if path.is_dir()] == [folder]


@pytest.mark.parametrize("depends", [None, ["spirv-tools <1"]], ids=["absent", "in conflict"])
def test_the_validation_layer_is_optional(publish, depends):
    publish({"vulkan-validation-layers": depends})
    for result in (setup(), setup()):
        assert result.exit_code == 0 and "vulkan-validation-layers is left out" in result.stdout
    assert "tiny.json" in native.finding_drivers({})["VK_ADD_DRIVER_FILES"]


@pytest.mark.parametrize(
    ("system", "platform"), [("darwin", "osx-arm64"), ("linux", "linux-aarch64"), ("win32", "win-64")]
)
def test_only_macos_gets_moltenvk(publish, system, platform):
    publish(platform=platform)
    records, _ = conda_forge.solve(conda_forge.vulkan_packages(system), platform)
    assert ("moltenvk" in [record.name.normalized for record in records]) == (system == "darwin")


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("VKKIT_CACHE_DIR", str(tmp_path / "file"))
    result = setup()
    assert result.exit_code == 2 and "VKKIT_CACHE_DIR" in result.stderr


def test_a_second_installation_waits_until_the_first_is_killed(tmp_path):
    script = f"""import pathlib, time, vkkit.conda_forge
with vkkit.conda_forge.installing_alone(pathlib.Path({str(tmp_path / "lock")!r})):
    print("held", flush=True)
    time.sleep(300)"""
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **piped) as first:
        lines = [first.stdout.readline()]
        with subprocess.Popen([sys.executable, "-c", script], **piped) as second:
            lines.append(second.stdout.readline())
            first.kill()
            lines.append(second.stdout.readline())
            second.kill()
    assert [line.split()[0] for line in lines] == ["held", "Waiting", "held"]


def test_dev_starts_with_only_the_standard_library():
    subprocess.run([sys.executable, "-S", ROOT / "dev", "--help"], check=True, capture_output=True)


def test_environment_yml_asks_for_the_same_versions():
    listed = yaml.safe_load((ROOT / "environment.yml").read_text(encoding="utf-8"))["dependencies"]
    required, optional = conda_forge.vulkan_packages("linux")
    assert [one for one in (*required, *optional) if one not in listed] == ["vulkan-validation-layers"]
