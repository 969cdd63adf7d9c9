// swiglu_oai: the gate of gpt-oss. It is swiglu with a steeper sigmoid, limits on both inputs, and 1 added to y.
// One invocation takes one element; main() is in the include.
#version 450

#define PARAMETERS float alpha; float limit;
#include <vkkit/binary.glsl>
#include <vkkit/sigmoid.glsl>

float apply(float x, float y) {
    float gate = min(x, limit);
    return gate * sigmoid(alpha * gate) * (clamp(y, -limit, limit) + 1.0);
}
