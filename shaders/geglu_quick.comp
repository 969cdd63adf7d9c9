// geglu_quick: x * sigmoid(1.702 * x) * y, in which a sigmoid stands in for GELU's normal distribution.
// One invocation takes one element; main() is in the include.
#version 450

#include <vkkit/binary.glsl>
#include <vkkit/sigmoid.glsl>

float apply(float x, float y) {
    const float STEEPNESS = 1.702;
    return x * sigmoid(STEEPNESS * x) * y;
}
