import pytest

import vkkit

SOURCE = """#version 450
layout(local_size_x = 1) in;
layout(constant_id = 0) const int N = 1;
const int M = N;
layout(binding = 0) writeonly buffer D { int dst[]; };
void main() { dst[0] = M + N; }"""


@pytest.mark.parametrize("name", ["N", "M"])
def test_a_constant_keeps_its_name_when_another_repeats_it(name):
    kernel = vkkit.Kernel(source=SOURCE, constants={name: 3}, groups=lambda a: a.N - 2)
    assert [constant.name for constant in kernel.compile().interface.constants] == ["N"]
    assert vkkit.run(kernel, vkkit.Case(dst=vkkit.empty(1, "i32")))["dst"][0] == 6
