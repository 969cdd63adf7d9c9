// add: x + y, with broadcasting.
// One invocation takes one element; main() is in the include.
#version 450

#include <vkkit/binary.glsl>

float apply(float x, float y) {
    return x + y;
}
