#version 450
#include "common.glsl"
layout(constant_id = 0) const uint GROUP_SIZE = 32;
layout(local_size_x_id = 0) in;
layout(push_constant) uniform P { uint ne; };
struct Run { f16vec2 scale; int8_t values[32]; };
layout(binding = 0) readonly buffer A { float data_a[]; };
layout(binding = 1) writeonly buffer B { Run data_b[]; };

// The host starts an invocation for every four values, so one in eight has a run to make.
void main() {
    const uint first = gl_GlobalInvocationID.x * 32;
    if (first >= ne) return;
    float top = 1e-20;
    for (uint i = 0; i < 32; i++) top = max(top, abs(data_a[first + i]));
    data_b[first / 32].scale = f16vec2(top / 127.0, 0.0);
    for (uint i = 0; i < 32; i++) data_b[first / 32].values[i] = int8_t(round(data_a[first + i] / top * 127.0));
}
