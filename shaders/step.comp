// step: 1 where x is positive, and 0 elsewhere.
// One invocation takes one element; main() is in the include.
#version 450

#include <vkkit/unary.glsl>

float apply(float x) {
    return x > 0.0 ? 1.0 : 0.0;  // GLSL's step(0.0, x) is 1 at 0
}
