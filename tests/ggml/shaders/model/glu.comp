#version 450
layout(local_size_x = 512) in;
layout(push_constant) uniform P {
    uint N, ne20, ne21, ne22, mode, misalign_offsets;
    uint nb00, nb01, nb02, nb03, nb10, nb11, nb12, nb13, nb20, nb21, nb22, nb23;
    float alpha, limit;
};
layout(binding = 0) readonly buffer A { float data_a[]; };
layout(binding = 1) readonly buffer B { float data_b[]; };
layout(binding = 2) writeonly buffer D { float data_d[]; };

void main() {
    const uint i = (gl_GlobalInvocationID.z * 512 + gl_GlobalInvocationID.y) * 512 + gl_GlobalInvocationID.x;
    if (i >= N) return;
    const uint x = i % ne20, y = i / ne20 % ne21, z = i / ne20 / ne21 % ne22, w = i / ne20 / ne21 / ne22;
    float gate = data_a[(misalign_offsets >> 16) + (mode == 1 ? x + ne20 : x) * nb00 + y * nb01 + z * nb02 + w * nb03];
    float value = data_b[(misalign_offsets >> 8 & 255) + (mode == 0 ? x + ne20 : x) * nb10 + y * nb11 + z * nb12 + w * nb13];
    gate = min(gate, limit);
    value = gate / (1.0 + exp(-alpha * gate)) * (1.0 + clamp(value, -limit, limit));
    data_d[(misalign_offsets & 255) + x * nb20 + y * nb21 + z * nb22 + w * nb23] = value;
}
