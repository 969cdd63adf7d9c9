"""The library on a second driver, which shares no code with lavapipe."""

import pytest
import swiftshader

import vkkit
from vkkit import ops

BEYOND_IT = ("im2col", "mul_mat_vec_q8")  # each of their cases needs 16-bit storage or 64-bit integers


@pytest.fixture(scope="module")
def second_driver():
    with swiftshader.installed():
        device = vkkit.Device("vulkan", "SwiftShader")
        yield device
        device.close()


@pytest.mark.parametrize("name", sorted(set(ops.names()) - set(BEYOND_IT)))
def test_each_op_passes_all_of_its_suite_that_swiftshader_can_run(name, second_driver):
    op, ran = getattr(ops, name), 0
    for sizes in op.suite():
        try:
            report = vkkit.check(op, op.family.at(**sizes), device=second_driver)
        except vkkit.UnsupportedError as refusal:
            assert "BitAccess" in str(refusal) or "lacks shaderInt" in str(refusal)
        else:
            assert report.ok, report
            ran += 1
    assert ran >= 4
