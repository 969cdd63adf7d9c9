// The shaders that share the block of two tensors.
#version 450
#extension GL_EXT_shader_16bit_storage : require
layout(local_size_x = 1) in;
layout(constant_id = 0) const bool norepeat = false;
layout(constant_id = 1) const bool do_multiply = false;
layout(push_constant) uniform P {
    uint ne, ne00, ne01, ne02, nb01, nb02, nb03, ne10, ne11, ne12, ne13, nb11, nb12, nb13, nb21, nb22, nb23;
    uint misalign_offsets;
    float param1;
    int param3;
};
uint a_at(uvec4 at) { return (misalign_offsets >> 16) + at.x + at.y * nb01 + at.z * nb02 + at.w * nb03; }
uint b_at(uvec4 at) { return at.x % ne10 + at.y % ne11 * nb11 + at.z % ne12 * nb12 + at.w % ne13 * nb13; }
uint d_at(uvec4 at) { return (misalign_offsets & 255) + at.x + at.y * nb21 + at.z * nb22 + at.w * nb23; }
uint first() { return (gl_WorkGroupID.y * 512 + gl_WorkGroupID.x) * 512; }

#ifdef SET_ROWS
layout(binding = 0) readonly buffer S { float data_s[]; };
layout(binding = 1) readonly buffer I { uvec2 data_i[]; };
layout(binding = 2) writeonly buffer Q { float16_t data_q[]; };
void main() {
    for (uint i = first(); i < min(ne, first() + 512); i++) {
        const uvec4 at = uvec4(i % ne00, i / ne00 % ne01, i / ne00 / ne01 % ne02, i / ne00 / ne01 / ne02);
        data_q[d_at(uvec4(at.x, data_i[b_at(uvec4(at.yzw, 0))].x, at.zw))] = float16_t(data_s[a_at(at)]);
    }
}
#else
layout(binding = 0) readonly buffer A { float data_a[]; };
layout(binding = 1) readonly buffer B { float data_b[]; };
layout(binding = 2) writeonly buffer D { float data_d[]; };
#if defined(ADD) || defined(PARTIALS)
layout(binding = 3) buffer S { float partial_sums[]; };
#endif
void main() {
    float squares = 0.0;
#ifdef ADD
    for (uint i = gl_WorkGroupID.y * 512; i < min(ne, (gl_WorkGroupID.y + 1) * 512); i++) {
        const float sum = data_a[i] + data_b[i];
        data_d[i] = sum;
        squares += sum * sum;
    }
    partial_sums[gl_WorkGroupID.y] = squares;
#else
#ifdef PARTIALS
    for (int i = 0; i < param3; i++) squares += partial_sums[i];
    uvec4 at = uvec4(gl_WorkGroupID.x * 128, 0, 0, 0);
    const uint end = min(ne00, at.x + 128);
#else
    for (uint i = 0; i < ne00; i++) squares += data_a[a_at(uvec4(i, gl_WorkGroupID))] * data_a[a_at(uvec4(i, gl_WorkGroupID))];
    uvec4 at = uvec4(0, gl_WorkGroupID);
    const uint end = ne00;
#endif
    for (; at.x < end; at.x++) {
        data_d[d_at(at)] = data_a[a_at(at)] * inversesqrt(squares / ne00 + param1) * (do_multiply ? data_b[b_at(at)] : 1.0);
    }
#endif
}
#endif
