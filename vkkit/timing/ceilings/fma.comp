#version 450
// The arithmetic ceiling: each invocation runs 16 independent chains of multiply-adds, from registers alone.
#ifdef HALF
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define VECTOR f16vec4
#else
#define VECTOR vec4
#endif

layout(local_size_x = 128) in;

layout(binding = 0) writeonly buffer Target { float dst[]; };
// The compiler cannot see these, so it can fold nothing.
layout(push_constant) uniform Parameters { uint steps; float gain; float bias; };

#define STEP a = fma(a, g, k); b = fma(b, g, k); c = fma(c, g, k); d = fma(d, g, k);
#define FOUR(x) x x x x

void main() {
    vec4 start = float(gl_LocalInvocationID.x) + vec4(0, 1, 2, 3);
    VECTOR a = VECTOR(start), b = VECTOR(start + 4), c = VECTOR(start + 8), d = VECTOR(start + 12);
    VECTOR g = VECTOR(gain), k = VECTOR(bias);
    for (uint i = 0; i < steps; i += 16) {
        FOUR(FOUR(STEP))
    }
    dst[gl_GlobalInvocationID.x] = dot(vec4(a) + vec4(b) + vec4(c) + vec4(d), vec4(1));
}
