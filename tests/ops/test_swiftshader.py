"""The library on a second driver, which shares no code with lavapipe."""

import pytest
import swiftshader

import vkkit
from vkkit import ops

BEYOND_IT = ("im2col", "mul_mat_vec_q8")  # each of their cases needs 16-bit storage or 64-bit integers


@pytest.fixture(scope="module")
def fleet():
    with swiftshader.installed():
        yield vkkit.Fleet(name="SwiftShader")


@pytest.mark.parametrize("name", ops.names())
def test_each_op_passes_all_of_its_suite_that_swiftshader_can_run(name, fleet):
    (sweep,) = fleet.sweep([getattr(ops, name)]).results
    (verdict,) = sweep.verdicts
    assert sweep.device.name.startswith("SwiftShader") and verdict.status in ("PASS", "SKIP"), verdict
    assert verdict.status == "PASS" or " lacks " in verdict.reason, verdict
    assert verdict.cases or name in BEYOND_IT
