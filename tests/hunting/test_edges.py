"""The awkward values stay inside what the family asked for."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vkkit
from vkkit import Case, Family
from vkkit.model.edges import EDGES


def drawn(edge, *arguments, **named):
    return Family(lambda draw: Case(x=draw(*arguments, **named))).at(edge=edge).arguments["x"]


@pytest.mark.parametrize("edge", EDGES)
@given(
    shape=st.lists(st.integers(0, 9), max_size=3).map(tuple),
    dtype=st.sampled_from(["f16", "bf16", "f32", "f64", "i8", "i32"]),
    ends=st.lists(st.integers(-100, 100), min_size=2, max_size=2).map(sorted),
)
def test_values_keep_their_shape_type_and_range(edge, shape, dtype, ends):
    values, uniform = drawn(edge, shape, dtype, *ends), drawn(None, shape, dtype, *ends)
    assert (values.shape, values.dtype) == (uniform.shape, uniform.dtype)
    assert ((ends[0] <= values.astype("f8")) & (values.astype("f8") <= ends[1])).all()


def test_what_some_of_them_hold():
    assert set(np.signbit(drawn("zeros", 99))) == {False, True} and not drawn("zeros", 99).any()
    assert set(drawn("ends", 99, "f32", -3, 7)) == {-3, 7}
    assert not np.ptp(drawn("constant-rows", (9, 9)), axis=1).any()
    assert (drawn("constant-rows", (4, 9), special=True)[0] == -np.inf).all()
    assert 2.5 in drawn("halves", 999, "f32", -9, 9)
    assert not drawn("zeros", 64, "q4_0").numpy().any()


def test_an_unknown_edge_lists_the_known():
    with pytest.raises(vkkit.Error, match="one of ends, constant-rows"):
        drawn("cliff", 3)


def test_more_than_the_machine_holds_is_refused_at_once():
    with pytest.raises(vkkit.Error, match="this machine has"):
        drawn(None, (1 << 20, 1 << 20))
