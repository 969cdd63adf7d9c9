import numpy as np
import pytest

import vkkit

ARGMAX = """#version 450
layout(local_size_x = 1) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer D { int dst[]; };
layout(push_constant) uniform P { int n; };
void main() {
    int best = 0;
    for (int i = 1; i < n; i++) if (x[i] >= x[best]) best = i;
    dst[0] = best;
}"""
TIED = np.array([1, 5, 2, 5], np.float32)


def argmax(old="", new=""):
    return vkkit.Kernel(source=ARGMAX.replace(old, new), groups=1)


def case_of(x):
    case = vkkit.Case(x=x, n=len(x)).expect(dst=np.array([x.argmax()], np.int32))
    return case.judged(dst=lambda dst: x[dst] == x.max())


def test_another_right_answer_passes():
    case = case_of(TIED)
    assert vkkit.check(argmax(), case).ok
    assert not vkkit.check(argmax(), case.expect(**case.expected)).ok


@pytest.mark.parametrize(("stored", "value"), [("best - 1", 2), ("best + 9", 12)])
def test_a_wrong_answer_fails_whatever_the_tolerance(stored, value):
    (finding,) = vkkit.check(argmax("= best;", f"= {stored};"), case_of(TIED).within(atol=99)).findings
    assert finding.message == f"dst: its judge rejects 1 of 1 elements, such as {value} at index 0"


def test_the_judge_overrules_the_reference():
    assert not vkkit.check(argmax(">=", ">"), case_of(TIED).judged(dst=lambda dst: False)).ok


def test_a_hunt_tells_ties_from_faults():
    family = vkkit.Family(lambda draw, n: case_of(draw(n)), n=(1, 40))
    assert vkkit.hunt(argmax(), family, budget=0.5, device="sim").ok
    assert vkkit.hunt(argmax("i < n", "i < n - 1"), family, budget=2, device="sim").sizes == {"n": 2}


@pytest.mark.parametrize("verdict", [None, 1.0, [True, True]])
def test_a_verdict_must_be_bools_that_fit(verdict):
    with pytest.raises(vkkit.UsageError, match="must return bools"):
        vkkit.check(argmax(), case_of(TIED).judged(dst=lambda dst: verdict))


def test_what_cannot_be_judged_or_saved(tmp_path):
    with pytest.raises(vkkit.UsageError, match="one right answer first"):
        vkkit.Case(x=TIED).judged(dst=bool)
    with pytest.raises(vkkit.UsageError, match="a function judges dst"):
        vkkit.testing.save_case(case_of(TIED), tmp_path / "case.safetensors")
