// What attention does to a logit besides scaling it.
#ifndef VKKIT_LOGITS
#define VKKIT_LOGITS

#include <vkkit/sigmoid.glsl>

const float LOWEST_FINITE = -3.402823466e38;  // stands for -inf as a maximum, since -inf - -inf is NaN

// ALiBi's factor of the mask. The first heads, a power of two of them, get a geometric series. Any others get
// the steps between.
float slope_of(uint head, uint heads, float max_bias) {
    uint series = 1u << findMSB(heads);
    float steps = head < series ? float(head + 1) : float(head - series) + 0.5;
    return exp2(-max_bias * steps / float(series));
}

// cap * tanh(logit / cap), unless cap is 0. A driver's own tanh may overflow. Near zero the sigmoid would
// cancel, so there it is tanh's series.
float soft_capped(float logit, float cap) {
    if (cap == 0.0) return logit;
    float x = logit / cap, square = x * x;
    if (abs(x) < 0.125) return logit * (1.0 + square * (-1.0 / 3.0 + square * (2.0 / 15.0 - square * (17.0 / 315.0))));
    return cap * (2.0 * sigmoid(2.0 * x) - 1.0);
}

// A key's weight, where that of the largest logit is 1.
float weight_of(float logit, float largest) {
    return logit > LOWEST_FINITE ? exp(logit - largest) : 0.0;
}

#endif
