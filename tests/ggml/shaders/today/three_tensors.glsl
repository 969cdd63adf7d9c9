layout(push_constant) uniform P {
    uint ne, misalign_offsets;
    uint ne00, ne01, ne02, nb00, nb01, nb02, nb03;
    uint ne10, ne11, ne12, ne13, nb10, nb11, nb12, nb13;
    uint nb20, nb21, nb22, nb23;
    float param1;
};
layout(binding = 1) readonly buffer B { B_TYPE data_b[]; };
layout(binding = 2) writeonly buffer D { D_TYPE data_d[]; };

uint a_index(uvec4 at) { return (misalign_offsets >> 16) + dot4(at, uvec4(nb00, nb01, nb02, nb03)); }
B_TYPE b(uvec4 at) {
    const uvec4 repeated = at % uvec4(ne10, ne11, ne12, ne13);
    return data_b[(misalign_offsets >> 8 & 0xff) + dot4(repeated, uvec4(nb10, nb11, nb12, nb13))];
}
void store(uvec4 at, float v) { data_d[(misalign_offsets & 0xff) + dot4(at, uvec4(nb20, nb21, nb22, nb23))] = D_TYPE(v); }
