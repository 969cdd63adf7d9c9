#version 450
// Writes the grid (k, 1, 1) at byte 16, for an indirect dispatch.
#include "push.glsl"
layout(local_size_x = 32) in;
layout(binding = 0) writeonly buffer Target { uint grid[]; };

void main() {
    uint i = first + gl_GlobalInvocationID.x;
    if (i < 3) grid[4 + i] = i == 0 ? uint(k) : 1;
}
