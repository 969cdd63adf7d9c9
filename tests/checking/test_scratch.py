"""Work buffers that have first contents, and are not compared."""

import numpy as np
import pytest
from samples import buffers, kinds, passes, shader

import vkkit
from vkkit.testing import load_case, save_case

ZERO = np.zeros(1, np.uint32)
# The invocation that takes the last ticket stores the count. With a used counter, none would.
COUNT = "if (atomicAdd(tickets[0], 1) == 63) dst[0] = 64;"
KERNEL = shader(buffers(tickets="uint", dst="uint"), COUNT, threads=64)
CASE = vkkit.Case().expect(dst=[64])


def test_a_work_buffer_may_change_and_an_input_may_not(device):
    passes(vkkit.check(KERNEL, CASE.scratch(tickets=ZERO), device=device))
    (found,) = vkkit.check(KERNEL, vkkit.Case(tickets=ZERO).expect(dst=[64]), device=device).findings
    assert found.kind == "input-changed" and "scratch()" in found.message
    assert not ZERO.any()


def test_it_starts_afresh_in_every_run_and_is_no_output():
    case = vkkit.Case(dst=vkkit.empty(1, "u32")).scratch(tickets=ZERO)
    for _ in range(2):
        assert {name: values.tolist() for name, values in vkkit.run(KERNEL, case).items()} == {"dst": [64]}
    passes(vkkit.hunt(KERNEL, CASE.scratch(tickets=ZERO), budget=1))


def test_a_write_past_its_end_is_still_found():
    stray = shader(buffers(tickets="uint", dst="uint"), COUNT + "tickets[1] = 0;", threads=64)
    assert kinds(vkkit.check(stray, CASE.scratch(tickets=ZERO))) == {"out-of-bounds-write"}


def test_one_without_contents_need_not_be_written_but_may_not_reach_an_output():
    case = vkkit.Case().scratch(work=vkkit.empty(128)).expect(dst=np.ones(64))
    passes(vkkit.check(shader(buffers(work="float", dst="float"), "work[i] = 1; dst[i] = work[i];"), case))
    with pytest.raises(vkkit.ShaderError):
        vkkit.run(shader(buffers(work="float", dst="float"), "work[i] = 1; dst[i] = work[i + 64];"), case)


def test_a_chains_scratch_may_have_first_contents():
    chain = vkkit.Chain({"count": KERNEL}, {"tickets": lambda a: ZERO})
    passes(vkkit.check(chain, CASE))
    assert kinds(vkkit.check(chain, CASE.expect(dst=[65]))) == {"mismatch"}


def test_a_saved_case_keeps_it(tmp_path):
    save_case(CASE.scratch(tickets=ZERO), tmp_path / "case")
    passes(vkkit.check(KERNEL, load_case(tmp_path / "case")))


def test_scratch_is_a_tensor_and_has_no_reference():
    for wrong in (
        lambda: CASE.scratch(dst=ZERO),
        lambda: CASE.scratch(tickets=3),
        lambda: CASE.scratch(tickets=ZERO).expect(tickets=ZERO),
    ):
        with pytest.raises(vkkit.UsageError, match="scratch"):
            wrong()
