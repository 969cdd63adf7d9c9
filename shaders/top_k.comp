// top_k: the indices of each row's largest elements, as many as a row of dst holds.
// One invocation takes one element; main() is in the include.
#version 450

#include <vkkit/rank.glsl>

bool precedes(float a, float b) {
    return a > b;
}
