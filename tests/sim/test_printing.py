"""debugPrintfEXT on the simulator."""

import numpy as np
import pytest
from samples import buffers, shader

import vkkit
from vkkit.runtime.observation import MORE_PRINTED

CASE = vkkit.Case().expect(dst=np.arange(64.0))


def printed(statements, device="sim", **settings):
    declarations = "#extension GL_EXT_debug_printf : require\n" + buffers(dst="float")
    kernel = shader(declarations, f"if (i < 64) dst[i] = i; {statements}", **settings)
    return vkkit.run(kernel, CASE, device=device).printed


def test_it_prints_what_the_validation_layer_prints():
    statements = r"""if (i == 3 || i == 40) {
    int negative = -int(i); float x = dst[i] / 7; uint64_t big = uint64_t(i) << 40;
    debugPrintfEXT("%d %i %u %x %X %o [%8u] [%08x] 100%%\n", negative, negative, i, negative, i, i, i, i);
    debugPrintfEXT("%f %.2f %e %G %9.3f %a", x, x, x, x * 1e-9, -x, dst[i]);
    debugPrintfEXT("(%1.2v3f) (%v2u) (%v2d)", vec3(x, 1, 2), uvec2(i, 1), ivec2(negative));
    debugPrintfEXT("%lu %lx %f %u %d", big, big, float16_t(i), i > 5, int16_t(negative));
    debugPrintfEXT("no values");
    }"""
    lines = printed(statements)
    assert lines[0] == "-3 -3 3 fffffffd 3 3 [       3] [00000003] 100%"
    assert len(lines) == 10 and sorted(lines) == sorted(printed(statements, "vulkan"))


def test_an_undefined_value_is_shown_and_is_no_fault():
    assert printed('float x; if (i == 1) x = 2; if (i < 2) debugPrintfEXT("%g", x);') == ("undefined", "2")


@pytest.mark.parametrize(
    ("call", "problem"),
    [('"%u %u", i', "takes 2 values and gets 1"), ('"%v2u", i', "%v2u gets a scalar"), ('"%s", i', "a %")],
)
def test_a_wrong_format_is_explained(call, problem):
    (line,) = printed(f"if (i == 0) debugPrintfEXT({call});")
    assert line.startswith("line ") and problem in line


def test_lines_past_the_limits_are_dropped_and_that_is_said():
    lines = printed('debugPrintfEXT("%u", i);', threads=2048)
    assert lines == (*map(str, range(1000)), MORE_PRINTED)
    *long, last = printed('debugPrintfEXT("%999u", i);', threads=128)
    assert (len(long), last) == (65, MORE_PRINTED)
