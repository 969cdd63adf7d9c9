// swiglu: silu(x) * y, the gate of a transformer's MLP.
// One invocation takes one element; main() is in the include.
#version 450

#include <vkkit/binary.glsl>
#include <vkkit/sigmoid.glsl>

float apply(float x, float y) {
    return x * sigmoid(x) * y;
}
