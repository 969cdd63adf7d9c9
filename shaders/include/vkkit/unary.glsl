// A whole element-wise shader of one tensor, but for its formula. One invocation takes one element.
//
// Include this and then write `float apply(float x)`. Define PARAMETERS first to add members to the push
// constants. x and dst may be any views, or the same one.
#ifdef TUNED
#define INPUTS 1
#include <vkkit/flat.glsl>
#else

layout(local_size_x_id = 0) in;

#include <vkkit/types.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>

layout(binding = 0) readonly buffer X { X_TYPE x[]; };
layout(binding = 1) writeonly buffer Dst { DST_TYPE dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 dst_shape;
    View x_view;
    View dst_view;
#ifdef PARAMETERS
    PARAMETERS
#endif
};

float apply(float x);

void main() {
    if (invocation_index() >= element_count(dst_shape)) return;
    uvec4 at = position(dst_shape, invocation_index());
    float value = LOAD(X_TYPE, x[locate(x_view, at)]);
    STORE(DST_TYPE, dst[locate(dst_view, at)], apply(value));
}

#endif
