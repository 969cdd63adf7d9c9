"""Buffers that hold structs or addresses."""

import numpy as np
import pytest
from samples import passes, shader

import vkkit

X = np.arange(64, dtype=np.float32)
FLOATS = """
#extension GL_EXT_buffer_reference : require
layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };
"""
ADDRESSED = {
    "a table": (
        "layout(binding = 0) buffer Table { Floats table[]; };",
        "table[1].at[i] = 2 * table[0].at[i];",
        lambda kernel: kernel.bind(table=lambda a: np.array([a.x.address, a.y.address], "u8")),
    ),
    "members": (
        "layout(binding = 0) readonly buffer Pair { Floats source; Floats target; };",
        "target.at[i] = 2 * source.at[i];",
        lambda kernel: kernel.bind(source="x", target="y"),
    ),
    "constants": (
        "layout(constant_id = 0) const uint64_t X = 0; layout(constant_id = 1) const uint64_t Y = 0;",
        "uint64_t x = X, y = Y; Floats(y).at[i] = 2 * Floats(x).at[i];",
        lambda kernel: kernel.replace(constants={"X": lambda a: a.x.address, "Y": lambda a: a.y.address}),
    ),
}


@pytest.mark.parametrize("way", ADDRESSED)
def test_an_address_is_real_wherever_it_is_put(vulkan, way):
    declarations, body, wired = ADDRESSED[way]
    kernel, case = wired(shader(FLOATS + declarations, body, threads=64)), vkkit.Case(x=X).expect(y=2 * X)
    passes(vkkit.check(kernel, case, device=vulkan))
    assert vkkit.bench(kernel, case, device=vulkan, mode="cold", budget=0.01).median_us > 0


def particles(vector):
    declarations = f"""struct Particle {{ {vector} place; {vector} speed; }};
    layout(binding = 0) readonly buffer Particles {{ Particle particles[]; }};
    layout(binding = 1) buffer Target {{ float dst[]; }};"""
    records = np.zeros(64, [("place", "f4", int(vector[-1])), ("speed", "f4", int(vector[-1]))])
    records["speed"][:, 1] = X
    return shader(declarations, "dst[i] = particles[i].speed.y;"), vkkit.Case(particles=records).expect(dst=X)


def test_a_structured_array_fills_an_array_of_structs(device):
    passes(vkkit.check(*particles("vec4"), device=device))


def test_records_that_lack_the_shaders_padding_are_refused():
    with pytest.raises(vkkit.Error, match=r"has 24 bytes, but .* has 32"):
        vkkit.check(*particles("vec3"))
