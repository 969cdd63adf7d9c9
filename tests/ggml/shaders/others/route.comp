#version 450
// The experts of four tokens. The first invocation of each row of the workgroup takes one.
layout(local_size_x_id = 0, local_size_y = 4) in;
layout(constant_id = 0) const uint WARP_SIZE = 1;
layout(constant_id = 1) const uint n_experts_spec = 1;
layout(constant_id = 2) const bool nexperts_use_push = false;
layout(push_constant) uniform P { uint n_rows, n_experts_push, n_expert_used, gating_func, has_bias, with_norm; float clamp_min, output_scale; };
layout(binding = 0) readonly buffer L { float logits[]; };
layout(binding = 1) readonly buffer B { float bias[]; };
layout(binding = 2) buffer W { float weights[]; };
layout(binding = 3) writeonly buffer I { uint ids[]; };
const uint SIGMOID = 1, LATE = 2, GATING_FUNC_SQRT_SOFTPLUS = 3;
void main() {
    const uint row = 4 * gl_WorkGroupID.x + gl_LocalInvocationID.y, count = nexperts_use_push ? n_experts_push : n_experts_spec;
    if (row >= n_rows || gl_LocalInvocationID.x > 0) return;
    float gated[n_experts_spec], score[n_experts_spec], total = 0.0, picked = 0.0;
    for (uint i = 0; i < count; i++) {
        const float x = logits[row * count + i];
        total += gated[i] = gating_func == SIGMOID ? 1.0 / (1.0 + exp(-x)) : gating_func == GATING_FUNC_SQRT_SOFTPLUS ? sqrt(log(1.0 + exp(x))) : exp(x);
        score[i] = has_bias == 1 ? gated[i] + bias[i] : x;
    }
    for (uint k = 0; k < n_expert_used; k++) {
        uint best = 0;
        for (uint i = 1; i < count; i++) if (score[i] > score[best]) best = i;
        score[best] = -1e38;
        ids[row * count + k] = best;
        picked += weights[row * n_expert_used + k] = gated[best] / (gating_func == 0 ? total : 1.0);
    }
    const float divisor = gating_func == LATE ? picked : with_norm == 1 ? max(picked, clamp_min) : 1.0;
    for (uint k = 0; k < n_expert_used; k++) weights[row * n_expert_used + k] *= output_scale / divisor;
}
