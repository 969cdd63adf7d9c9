#version 450
#include "size.glsl"
layout(binding = 0) buffer Target { TYPE dst[]; };
layout(push_constant) uniform Parameters { uint first; };
void main() { dst[first + gl_GlobalInvocationID.x] = SIGN * VALUE; }
