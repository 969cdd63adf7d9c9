"""Images and samplers as the interface shows them, and the table of formats."""

import numpy as np
import pytest

import vkkit
from vkkit.spirv.image_formats import IMAGE_FORMATS


def bindings(text, **settings):
    head = "#version 450\n#extension GL_EXT_nonuniform_qualifier : require\n"
    return vkkit.Kernel(source=head + text, **settings).compile().interface.bindings


@pytest.mark.parametrize("optimize", [False, True])
def test_each_kind_of_descriptor_and_what_the_code_does_with_it(optimize):
    found = bindings(
        """
        layout(binding = 0, rgba16f) uniform image3D dst;
        layout(binding = 1) uniform usampler2DArray layers;
        layout(binding = 2) uniform texture1D lines[];
        layout(binding = 3) uniform sampler how;
        layout(binding = 4, r32i) uniform iimageBuffer counts;
        layout(binding = 5) uniform samplerBuffer table[1];
        layout(binding = 6, r32f) uniform image2D only_read;
        vec4 at(texture1D line, sampler with) { return textureLod(sampler1D(line, with), 0.5, 0); }
        void main() {
            vec4 sum = at(lines[gl_WorkGroupID.x], how) + texelFetch(table[0], 0);
            sum += imageLoad(only_read, ivec2(0));
            imageStore(dst, ivec3(0), sum + textureGather(layers, vec3(0)));
            imageAtomicAdd(counts, 0, 1);
        }""",
        optimize=optimize,
    )
    assert [(one.kind, one.glsl_type, one.count, one.is_array, set(one.uses)) for one in found] == [
        ("storage_image", "image3D", 1, False, {"write"}),
        ("combined_image", "usampler2DArray", 1, False, {"gather"}),
        ("sampled_image", "texture1D", None, True, {"sample"}),
        ("sampler", "sampler", 1, False, {"sample"}),
        ("storage_texel_buffer", "iimageBuffer", 1, False, {"atomic"}),
        ("uniform_texel_buffer", "samplerBuffer", 1, True, {"read"}),
        ("storage_image", "image2D", 1, False, {"read"}),
    ]
    assert [one.names[0] for one in found if one.written] == ["dst", "counts"]
    assert found[3].samples == ((0, 2),)
    assert str(found[0]) == "binding 0 (written): layout(rgba16f) image3D dst"


def test_every_format_has_the_number_that_the_compiler_gives_it():
    def declaration(i, one):
        prefix = {"float": "", "int": "i", "uint": "u"}[one.numeric] + "64" * (one.bits[0] == 64)
        return f"layout(binding = {i}, {one.name}) uniform {prefix}image2D x{i};\n"

    wide = "#extension GL_EXT_shader_image_int64 : require\n"
    text = "".join(declaration(*pair) for pair in enumerate(IMAGE_FORMATS.values()))
    assert [one.image.format for one in bindings(wide + text + "void main() {}")] == list(IMAGE_FORMATS)


@pytest.mark.parametrize(
    ("name", "values", "stored"),
    [
        ("rgba8", [0, 0.2, 1, 128 / 255], [0, 51, 255, 128]),
        ("rg16_snorm", [-1, 1], [-32767, 32767]),
        ("rgb10_a2", [1, 0, 1 / 1023, 2 / 3], [1023 | 1 << 20 | 2 << 30]),
        ("r11f_g11f_b10f", [1, 65024, 1.5], [15 << 6 | (30 << 6 | 63) << 11 | (15 << 5 | 16) << 22]),
    ],
)
def test_values_and_their_bits(name, values, stored):
    chosen = IMAGE_FORMATS[name]
    assert chosen.encode(np.array([values])).tolist() == [stored]
    assert np.array_equal(chosen.decode(np.array([stored], chosen.storage)), np.float32([values]))
