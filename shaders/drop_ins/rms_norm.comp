// Each row divided by its root mean square, and with MULTIPLY times a row of y, with the interface of ggml's
// rms_norm. One workgroup takes one row of whole, aligned quads, and holds it in registers.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 3) const bool MULTIPLY = false;
layout(constant_id = 4) const bool ONE_Y = false;  // y has just one row, so nothing need be divided to find it

#include <vkkit/held_row.glsl>

layout(binding = 0) readonly buffer X { vec4 x[]; };
layout(binding = 1) readonly buffer Y { vec4 y[]; };
layout(binding = 2) writeonly buffer Dst { vec4 dst[]; };

// The members have ggml's names. For x, y and dst in turn, ne is the shape and nb the strides in elements.
layout(push_constant) uniform Parameters {
    uint ne;
    uint ne00, ne01, ne02, ne03, nb00, nb01, nb02, nb03;
    uint ne10, ne11, ne12, ne13, nb10, nb11, nb12, nb13;
    uint ne20, ne21, ne22, ne23, nb20, nb21, nb22, nb23;
    uint misalign_offsets;
    float param1, param2;  // the first is eps
    int param3;
};

void main() {
    uvec3 row = gl_WorkGroupID, y_row = ONE_Y ? uvec3(0) : row % uvec3(ne11, ne12, ne13);
    uint quads = ne00 / 4;
    uint x_start = (row.x * nb01 + row.y * nb02 + row.z * nb03) / 4;
    uint y_start = (y_row.x * nb11 + y_row.y * nb12 + y_row.z * nb13) / 4;
    uint dst_start = ((row.z * ne02 + row.y) * ne01 + row.x) * quads;

    // y is a weight, and so in no cache. Loading it now lets one wait for memory serve both tensors.
    vec4 held[ITEMS], factors[ITEMS];
    [[unroll]] for (uint i = 0; i < ITEMS; i++) {
        bool inside = quad_of(i) < quads;
        held[i] = inside ? x[x_start + quad_of(i)] : vec4(0.0);
        factors[i] = MULTIPLY && inside ? y[y_start + quad_of(i)] : vec4(1.0);
    }

    float scale = inverse_rms(held, ne00, param1);
    [[unroll]] for (uint i = 0; i < ITEMS; i++) {
        if (quad_of(i) < quads) dst[dst_start + quad_of(i)] = scale * held[i] * factors[i];
    }
}
