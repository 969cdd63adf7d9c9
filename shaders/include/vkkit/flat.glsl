// The tuned main() of every element-wise shader, for tensors that are contiguous and aligned.
//
// <vkkit/generate.glsl>, <vkkit/unary.glsl> and <vkkit/binary.glsl> become this where the host defines TUNED.
// No index needs a division, and an invocation takes ITEMS quads, a workgroup apart so that accesses coalesce.
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ITEMS = 1;
layout(constant_id = 2) const bool Y_REPEATS = false;  // y is shorter than dst, and whole quads

#include <vkkit/quads.glsl>
#include <vkkit/grid.glsl>

// Each tensor is seen both as quads, and as single elements for the last few.
#if INPUTS > 0
layout(binding = 0) readonly buffer X { X_TYPE x[]; };
layout(binding = 0) readonly buffer XQuads { QUAD(X_TYPE) x_quads[]; };
#endif
#if INPUTS > 1
layout(binding = 1) readonly buffer Y { Y_TYPE y[]; };
layout(binding = 1) readonly buffer YQuads { QUAD(Y_TYPE) y_quads[]; };
#endif
layout(binding = INPUTS) writeonly buffer Dst { DST_TYPE dst[]; };
layout(binding = INPUTS) writeonly buffer DstQuads { QUAD(DST_TYPE) dst_quads[]; };

layout(push_constant) uniform Parameters {
    uint count;
#if INPUTS > 1
    uint y_count;
#endif
#ifdef PARAMETERS
    PARAMETERS
#endif
};

#if INPUTS == 0
float apply(uint i);
float element(uint i) { return apply(i); }
vec4 quad(uint q) {
    uvec4 i = 4 * q + uvec4(0, 1, 2, 3);
    return vec4(EACH(apply, i));
}
#elif INPUTS == 1
float apply(float x);
float element(uint i) { return apply(LOAD(X_TYPE, x[i])); }
vec4 quad(uint q) {
    vec4 values = LOAD_QUAD(X_TYPE, x_quads[q]);
    return vec4(EACH(apply, values));
}
#else
float apply(float x, float y);
float element(uint i) { return apply(LOAD(X_TYPE, x[i]), LOAD(Y_TYPE, y[i])); }
vec4 quad(uint q) {
    vec4 a = LOAD_QUAD(X_TYPE, x_quads[q]), b = LOAD_QUAD(Y_TYPE, y_quads[Y_REPEATS ? q % (y_count / 4) : q]);
    return vec4(apply(a.x, b.x), apply(a.y, b.y), apply(a.z, b.z), apply(a.w, b.w));
}
#endif

void main() {
    const uint SHARE = gl_WorkGroupSize.x * ITEMS;
    uint start = workgroup_index() * SHARE, me = gl_LocalInvocationID.x;

    if (start + SHARE <= count / 4) {
        // All the loads come before any store, so they are in flight together.
        vec4 results[ITEMS];
        [[unroll]] for (uint i = 0; i < ITEMS; i++) results[i] = quad(start + i * gl_WorkGroupSize.x + me);
        [[unroll]] for (uint i = 0; i < ITEMS; i++) {
            STORE_QUAD(DST_TYPE, dst_quads[start + i * gl_WorkGroupSize.x + me], results[i]);
        }
    } else if (start <= count / 4) {
        for (uint q = start + me; q < count / 4; q += gl_WorkGroupSize.x) {
            vec4 results = quad(q);
            STORE_QUAD(DST_TYPE, dst_quads[q], results);
        }
        for (uint left = me; left < count % 4; left += gl_WorkGroupSize.x) {
            float result = element(count - 1 - left);
            STORE(DST_TYPE, dst[count - 1 - left], result);
        }
    }
}
