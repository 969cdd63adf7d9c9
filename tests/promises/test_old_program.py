"""Calls as they were spelled for release 1949158. They pass there too, so never bring them up to date."""

import numpy as np
from samples import SCALES, scale

import vkkit

KERNEL, CASE = scale(), SCALES.at(n=70)


def test_run_check_and_debug():
    assert np.array_equal(vkkit.run(KERNEL, case=CASE)["dst"], CASE.expected["dst"])
    report = vkkit.check(kernel=scale("* k", "* (i == 3 ? 1 : k)"), cases=CASE, device="vulkan")
    output = report.cases[0].outputs["dst"]
    assert (output.wrong, output.worst[0].at, report.worst.grids[0].groups) == (1, (3,), (2, 1, 1))
    assert report.findings[0].kind == "mismatch" and report.device.limits.workgroup_count[0] >= 65_535
    debugger = vkkit.debug(KERNEL, case=CASE, subgroup_size=8)
    assert debugger.trace(tensor="dst", index=65).invocation.workgroup == (1, 0, 0)
    assert sum(line.bytes_written for line in debugger.lines) == 280
    assert [binding.binding for binding in KERNEL.compile(case=CASE).interface.bindings] == [0, 1]


def test_hunt():
    calls = []
    hunt = vkkit.hunt(
        KERNEL, family=SCALES, budget=0.1, progress=lambda share, stage: calls.append((share, stage))
    )
    assert hunt.ok and hunt.runs and calls
    assert all(isinstance(share, float) and isinstance(stage, str) for share, stage in calls)


def test_tune_and_bench():
    calls, kernel = [], scale("= 64", "= SIZE")
    tuning = vkkit.tune(
        kernel, case=CASE, space={"SIZE": [32, 0]}, progress=lambda done, total: calls.append((done, total))
    )
    assert calls == [(1, 2), (2, 2)] and tuning.flags == "-DSIZE=32"
    assert [trial.status for trial in tuning.trials] == ["ok", "compile"]
    assert vkkit.bench(tuning.best, cases=CASE, budget=0.01).measurements[0].median_us > 0


def test_a_shader_error():
    for error in (
        vkkit.ShaderError("it hung", "timeout"),
        vkkit.ShaderError(message="it hung", kind="timeout"),
    ):
        assert (str(error), error.kind, error.device) == ("it hung", "timeout", None)
