// gelu: x / 2 * (1 + tanh(u)), where u = sqrt(2 / pi) * (x + 0.044715 * x^3).
// One invocation takes one element; main() is in the include.
#version 450

#include <vkkit/unary.glsl>
#include <vkkit/sigmoid.glsl>

float apply(float x) {
    const float ROOT_OF_2_OVER_PI = 0.7978845608;
    const float CUBIC = 0.044715;
    const float SATURATED = 16.0;  // from here on the gate is exactly 0 or 1, and the cube need not grow

    // A driver may build tanh from exp, and get inf / inf at x = 20.6. But (1 + tanh(u)) / 2 is sigmoid(2u).
    float near = clamp(x, -SATURATED, SATURATED);
    float u = ROOT_OF_2_OVER_PI * near * (1.0 + CUBIC * near * near);
    return x * sigmoid(2.0 * u);
}
