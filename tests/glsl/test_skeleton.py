"""A skeleton compiles, and puts every number where the module that it was made from has it."""

import pytest

import vkkit
from vkkit.glsl.skeleton import skeleton
from vkkit.spirv.interface import Array, Pointer, Struct

AWKWARD = """#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_buffer_reference : require
layout(local_size_x_id = 0, local_size_y = 2) in;
layout(constant_id = 1) const bool FLAG = true;
layout(constant_id = 2) const float SCALE = 1e-7;
layout(constant_id = 3) const uint MASK = 0xFFFFFFFFu;
struct Block { float16_t d; int8_t qs[32]; };
struct Gapped { uint8_t a; vec3 b; float16_t c; };
layout(buffer_reference) buffer Row { float x[]; };
layout(binding = 0) readonly buffer A { Block blocks[]; };
layout(binding = 0) readonly buffer A4 { vec4 fours[]; };
layout(binding = 1) readonly buffer B { uint count; Gapped gapped[]; } b;
layout(binding = 2, scalar) readonly buffer C { float first; vec3 threes[]; };
layout(set = 1, binding = 0) uniform U { float wide[3]; mat3 m; vec2 two; } u;
layout(binding = 3) writeonly buffer D { float dst[]; };
layout(push_constant) uniform P { layout(offset = 8) Row row; uint n; uvec4 shape; float list[5]; };
void main() {
    dst[n & MASK] = float(blocks[0].d) + fours[0].x + b.gapped[0].b.x + threes[0].y + u.wide[1] + row.x[0];
    if (FLAG) dst[0] = SCALE;
}"""


def places(declared, offset=0):
    """The offset and type of each number. An array without a length is taken to have three elements."""
    match declared:
        case Struct():
            return {one for member in declared.members for one in places(member.type, offset + member.offset)}
        case Array():
            starts = (offset + i * declared.stride for i in range(declared.count or 3))
            return {one for start in starts for one in places(declared.element, start)}
    return {(offset, "address" if isinstance(declared, Pointer) else declared.name)}


def assert_same_layout(spirv, constants):
    theirs = vkkit.Kernel(spirv=spirv).compile().interface
    kernel = vkkit.Kernel(source="#version 450\n" + skeleton(theirs))
    ours = kernel.compile().interface
    assert places(Struct("", theirs.push_constants)) <= places(Struct("", ours.push_constants))
    for original, made in zip(theirs.bindings, ours.bindings, strict=True):
        assert (made.place, made.kind) == (original.place, original.kind)
        for block in original.blocks:
            assert any(places(block.type) <= places(other.type) for other in made.blocks), kernel.source
    assert {one.id for one in ours.constants} == {one.id for one in theirs.constants}
    sizes = [
        one.replace(constants=constants).compile().interface.local_size
        for one in (kernel, vkkit.Kernel(spirv=spirv))
    ]
    assert sizes[0] == sizes[1]
    return kernel


@pytest.mark.parametrize("stripped", [False, True])
def test_awkward_layouts(stripped):
    spirv = vkkit.Kernel(source=AWKWARD, optimize=stripped).compile().spirv
    kernel = assert_same_layout(spirv, {0: 32})
    assert ("dst[]" in kernel.source) != stripped
    defaults = {one.id: one.default for one in kernel.compile().interface.constants}
    assert (defaults[1], defaults[2], defaults[3]) == (True, pytest.approx(1e-7), 2**32 - 1)


def test_a_name_that_is_no_identifier_is_not_written():
    spirv = vkkit.Kernel(source=AWKWARD).compile().spirv.replace(b"threes\0", b"a;\n#b \0")
    assert "#b" not in assert_same_layout(spirv, {}).source


def test_images_samplers_and_arrays_of_descriptors_are_declared():
    source = """#version 450
    #extension GL_EXT_nonuniform_qualifier : require
    layout(binding = 0) uniform usampler2DArray layers;
    layout(binding = 1) uniform texture3D volumes[2];
    layout(binding = 2) uniform sampler how;
    layout(binding = 3, rg16f) readonly uniform imageBuffer texels;
    layout(binding = 4) writeonly uniform image1D row;
    layout(binding = 5) buffer Part { float x[]; } parts[];
    void main() {
        vec4 sum = textureLod(sampler3D(volumes[1], how), vec3(0), 0) + imageLoad(texels, 0);
        imageStore(row, 0, sum + texelFetch(layers, ivec3(0), 0) + parts[gl_WorkGroupID.x].x[0]);
    }"""
    theirs = vkkit.Kernel(source=source).compile().interface
    ours = vkkit.Kernel(source="#version 450\n" + skeleton(theirs)).compile().interface
    assert [(one.kind, one.image, one.is_array, one.names) for one in ours.bindings] == [
        (one.kind, one.image, one.is_array, one.names) for one in theirs.bindings
    ]
