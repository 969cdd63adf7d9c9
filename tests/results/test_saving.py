"""A save either replaces the file whole or leaves it as it was."""

import os
import resource
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from samples import SCALES, passes, scale

import vkkit
from vkkit.files import read_bytes


@contextmanager
def full_disk():
    """The system refuses to let any file of this process grow past 100 bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("suffix", ["json", "csv", "svg"])
def test_a_full_disk_keeps_the_old_file(results, tmp_path, suffix):
    path = tmp_path / f"r.{suffix}"
    path.write_text("the old result")
    with full_disk(), pytest.raises(vkkit.Error, match=rf"cannot write .*r\.{suffix}: File too large"):
        results["Timing"].save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "the old result"


def test_a_full_disk_does_not_stop_a_check(results):
    with full_disk():
        report = vkkit.check(scale("src[i] * k", "k * src[i] + 0.0 * k"), SCALES.at())
        with pytest.raises(vkkit.Error, match="glslc"):
            scale("* k", "* k * 1.0", compiler="glslc").compile()
    passes(report)


def test_a_save_keeps_links_and_permissions(results, tmp_path):
    target, link = tmp_path / "kept.md", tmp_path / "link.md"
    target.touch(0o600)
    link.symlink_to(target)
    results["Timing"].save(link)
    assert link.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o600
    assert target.read_text("utf-8") == results["Timing"].markdown()


def test_a_pipe_is_written_to_and_not_replaced(results, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.json")
    with ThreadPoolExecutor(1) as pool:
        heard = pool.submit(vkkit.read, pipe)
        results["Timing"].save(pipe)
    assert heard.result() == results["Timing"] and pipe.is_fifo()


def test_an_endless_file_meets_the_limit():
    with pytest.raises(vkkit.Error, match="limit of 1,000 bytes"):
        read_bytes(Path("/dev/zero"), 1000)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("r.xlsx", "extension must be"),
        ("absent/r.md", "No such file"),
        ("folder.md", "directory"),
        ("\0.md", "null"),
    ],
)
def test_a_wrong_path_says_why(results, tmp_path, path, message):
    (tmp_path / "folder.md").mkdir()
    with pytest.raises(vkkit.Error, match=message):
        results["Timing"].save(tmp_path / path)


def test_a_reader_never_sees_half_of_a_save(results, tmp_path):
    path = tmp_path / "r.json"

    def save_and_read(kind):
        results[kind].save(path)
        return type(vkkit.read(path)).__name__

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(save_and_read, [*results] * 10)) <= set(results)
    assert list(tmp_path.iterdir()) == [path]
