"""The cache may cost time, and never an answer."""

import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from samples import scale

import vkkit
from vkkit import cache
from vkkit.glsl.compile import run_cached
from vkkit.glsl.glslc import Glslc
from vkkit.glsl.options import Options
from vkkit.native import find_program

SOURCE = """#version 450
#extension GL_GOOGLE_include_directive : require
#include "size.glsl"
layout(local_size_x = SIZE) in;
void main() {}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("VKKIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(tmp_path):
    """How many times a compiler ran during a call."""

    def count(call):
        with vkkit.trace(tmp_path / "trace.json"):
            call()
        events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
        return sum(event["name"] == "compile" for event in events)

    return count


def size(kernel):
    return kernel.compile().interface.local_size[0]


def test_each_option_is_part_of_the_key(compiles):
    changes = [
        {},
        {"defines": {"A": 1}},
        {"defines": {"A": 2}},
        {"target": "vulkan1.1"},
        {"optimize": True},
        {"debug": True},
        {"compiler": "glslc"},
    ]
    assert [compiles(scale(**change).compile) for change in changes] == [1] * len(changes)
    assert [compiles(scale(**change).compile) for change in changes] == [0] * len(changes)


def test_an_edit_that_keeps_size_and_time_is_seen(tmp_path):
    header = tmp_path / "size.glsl"
    kernel = vkkit.Kernel(source=SOURCE, include_dirs=tmp_path)
    for wanted in (16, 32, 16):
        header.write_text(f"#define SIZE {wanted}\n")
        os.utime(header, (1, 1))
        assert size(kernel) == wanted


def test_a_new_file_that_hides_an_include_is_seen(tmp_path):
    kernel = vkkit.Kernel(source=SOURCE, include_dirs=[tmp_path / "near", tmp_path / "far"])
    for name, wanted in (("far", 8), ("near", 4)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "size.glsl").write_text(f"#define SIZE {wanted}\n")
        assert size(kernel) == wanted
    shutil.rmtree(tmp_path / "near")
    assert size(kernel) == 8


def test_a_compiler_that_is_replaced_is_asked_again(tmp_path):
    program, source = tmp_path / "glslc", scale()._gathered()
    binaries = []
    for flags in ("", "-O"):
        program.write_text(f'#!/bin/sh\nexec "{find_program("glslc")}" {flags} "$@"\n')
        program.chmod(0o755)
        binaries.append(run_cached(Glslc(str(program)), source, Options()).data)
    optimised = run_cached(Glslc(find_program("glslc")), source, replace(Options(), optimize=True)).data
    assert binaries[0] != binaries[1] == optimised


DAMAGE = {
    "empty": lambda data, other: b"",
    "cut": lambda data, other: data[:-4],
    "one bit": lambda data, other: data[:200] + bytes([data[200] ^ 1]) + data[201:],
    "another entry": lambda data, other: other,
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_entry_is_made_again(folder, compiles, kind):
    kernels = [scale(), scale("* k", "+ k")]
    right = [kernel.compile().spirv for kernel in kernels]
    entries = {path: path.read_bytes() for path in (folder / "spirv").iterdir()}
    for (path, data), other in zip(entries.items(), reversed(entries.values()), strict=True):
        path.write_bytes(DAMAGE[kind](data, other))
    assert [kernel.compile().spirv for kernel in kernels] == right
    assert compiles(kernels[0].compile) == 0


def test_a_cache_that_cannot_be_used_only_costs_time(folder):
    right = scale().compile().spirv
    (entry,) = (folder / "spirv").iterdir()
    entry.unlink()
    entry.mkdir()
    assert scale().compile().spirv == right
    shutil.rmtree(folder)
    folder.write_text("a file in its place")
    assert scale().compile().spirv == right


def test_the_cache_keeps_to_its_size_and_keeps_what_is_in_use(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 1 << 20)
    keys = [hashlib.sha256(bytes([i])).hexdigest() for i in range(250)]
    for i, key in enumerate(keys):
        cache.store("shelf", key, bytes(100_000 if i % 10 == 5 else 5000))
        assert cache.load("shelf", keys[0]) == bytes(5000)
        assert sum(path.stat().st_size for path in (folder / "shelf").iterdir()) < 1.2 * cache.MAX_BYTES
    assert cache.load("shelf", keys[1]) is None and cache.load("shelf", keys[-1]) == bytes(5000)


CONTENDER = """
import random, sys, vkkit, vkkit.cache
vkkit.cache.MAX_BYTES = 40_000  # so that entries vanish under the others' hands
rng = random.Random(sys.argv[1])
for size in rng.choices(range(1, 30), k=120):
    kernel = vkkit.Kernel(source=f"#version 450\\nlayout(local_size_x = {size}) in; void main() {{}}")
    assert kernel.compile().interface.local_size[0] == size
"""


def test_processes_share_the_cache_while_it_evicts(folder):
    contenders = [subprocess.Popen([sys.executable, "-c", CONTENDER, str(seed)]) for seed in range(3)]
    assert [contender.wait() for contender in contenders] == [0, 0, 0]
    assert not list(folder.rglob("*.tmp"))


def test_threads_compile_at_once():
    sizes = random.Random(0).choices(range(1, 40), k=120)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: size(scale("x = 64", f"x = {n}")), sizes)) == sizes
