#version 450
layout(local_size_x = 512) in;
layout(push_constant) uniform P { uint KX; float param1, param2; };
layout(binding = 0) writeonly buffer D { float data_d[]; };

void main() {
    const uint i = gl_GlobalInvocationID.x;
    if (i < KX) data_d[i] = param1 + param2 * i;
}
