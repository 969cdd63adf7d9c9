// arange: start, start + step, start + 2 * step, and so on.
// One invocation takes one element; main() is in the include.
#version 450

#define PARAMETERS float start; float step;
#include <vkkit/generate.glsl>

float apply(uint i) {
    return start + float(i) * step;
}
