// silu: x * sigmoid(x).
// One invocation takes one element; main() is in the include.
#version 450

#include <vkkit/unary.glsl>
#include <vkkit/sigmoid.glsl>

float apply(float x) {
    return x * sigmoid(x);
}
