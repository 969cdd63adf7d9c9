// geglu: gelu(x) * y, with GELU in its tanh form. gelu.comp says why that is written with a sigmoid.
// One invocation takes one element; main() is in the include.
#version 450

#include <vkkit/binary.glsl>
#include <vkkit/sigmoid.glsl>

float apply(float x, float y) {
    const float ROOT_OF_8_OVER_PI = 1.5957691216;
    const float CUBIC = 0.044715;
    const float SATURATED = 16.0;

    float near = clamp(x, -SATURATED, SATURATED);
    return x * sigmoid(ROOT_OF_8_OVER_PI * near * (1.0 + CUBIC * near * near)) * y;
}
