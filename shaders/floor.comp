// floor: the nearest integer that is not above x.
// One invocation takes one element; main() is in the include.
#version 450

#include <vkkit/unary.glsl>

float apply(float x) {
    return floor(x);
}
