#version 450
// Doubles n values through shared memory. The padding lanes branch on a value that nothing wrote.
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer D { float dst[]; };
layout(push_constant) uniform P { uint n; };
shared float tile[8];

void main() {
    const uint i = gl_LocalInvocationID.x;
    if (i < n) tile[i] = x[i];
    float value = tile[i];
    if (value != 0.0) value *= 2.0;
    if (i < n) dst[i] = value;
}
