// rope: turns pairs of a head's elements, each by an angle in proportion to the token's position.
// x's axes are element, head, token and batch. One invocation takes one pair, so x and dst may be the same.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const bool NEOX = false;  // pair the two halves, and not neighbours

#include <vkkit/types.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>

layout(binding = 0) readonly buffer X { X_TYPE x[]; };
layout(binding = 1) readonly buffer Positions { int positions[]; };
layout(binding = 2) writeonly buffer Dst { DST_TYPE dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 x_shape;
    View x_view;
    View positions_view;
    View dst_view;
    uint dims;  // how many elements of a head turn; the rest are copied
    float freq_base;
    float freq_scale;
};

vec2 turned(vec2 point, float angle) {
    // Vulkan promises nothing of sin and cos outside -pi to pi.
    const float TAU = 6.283185307;
    angle -= TAU * roundEven(angle / TAU);
    float c = cos(angle), s = sin(angle);
    return vec2(point.x * c - point.y * s, point.x * s + point.y * c);
}

void main() {
    uvec4 pairs = uvec4(x_shape.x / 2, x_shape.yzw);
    if (invocation_index() >= element_count(pairs)) return;
    uvec4 at = position(pairs, invocation_index());
    uint pair = at.x;
    bool turns = 2 * pair < dims;

    uvec2 columns = NEOX && turns ? uvec2(pair, pair + dims / 2) : uvec2(2 * pair, 2 * pair + 1);
    uvec4 first = uvec4(columns.x, at.yzw), second = uvec4(columns.y, at.yzw);
    vec2 point = vec2(LOAD(X_TYPE, x[locate(x_view, first)]), LOAD(X_TYPE, x[locate(x_view, second)]));

    if (turns) {
        float token_position = float(positions[locate(positions_view, uvec4(at.z, 0, 0, 0))]);
        float frequency = freq_scale * pow(freq_base, -float(2 * pair) / float(dims));
        point = turned(point, token_position * frequency);
    }
    STORE(DST_TYPE, dst[locate(dst_view, first)], point.x);
    STORE(DST_TYPE, dst[locate(dst_view, second)], point.y);
}
