import numpy as np
import pytest
from samples import SCALES, scale

import vkkit

SUMS = vkkit.Kernel(
    source="""#version 450
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1) writeonly buffer Target { float dst[]; };
shared float tile[8];
void main() {
    uint t = gl_LocalInvocationID.x, i = gl_GlobalInvocationID.x;
    float sum = 0;
    for (uint k = 0; k < t; k++)
        sum += src[k];
    tile[t] = sum;
    if (t < 6) dst[i] = sum;
}""",
    groups=2,
)
CASE = vkkit.Case(src=np.arange(1.0, 9), dst=vkkit.empty((2, 8)))


@pytest.fixture(scope="module")
def debugger():
    return vkkit.debug(SUMS, CASE, subgroup_size=8)


def test_an_element_is_traced_to_its_invocation_line_by_line(debugger):
    trace = debugger.trace("dst", (1, 3))
    assert (trace.invocation.workgroup, trace.invocation.local) == ((1, 0, 0), (3, 0, 0))
    sums = [(one.line, one.value) for one in trace.assignments if one.name == "sum"]
    assert sums == [(8, 0), (10, 1), (10, 3), (10, 6)]
    assert repr(trace).splitlines()[-1] == "line 12: dst[11] = 6.0"
    assert trace.assignments[trace.store].name == "dst[11]"
    assert debugger.trace("dst", 11) == trace
    assert debugger.follow(workgroup=1, local=3).assignments == trace.assignments


def test_the_store_is_told_from_the_other_turns_of_its_loop():
    looping = scale("if (i < n)", "for (; i < n; i += 64)", groups=1)
    trace = vkkit.debug(looping, SCALES.at(n=200)).trace("dst", 70)
    assert trace.assignments[trace.store].name == "dst[70]" and trace.assignments[-2].name == "dst[198]"


def test_an_element_that_nothing_wrote(debugger):
    assert debugger.trace("dst", 7).invocation is None


def test_every_writer_of_an_element_is_listed():
    writes = vkkit.debug(scale("dst[i]", "dst[i / 3]"), SCALES.at(n=9)).writes("dst", 1)
    assert [(write.invocation.local[0], write.line) for write in writes] == [(3, 8), (4, 8), (5, 8)]


def test_the_counts_of_each_line(debugger):
    lines = {counts.line: counts for counts in debugger.lines}
    assert (lines[8].executions, lines[8].divergence) == (16, 0)
    assert (lines[10].executions, lines[10].divergence, lines[10].bytes_read) == (56, 1, 4 * 56)
    assert (lines[11].shared_bytes, lines[12].bytes_written) == (4 * 16, 4 * 12)
    assert "sum += src[k];" in repr(debugger)


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda d: d.trace("out", 0), "no tensor 'out'"),
        (lambda d: d.trace("dst", 16), "no element 16"),
        (lambda d: d.trace("dst", (0, 8)), r"shape \(2, 8\)"),
        (lambda d: d.trace("dst", 1.5), "must be an integer"),
        (lambda d: d.follow(2), "lies outside"),
        (lambda d: d.follow(step="other"), "no step 'other'"),
        (lambda d: vkkit.debug(SUMS, SCALES), "expected a Case"),
    ],
)
def test_a_wrong_question(debugger, ask, words):
    with pytest.raises(vkkit.Error, match=words):
        ask(debugger)
