#version 450
layout(local_size_x = 1) in;
layout(push_constant) uniform P { uint ne00, ne01, nb01; };
layout(binding = 0) readonly buffer A { uint data_a[]; };
layout(binding = 1) writeonly buffer D { uint data_d[]; };

void main() {
    uint count = 0;
    for (uint i = 0; i < ne00 * ne01; i++) count += uint(data_a[i / ne00 * nb01 + i % ne00] == gl_WorkGroupID.x);
    data_d[gl_WorkGroupID.x] = count;
}
