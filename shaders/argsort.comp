// argsort: the indices that put each row in order.
// One invocation takes one element; main() is in the include.
#version 450

layout(constant_id = 1) const bool DESCENDING = false;

#include <vkkit/rank.glsl>

bool precedes(float a, float b) {
    return DESCENDING ? a > b : a < b;
}
