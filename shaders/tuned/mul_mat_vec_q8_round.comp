// The first step of the tuned mul_mat_vec_q8: x rounded to 8 bits, once, as every band of w reads it again.
// Two neighbouring invocations take a block, 16 elements each.
#version 450

#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_shuffle : require

layout(local_size_x_id = 0) in;

#include <vkkit/q8.glsl>
#include <vkkit/view.glsl>

layout(binding = 0) readonly buffer X { vec4 x[]; };
// [vector][half][block], so that lanes with neighbouring blocks read neighbouring bytes.
layout(binding = 1) writeonly buffer XCodes { uvec4 x_codes[]; };
// [vector][block]: the bits of the step, and the sum of the codes.
layout(binding = 2) writeonly buffer XSteps { ivec2 x_steps[]; };

layout(push_constant) uniform Parameters {
    uvec4 x_shape;
    View x_view;
};

void main() {
    uint me = gl_WorkGroupID.x * gl_WorkGroupSize.x + gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID;
    uint blocks = x_shape.x / Q8_BLOCK, block = min(me / 2, blocks - 1), side = me % 2;
    uint vector = gl_WorkGroupID.y;
    uint start = locate(x_view, row_start(x_shape, vector)) / 4 + 8 * block + 4 * side;

    vec4 values[4], peaks = vec4(0.0);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        values[i] = x[start + i];
        peaks = max(peaks, abs(values[i]));
    }
    float peak = max(max(peaks.x, peaks.y), max(peaks.z, peaks.w));
    vec2 step = q8_step(max(peak, subgroupShuffleXor(peak, 1)));

    uvec4 words;
    int sum = 0;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        ivec4 codes = ivec4(roundEven(values[i] * step.y));
        uvec4 bytes = (uvec4(codes) & 0xFFu) << uvec4(0, 8, 16, 24);
        words[i] = bytes.x | bytes.y | bytes.z | bytes.w;
        sum += codes.x + codes.y + codes.z + codes.w;
    }
    sum += subgroupShuffleXor(sum, 1);

    if (me / 2 >= blocks) return;
    x_codes[(2 * vector + side) * blocks + block] = words;
    if (side == 0) x_steps[vector * blocks + block] = ivec2(floatBitsToInt(step.x), sum);
}
