import numpy as np
import pytest
from samples import SCALES, buffers, kinds, passes, scale, shader

import vkkit
from vkkit import Case


@pytest.fixture
def cpu(device):
    """Stray accesses stay off real GPUs."""
    return vkkit.device(device.backend, "llvmpipe")


def test_a_sound_kernel_passes_its_family(device):
    report = passes(vkkit.check(scale(), SCALES, device=device))
    assert len(report.cases) > 2 and report.device.backend == device.backend


def test_an_unwritten_tail_is_counted_and_placed(device):
    (finding,) = vkkit.check(scale("i < n", "i + 3 < n"), SCALES.at(n=1001), device=device).findings
    assert (finding.kind, finding.sizes) == ("unwritten", {"n": 1001})
    assert (
        finding.message == "dst: 3 of 1,001 elements were never written, from index 998 on (n=1001, seed=0)"
    )


def test_a_right_result_of_the_run_before_does_not_stand_in(device):
    passes(vkkit.check(scale(), SCALES.at(), device=device))
    assert kinds(vkkit.check(scale("i < n", "i > n * 9999"), SCALES.at(), device=device)) == {"unwritten"}


def test_one_wrong_element_in_a_million_fails(device):
    kernel = scale("* k", "* (i == 777777 ? k * 1.001 : k)")
    report = vkkit.check(kernel, SCALES.at(n=1_000_000), device=device)
    assert kinds(report) == {"mismatch"} and not report
    assert (report.outputs["dst"].wrong, report.outputs["dst"].worst[0].at) == (1, (777777,))
    assert np.max(report.outputs["dst"].error_map.excess) > 1


def test_a_write_past_the_end(cpu):
    report = vkkit.check(
        scale("if (i < n) dst[i] = src[i] * k", "dst[i] = i < n ? src[i] * k : 0"),
        SCALES.at(n=61),
        device=cpu,
    )
    assert kinds(report) == {"out-of-bounds-write"} and "3 elements outside" in report.findings[0].message


def test_a_stray_update_in_place(cpu):
    case = Case(x=np.ones(61)).expect(x=np.full(61, 2))
    assert kinds(vkkit.check(shader(buffers(x="float"), "x[i] *= 2;"), case, device=cpu)) == {
        "out-of-bounds-write"
    }


def test_a_read_past_the_end_spoils_the_result(cpu):
    report = vkkit.check(
        scale("src[i] * k", "src[i + 1]"),
        SCALES.at(n=1),
        device=cpu,
    )
    assert kinds(report) == {"mismatch", "out-of-bounds-read"}


def test_a_changed_input_is_found_and_does_not_leak_into_the_next_run(device):
    kernel = shader(buffers(src="float", dst="float"), "dst[i] = src[i]; if (i == 5) src[i] = -1;")
    case = Case(src=np.arange(64.0)).expect(dst=np.arange(64))
    for _ in range(2):
        assert kinds(vkkit.check(kernel, case, device=device)) == {"input-changed"}


def test_an_integer_that_equals_the_poison_is_not_unwritten(device):
    kernel = shader(buffers(dst="uint"), "dst[i] = 0x7FFA7FFAu;")
    passes(vkkit.check(kernel, Case().expect(dst=np.full(64, 0x7FFA7FFA)), device=device))


def test_an_unwritten_element_is_no_nan(device):
    kernel = shader(buffers(dst="float"), "if (i > 64) dst[0] = 0;")
    assert kinds(vkkit.check(kernel, Case().expect(dst=np.full(64, np.nan)), device=device)) == {"unwritten"}


def test_run_raises_where_check_reports(device):
    with pytest.raises(vkkit.ShaderError, match="never written"):
        vkkit.run(scale("i < n", "i + 1 < n"), SCALES.at(), device=device)


def test_nothing_to_compare_is_an_error():
    with pytest.raises(vkkit.Error, match="nothing to compare"):
        vkkit.check(scale(), Case(src=np.ones(4), n=4, k=1.0, dst=vkkit.empty(4)))


def test_a_finding_holds_as_data_what_its_message_says():
    """The odd name would mislead anything that read the message."""
    chain = vkkit.Chain({"wide": scale("i < n", "i <= n").bind(dst="a: b")})
    family = vkkit.Family(
        lambda draw, n: vkkit.Case(src=np.ones(n + 1), n=n, k=2.0).expect(**{"a: b": np.full(n, 3.0)}),
        n=(5, 9),
    )
    stray, mismatch = vkkit.hunt(chain, family, device="sim", budget=2).findings
    assert (stray.kind, stray.step, stray.line, stray.sizes, stray.seed) == (
        "out-of-bounds-write", "wide", 8, {"n": 5}, 0,
    )  # fmt: skip
    assert stray.figures == {"workgroup": (0, 0, 0), "local": (5, 0, 0), "variable": "dst", "index": (5,)}
    assert stray.message == f"line 8: {stray.summary} (n=5, seed=0)"
    assert (mismatch.tensor, mismatch.step, mismatch.line) == ("a: b", "wide", 8)
    assert mismatch.figures.items() >= {"count": 5, "size": 5, "actual": 2.0, "expected": 3.0}.items()
    assert mismatch.writer == "invocation 0 of workgroup 0"


def test_findings_compare_by_what_they_say(cpu):
    """The figures of this one hold a NaN."""
    first, second = (
        vkkit.check(scale("* k", "* k / (k - k) * (k - k)"), SCALES.at(), device=cpu) for _ in "12"
    )
    found = first.findings[0]
    assert found == second.findings[0] == vkkit.Finding(found.kind, found.message, sizes=found.sizes)
