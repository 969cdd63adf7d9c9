#version 450
// Recurrent layers. An invocation carries one row or column of a head's state through all tokens.
#define INPUT(number, name) layout(binding = number) readonly buffer B##number { float name[]; };
#if defined(SCAN)
layout(constant_id = 0) const uint D_STATE = 1;
layout(constant_id = 1) const uint SUBGROUP_SIZE = 1;
layout(local_size_x_id = 0) in;
layout(push_constant) uniform P { uint n_head, d_head, n_group, n_tok, n_seq, s_off, K; };
INPUT(0, s0) INPUT(1, x) INPUT(2, dt) INPUT(3, A) INPUT(4, B) INPUT(5, C)
layout(binding = 6) readonly buffer I { int ids[]; };
layout(binding = 7) writeonly buffer D { float d[]; };
void main() {
    if (gl_LocalInvocationID.x % SUBGROUP_SIZE != 0) return;
    const uint row = gl_GlobalInvocationID.x / SUBGROUP_SIZE, rows = n_head * d_head, head = row / d_head, seq = gl_WorkGroupID.y;
    float state[D_STATE];
    for (uint i = 0; i < D_STATE; i++) state[i] = s0[(ids[seq] * rows + row) * D_STATE + i];
    for (uint t = seq * n_tok, back = n_tok - 1; back < n_tok; t++, back--) {
        const float time = log(1.0 + exp(dt[t * n_head + head]));
        const uint group = (t * n_group + head * n_group / n_head) * D_STATE;
        float sum = 0.0;
        for (uint i = 0; i < D_STATE; i++) {
            state[i] = state[i] * exp(time * A[head]) + time * x[t * rows + row] * B[group + i];
            sum += state[i] * C[group + i];
            if (back < K) d[s_off / 4 + ((back * n_seq + seq) * rows + row) * D_STATE + i] = state[i];
        }
        d[t * rows + row] = sum;
    }
}
#elif defined(LINEAR)
layout(local_size_x = 64) in;
layout(push_constant) uniform P { uint B, T, C, H; float scale; };
INPUT(0, k) INPUT(1, v) INPUT(2, q) INPUT(3, g) INPUT(4, state_in)
layout(binding = 5) buffer D { float dst[]; };
void main() {
    const uint column = gl_LocalInvocationID.x, matrix = gl_WorkGroupID.x * 4096 + column;
    for (uint t = 0; t < T / B; t++) {
        const uint at = (gl_WorkGroupID.x / H * T / B + t) * C + gl_WorkGroupID.x % H * 64;
        float sum = 0.0;
        for (uint i = 0; i < 64; i++) {
            const uint held = T * C + matrix + 64 * i;
            dst[held] = (t == 0 ? state_in[matrix + 64 * i] : dst[held]) * g[at + i] + k[at + i] * v[at + column];
            sum += q[at + i] * dst[held];
        }
        dst[at + column] = sum * scale;
    }
}
#else
layout(constant_id = 0) const uint S_V = 1;
layout(constant_id = 1) const uint KDA = 0;
layout(constant_id = 2) const uint SUBGROUP_SIZE = 1;
layout(constant_id = 3) const uint LANES_PER_COLUMN = 1;
layout(local_size_x_id = 2) in;
layout(push_constant) uniform P { uint H, n_tokens, n_seqs, s_off, sq1, sq2, sq3, sv1, sv2, sv3, neq1, K; float scale; };
INPUT(0, data_q) INPUT(1, data_k) INPUT(2, data_v) INPUT(3, data_g) INPUT(4, data_beta) INPUT(5, data_state)
layout(binding = 6) writeonly buffer D { float data_dst[]; };
void main() {
    if (gl_LocalInvocationID.x % LANES_PER_COLUMN != 0) return;
    const uint head = gl_WorkGroupID.x, seq = gl_WorkGroupID.y;
    const uint row = (gl_WorkGroupID.z * SUBGROUP_SIZE + gl_LocalInvocationID.x) / LANES_PER_COLUMN;
    const uint held = ((seq * H + head) * S_V + row) * S_V;
    float state[S_V];
    for (uint i = 0; i < S_V; i++) state[i] = data_state[held + i];
    for (uint t = 0; t < n_tokens; t++) {
        const uint at = (seq * n_tokens + t) * H + head, key = seq * sq3 + t * sq2 + head % neq1 * sq1, back = n_tokens - 1 - t;
        float missing = data_v[seq * sv3 + t * sv2 + head * sv1 + row], sum = 0.0;
        for (uint i = 0; i < S_V; i++) missing -= (state[i] *= exp(data_g[KDA == 1 ? at * S_V + i : at])) * data_k[key + i];
        for (uint i = 0; i < S_V; i++) {
            sum += (state[i] += data_beta[at] * missing * data_k[key + i]) * data_q[key + i];
            if (back < K) data_dst[s_off + back * n_seqs * H * S_V * S_V + held + i] = state[i];
        }
        data_dst[at * S_V + row] = sum * scale;
    }
}
#endif
