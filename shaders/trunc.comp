// trunc: x without its fraction.
// One invocation takes one element; main() is in the include.
#version 450

#include <vkkit/unary.glsl>

float apply(float x) {
    return trunc(x);
}
