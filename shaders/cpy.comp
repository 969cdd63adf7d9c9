// cpy: x in dst's type and layout. STORE rounds to the nearest, and a tie to even.
// One invocation takes one element; main() is in the include.
#version 450

#include <vkkit/unary.glsl>

float apply(float x) {
    return x;
}
