// reglu: relu(x) * y.
// One invocation takes one element; main() is in the include.
#version 450

#include <vkkit/binary.glsl>

float apply(float x, float y) {
    return max(x, 0.0) * y;
}
