"""The generated code under a real C++ compiler, and the CMake module."""

import subprocess

import numpy as np
import pytest

import vkkit
from vkkit.build import CMAKE_DIR, build_folder
from vkkit.native import find_program

AWKWARD = """#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_scalar_block_layout : require
struct Span { uint8_t tag; float ends[2]; };
layout(push_constant, LAYOUT) uniform P {
    uint8_t small; vec3 direction; bool new; vec3 corners[2]; layout(row_major) mat2x3 turn;
    Span spans[2]; Span last; uint64_t wide; int16_t tail;
} p;
layout(binding = 0) buffer D { float d[]; };
void main() {
    float all[] = {p.small, p.direction.z, float(p.new), p.corners[1].y, p.turn[1][2], p.spans[1].ends[1],
                   p.last.tag, float(p.wide), p.tail};
    d[gl_GlobalInvocationID.x] = all[gl_GlobalInvocationID.x];
}
"""
FILL = """#include "all.hpp"
#include <cstdio>
int main() {
    awkward_push p = {};
    p.small = 1; p.direction[2] = 2; p.new_ = 1; p.corners[1][1] = 4; p.turn[2][1] = 5;
    *(float *) &p.spans[1].ends[1] = 6; p.last.tag = 7; p.wide = 8; p.tail = -9;
    std::fwrite(&p, sizeof p, 1, stdout);
}
"""


def run(*command):
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout


@pytest.mark.parametrize("layout", ["std430", "std140", "scalar"])
def test_a_shader_reads_what_cpp_put_in_the_struct(tmp_path, layout):
    source = AWKWARD.replace("LAYOUT", layout)
    (tmp_path / "awkward.comp").write_text(source)
    (tmp_path / "main.cpp").write_text(FILL)
    build_folder(tmp_path, tmp_path, tmp_path / "all.hpp", tmp_path / "all.cpp", push_structs=True)
    strict = ["-std=c++11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    run("c++", *strict, tmp_path / "main.cpp", tmp_path / "all.cpp", "-o", tmp_path / "fill")
    pushed = np.frombuffer(run(tmp_path / "fill"), "u1")
    assert pushed.size == vkkit.Kernel(source=source).compile().interface.push_bytes
    # A storage block has the same layout rules, and takes plain bytes.
    reader = vkkit.Kernel(
        source=source.replace(f"push_constant, {layout}) uniform", f"binding = 1, {layout}) buffer")
    )
    case = vkkit.Case(p=pushed).expect(d=[1.0, 2, 1, 4, 5, 6, 7, 8, -9])
    assert vkkit.check(reader, case).ok


PROJECT = """cmake_minimum_required(VERSION 3.20)
project(engine CXX)
find_package(vkkit REQUIRED)
add_executable(engine main.cpp)
vkkit_add_shaders(engine DIR "the shaders" PUSH_STRUCTS {more})
"""
MAIN = """#include "engine-shaders.hpp"
#include <cstdio>
static_assert(offsetof(put_push, index) == 0, "");
int main() {
    std::fwrite(put_data, 1, put_len, stdout);
    return reinterpret_cast<uintptr_t>(put_data) % 4;
}
"""
PUT = """#version 450
#include "parts/value.glsl"
layout(push_constant) uniform P { uint index; };
layout(binding = 0) buffer D { float d[]; };
void main() { d[index] = VALUE; }
"""
# Nothing outside the empty root may be found, as with a real cross-compiler's toolchain file.
CROSS = """set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_CXX_COMPILER {compiler})
set(CMAKE_FIND_ROOT_PATH ${{CMAKE_CURRENT_LIST_DIR}}/empty)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
"""


@pytest.mark.parametrize(("tool", "more", "cross"), [("make", "", False), ("ninja", "SPLIT", True)])
def test_cmake_builds_links_and_rebuilds(tmp_path, tool, more, cross):
    shaders, build, cmake = tmp_path / "the shaders", tmp_path / "the build", find_program("cmake")
    (shaders / "parts").mkdir(parents=True)
    (shaders / "put.comp").write_text(PUT)
    (shaders / "parts/value.glsl").write_text("#define VALUE 1.0\n")
    (tmp_path / "CMakeLists.txt").write_text(PROJECT.format(more=more))
    (tmp_path / "main.cpp").write_text(MAIN)
    (tmp_path / "cross.cmake").write_text(CROSS.format(compiler=find_program("c++")))
    settings = [f"-Dvkkit_DIR={CMAKE_DIR}", f"-DCMAKE_MAKE_PROGRAM={find_program(tool)}"]
    settings += [f"-DCMAKE_TOOLCHAIN_FILE={tmp_path / 'cross.cmake'}"] if cross else []
    run(
        cmake,
        "-S",
        tmp_path,
        "-B",
        build,
        "-G",
        {"make": "Unix Makefiles", "ninja": "Ninja"}[tool],
        *settings,
    )

    def embedded_value():
        (tmp_path / "put.spv").write_bytes(run(build / "engine"))
        kernel = vkkit.Kernel(tmp_path / "put.spv").bind({0: "d"}, push0=0)
        return vkkit.run(kernel, vkkit.Case(d=vkkit.empty(1, "f32")))["d"][0]

    run(cmake, "--build", build)
    assert embedded_value() == 1
    assert b"Compiling the shaders" not in run(cmake, "--build", build)

    (shaders / "parts/value.glsl").write_text("#define VALUE 2.0\n")
    assert b"main.cpp" not in run(cmake, "--build", build)
    assert embedded_value() == 2

    (shaders / "added.comp").write_text("#version 450\nvoid main() {}\n")
    run(cmake, "--build", build)
    assert b"added_data" in (build / "engine").read_bytes()

    (shaders / "added.comp").unlink()
    (shaders / "put.comp").write_text(PUT.replace("uint index;", "uint first; uint index;"))
    drifted = subprocess.run([cmake, "--build", build], capture_output=True)
    assert drifted.returncode
    assert b"offsetof(put_push, index) == 0" in drifted.stdout + drifted.stderr
