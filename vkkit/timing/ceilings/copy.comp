#version 450
// The bandwidth ceiling: a copy. Each invocation moves ITEMS vectors that lie one workgroup apart.

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ITEMS = 1;

layout(binding = 0) readonly buffer Source { uvec4 src[]; };
layout(binding = 1) writeonly buffer Target { uvec4 dst[]; };

void main() {
    uint first = gl_WorkGroupID.x * gl_WorkGroupSize.x * ITEMS + gl_LocalInvocationID.x;
    uvec4 held[ITEMS];
    for (uint i = 0; i < ITEMS; i++) held[i] = src[first + i * gl_WorkGroupSize.x];
    for (uint i = 0; i < ITEMS; i++) dst[first + i * gl_WorkGroupSize.x] = held[i];
}
