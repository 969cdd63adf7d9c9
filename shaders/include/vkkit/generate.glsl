// A whole shader that fills a tensor, but for its formula. One invocation takes one element.
//
// Include this and then write `float apply(uint i)`, where i counts elements in row-major order.
// Define PARAMETERS first to add members to the push constants.
#ifdef TUNED
#define INPUTS 0
#include <vkkit/flat.glsl>
#else

layout(local_size_x_id = 0) in;

#include <vkkit/types.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>

layout(binding = 0) writeonly buffer Dst { DST_TYPE dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 dst_shape;
    View dst_view;
#ifdef PARAMETERS
    PARAMETERS
#endif
};

float apply(uint i);

void main() {
    uint i = invocation_index();
    if (i >= element_count(dst_shape)) return;
    STORE(DST_TYPE, dst[locate(dst_view, position(dst_shape, i))], apply(i));
}

#endif
