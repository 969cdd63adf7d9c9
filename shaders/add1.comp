// add1: x plus one number.
// One invocation takes one element; main() is in the include.
#version 450

#define PARAMETERS float scalar;
#include <vkkit/unary.glsl>

float apply(float x) {
    return x + scalar;
}
