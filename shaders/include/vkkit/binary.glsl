// A whole element-wise shader of two tensors, but for its formula. One invocation takes one element.
//
// Include this and then write `float apply(float x, float y)`. An input that is shorter than dst along an
// axis repeats there. Define PARAMETERS first to add members to the push constants.
#ifdef TUNED
#define INPUTS 2
#include <vkkit/flat.glsl>
#else

layout(local_size_x_id = 0) in;

#include <vkkit/types.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>

layout(binding = 0) readonly buffer X { X_TYPE x[]; };
layout(binding = 1) readonly buffer Y { Y_TYPE y[]; };
layout(binding = 2) writeonly buffer Dst { DST_TYPE dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 x_shape;
    uvec4 y_shape;
    uvec4 dst_shape;
    View x_view;
    View y_view;
    View dst_view;
#ifdef PARAMETERS
    PARAMETERS
#endif
};

float apply(float x, float y);

void main() {
    if (invocation_index() >= element_count(dst_shape)) return;
    uvec4 at = position(dst_shape, invocation_index());
    float left = LOAD(X_TYPE, x[locate(x_view, at % x_shape)]);
    float right = LOAD(Y_TYPE, y[locate(y_view, at % y_shape)]);
    STORE(DST_TYPE, dst[locate(dst_view, at)], apply(left, right));
}

#endif
