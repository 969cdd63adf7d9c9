// scale: x times a factor, plus a bias.
// One invocation takes one element; main() is in the include.
#version 450

#define PARAMETERS float factor; float bias;
#include <vkkit/unary.glsl>

float apply(float x) {
    return x * factor + bias;
}
