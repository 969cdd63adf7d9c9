#version 450
// Convolutions, in which a workgroup makes a tile of filters and places, and im2col, in which it makes a patch.
layout(local_size_x_id = 0) in;
#ifdef PATCHES
layout(constant_id = 0) const uint BLOCK_SIZE = 1;
layout(push_constant) uniform P { uint batch_offset, offset_delta, IW, IH, OW, OH, KW, KH, CHW, s0, s1, p0, p1, d0, d1; };
layout(binding = 0) readonly buffer A { float data_a[]; };
layout(binding = 1) writeonly buffer D { float data_d[]; };
void main() {
    const uvec3 group = gl_WorkGroupID;
    for (uint i = gl_GlobalInvocationID.x; i < CHW; i += BLOCK_SIZE * gl_NumWorkGroups.x) {
        const uint x = group.y * s0 + i % KW * d0 - p0, y = group.z % OH * s1 + i / KW % KH * d1 - p1;
        const uint plane = group.z / OH * batch_offset + i / (KW * KH) * offset_delta;
        data_d[(group.z * OW + group.y) * CHW + i] = x < IW && y < IH ? data_a[plane + y * IW + x] : 0.0;
    }
}
#else
#define CONSTANT(number, name) layout(constant_id = number) const uint name = 1;
CONSTANT(1, BS_K) CONSTANT(2, BS_NPQ) CONSTANT(3, KW) CONSTANT(4, KH)
CONSTANT(5, s0) CONSTANT(6, s1) CONSTANT(7, p0) CONSTANT(8, p1) CONSTANT(9, d0) CONSTANT(10, d1)
#ifdef DEEP
CONSTANT(11, KD) CONSTANT(12, s2) CONSTANT(13, p2) CONSTANT(14, d2)
layout(push_constant) uniform P { uint Cout, Cin, N, W, H, ID, OW, OH, OD; };
#else
const uint KD = 1, s2 = 1, p2 = 0, d2 = 1, ID = 1, OD = 1;
layout(push_constant) uniform P { uint Cout, Cin, N, W, H, OW, OH; };
#endif
layout(binding = 0) readonly buffer A { float knl_data[]; };
layout(binding = 1) readonly buffer B { float src_data[]; };
layout(binding = 2) writeonly buffer D { float dst_data[]; };
void main() {
    const uint places = OW * OH * OD, taps = KW * KH * KD;
    for (uint i = gl_LocalInvocationID.x; i < BS_K * BS_NPQ; i += gl_WorkGroupSize.x) {
        const uint f = gl_WorkGroupID.x * BS_K + i / BS_NPQ, n = gl_WorkGroupID.y * BS_NPQ + i % BS_NPQ;
        if (f >= Cout || n >= N * places) continue;
        const uvec3 to = uvec3(n % OW, n / OW % OH, n / (OW * OH) % OD), stride = uvec3(s0, s1, s2);
        float sum = 0.0;
        for (uint j = 0; j < Cin * taps; j++) {
            const uvec3 tap = uvec3(j % KW, j / KW % KH, j / (KW * KH) % KD);
#ifdef TRANSPOSED
            const uvec3 from = (to - tap) / stride;
            const float weight = from * stride + tap == to ? knl_data[(j / taps * Cout + f) * taps + j % taps] : 0.0;
#else
            const uvec3 from = to * stride + tap * uvec3(d0, d1, d2) - uvec3(p0, p1, p2);
            const float weight = knl_data[f * Cin * taps + j];
#endif
            if (all(lessThan(from, uvec3(W, H, ID))))
                sum += weight * src_data[(((n / places * Cin + j / taps) * ID + from.z) * H + from.y) * W + from.x];
        }
        dst_data[(n / places * Cout + f) * places + n % places] = sum;
    }
}
#endif
