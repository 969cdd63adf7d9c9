// fill: the same value in every element.
// One invocation takes one element; main() is in the include.
#version 450

#define PARAMETERS float value;
#include <vkkit/generate.glsl>

float apply(uint i) {
    return value;
}
