// The members of a block need not be in ggml's order, nor all be there: they are filled by name.
layout(push_constant) uniform P {
    uint misalign_offsets, ne;
    uint ne00, ne01, ne02, nb00, nb01, nb02, nb03, nb10, nb11, nb12, nb13;
    uint ne0_0mp, ne0_Ls;
    float param1;
};
layout(binding = 0) readonly buffer A { A_TYPE data_a[]; };
layout(binding = 1) writeonly buffer D { D_TYPE data_d[]; };

uvec4 place(uint i) {
    uint high, low;
    umulExtended(i, ne0_0mp, high, low);
    const uint row = (high + i) >> bitfieldExtract(ne0_Ls, 16, 8);
    return uvec4(i - row * ne00, coordinates(row, uvec3(ne01, ne02, ne)).xyz);
}
float load(uvec4 at) { return float(data_a[(misalign_offsets >> 16) + dot4(at, uvec4(nb00, nb01, nb02, nb03))]); }
void store(uvec4 at, float v) { data_d[(misalign_offsets & 0xffff) + dot4(at, uvec4(nb10, nb11, nb12, nb13))] = D_TYPE(v); }
