#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
// Ops whose tensors have ggml's extents and strides. An invocation makes one element, block or tile.
layout(push_constant) uniform P {
    uint ne, misalign_offsets;
    uint ne00, ne01, ne02, ne03, nb00, nb01, nb02, nb03;
    uint ne10, ne11, ne12, ne13, nb10, nb11, nb12, nb13;
#if defined(ROWS_BACK) || defined(OUTER) || defined(SET_ROWS)
    uint ne20, ne21, ne22, ne23, nb20, nb21, nb22, nb23;
#endif
    float param1, param2;
};
uvec4 place(uint i, uvec4 n) { return uvec4(i % n.x, i / n.x % n.y, i / (n.x * n.y) % n.z, i / (n.x * n.y * n.z)); }
uint dot4(uvec4 a, uvec4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
uvec4 first = uvec4(ne00, ne01, ne02, ne03), second = uvec4(ne10, ne11, ne12, ne13);
uint a_at(uvec4 at) { return (misalign_offsets >> 16) + dot4(at, uvec4(nb00, nb01, nb02, nb03)); }
#if defined(ROWS_BACK) || defined(OUTER) || defined(SET_ROWS)
uint b_at(uvec4 at) { return (misalign_offsets >> 8 & 255) + dot4(at, uvec4(nb10, nb11, nb12, nb13)); }
uint d_at(uvec4 at) { return (misalign_offsets & 255) + dot4(at, uvec4(nb20, nb21, nb22, nb23)); }
#else
uint d_at(uvec4 at) { return (misalign_offsets & 0xffff) + dot4(at, uvec4(nb10, nb11, nb12, nb13)); }
#endif
uint index = gl_GlobalInvocationID.x + 512 * (gl_GlobalInvocationID.y + 512 * gl_GlobalInvocationID.z);

#if defined(TRANSPOSE)
layout(local_size_x = 32) in;
layout(binding = 0) readonly buffer A { uint data_a[]; };
layout(binding = 1) writeonly buffer D { uint data_d[]; };
void main() {
    for (uint i = 0; i < 32; i++) {
        const uvec4 at = uvec4(gl_GlobalInvocationID.x, gl_WorkGroupID.z % ne11, 32 * gl_WorkGroupID.y + i, gl_WorkGroupID.z / ne11);
        if (all(lessThan(at, second))) data_d[d_at(at)] = data_a[a_at(at)];
    }
}
#elif defined(QUANTIZE)
layout(local_size_x = 32) in;
struct Block { float16_t scale; uint8_t codes[16]; };
layout(binding = 0) readonly buffer S { float data_s[]; };
layout(binding = 1) writeonly buffer Q { Block data_q[]; };
#ifdef SET_ROWS
layout(constant_id = 0) const bool norepeat = false;
layout(binding = 2) readonly buffer I { uint data_i[]; };
#endif
void main() {
    if (64 * index >= ne) return;
    uvec4 at = place(64 * index, first);
    const uint start = a_at(at);
#ifdef SET_ROWS
    at.y = data_i[b_at(uvec4(at.y, at.z % ne11, at.w % ne12, 0))];
#endif
    const uint block = d_at(at / uvec4(64, 1, 1, 1));
    float top = 0.0;
    for (uint i = 0; i < 64; i++) top = max(top, abs(data_s[start + i]));
    data_q[block].scale = float16_t(top);
    for (uint i = 0; i < 16; i++) {
        uint codes = 0;
        for (uint j = 0; j < 4; j++) codes |= uint(data_s[start + 4 * i + j] / max(top, 1e-30) + 1.5) << 2 * j;
        data_q[block].codes[i] = uint8_t(codes);
    }
}
#else
#ifndef D_TYPE
#define D_TYPE float
#endif
layout(binding = 0) readonly buffer A { float data_a[]; };
layout(binding = 1) writeonly buffer D { D_TYPE data_d[]; };
#if defined(ROWS_BACK)
layout(local_size_x = 256) in;
layout(binding = 2) readonly buffer B { int data_b[]; };
void main() {
    const uvec4 at = uvec4(gl_GlobalInvocationID.xy, 0, 0);
    if (at.x >= ne20) return;
    float sum = 0.0;
    for (uint i = 0; i < ne10; i++) if (data_b[b_at(uvec4(i, 0, 0, 0))] == at.y) sum += data_a[a_at(uvec4(at.x, i, 0, 0))];
    data_d[d_at(at)] = sum;
}
#elif defined(OUTER)
layout(local_size_x = 256) in;
layout(binding = 2) readonly buffer B { float data_b[]; };
void main() {
    if (index >= ne) return;
    const uvec4 at = place(index, uvec4(ne20, ne21, ne22, ne23));
    float sum = 0.0;
    for (uint k = 0; k < ne01; k++) sum += data_a[a_at(uvec4(at.x, k, at.zw * first.zw / second.zw))] * data_b[b_at(uvec4(at.y, k, at.zw))];
    data_d[d_at(at)] = sum;
}
#else
layout(local_size_x = 512) in;
float value(uvec4 at) {
#if defined(TRI)
    const uint part = floatBitsToUint(param1);
    return (at.x == at.y ? part % 2 == 0 : at.x > at.y == part < 2) ? data_a[a_at(at)] : 0.0;
#elif defined(DIAG)
    return at.x == at.y ? data_a[a_at(uvec4(at.x, 0, at.zw))] : 0.0;
#elif defined(REPEAT)
    return data_a[a_at(at % first)];
#elif defined(ROLL)
    const uvec4 shifts = (floatBitsToUint(vec4(param1, param1, param2, param2)) >> uvec4(16, 0, 16, 0) & 0xffff) - 0x8000;
    return data_a[a_at((at + first - shifts) % first)];
#else
    float sum = 0.0;
    for (uint i = 0; i < ne00 * ne01 * ne02 * ne03 / ne; i++) sum += data_a[a_at(at + second * place(i, first / second))];
    return sum;
#endif
}
void main() {
    if (index < ne) data_d[d_at(place(index, second))] = D_TYPE(value(place(index, second)));
}
#endif
#endif
