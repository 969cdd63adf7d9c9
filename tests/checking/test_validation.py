"""`check(validate=True)`, and which case a report shows."""

import numpy as np
import pytest
from samples import SCALES, buffers, kinds, passes, scale, shader

import vkkit
from vkkit import Case


@pytest.fixture(scope="module")
def cpu():
    made = vkkit.device("vulkan", "llvmpipe").isolated()
    yield made
    made.close()


def test_the_layer_passes_a_sound_kernel_and_finds_a_read_that_changes_nothing(cpu):
    passes(vkkit.check(scale(), SCALES.at(n=5), device=cpu, validate=True))
    stray = scale("* k", "* k + (floatBitsToUint(src[i + 1]) == 1 ? 1 : 0)")
    passes(vkkit.check(stray, SCALES.at(n=5), device=cpu))
    report = vkkit.check(stray, SCALES.at(n=5), device=cpu, validate=True)
    assert (kinds(report), report.findings[0].line) == ({"validation"}, 8)


def test_a_loop_on_which_the_layer_may_crash_the_driver_is_not_blamed(cpu):
    body = "float s = 0; for (uint c = i; c < src.length(); c += 64) s += src[c]; if (i == 0) dst[0] = s;"
    case = Case(src=np.ones(1)).expect(dst=[1.0])
    report = passes(
        vkkit.check(shader(buffers(src="float", dst="float"), body), case, device=cpu, validate=True)
    )
    assert ("not checked: accesses" in repr(report)) == bool(report.worst.caveat)


def test_of_cases_that_fail_alike_the_worst_has_the_largest_error():
    ones = np.ones(8, np.float32)
    cases = [Case(src=ones, n=7, k=k).expect(dst=ones) for k in (2.0, 9.0, 3.0)]
    assert vkkit.check(scale(), cases).outputs["dst"].max_abs == 8
