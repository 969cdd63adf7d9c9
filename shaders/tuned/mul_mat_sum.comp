// The last step of the tuned mul_mat, if k was split or the tiles do not fit dst: add up the shares.
// One invocation takes four neighbouring elements of dst.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SPLITS = 1;
layout(constant_id = 2) const bool ALIGNED = false;  // the rows of dst are whole, aligned quads

#include <vkkit/quads.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>

layout(binding = 0) readonly buffer Shares { vec4 shares[]; };
layout(binding = 1) writeonly buffer Dst { DST_TYPE dst[]; };
layout(binding = 1) writeonly buffer DstQuads { QUAD(DST_TYPE) dst_quads[]; };

layout(push_constant) uniform Parameters {
    uvec4 dst_shape;
    uvec2 whole;  // dst's rows and vectors, rounded up to whole tiles
    View dst_view;
};

void main() {
    uvec4 quads = uvec4((dst_shape.x + 3) / 4, dst_shape.yzw);
    if (invocation_index() >= element_count(quads)) return;
    uvec4 at = position(quads, invocation_index());
    uint plane = at.w * dst_shape.z + at.z;

    vec4 total = vec4(0.0);
    [[unroll]] for (uint split = 0; split < SPLITS; split++) {
        total += shares[((plane * SPLITS + split) * whole.y + at.y) * (whole.x / 4) + at.x];
    }
    if (ALIGNED) {
        STORE_QUAD(DST_TYPE, dst_quads[locate(dst_view, uvec4(0, at.yzw)) / 4 + at.x], total);
        return;
    }
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint row = 4 * at.x + i;
        if (row < dst_shape.x) STORE(DST_TYPE, dst[locate(dst_view, uvec4(row, at.yzw))], total[i]);
    }
}
