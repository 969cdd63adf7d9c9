// Two bits for each tile of the mask: whether it hides all its keys, and whether it is all zero.
#version 450
#extension GL_EXT_shader_16bit_storage : require
layout(local_size_x = 32) in;
layout(constant_id = 0) const uint BLOCK_SIZE = 1;
layout(constant_id = 1) const uint NUM_SUBGROUPS = 1;
layout(constant_id = 2) const uint Br = 1;
layout(constant_id = 3) const uint Bc = 1;
layout(push_constant) uniform P { uint nem0, nem1, nbm1, nbm2, nbd1, nbd2; };
layout(binding = 0) readonly buffer A { float16_t data_a[]; };
layout(binding = 1) writeonly buffer D { uint data_d[]; };

void main() {
    const uvec3 id = gl_WorkGroupID;
    if (gl_LocalInvocationID.x != 0) return;
    uint bits = 0xffffffff;
    for (uint row = id.y * Br; row < min(nem1, (id.y + 1) * Br); row++) {
        for (uint key = id.x * 16 * Bc; key < min(nem0, (id.x + 1) * 16 * Bc); key++) {
            const float value = float(data_a[id.z * nbm2 + row * nbm1 + key]);
            bits &= ~((uint(value > -1e30) | uint(value != 0.0) << 1) << key / Bc % 16 * 2);
        }
    }
    data_d[id.z * nbd2 + id.y * nbd1 + id.x] = bits;
}
