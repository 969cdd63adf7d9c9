#version 450
layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint BLOCK_SIZE = 1;
layout(binding = 0) readonly buffer A { float data_a[]; };
layout(binding = 1) readonly buffer B { float data_b[]; };
layout(binding = 2) writeonly buffer D { float data_d[]; };
#if defined(EXPERTS) || !defined(VECTOR)
layout(binding = 5) readonly buffer I { int data_ids[]; };
#endif

float product(uint a, uint b, uint count) {
    float sum = 0.0;
    for (uint i = 0; i < count; i++) sum += data_a[a + i] * data_b[b + i];
    return sum;
}

#ifdef VECTOR
layout(constant_id = 1) const uint NUM_ROWS = 1;
layout(constant_id = 2) const uint NUM_COLS = 1;
layout(binding = 3) readonly buffer F0 { float data_fuse0[]; };
layout(binding = 4) readonly buffer F1 { float data_fuse1[]; };
layout(push_constant) uniform P {
    uint ncols, stride_d, batch_stride_a, fusion_flags;
#ifdef EXPERTS
    uint ne11;
#else
    uint ne02, ne12, broadcast2, broadcast3;
#endif
};
void main() {
    const uint row = gl_WorkGroupID.x, vector = gl_WorkGroupID.y + gl_LocalInvocationID.x, at = vector * stride_d + row;
    if (gl_LocalInvocationID.x >= NUM_COLS) return;
#ifdef EXPERTS
    float sum = product(data_ids[vector] * batch_stride_a + row * ncols, vector % ne11 * ncols, ncols);
    if ((fusion_flags & 1) != 0) sum += data_fuse0[data_ids[vector] * stride_d + row];
    if ((fusion_flags & 4) != 0) sum *= data_fuse0[vector];
    if ((fusion_flags & 8) != 0) sum *= data_fuse1[vector];
#else
    const uint matrix = vector / ne12 / broadcast3 * ne02 + vector % ne12 / broadcast2;
    float sum = product(matrix * batch_stride_a + row * ncols, vector * ncols, ncols);
    if ((fusion_flags & 1) != 0) sum += data_fuse0[at];
    if ((fusion_flags & 2) != 0) sum += data_fuse1[at];
#endif
    data_d[at] = sum;
}
#else
layout(constant_id = 1) const uint BM = 1;
layout(constant_id = 2) const uint BN = 1;
layout(binding = 4) readonly buffer C { int data_expert_count[]; };
layout(push_constant) uniform P { uint M, K, batch_stride_a, batch_stride_b, batch_stride_d, nei0, nei1, nbi1, ne11; };
void main() {
    const uvec3 id = gl_WorkGroupID;
    if (id.y * BN >= data_expert_count[id.z]) return;
    for (uint pick = 0, seen = 0; pick < nei0 * nei1; pick++) {
        const uint slot = pick % nei0, token = pick / nei0;
        if (data_ids[token * nbi1 + slot] != id.z || seen++ / BN != id.y) continue;
        for (uint row = id.x * BM + gl_LocalInvocationID.x; row < min(M, (id.x + 1) * BM); row += BLOCK_SIZE) {
            const float sum = product(id.z * batch_stride_a + row * K, token * batch_stride_b + slot % ne11 * K, K);
            data_d[token * batch_stride_d + slot * M + row] = sum;
        }
    }
}
#endif
