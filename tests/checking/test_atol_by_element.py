"""An array as `atol`."""

import pickle

import numpy as np
import pytest

import vkkit
from vkkit.testing import load_case, save_case

X = np.ones((2, 5), np.float32)
COPY = vkkit.ops.cpy
OFF = COPY.case(X).expect(dst=X + np.array([[0.5], [0.125]]))


def test_each_row_is_held_to_its_own(vulkan):
    assert vkkit.check(COPY, OFF.within(atol=np.array([[0.5], [0.125]])), device=vulkan)
    dst = vkkit.check(COPY, OFF.within(atol=np.array([[0.5], [0.0625]])), device=vulkan).outputs["dst"]
    assert (dst.wrong, dst.worst[0].at, dst.excess, str(dst.tolerance)) == (5, (1, 0), 2, "atol=0.0625")


def test_it_is_stored_and_pickled(tmp_path, vulkan):
    case = OFF.within(atol=np.array([[0.5], [0.0625]]))
    save_case(case, tmp_path / "case")
    for copy in (load_case(tmp_path / "case"), pickle.loads(pickle.dumps(case))):
        assert vkkit.check(COPY, copy, device=vulkan).outputs["dst"].wrong == 5


@pytest.mark.parametrize("atol", [[-1.0], [np.nan], [np.inf], [1.0, 1.0]])
def test_a_bad_one_is_refused(atol, vulkan):
    with pytest.raises(vkkit.Error, match="atol"):
        vkkit.check(COPY, OFF.within(atol=np.array(atol)), device=vulkan)
