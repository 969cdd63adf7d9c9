import json

import numpy as np
from click.testing import CliRunner

import vkkit
from vkkit.cli import main

KERNEL = vkkit.Kernel(
    source="""#version 450
layout(local_size_x = 4) in;
layout(binding = 0) writeonly buffer D { float dst[]; };
layout(push_constant) uniform P { uint n, mode; };
void main() {
    float value = 1.0;
    if (mode == 1) {
        value += 1.0;
        value *= 2.0;
    }
    if (mode == 2) value = 7.0;
    if (gl_GlobalInvocationID.x < n) dst[gl_GlobalInvocationID.x] = value;
}"""
)


def make(draw, n, mode):
    return vkkit.Case(n=n, mode=mode).expect(dst=np.full(n, [1.0, 4.0, 7.0][mode]))


def numbers(lines):
    return [number for _, number in lines]


def test_a_report_names_what_never_ran(tmp_path):
    report = vkkit.check(KERNEL, make(None, 3, 0), device="sim")
    assert (numbers(report.coverage.missed), numbers(report.coverage.partial)) == ([8, 9], [7, 11])
    assert "4 of 6 branches; never run: line 8-9; run in part: line 7, 11" in repr(report)
    report.save(tmp_path / "report.json")
    assert vkkit.read(tmp_path / "report.json").coverage == report.coverage


def test_cases_add_up():
    coverage = vkkit.check(KERNEL, [make(None, 4, mode) for mode in range(3)], device="sim").coverage
    assert (coverage.missed, numbers(coverage.partial), coverage.branches_taken) == ((), [12], 5)


def test_a_hunt_has_it_and_a_driver_cannot_tell():
    hunt = vkkit.hunt(KERNEL, vkkit.Family(make, n=(1, 9), mode=[0]), budget=0.5)
    assert (numbers(hunt.coverage.missed), "never run: line 8-9" in repr(hunt)) == ([8, 9], True)
    assert vkkit.check(KERNEL, make(None, 3, 0), device="vulkan").coverage is None


def test_a_suite_adds_up_its_cases():
    done = CliRunner().invoke(main, ["check", "arange", "--backend", "sim", "--json"])
    op = vkkit.ops.arange
    first = vkkit.check(op, op.family.at(**op.suite()[0]), device="sim").coverage
    assert json.loads(done.stdout)["coverage"]["branches_taken"] > first.branches_taken
