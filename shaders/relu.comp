// relu: x where it is positive, and 0 elsewhere.
// One invocation takes one element; main() is in the include.
#version 450

#include <vkkit/unary.glsl>

float apply(float x) {
    return x > 0.0 ? x : 0.0;
}
