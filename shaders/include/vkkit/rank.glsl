// A whole shader that sorts each row's indices by counting, but for the order.
//
// Include this and then write `bool precedes(float a, float b)`. One invocation takes one element, and counts
// those that come before it: that is its place. So no invocation waits for another, but a row of n takes
// n * n comparisons. Equal elements keep their order, and places past the end of dst's row are dropped.

layout(local_size_x_id = 0) in;

#include <vkkit/types.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>

layout(binding = 0) readonly buffer X { X_TYPE x[]; };
layout(binding = 1) writeonly buffer Dst { int dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 x_shape;
    uvec4 dst_shape;
    View x_view;
    View dst_view;
};

bool precedes(float a, float b);

void main() {
    if (invocation_index() >= element_count(x_shape)) return;
    uvec4 at = position(x_shape, invocation_index());
    float mine = LOAD(X_TYPE, x[locate(x_view, at)]);

    uint place = 0;
    for (uint column = 0; column < x_shape.x && place < dst_shape.x; column++) {
        float other = LOAD(X_TYPE, x[locate(x_view, uvec4(column, at.yzw))]);
        if (precedes(other, mine) || (other == mine && column < at.x)) place++;
    }
    if (place < dst_shape.x) dst[locate(dst_view, uvec4(place, at.yzw))] = int(at.x);
}
